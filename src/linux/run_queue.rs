//! Run-queue wait of an executor's threads, for hosts without pressure files.

use std::collections::BTreeMap;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{DescriptorBudget, Dir, Host, HotFile, parse};
use crate::model::RunQueue;

#[derive(Debug)]
struct Thread {
    schedstat: HotFile,
    /// Its run and wait time when it was last read.
    last: Option<(u64, u64)>,
    /// Asked for when it first runs after a listing.
    affinity: Option<CpuSet>,
}

/// Sums each thread's differences, because a thread that exits takes its totals with it.
#[derive(Debug, Default)]
pub(crate) struct RunQueueMeter {
    threads: BTreeMap<i32, Thread>,
    total: RunQueue,
}

impl Host {
    /// A thread's run and wait time in nanoseconds.
    pub(super) fn schedstat(&self, thread: &str) -> Option<(u64, u64)> {
        parse::schedstat(&self.proc_text(format!("{thread}/schedstat"))?)
    }
}

impl RunQueueMeter {
    /// Finds the threads in and below a cgroup, which costs more than reading them.
    pub(crate) fn list(&mut self, host: &Host, cgroup: &Dir, is_v2: bool) {
        let dirs = cgroup.subtree().unwrap_or_default();
        self.set_threads(host, dirs.iter().flat_map(|dir| dir.threads(is_v2).unwrap_or_default()));
    }

    pub(crate) fn read_threads(
        &mut self,
        host: &Host,
        ids: impl Iterator<Item = i32>,
    ) -> Option<RunQueue> {
        self.set_threads(host, ids);
        self.read(&DescriptorBudget::of(0))
    }

    fn set_threads(&mut self, host: &Host, ids: impl Iterator<Item = i32>) {
        let mut before = std::mem::take(&mut self.threads);
        for id in ids {
            let new = || Thread {
                schedstat: HotFile::modest(host.proc.join(format!("{id}/schedstat"))),
                last: None,
                affinity: None,
            };
            let thread = || Thread { affinity: None, ..before.remove(&id).unwrap_or_else(new) };
            self.threads.entry(id).or_insert_with(thread);
        }
    }

    /// Reads the threads of the last listing.
    pub(crate) fn read(&mut self, budget: &DescriptorBudget) -> Option<RunQueue> {
        let (total, mut allowed, mut buffer) = (&mut self.total, None, [0; 96]);
        total.active_threads = 0;
        self.threads.retain(|&id, thread| {
            let text = thread.schedstat.read(budget, &mut buffer);
            let Some(now) = text.and_then(parse::schedstat) else { return false };
            let Some((run, wait)) = thread.last.replace(now).filter(|&before| before != now) else {
                return true;
            };
            total.run.0 = total.run.0.saturating_add(now.0.saturating_sub(run));
            total.wait.0 = total.wait.0.saturating_add(now.1.saturating_sub(wait));
            total.active_threads += 1;
            let ask = || sched_getaffinity(Some(Pid::from_raw(id.max(0))?)).ok();
            thread.affinity = thread.affinity.or_else(ask);
            allowed = allowed.into_iter().chain(thread.affinity).reduce(union);
            true
        });
        total.cpus_allowed = allowed.map_or(0, |allowed| allowed.count());
        (!self.threads.is_empty()).then_some(*total)
    }
}

fn union(mut all: CpuSet, more: CpuSet) -> CpuSet {
    if all != more {
        (0..CpuSet::MAX_CPU).filter(|&cpu| more.is_set(cpu)).for_each(|cpu| all.set(cpu));
    }
    all
}
