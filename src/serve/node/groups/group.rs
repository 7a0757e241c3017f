//! One container that is a process group: its processes, and its life as an executor.

use std::time::Instant;

use super::limits::{GroupLimits, Target};
use super::meter::Meter;
use crate::linux::perf::Counters;
use crate::linux::{Host, ProcessTree, RunQueueMeter};
use crate::model::{Class, CpuWait, Cpus, Executor, Limit, Reading, RunQueue, Slot, Time};
use crate::sink::enforce::{Hold, Holds, Progress};

/// What one sample asks of every group.
pub(super) struct Round<'a> {
    pub(super) host: &'a Host,
    pub(super) is_sweep: bool,
    pub(super) wants_run_queue: bool,
    pub(super) wants_stall: bool,
    pub(super) perf_min_coverage: f64,
}

pub(super) struct Group {
    pub(super) tree: ProcessTree,
    /// Once it is watched.
    pub(super) executor: Option<Executor>,
    /// Once it has arrived in a sample.
    pub(super) slot: Option<Slot>,
    pub(super) allocation: Cpus,
    pub(super) meter: Meter,
    pub(super) counters: Option<Counters>,
    threads: RunQueueMeter,
    run_queue: RunQueue,
    wait: CpuWait,
    pub(super) limits: GroupLimits,
    /// `tree` holds these too. Each is a session with a rank and an undo record of its own.
    pub(super) nested: Vec<(ProcessTree, GroupLimits)>,
    /// It has had SIGKILL, and needs no limit any more.
    pub(super) is_ending: bool,
    /// As noted at its launch.
    is_revocable: bool,
}

impl Group {
    pub(super) fn new(tree: ProcessTree, is_revocable: bool) -> Self {
        Self {
            tree,
            executor: None,
            slot: None,
            allocation: Cpus::default(),
            meter: Meter::default(),
            counters: None,
            threads: RunQueueMeter::default(),
            run_queue: RunQueue::default(),
            wait: CpuWait::default(),
            limits: GroupLimits::default(),
            nested: Vec::new(),
            is_ending: false,
            is_revocable,
        }
    }

    pub(super) fn is_revocable(&self) -> bool {
        self.is_revocable
            && self.executor.as_ref().is_some_and(|executor| executor.class == Class::Revocable)
    }

    pub(super) fn threads(&self) -> Vec<i32> {
        self.tree.members().iter().flat_map(|member| &member.threads).copied().collect()
    }

    /// CPU time is read every time, and so is what harms production. The rest waits for a sweep.
    pub(super) fn read(&mut self, round: &Round<'_>, slot: Slot, now: Time) -> Reading {
        if self.tree.look(round.host).is_err() {
            return Reading { allocation: Some(self.allocation), ..Reading::failed(slot) };
        }
        let mut reading = Reading::new(slot, now);
        reading.allocation = Some(self.allocation);
        reading.cpu_time = Some(self.meter.cpu_time(&self.tree));
        let is_production = !self.is_revocable();
        if (is_production && (round.wants_run_queue || round.wants_stall))
            || (round.is_sweep && round.wants_run_queue)
        {
            let ids = self.threads().into_iter();
            if let Some(queueing) = self.threads.scan(round.host, ids) {
                queueing.add_to(&mut self.run_queue);
                self.wait.add(queueing.run, queueing.denied(None));
                (reading.run_queue, reading.cpu_waits) = (Some(self.run_queue), vec![self.wait]);
            }
        }
        if round.is_sweep || self.meter.memory().is_none() {
            self.meter.read_memory(round.host, &self.tree);
        }
        reading.memory = self.meter.memory();
        if round.is_sweep {
            reading.perf =
                self.counters.as_mut().map(|counters| counters.read(now, round.perf_min_coverage));
        }
        reading
    }

    pub(super) fn is_target(&self) -> bool {
        self.slot.is_some() && self.is_revocable() && !self.is_ending
    }

    pub(super) fn limits<'a>(
        &'a mut self,
        host: &'a Host,
        holds: &'a mut Holds,
    ) -> (&'a mut GroupLimits, Target<'a>) {
        (&mut self.limits, Target { host, holds, tree: &mut self.tree, meter: &mut self.meter })
    }

    /// Comes before `limit` is set on the whole tree, which stops the nested containers too.
    pub(super) fn limit_nested(
        &mut self,
        is_demoted: bool,
        limit: Limit,
        host: &Host,
        holds: &mut Holds,
    ) -> Result<Progress, String> {
        let mut progress = Progress::InForce;
        for (tree, limits) in &mut self.nested {
            if limit != Limit::Free {
                let hold = Hold { is_stopped: true, ..holds.get(tree.leader) };
                holds.set(tree.leader, hold).map_err(|error| error.to_string())?;
            }
            let mut target = Target { host, holds, tree, meter: &mut self.meter };
            if matches!(limits.set_demoted(is_demoted, &mut target)?, Progress::Pending) {
                progress = Progress::Pending;
            }
        }
        Ok(progress)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.limits.next_deadline().filter(|_| !self.is_ending)
    }
}
