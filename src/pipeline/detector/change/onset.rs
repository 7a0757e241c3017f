//! What a test for the onset of a change sees and says.

use std::time::Duration;

use crate::pipeline::choice;

choice! {
    /// The direction in which a change of a signal is harm.
    #[non_exhaustive]
    pub enum Worse {
        /// A fall, as of IPC or throughput.
        Lower = "lower",
        /// A rise, as of latency.
        Higher = "higher",
        /// Both.
        Either = "either",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pipeline) enum Side {
    Below,
    Above,
}

impl Side {
    pub(in crate::pipeline) const BOTH: [Side; 2] = [Side::Below, Side::Above];

    /// Turns a deviation so that this side is positive.
    pub(in crate::pipeline) fn sign(self) -> f64 {
        match self {
            Side::Below => -1.0,
            Side::Above => 1.0,
        }
    }

    pub(super) fn is(self, worse: Worse) -> bool {
        !matches!((self, worse), (Side::Below, Worse::Higher) | (Side::Above, Worse::Lower))
    }
}

/// A value as a test sees it, in standard deviations of the noise.
#[derive(Clone, Copy, Debug)]
pub(in crate::pipeline) struct Deviation {
    /// How far it is above the baseline.
    pub(in crate::pipeline) size: f64,
    /// How far the level may move without that being a change.
    pub(in crate::pipeline) allowance: f64,
}

/// The settings of a sequential test for a change of level.
pub(in crate::pipeline) trait Onset: Send + 'static {
    /// What it remembers of one executor. The default is a signal at its baseline.
    type Evidence: Default + Send;

    /// Takes a value, and gives the side to which the level has moved, if it is sure.
    fn weigh(&self, evidence: &mut Self::Evidence, deviation: Deviation) -> Option<Side>;

    /// Whether a value within the allowance would leave the evidence as it is, and find nothing.
    fn is_at_rest(_evidence: &Self::Evidence) -> bool {
        false
    }
}

/// The settings that do not depend on the test.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Rules {
    pub(in crate::pipeline) worse: Worse,
    pub(in crate::pipeline) min_change: f64,
    pub(in crate::pipeline) rebaseline_after: Duration,
}
