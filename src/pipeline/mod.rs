//! One sample in, one plan out. Nothing here reads a clock, a file or a socket, so the same
//! samples always give the same decisions.

pub mod detector;
pub mod estimator;
pub mod filter;
pub mod strategy;

mod builder;
mod clock;
mod column;
mod engine;
mod figure_health;
mod findings;
mod float;
mod footprints;
mod frame;
mod guard;
mod indicator;
mod metadata;
mod mode;
mod names;
mod pace;
mod plan;
mod roster;
mod settings;
mod signal;
mod stage;
mod stages;
mod suggest;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod tick;
mod value;
mod verdict;

pub use builder::{Blueprint, BuildError, Builder, Trigger, Wiring};
pub(crate) use clock::is_gap;
pub(crate) use column::Scope;
pub use column::{Column, PerExecutor, Signal, Subject};
pub(crate) use detector::pod_target::{POD_FIGURE, POD_TARGET};
pub use engine::Pipeline;
pub(crate) use figure_health::{FigureHealth, FigureHealths, FigureState};
pub use findings::{Contention, Findings};
pub use frame::Frame;
pub(crate) use frame::Switches;
pub use guard::Guard;
pub(crate) use metadata::{Need, Sampling, Unit};
pub(crate) use mode::Mode;
pub use plan::Plan;
pub use roster::SampleError;
#[cfg(test)]
pub(crate) use settings::KeyDoc;
pub(crate) use settings::{Keys, Settings, settings};
#[cfg(test)]
pub(crate) use signal::BUILT_IN;
pub use stage::{Detector, Filter, Strategy};
use stage::{detector_fn, filter_fn, strategy_fn};
pub(crate) use suggest::{suggest, suggest_or_list};
pub use tick::{ExecutorView, Tick};
pub use value::{
    Count, Fraction, NonNegative, Number, OutOfRange, Positive, PositiveCount, Share, SignalName,
    Window,
};
pub(crate) use value::{Raw, Value, choice, impl_value};
