//! What a production executor loses to revocable work.

use std::sync::Arc;

use serde::Serialize;

use super::ExecutorId;

/// A share of speed that is lost, with its 95% interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, derive_more::Display)]
#[display("{:.1}% ({:.1} to {:.1}%)", 100.0 * value, 100.0 * low, 100.0 * high)]
#[non_exhaustive]
pub struct Loss {
    /// The best estimate.
    pub value: f64,
    /// The interval's lower end.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
}

/// What one executor is losing now, under the limits in force.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Slowdown {
    /// Who loses it.
    pub victim: ExecutorId,
    /// The signal on which it was measured.
    pub signal: Arc<str>,
    /// How much.
    #[serde(flatten)]
    pub loss: Loss,
    /// The most that it may lose.
    pub budget: f64,
    /// It has a target of its own and meets that without a limit, so its budget is not enforced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub meets_target: bool,
}

/// Why an executor has no [`Slowdown`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unmeasured {
    /// No strategy makes audits.
    #[default]
    #[display("the config has no ladder with blame = \"experiment\"")]
    NoExperiment,
    /// Corrections are not applied.
    #[display("measuring pauses batch work, which needs `run --measure` or `run --enforce`")]
    NotApplied,
    /// The operator has paused the sidecar.
    #[display("the sidecar is paused")]
    Paused,
    /// No revocable executor has been busy.
    #[display("no batch job is busy")]
    NoBatchWork,
    /// The host could not pause revocable work.
    #[display("batch work could not be paused")]
    PauseFailed,
    /// None of its signals has values.
    #[display("it is idle, or has no figure, IPC or CPU pressure to measure")]
    NoSignal,
    /// Its first audit is still to come.
    #[display("its first audit has not been made yet")]
    TooSoon,
}
