//! One executor's part of a sample. Recordings store exactly these types.

use serde::{Deserialize, Serialize};

use super::{Bytes, Cpus, Footprint, Nanos, Slot, Time, is_default};

/// One executor's raw figures. Counters run from any starting point; `None` means not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// Whose they are.
    pub slot: Slot,
    /// When they were read. `None` says that the read failed, which also exempts the executor
    /// from new corrections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// The CPUs that it was granted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Cpus>,
    /// The CPUs that its statistics say it may use, where that differs from the allocation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Cpus>,
    /// Counter of user and system CPU time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Nanos>,
    /// Hardware counts over a recent window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perf: Option<PerfWindow>,
    /// Last-level cache that it occupies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_occupancy: Option<Bytes>,
    /// Counter of time held back by a quota: its own, an ancestor's or a descendant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_time: Option<Nanos>,
    /// Counter of the periods in which one of those quotas ran out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_periods: Option<u64>,
    /// The longest period of those quotas. Throttling shows in the counters at most this late.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota_period: Option<Nanos>,
    /// What others kept from it: one entry, or one for each container where those have quotas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpu_waits: Vec<CpuWait>,
    /// Counters of CPU pressure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_pressure: Option<Stall>,
    /// Scheduler statistics, summed over its threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_queue: Option<RunQueue>,
    /// Memory that its death would free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Bytes>,
    /// Counters of memory pressure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_pressure: Option<Stall>,
    /// Counter of the times that it ran into a memory limit that it shares with no revocable work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_hits: Option<u64>,
    /// Counter of the page cache that it has had to read again, since that had been evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refaulted: Option<Bytes>,
    /// Counter of time in which some task of it waited for a disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_pressure: Option<Nanos>,
    /// Where it runs, and what it uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Box<Footprint>>,
}

impl Reading {
    /// A reading taken at `time`, with no figure in it yet.
    pub fn new(slot: Slot, time: Time) -> Self {
        Self { time: Some(time), ..Self::failed(slot) }
    }

    /// A read that gave nothing.
    pub fn failed(slot: Slot) -> Self {
        Self { slot, ..Self::default() }
    }
}

/// Hardware counts over one window. They are never differenced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PerfWindow {
    /// The window's timestamp. A window that is seen twice counts once.
    pub time: Time,
    /// Its length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Nanos>,
    /// CPU cycles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<u64>,
    /// Retired instructions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
    /// Last-level cache misses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_misses: Option<u64>,
    /// The CPU time that was counted, where that was only a part, from which the counts are scaled up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted: Option<Nanos>,
}

/// How much of its demand for CPU an executor, or one container of it, has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CpuWait {
    /// Tells the containers of one executor apart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: u64,
    /// Counter of time on a CPU.
    pub run: Nanos,
    /// Counter of time in which it wanted a CPU that none of its own threads held.
    pub denied: Nanos,
    /// It grows whenever a quota holds this container back. Without it, the executor's counters tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttles: Option<u64>,
}

impl CpuWait {
    /// One that wants fewer CPUs than this counts as wanting so many. Next to a few microseconds of
    /// work, the wait for any neighbour's few microseconds would look like starvation.
    pub(crate) const LEAST_DEMAND: f64 = 0.5;

    /// Takes nanoseconds.
    pub(crate) fn add(&mut self, run: f64, denied: f64) {
        self.run = Nanos(self.run.0.saturating_add(run as u64));
        self.denied = Nanos(self.denied.0.saturating_add(denied as u64));
    }

    /// The share of a demand that was denied, from the rates of the two counters.
    pub(crate) fn share(run: f64, denied: f64) -> f64 {
        denied / (run + denied).max(Self::LEAST_DEMAND)
    }
}

/// The `total=` counters of a pressure file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// Time in which at least one task waited.
    pub some: Nanos,
    /// Time in which tasks waited and none ran. Kernels before 5.13 lack it for CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full: Option<Nanos>,
}

/// Time that an executor's threads spent on the CPU and queueing for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunQueue {
    /// Counter of time spent running.
    pub run: Nanos,
    /// Counter of time spent runnable but not running.
    pub wait: Nanos,
    /// Threads that ran or waited since the reading before.
    pub active_threads: u32,
    /// CPUs that they may run on.
    pub cpus_allowed: u32,
}
