//! Works the master's sums out again from their entries, for tests.

use std::collections::{BTreeMap, BTreeSet};

use super::Master;
use crate::mesos::{AgentId, Resources};

fn same<T: PartialEq + std::fmt::Debug>(what: &str, kept: T, found: T) -> Result<(), String> {
    if kept == found {
        Ok(())
    } else {
        Err(format!("{what}: the books say {kept:?}, the entries {found:?}"))
    }
}

fn by_agent<'a>(
    parts: impl Iterator<Item = (&'a AgentId, &'a Resources)>,
) -> BTreeMap<AgentId, Resources> {
    let mut sums = BTreeMap::<_, Resources>::new();
    for (agent, resources) in parts.filter(|(_, resources)| !resources.is_empty()) {
        *sums.entry(agent.clone()).or_default() += resources;
    }
    sums
}

impl Master {
    pub(in crate::cluster) fn audit(&self) -> Result<(), String> {
        same("broken invariants", self.counts.broken_invariants, 0)?;
        self.accounting.allocator.audit()?;
        let mut free: BTreeMap<_, _> =
            self.agents.keys().map(|id| (id, self.total_of(id))).collect();
        let (mut offers, mut roles) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (id, framework) in &self.frameworks {
            let tasks = framework.tasks.values().filter(|task| task.state.holds_resources());
            let executors = framework
                .executors
                .iter()
                .flat_map(|(agent, all)| all.values().map(move |it| (agent, &it.resources)));
            let used = tasks.map(|task| (&task.agent_id, &task.resources)).chain(executors);
            let offered = framework.offers.values().map(|offer| (&offer.agent, &offer.resources));
            same("used", &framework.used.on, &by_agent(used.clone()))?;
            same("offered", &framework.offered.on, &by_agent(offered.clone()))?;
            // One by one, since a port that two of them hold would count once in a sum.
            for (agent, resources) in used.clone().chain(offered) {
                let free = free
                    .get_mut(agent)
                    .ok_or(format!("{id} holds resources on {agent}, which is gone"))?;
                let resources = resources.unallocated();
                if !free.contains(&resources.ordinary()) {
                    return Err(format!("{resources} on {agent} are given out twice"));
                }
                *free -= &resources;
            }
            for role in
                used.flat_map(|(_, resources)| resources.allocation_roles()).chain(&framework.roles)
            {
                roles.entry(role.clone()).or_default().insert(id.clone());
            }
            offers.extend(
                framework
                    .offers
                    .keys()
                    .chain(framework.inverse_offers.keys())
                    .map(|offer| (offer.clone(), id.clone())),
            );
            same("active", framework.is_active, framework.connection.is_some())?;
            same(
                "offers with nobody to hold them",
                framework.is_active || framework.offers.is_empty(),
                true,
            )?;
        }
        free.into_iter().try_for_each(|(agent, free)| {
            same("free", self.accounting.allocator.available(agent), free)
        })?;
        same("roles", &self.accounting.roles.frameworks, &roles)?;
        same("offers", &self.offers, &offers)?;
        let on_agents: BTreeSet<_> = self.agents.values().flat_map(|agent| &agent.offers).collect();
        same("offers on agents", on_agents, offers.keys().collect())?;
        let launches: BTreeSet<_> = self
            .frameworks
            .values()
            .flat_map(|it| it.tasks.values())
            .map(|task| &task.launch)
            .collect();
        same(
            "kills of listed tasks",
            self.kills.keys().all(|launch| launches.contains(launch)),
            true,
        )
    }
}
