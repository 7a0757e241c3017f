//! Filters: each derives one signal from samples or from other signals.

mod cumulative;
mod ema;
mod executor_age;
mod ignore_new;
mod irregular_ema;
mod parent_memory;
mod peak;
mod peak_percentile;
mod peak_sigma;
mod perf_rate;
mod periodic_mean;
mod production_only;
mod protected_usage;
mod stall;
mod too_low_usage;
mod utilization_threshold;
mod valve;

pub use cumulative::{Counter, Cumulative};
pub(super) use cumulative::{NodeUsage, Rate};
pub use ema::Ema;
pub use executor_age::ExecutorAge;
pub use ignore_new::IgnoreNew;
pub use irregular_ema::IrregularEma;
pub(super) use parent_memory::ParentMemory;
pub use peak_percentile::PeakPercentile;
pub use peak_sigma::PeakSigma;
pub(super) use perf_rate::PerfRate;
pub use periodic_mean::PeriodicMean;
pub use production_only::ProductionOnly;
pub use protected_usage::ProtectedUsage;
pub(super) use stall::{CpuStall, MemoryStall};
pub use too_low_usage::TooLowUsage;
pub use utilization_threshold::UtilizationThreshold;
pub use valve::Valve;

use super::{Column, Filter, Frame, Signal, Subject};

/// A filter that passes each executor's value of `input` only where `passes` says so.
struct Mask<F> {
    input: Signal,
    passes: F,
}

impl<F: Fn(&Frame<'_>, Subject) -> bool + Send + 'static> Mask<F> {
    fn boxed(input: Signal, passes: F) -> Box<dyn Filter> {
        Box::new(Self { input, passes })
    }
}

impl<F: Fn(&Frame<'_>, Subject) -> bool + Send> Filter for Mask<F> {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Column) {
        let values = frame.values(self.input);
        out.fill(frame.updated(self.input), |subject| {
            values.get(subject).filter(|_| (self.passes)(frame, subject))
        });
    }
}
