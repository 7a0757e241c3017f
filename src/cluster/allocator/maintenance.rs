//! The inverse offers of one agent that is scheduled for maintenance.

use std::collections::BTreeMap;

use crate::mesos::Unavailability;
use crate::model::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Request {
    Outstanding,
    RefusedUntil(Time),
}

#[derive(Debug)]
pub(super) struct Maintenance {
    pub(super) unavailability: Unavailability,
    /// By the framework's slot.
    pub(super) requests: BTreeMap<usize, Request>,
}

impl Maintenance {
    pub(super) fn new(unavailability: Unavailability) -> Self {
        Self { unavailability, requests: BTreeMap::new() }
    }

    /// Returns whether the framework is to be asked now.
    pub(super) fn open(&mut self, framework: usize, now: Time) -> bool {
        let is_due = match self.requests.get(&framework) {
            None => true,
            Some(Request::RefusedUntil(until)) => *until <= now,
            Some(Request::Outstanding) => false,
        };
        if is_due {
            self.requests.insert(framework, Request::Outstanding);
        }
        is_due
    }

    pub(super) fn close(&mut self, framework: usize, refused_until: Option<Time>) {
        match refused_until {
            Some(until) => self.requests.insert(framework, Request::RefusedUntil(until)),
            None => self.requests.remove(&framework),
        };
    }

    pub(super) fn clear_filter(&mut self, framework: usize) {
        if self.requests.get(&framework) != Some(&Request::Outstanding) {
            self.requests.remove(&framework);
        }
    }
}
