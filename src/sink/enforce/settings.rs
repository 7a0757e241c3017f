//! The `[enforce]` section.

use std::time::Duration;

use crate::pipeline::{choice, settings};

choice! {
    pub(crate) enum DemoteWith {
        Idle = "idle",
        Weight = "weight",
    }
}

settings! {
    /// How `run --enforce` acts.
    pub(crate) struct EnforceSettings() {
        /// The time between SIGTERM and SIGKILL. At 0 there is no SIGTERM. During it every limit is
        /// lifted, since stopping takes CPU time.
        grace: Duration = Duration::ZERO,
        /// `idle` sets `cpu.idle` where the kernel has it. While that is set, the cgroup's owner
        /// cannot write a weight; `weight` sets the lowest weight instead. A reload cannot change it.
        /// With `--kubernetes` or `--mesos` it is always `weight`.
        demote_with: DemoteWith = DemoteWith::Idle,
    }
}
