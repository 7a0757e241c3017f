//! Named deadlines.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Time;

/// Each name has at most one deadline.
#[derive(Debug)]
pub(super) struct Timers<K> {
    by_name: BTreeMap<K, Time>,
    by_time: BTreeSet<(Time, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> Timers<K> {
    pub(super) fn set(&mut self, name: K, at: Time) {
        self.cancel(&name);
        self.by_name.insert(name.clone(), at);
        self.by_time.insert((at, name));
    }

    /// Leaves a deadline that is already set as it is.
    pub(super) fn ensure(&mut self, name: K, at: Time) {
        if !self.by_name.contains_key(&name) {
            self.set(name, at);
        }
    }

    /// Tells whether it was set.
    pub(super) fn cancel(&mut self, name: &K) -> bool {
        self.by_name.remove_entry(name).is_some_and(|(name, at)| self.by_time.remove(&(at, name)))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.by_name.retain(|name, _| keep(name));
        self.by_time.retain(|(_, name)| keep(name));
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<K> {
        self.next().filter(|at| *at <= now)?;
        let (_, name) = self.by_time.pop_first()?;
        self.by_name.remove(&name);
        Some(name)
    }
}

pub(super) fn earliest(deadlines: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}
