//! Recomputes every cached sum from the agents' holdings.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use super::Allocator;
use super::amounts::{Amounts, Change, scalars};
use crate::mesos::{Key, Milli, Role};

/// Each sum that is not empty, under a name that says what it is.
#[derive(Default)]
struct Sums(BTreeMap<String, Amounts>);

impl Sums {
    fn add(&mut self, label: String, key: &Key, amount: Milli) {
        self.0.entry(label).or_default().apply(Change::Add, &key.name, amount);
    }

    fn set(&mut self, label: String, amounts: &Amounts) {
        if !amounts.is_empty() {
            self.0.insert(label, amounts.clone());
        }
    }
}

fn lineage(role: &Role) -> impl Iterator<Item = Role> {
    successors(Some(role.clone()), Role::parent)
}

fn ensure(is_true: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if is_true { Ok(()) } else { Err(fault()) }
}

impl Allocator {
    pub(crate) fn audit(&self) -> Result<(), String> {
        self.audit_agents()?;
        self.audit_roles()?;
        let (cached, real) = (self.cached_sums().0, self.real_sums().0);
        cached.keys().chain(real.keys()).try_for_each(|label| {
            let (cached, real) = (cached.get(label), real.get(label));
            ensure(cached == real, || format!("{label} is cached as {cached:?}, but is {real:?}"))
        })
    }

    fn audit_agents(&self) -> Result<(), String> {
        let frameworks: BTreeSet<_> = self.frameworks.iter().map(|(slot, _)| slot).collect();
        let mut subscriptions = BTreeSet::new();
        for (role, of_role) in self.totals.roles.iter() {
            subscriptions.extend(of_role.subscribers().map(|framework| (framework, role)));
        }
        for (_, agent) in self.agents.iter() {
            let (id, (total, holdings)) = (&agent.id, agent.resources());
            let mut free = total.clone();
            for holding in holdings.values() {
                let held = (holding.offered.clone() + &holding.used).unallocated();
                ensure(!held.is_empty(), || format!("{id} lists an empty holding"))?;
                free -= &held;
            }
            let cached = agent.free();
            ensure(*cached == free, || format!("{id} has {free} free, not {cached}"))?;
            let asked = agent.maintenance.iter().flat_map(|maintenance| maintenance.frameworks());
            let are_known = agent.holders().chain(asked).all(|slot| frameworks.contains(&slot));
            ensure(are_known, || format!("{id} remembers a removed framework"))?;
            let are_live =
                agent.filters.owners().all(|it| subscriptions.contains(&(it.framework, it.role)));
            ensure(are_live, || format!("{id} has a filter with no subscription"))?;
        }
        Ok(())
    }

    fn audit_roles(&self) -> Result<(), String> {
        let roles = &self.totals.roles;
        let mut children = vec![0; roles.capacity()];
        roles
            .iter()
            .filter_map(|(_, of_role)| of_role.parent)
            .for_each(|parent| children[parent] += 1);
        let mut listed = BTreeSet::new();
        for (slot, of_role) in roles.iter() {
            let role = &of_role.role;
            let is_linked = of_role.children == children[slot]
                && of_role.parent.map(|parent| roles[parent].role.clone()) == role.parent();
            ensure(is_linked, || format!("{role} is out of place in the tree"))?;
            ensure(of_role.children + of_role.members.len() > 0, || format!("{role} is unused"))?;
            for (&framework, member) in &of_role.members {
                let id = &self.frameworks[framework].id;
                let is_kept = member.is_subscribed || !member.allocation.held.is_empty();
                ensure(is_kept, || format!("{id} has no part in {role}"))?;
                listed.extend(member.is_subscribed.then_some((framework, id, role)));
            }
        }
        let subscribed = self.frameworks.iter().flat_map(|(slot, framework)| {
            framework.options.roles.iter().map(move |role| (slot, &framework.id, role))
        });
        let subscribed: BTreeSet<_> = subscribed.collect();
        ensure(listed == subscribed, || format!("{listed:?} are listed, not {subscribed:?}"))
    }

    fn cached_sums(&self) -> Sums {
        let mut sums = Sums::default();
        sums.set("the total".into(), &self.totals.total);
        sums.set("what is plain and free".into(), &self.totals.plain_free);
        for (role, reserved) in &self.totals.reserved {
            sums.0.insert(format!("reserved in {role}"), reserved.clone());
        }
        for (_, of_role) in self.totals.roles.iter() {
            let role = &of_role.role;
            sums.set(format!("held by {role} itself"), &of_role.own.held);
            sums.set(format!("held in {role}"), &of_role.subtree.held);
            sums.set(format!("ordinary in {role}"), &of_role.ordinary);
            sums.set(format!("plain and offered in {role}"), &of_role.plain_offered);
            sums.set(format!("plain and used in {role}"), &of_role.plain_used);
            for (&framework, member) in &of_role.members {
                let id = &self.frameworks[framework].id;
                sums.set(format!("held by {id} in {role}"), &member.allocation.held);
            }
        }
        sums
    }

    fn real_sums(&self) -> Sums {
        let mut sums = Sums::default();
        for (_, agent) in self.agents.iter() {
            let (total, holdings) = agent.resources();
            for (key, amount) in scalars(total) {
                sums.add("the total".into(), key, amount);
                for role in
                    key.reserved_for().filter(|_| !key.revocable).into_iter().flat_map(lineage)
                {
                    sums.add(format!("reserved in {role}"), key, amount);
                }
            }
            for (key, amount) in scalars(agent.free()) {
                if *key == Key::plain(&key.name) {
                    sums.add("what is plain and free".into(), key, amount);
                }
            }
            for (slot, holding) in holdings {
                let id = &self.frameworks[*slot].id;
                for (stage, held) in [("offered", &holding.offered), ("used", &holding.used)] {
                    for (key, amount) in scalars(held) {
                        let role = key.allocation.clone().unwrap_or_default();
                        sums.add(format!("held by {id} in {role}"), key, amount);
                        sums.add(format!("held by {role} itself"), key, amount);
                        for role in lineage(&role) {
                            sums.add(format!("held in {role}"), key, amount);
                            if !key.revocable {
                                sums.add(format!("ordinary in {role}"), key, amount);
                            }
                            if !key.revocable && key.reserved_for().is_none() {
                                sums.add(format!("plain and {stage} in {role}"), key, amount);
                            }
                        }
                    }
                }
            }
        }
        sums
    }
}
