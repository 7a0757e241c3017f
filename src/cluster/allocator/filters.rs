//! What frameworks have refused on one agent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use crate::mesos::Resources;
use crate::model::Time;

/// Beyond this many for one framework and role, the filter nearest its end goes. That costs an early offer.
pub(super) const MOST_PER_OWNER: usize = 16;

/// The slots of a framework and of a role that it subscribes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FrameworkRole {
    pub(super) framework: usize,
    pub(super) role: usize,
}

#[derive(Debug)]
pub(super) struct Filter {
    refused: Arc<Resources>,
    until: Time,
}

impl Filter {
    fn covers(&self, other: &Self) -> bool {
        self.until >= other.until && self.refused.contains(&other.refused)
    }
}

#[derive(Debug, Default)]
pub(super) struct Filters {
    pub(super) by_owner: BTreeMap<FrameworkRole, Vec<Filter>>,
    /// No filter ends before this.
    first_end: Option<Time>,
    /// One framework after another refuses the same resources, so they share a copy.
    last_refused: Weak<Resources>,
}

impl Filters {
    /// `refused` has no allocation role. Returns whether a filter was dropped to make room.
    pub(super) fn add(&mut self, owner: FrameworkRole, refused: Resources, until: Time) -> bool {
        let shared = self.last_refused.upgrade().filter(|last| **last == refused);
        let new = Filter { refused: shared.unwrap_or_else(|| Arc::new(refused)), until };
        let filters = self.by_owner.entry(owner).or_insert_with(|| Vec::with_capacity(1));
        if filters.iter().any(|old| old.covers(&new)) {
            return false;
        }
        self.last_refused = Arc::downgrade(&new.refused);
        self.first_end = Some(self.first_end.map_or(until, |first| first.min(until)));
        filters.retain(|old| !new.covers(old));
        let is_full = filters.len() >= MOST_PER_OWNER;
        if is_full {
            filters.sort_by_key(|filter| filter.until);
            filters.remove(0);
        }
        filters.push(new);
        is_full
    }

    pub(super) fn refused_by(&self, owner: FrameworkRole) -> impl Iterator<Item = &Resources> {
        self.by_owner.get(&owner).into_iter().flatten().map(|filter| &*filter.refused)
    }

    /// Returns whether there were any.
    pub(super) fn clear(&mut self, framework: usize, roles: &BTreeSet<usize>) -> bool {
        let all =
            FrameworkRole { framework, role: 0 }..=FrameworkRole { framework, role: usize::MAX };
        self.by_owner.extract_if(all, |owner, _| roles.contains(&owner.role)).count() > 0
    }

    /// Returns whether any may have ended.
    pub(super) fn expire(&mut self, now: Time) -> bool {
        if self.first_end.is_none_or(|first| now < first) {
            return false;
        }
        self.by_owner.retain(|_, filters| {
            filters.retain(|filter| now < filter.until);
            !filters.is_empty()
        });
        self.first_end = self.by_owner.values().flatten().map(|filter| filter.until).min();
        true
    }
}
