//! One attempt at a task, on a node.

use super::cpu::{Claim, DEMOTED_WEIGHT};
use super::storage::Wait;
use crate::cluster::agent::container::{Ending, Identity};
use crate::config::scenario::Layout;
use crate::model::{Class, Cpus, Limit, Slot, State};
use crate::sim::program::Program;

/// The kernel's least quota, in its default period.
const LEAST_QUOTA: f64 = 0.01;

/// What the kernel counts for a cgroup. Times are in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    pub(super) cpu: f64,
    /// Held back by its quota: summed over CPUs, and by the clock.
    pub(super) throttled: f64,
    pub(super) at_quota: f64,
    pub(super) cpu_stall: f64,
    pub(super) memory_stall: f64,
    pub(super) memory: f64,
    pub(super) io_stall: f64,
    /// In bytes.
    pub(super) read: f64,
    pub(super) refaulted: f64,
    pub(super) hardware: Counts,
    /// Each second, weighed by how long a piece of work took in it.
    pub(super) slowness: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) cycles: f64,
    pub(super) instructions: f64,
    pub(super) misses: f64,
}

/// What revocable work has cost a service, as shares multiplied by seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Losses {
    pub(super) ipc: f64,
    pub(super) stall: f64,
}

pub(super) struct Container {
    pub(super) identity: Identity,
    pub(super) allocation: Cpus,
    /// Its place among the tasks' records.
    pub(super) task: usize,
    pub(super) program: Program,
    /// When its process starts, in seconds.
    pub(super) starts: f64,
    pub(super) is_reported_started: bool,
    /// When it ends and how, once that is settled.
    pub(super) end: Option<(f64, Ending)>,
    pub(super) state: State,
    /// Once a sample has shown it.
    pub(super) slot: Option<Slot>,
    pub(super) counters: Counters,
    /// The time and the counters at the start of the perf window.
    pub(super) window: Option<(f64, Counters)>,
    /// The CPUs that it wants in this step, before any limit.
    pub(super) demand: f64,
    /// The bytes that it reads each second, and those that it has cached.
    pub(super) reading: f64,
    pub(super) page_cache: Option<f64>,
    pub(super) disk_wait: Wait,
    pub(super) cache_wait: Wait,
    pub(super) this_second: Losses,
    pub(super) since_sample: Losses,
    /// CPU seconds that limits held back.
    pub(super) withheld: f64,
    pub(super) restrained_last_secs: f64,
}

impl Container {
    pub(super) fn new(
        identity: Identity,
        allocation: Cpus,
        (task, program): (usize, Program),
        starts: f64,
    ) -> Self {
        Self {
            identity,
            allocation,
            task,
            program,
            starts,
            is_reported_started: false,
            end: None,
            state: State::default(),
            slot: None,
            counters: Counters::default(),
            window: None,
            demand: 0.0,
            reading: 0.0,
            page_cache: None,
            disk_wait: Wait::default(),
            cache_wait: Wait::default(),
            this_second: Losses::default(),
            since_sample: Losses::default(),
            withheld: 0.0,
            restrained_last_secs: 0.0,
        }
    }

    pub(super) fn is_revocable(&self) -> bool {
        self.identity.class == Class::Revocable
    }

    pub(super) fn is_alive(&self, now: f64) -> bool {
        now >= self.starts && !self.has_ended(now)
    }

    pub(super) fn has_ended(&self, now: f64) -> bool {
        self.end.as_ref().is_some_and(|(at, _)| now >= *at)
    }

    /// The earlier of two ends stands.
    pub(super) fn end(&mut self, at: f64, ending: Ending) {
        if self.end.as_ref().is_none_or(|(first, _)| at < *first) {
            self.end = Some((at, ending));
        }
    }

    /// Moves its program on to a step around `now`.
    pub(super) fn claim(&mut self, now: f64, layout: Layout, node_cpus: f64) -> Claim {
        self.demand = if self.is_alive(now) { self.program.demand(now) } else { 0.0 };
        let allowed = match self.state.limit {
            Limit::Free => f64::INFINITY,
            Limit::Throttled(cpus) => cpus.0.max(LEAST_QUOTA),
            Limit::Frozen => 0.0,
        };
        let gives_way = self.state.demoted && layout == Layout::Separate;
        Claim {
            wanted: self.demand.min(allowed),
            weight: self.allocation.0 * if gives_way { DEMOTED_WEIGHT } else { 1.0 },
            width: self.program.threads().min(node_cpus),
            ..Claim::default()
        }
    }
}
