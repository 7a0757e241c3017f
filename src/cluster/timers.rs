//! Named deadlines.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Time;

/// Each name has at most one deadline.
#[derive(Debug)]
pub(super) struct Timers<T> {
    by_name: BTreeMap<T, Time>,
    by_time: BTreeSet<(Time, T)>,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<T: Clone + Ord> Timers<T> {
    pub(super) fn set(&mut self, name: T, at: Time) {
        self.cancel(&name);
        self.by_name.insert(name.clone(), at);
        self.by_time.insert((at, name));
    }

    pub(super) fn cancel(&mut self, name: &T) {
        if let Some((name, at)) = self.by_name.remove_entry(name) {
            self.by_time.remove(&(at, name));
        }
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<T> {
        self.next().filter(|at| *at <= now)?;
        let (_, name) = self.by_time.pop_first()?;
        self.by_name.remove(&name);
        Some(name)
    }
}
