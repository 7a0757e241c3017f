//! The sums of the agents' holdings: for the cluster, for each role and for each framework in a role.

use std::collections::BTreeMap;
use std::iter::successors;

use super::amounts::{Amounts, Change};
use super::slot_map::SlotMap;
use crate::mesos::{Key, Milli, Quantities, Resources, Role};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Offered,
    Used,
}

/// What fairness is judged by.
#[derive(Debug, Default)]
pub(super) struct Allocation {
    /// Every scalar offered or used, revocable or not.
    pub(super) held: Amounts,
    pub(super) grants: u64,
}

/// A framework in a role. It stays one while it subscribes to the role or holds a scalar in it.
#[derive(Debug, Default)]
pub(super) struct Member {
    pub(super) allocation: Allocation,
    pub(super) is_subscribed: bool,
}

/// A role is listed while it or a descendant has a member.
#[derive(Debug, Default)]
pub(super) struct RoleTotals {
    pub(super) role: Role,
    pub(super) parent: Option<usize>,
    pub(super) children: usize,
    /// By the framework's slot.
    pub(super) members: BTreeMap<usize, Member>,
    /// Of its members alone. The sums below include its descendants.
    pub(super) own: Allocation,
    pub(super) subtree: Allocation,
    pub(super) ordinary: Amounts,
    pub(super) plain_offered: Amounts,
    pub(super) plain_used: Amounts,
}

impl RoleTotals {
    pub(super) fn subscribers(&self) -> impl Iterator<Item = usize> {
        self.members.iter().filter(|(_, member)| member.is_subscribed).map(|(slot, _)| *slot)
    }
}

#[derive(Debug, Default)]
pub(super) struct Totals {
    pub(super) roles: SlotMap<Role, RoleTotals>,
    /// Every scalar of every agent.
    pub(super) total: Amounts,
    /// What guarantees can still be met from.
    pub(super) plain_free: Amounts,
    /// The ordinary scalars reserved for each role and its descendants.
    pub(super) reserved: BTreeMap<Role, Amounts>,
}

impl Totals {
    pub(super) fn subscribe(&mut self, role: &Role, framework: usize) {
        let role = self.open(role);
        self.roles[role].members.entry(framework).or_default().is_subscribed = true;
    }

    pub(super) fn unsubscribe(&mut self, role: &Role, framework: usize) {
        let Some(role) = self.roles.slot(role) else { return };
        if let Some(member) = self.roles[role].members.get_mut(&framework) {
            member.is_subscribed = false;
        }
        self.prune(role, framework);
    }

    pub(super) fn post_total(&mut self, change: Change, total: &Resources) {
        for (key, amount) in total.scalars() {
            self.total.apply(change, &key.name, amount);
            let owner = key.reserved_for().filter(|_| !key.revocable);
            for role in successors(owner.cloned(), Role::parent) {
                let reserved = self.reserved.entry(role.clone()).or_default();
                reserved.apply(change, &key.name, amount);
                if reserved.is_empty() {
                    self.reserved.remove(&role);
                }
            }
        }
    }

    pub(super) fn post_free(&mut self, change: Change, free: &Resources) {
        for (key, amount) in free.scalars().filter(|(key, _)| key.is_plain()) {
            self.plain_free.apply(change, &key.name, amount);
        }
    }

    /// What has no allocation role counts against `*`.
    pub(super) fn post_held(
        &mut self,
        change: Change,
        framework: usize,
        stage: Stage,
        held: &Resources,
    ) {
        for (key, amount) in held.scalars() {
            let role = self.open(&key.allocation.clone().unwrap_or_default());
            self.post(change, (role, framework), stage, [(key, amount)].into_iter(), 0);
            if change == Change::Subtract {
                self.prune(role, framework);
            }
        }
    }

    pub(super) fn post_grant(&mut self, role: usize, framework: usize, granted: &Resources) {
        self.post_free(Change::Subtract, granted);
        self.post(Change::Add, (role, framework), Stage::Offered, granted.scalars(), 1);
    }

    /// What quota is enforced on: what is consumed, and outstanding offers too.
    pub(super) fn charged(&self, role: &Role) -> impl Fn(&str) -> u128 {
        let (of_role, reserved) = (self.roles.get(role), self.reserved.get(role));
        move |name| {
            of_role
                .map_or(0, |of_role| of_role.plain_offered.get(name) + of_role.plain_used.get(name))
                + reserved.map_or(0, |reserved| reserved.get(name))
        }
    }

    pub(super) fn consumed(&self) -> BTreeMap<Role, Quantities> {
        let used = self.roles.iter().map(|(_, of_role)| (&of_role.role, &of_role.plain_used));
        let mut consumed = BTreeMap::<Role, Quantities>::new();
        for (role, amounts) in used.chain(&self.reserved).filter(|(_, some)| !some.is_empty()) {
            *consumed.entry(role.clone()).or_default() += &amounts.quantities();
        }
        consumed
    }

    fn post<'a>(
        &mut self,
        change: Change,
        (role, framework): (usize, usize),
        stage: Stage,
        amounts: impl Iterator<Item = (&'a Key, Milli)> + Clone,
        grants: u64,
    ) {
        let enter = |allocation: &mut Allocation| {
            allocation.grants += grants;
            amounts
                .clone()
                .for_each(|(key, amount)| allocation.held.apply(change, &key.name, amount));
        };
        enter(&mut self.roles[role].members.entry(framework).or_default().allocation);
        enter(&mut self.roles[role].own);
        let mut next = Some(role);
        while let Some(role) = next {
            let of_role = &mut self.roles[role];
            enter(&mut of_role.subtree);
            let plain = match stage {
                Stage::Offered => &mut of_role.plain_offered,
                Stage::Used => &mut of_role.plain_used,
            };
            for (key, amount) in amounts.clone().filter(|(key, _)| !key.revocable) {
                of_role.ordinary.apply(change, &key.name, amount);
                if key.is_plain() {
                    plain.apply(change, &key.name, amount);
                }
            }
            next = of_role.parent;
        }
    }

    fn open(&mut self, role: &Role) -> usize {
        if let Some(slot) = self.roles.slot(role) {
            return slot;
        }
        let parent = role.parent().map(|parent| self.open(&parent));
        if let Some(parent) = parent {
            self.roles[parent].children += 1;
        }
        let of_role = RoleTotals { role: role.clone(), parent, ..RoleTotals::default() };
        self.roles.insert(role.clone(), of_role)
    }

    /// Forgets the member if nothing keeps it, and then each role that is left empty.
    fn prune(&mut self, mut role: usize, framework: usize) {
        let of_role = &mut self.roles[role];
        let is_over = |it: &Member| !it.is_subscribed && it.allocation.held.is_empty();
        if of_role.members.get(&framework).is_some_and(is_over) {
            of_role.members.remove(&framework);
        }
        if of_role.members.is_empty() {
            of_role.own = Allocation::default();
        }
        while self.roles[role].members.is_empty() && self.roles[role].children == 0 {
            let name = self.roles[role].role.clone();
            let Some(parent) = self.roles.remove(&name).and_then(|gone| gone.parent) else { break };
            self.roles[parent].children -= 1;
            role = parent;
        }
    }
}
