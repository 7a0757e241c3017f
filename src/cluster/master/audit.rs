//! Works the master's sums out again from their entries, for tests.

use std::collections::{BTreeMap, BTreeSet};

use super::Master;
use super::held::sum_by_agent;

impl Master {
    pub(in crate::cluster) fn audit(&self) {
        assert_eq!(self.counts.broken_invariants, 0);
        self.accounting.allocator.audit();
        let mut free: BTreeMap<_, _> =
            self.agents.keys().map(|id| (id, self.total_of(id))).collect();
        let (mut offers, mut roles) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (id, framework) in &self.frameworks {
            let tasks = framework.tasks.values().filter(|task| task.state.holds_resources());
            let executors = framework.each_executor().map(|(agent, it)| (agent, &it.resources));
            let used = tasks.map(|task| (&task.agent_id, &task.resources)).chain(executors);
            let offered = framework.offers.values().map(|offer| (&offer.agent, &offer.resources));
            assert_eq!(framework.used.on, sum_by_agent(used.clone()));
            assert_eq!(framework.offered.on, sum_by_agent(offered.clone()));
            // One by one, since a port that two of them hold would count once in a sum.
            for (agent, resources) in used.clone().chain(offered) {
                let free = free.get_mut(agent).expect("resources are held only on listed agents");
                let resources = resources.unallocated();
                assert!(free.contains(&resources.ordinary()), "{resources} are given out twice");
                *free -= &resources;
            }
            let used_roles = used.flat_map(|(_, resources)| resources.allocation_roles());
            for role in used_roles.chain(&framework.roles) {
                roles.entry(role.clone()).or_default().insert(id.clone());
            }
            let held = framework.offers.keys().chain(framework.inverse_offers.keys());
            offers.extend(held.map(|offer| (offer.clone(), id.clone())));
            assert_eq!(framework.is_active, framework.connection.is_some());
            assert!(framework.is_active || framework.offers.is_empty());
        }
        for (agent, free) in free {
            assert_eq!(self.accounting.allocator.available(agent), free);
        }
        assert_eq!(self.accounting.roles.frameworks, roles);
        assert_eq!(self.offers, offers);
        let on_agents: BTreeSet<_> = self.agents.values().flat_map(|agent| &agent.offers).collect();
        assert_eq!(on_agents, offers.keys().collect());
        let tasks = self.frameworks.values().flat_map(|it| it.tasks.values());
        let launches: BTreeSet<_> = tasks.map(|task| &task.launch).collect();
        assert!(self.kills.keys().all(|launch| launches.contains(launch)));
    }
}
