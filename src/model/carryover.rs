//! What a run hands on to the next, so that a restart neither frees the guilty nor refills the kill budget.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Executor, Time};

/// What an earlier run had done and found out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Carryover {
    /// When each kill was ordered that still counts against the budget.
    pub(crate) kills: Vec<Time>,
    pub(crate) convictions: Vec<Conviction>,
}

/// What one strategy holds against some jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conviction {
    pub(crate) strategy: Arc<str>,
    pub(crate) jobs: Vec<Executor>,
    /// When they were last seen. A job of the same name that has started since is another.
    pub(crate) seen: Time,
    /// The least time before their limit is loosened.
    pub(crate) hold: Duration,
    pub(crate) proof: Proof,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Proof {
    /// The harm came back so many times when it was let go.
    Relapses {
        count: u32,
        is_limited: bool,
        /// The CPUs that it uses when it is free.
        demand: f64,
    },
    Experiment {
        /// The share of their demand that they get.
        share: f64,
        /// For how long that has been little enough for a kill.
        starved_for: Option<Duration>,
        /// `None` for an audit.
        detector: Option<Arc<str>>,
        /// The victim missed a target, and did not just change.
        is_breach: bool,
        harms: Vec<ProvenHarm>,
    },
}

/// What jobs do to one signal of one victim when they are free.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProvenHarm {
    pub(crate) victim: Executor,
    pub(crate) signal: Arc<str>,
    /// The bounds of the effect, as the logarithm of a ratio of speeds.
    pub(crate) size: [f64; 2],
    /// The signal without and with them, if this is the harm that they were tried for.
    pub(crate) levels: Option<[f64; 2]>,
}
