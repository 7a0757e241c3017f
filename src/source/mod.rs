//! Where samples come from.

#[cfg(feature = "kubernetes")]
pub(crate) mod kubernetes;
pub(crate) mod mesos;
pub(crate) mod workloads;

pub(crate) mod cgroups;
mod clock;
pub(crate) mod figure;
mod replay;

use std::ops::ControlFlow;

pub(crate) use clock::Clock;
pub(crate) use replay::Item;
pub use replay::Replay;

use crate::model::Sample;
pub use crate::trace::TraceError;

/// A stream of samples.
pub trait Source {
    /// Why a sample could not be had.
    type Error;

    /// Replaces `into` with the next sample, or breaks at the end of the stream.
    fn read(&mut self, into: &mut Sample) -> Result<ControlFlow<()>, Self::Error>;
}
