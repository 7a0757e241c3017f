//! Detectors: each looks for one sign of harm.

mod alarm;
mod assurance;
mod bayesian_change;
mod change;
mod cpi_outlier;
mod cusum;
mod evicted_cache;
mod load_average;
mod low_memory;
mod missed_target;
mod missing;
mod per_victim;
pub(super) mod pod_target;
mod quorum_drop;
mod rivalry;
mod rolling;
mod rolling_fractional;
mod shared_disk;
mod too_high_cpu;
mod window;

pub use assurance::Assurance;
pub use bayesian_change::BayesianChange;
pub use change::Worse;
pub use cpi_outlier::CpiOutlier;
pub use cusum::Cusum;
pub use evicted_cache::EvictedCache;
pub use load_average::LoadAverage;
pub use low_memory::LowMemory;
pub use missed_target::MissedTarget;
pub use quorum_drop::QuorumDrop;
pub use rolling::Rolling;
pub use rolling_fractional::RollingFractional;
pub use shared_disk::SharedDisk;
pub use too_high_cpu::TooHighCpu;

use std::time::Duration;

use super::{Signal, SignalName, Wiring};

/// Wires the input of a detector that waits at most `rebaseline_after` for a recovery.
fn wire_with_timeout(wiring: &mut Wiring<'_>, input: &SignalName, timeout: Duration) -> Signal {
    wiring.reject_zero("rebaseline_after", timeout);
    wiring.signal("input", input)
}
