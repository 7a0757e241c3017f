//! Run-queue wait of an executor's threads, for hosts without pressure files.

use std::collections::BTreeMap;

use procfs::FromRead;
use procfs::process::Schedstat;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Dir, Host};
use crate::model::RunQueue;

/// Sums each thread's differences, because a thread that exits takes its totals with it.
#[derive(Debug, Default)]
pub(crate) struct RunQueueMeter {
    /// Each thread's run and wait time when it was last read.
    threads: BTreeMap<i32, (u64, u64)>,
    total: RunQueue,
}

impl Host {
    /// A thread's run and wait time in nanoseconds. A kernel with accounting off prints zeros.
    pub(super) fn schedstat(&self, thread: &str) -> Option<(u64, u64)> {
        let stat =
            Schedstat::from_read(self.proc_text(format!("{thread}/schedstat"))?.as_bytes()).ok()?;
        (stat.pcount > 0).then_some((stat.sum_exec_runtime, stat.run_delay))
    }
}

impl RunQueueMeter {
    pub(crate) fn read(&mut self, host: &Host, cgroup: &Dir, is_v2: bool) -> Option<RunQueue> {
        let dirs = cgroup.subtree().ok()?;
        self.read_threads(host, dirs.iter().flat_map(|dir| dir.threads(is_v2).unwrap_or_default()))
    }

    pub(crate) fn read_threads(
        &mut self,
        host: &Host,
        ids: impl Iterator<Item = i32>,
    ) -> Option<RunQueue> {
        let mut threads = BTreeMap::new();
        let mut allowed = CpuSet::new();
        self.total.active_threads = 0;
        for thread in ids {
            let Some(now) = host.schedstat(&thread.to_string()) else { continue };
            threads.insert(thread, now);
            let Some(&(run, wait)) = self.threads.get(&thread).filter(|&&before| before != now)
            else {
                continue;
            };
            self.total.run.0 = self.total.run.0.saturating_add(now.0.saturating_sub(run));
            self.total.wait.0 = self.total.wait.0.saturating_add(now.1.saturating_sub(wait));
            self.total.active_threads += 1;
            if let Some(affinity) =
                Pid::from_raw(thread.max(0)).and_then(|thread| sched_getaffinity(Some(thread)).ok())
            {
                (0..CpuSet::MAX_CPU)
                    .filter(|&cpu| affinity.is_set(cpu))
                    .for_each(|cpu| allowed.set(cpu));
            }
        }
        self.total.cpus_allowed = allowed.count();
        self.threads = threads;
        (!self.threads.is_empty()).then_some(self.total)
    }
}
