//! Which executors have hardware counters open.

use std::collections::BTreeSet;

use tracing::warn;

use super::member::Members;
use crate::linux::perf::{self, Counters, Event};
use crate::linux::{Controller, Host};
use crate::model::{Class, Text, Time};
use crate::pipeline::Need;

#[derive(Debug, Default)]
pub(super) struct PerfCounters {
    /// Those that a stage reads and the host has.
    events: Vec<Event>,
    cpus: Vec<usize>,
    descriptors: usize,
    said_over_budget: bool,
    said_failure: bool,
}

impl PerfCounters {
    pub(super) fn new(host: &Host, needs: &BTreeSet<Need>, descriptors: usize) -> Self {
        let Some(hierarchy) = host.holding(Controller::PerfEvent) else { return Self::default() };
        let events = Event::meeting(needs)
            .filter(|&event| perf::try_event(event, &host.hierarchies[hierarchy].mount).is_ok())
            .collect();
        Self {
            events,
            cpus: perf::online_cpus().unwrap_or_default(),
            descriptors,
            ..Self::default()
        }
    }

    /// Gives counters to as many executors as the budget allows, production first.
    pub(super) fn assign(&mut self, host: &Host, members: &mut Members, now: Time) {
        let Some(affordable) = self.descriptors.checked_div(self.events.len() * self.cpus.len())
        else {
            return;
        };
        let hierarchy = host.holding(Controller::PerfEvent);
        let mut queue: Vec<_> =
            members.iter_mut().filter(|member| member.cgroup.dir(hierarchy).is_some()).collect();
        queue.sort_by_key(|member| (member.class == Class::Revocable, member.counters.is_none()));
        let uncounted = queue.split_off(affordable.min(queue.len()));
        if !uncounted.is_empty() && !std::mem::replace(&mut self.said_over_budget, true) {
            warn!(
                "{} descriptors are enough to count only {affordable} executors, production first; \
                 raise source.perf_descriptors and the open-file limit to count more",
                self.descriptors,
            );
        }
        uncounted.into_iter().for_each(|member| member.counters = None);
        for member in queue.into_iter().filter(|member| member.counters.is_none()) {
            let Some(dir) = member.cgroup.dir(hierarchy) else { continue };
            match Counters::start(&dir.path, &self.events, &self.cpus, now) {
                Ok(counters) => member.counters = Some(counters),
                Err(error)
                    if dir.path.exists() && !std::mem::replace(&mut self.said_failure, true) =>
                {
                    warn!("cannot open hardware counters for {}: {error}", Text(&member.cgroup.id));
                }
                Err(_) => {}
            }
        }
    }
}
