//! Recomputes every cached sum from the agents' holdings.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use super::Allocator;
use super::amounts::{Amounts, Change};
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

impl Allocator {
    pub(crate) fn audit(&self) {
        self.audit_agents();
        self.audit_roles();
        let (cached, real) = (self.cached_sums().0, self.real_sums().0);
        for label in cached.keys().chain(real.keys()) {
            assert_eq!(cached.get(label), real.get(label), "the cache of {label}");
        }
    }

    fn audit_agents(&self) {
        let frameworks: BTreeSet<_> = self.frameworks.iter().map(|(slot, _)| slot).collect();
        let mut subscriptions = BTreeSet::new();
        for (role, of_role) in self.totals.roles.iter() {
            subscriptions.extend(of_role.subscribers().map(|framework| (framework, role)));
        }
        for (_, agent) in self.agents.iter() {
            let (id, mut free) = (&agent.id, agent.total.clone());
            for holding in agent.holdings.values() {
                let held = (holding.offered.clone() + &holding.used).unallocated();
                assert!(!held.is_empty(), "{id} lists an empty holding");
                free -= &held;
            }
            assert_eq!(agent.free, free, "free on {id}");
            let asked = agent.maintenance.iter().flat_map(|it| it.requests.keys());
            let are_known = agent.holdings.keys().chain(asked).all(|it| frameworks.contains(it));
            assert!(are_known, "{id} remembers a removed framework");
            let mut owners = agent.filters.by_owner.keys();
            let are_live = owners.all(|it| subscriptions.contains(&(it.framework, it.role)));
            assert!(are_live, "{id} has a filter with no subscription");
        }
    }

    fn audit_roles(&self) {
        let roles = &self.totals.roles;
        let mut listed = BTreeSet::new();
        for (slot, of_role) in roles.iter() {
            let role = &of_role.role;
            let children = roles.iter().filter(|(_, child)| child.parent == Some(slot)).count();
            let parent = of_role.parent.map(|parent| roles[parent].role.clone());
            assert_eq!((of_role.children, parent), (children, role.parent()), "around {role}");
            assert!(children + of_role.members.len() > 0, "{role} is unused");
            for (&framework, member) in &of_role.members {
                let id = &self.frameworks[framework].id;
                let is_kept = member.is_subscribed || !member.allocation.held.is_empty();
                assert!(is_kept, "{id} has no part in {role}");
                listed.extend(member.is_subscribed.then_some((framework, id, role)));
            }
        }
        let subscribed = self.frameworks.iter().flat_map(|(slot, framework)| {
            framework.options.roles.iter().map(move |role| (slot, &framework.id, role))
        });
        assert_eq!(listed, subscribed.collect());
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
            for (key, amount) in agent.total.scalars() {
                sums.add("the total".into(), key, amount);
                let owner = key.reserved_for().filter(|_| !key.revocable);
                for role in owner.into_iter().flat_map(lineage) {
                    sums.add(format!("reserved in {role}"), key, amount);
                }
            }
            for (key, amount) in agent.free.scalars() {
                if *key == Key::plain(&key.name) {
                    sums.add("what is plain and free".into(), key, amount);
                }
            }
            for (slot, holding) in &agent.holdings {
                let id = &self.frameworks[*slot].id;
                for (stage, held) in [("offered", &holding.offered), ("used", &holding.used)] {
                    for (key, amount) in held.scalars() {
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
