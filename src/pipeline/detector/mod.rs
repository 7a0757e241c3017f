//! Detectors: each looks for one sign of harm.

mod alarm;
mod assurance;
mod cpi_outlier;
mod load_average;
mod low_memory;
mod missed_target;
mod per_victim;
mod quorum_drop;
mod rolling;
mod rolling_fractional;
mod sight;
mod too_high_cpu;
mod window;

pub use assurance::Assurance;
pub use cpi_outlier::CpiOutlier;
pub use load_average::LoadAverage;
pub use low_memory::LowMemory;
pub use missed_target::MissedTarget;
pub use quorum_drop::QuorumDrop;
pub use rolling::Rolling;
pub use rolling_fractional::RollingFractional;
pub use too_high_cpu::TooHighCpu;
