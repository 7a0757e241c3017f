//! The settings of the live source.

use std::path::PathBuf;
use std::time::Duration;

use crate::linux::resctrl::Resctrl;
use crate::model::Glob;
use crate::pipeline::{Count, Fraction, Positive, choice, settings};

choice! {
    /// What the counters count.
    pub(crate) enum PerfSource {
        /// The PMU's events.
        Hardware = "hardware",
        /// The CPU's clock, in place of cycles.
        Clock = "clock",
    }
}

settings! {
    /// What `run` watches, and how often. `replay` ignores it.
    pub(crate) struct SourceSettings() {
        /// The cgroups to protect. `--production` adds to these.
        production: Vec<Glob> = Vec::new(),
        /// The cgroups that may be corrected. `--revocable` adds to these.
        revocable: Vec<Glob> = Vec::new(),
        /// The time between samples, from 10 ms to an hour. Each finds new cgroups, and has the
        /// executors' CPU time and production's wait for a CPU.
        interval: Duration = Duration::from_secs(1),
        /// The time between sweeps, which are the samples that also read the node, memory, hardware
        /// counters and cgroup settings. If it is shorter than `interval`, every sample is a sweep.
        sweep_interval: Duration = Duration::from_secs(1),
        /// Above 0, samples leave out the executors that are calm, and every second one is skipped
        /// while all are, which
        /// [costs far less](sensors.md#what-is-read-when). Production is calm while its `cpu_stall`
        /// is less than this. Keep it below any detector's bound on waiting.
        /// Detectors that count samples, or need another signal at the full rate, need 0.
        calm_below: Fraction = Fraction(0.0),
        /// The node's size in CPUs, where the executors cannot use all that are online.
        cpus: Option<Positive> = None,
        /// The most descriptors to spend on hardware counters, which take up to five for each CPU.
        /// Before Linux 5.13 they take one for each executor, CPU and event. At most half of the
        /// open-file limit is used, and 0 turns them off.
        perf_descriptors: Count = Count(16_384),
        /// With `clock`, any host records each executor's nanoseconds as its cycles, and no other count.
        /// That shows what counting costs, and gives no signal.
        perf_source: PerfSource = PerfSource::Hardware,
        /// A hardware count is scaled up for the time that it was multiplexed out, but gives no value
        /// if it ran for less than this share of the time.
        perf_min_coverage: Fraction = Fraction(0.9),
        /// Where procfs is mounted. It must show the sidecar's own PID namespace.
        proc: PathBuf = PathBuf::from("/proc"),
        /// Where resctrl is mounted, if it is.
        resctrl: PathBuf = PathBuf::from(Resctrl::USUAL_ROOT),
    }
}

settings! {
    /// Gives executors an allocation. The first entry that matches counts. Without one, the allocation
    /// is the cgroup's quota. Where it has none, 1024 shares or a weight of 100 count as one CPU.
    pub(crate) struct AllocationRule(
        /// The executors that it is for.
        executor: Glob,
        /// The CPUs that each is granted.
        cpus: Positive,
    ) {}
}
