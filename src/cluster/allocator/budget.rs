//! What quota lets each top-level role take during one round. It only ever shrinks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::amounts::{Amounts, Change, narrow};
use super::totals::Totals;
use crate::mesos::operator::Quota;
use crate::mesos::{Milli, Resources, Role};

const UNBOUNDED: Milli = Milli(u64::MAX);

#[derive(Clone, Default)]
struct Budget {
    unmet: Amounts,
    /// What is left under each limit, sorted by name.
    room: Vec<(Arc<str>, Milli)>,
}

impl Budget {
    fn limit(&self, name: &str) -> Option<usize> {
        self.room.binary_search_by(|(limited, _)| (**limited).cmp(name)).ok()
    }
}

pub(super) struct Budgets {
    /// By the role's slot.
    roles: Vec<Budget>,
    /// The unmet guarantees of all roles, even those with no framework.
    headroom: Amounts,
}

impl Budgets {
    pub(super) fn new(quotas: &BTreeMap<Role, Quota>, totals: &Totals) -> Self {
        let mut roles = vec![Budget::default(); totals.roles.capacity()];
        let mut headroom = Amounts::default();
        for (role, quota) in quotas {
            let charged = totals.charged(role);
            let left =
                |(name, bound): (&Arc<str>, _)| (name.clone(), bound - narrow(charged(name)));
            let mut unmet = Amounts::default();
            for (name, amount) in quota.guarantees.iter().map(left) {
                unmet.apply(Change::Add, &name, amount);
                headroom.apply(Change::Add, &name, amount);
            }
            if let Some(slot) = totals.roles.slot(role) {
                roles[slot] = Budget { unmet, room: quota.limits.iter().map(left).collect() };
            }
        }
        Self { roles, headroom }
    }

    pub(super) fn is_short(&self, role: usize) -> bool {
        !self.roles[role].unmet.is_empty()
    }

    pub(super) fn is_short_of(&self, role: usize, name: &str) -> bool {
        self.roles[role].unmet.get(name) > 0
    }

    /// Whether any of `free` could go towards some role's guarantee.
    pub(super) fn are_helped_by(&self, free: &Resources) -> bool {
        free.scalars().any(|(key, _)| key.is_plain() && self.headroom.get(&key.name) > 0)
    }

    /// The most of a plain scalar that the role may take: within its limit, the rest of its own
    /// guarantee and whatever no guarantee needs.
    pub(super) fn allowance(&self, totals: &Totals, role: usize, name: &str) -> Milli {
        let budget = &self.roles[role];
        let room = budget.limit(name).map_or(UNBOUNDED, |at| budget.room[at].1);
        match self.headroom.get(name) {
            0 => room,
            needed => {
                let surplus = totals.plain_free.get(name).saturating_sub(needed);
                room.min(narrow(budget.unmet.get(name) + surplus))
            }
        }
    }

    pub(super) fn charge(&mut self, role: usize, granted: &Resources) {
        let budget = &mut self.roles[role];
        for (key, amount) in granted.scalars().filter(|(key, _)| key.is_plain()) {
            let met = amount.min(narrow(budget.unmet.get(&key.name)));
            budget.unmet.apply(Change::Subtract, &key.name, met);
            self.headroom.apply(Change::Subtract, &key.name, met);
            if let Some(at) = budget.limit(&key.name) {
                budget.room[at].1 -= amount;
            }
        }
    }
}
