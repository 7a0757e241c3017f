//! A production executor's slowdown, or why it has none, as `status` gives it and people read it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::json::json_name;
use crate::model::{Class, Limit, Loss, Slowdown, Text, Unmeasured};
use crate::pipeline::ExecutorView;

/// `None` for work that is not production.
pub(crate) fn slowdown_of(view: ExecutorView<'_>) -> Option<Result<Slowdown, Unmeasured>> {
    (view.executor().class == Class::Production).then(|| view.slowdown())
}

/// Whether its limit is a probe's, which lasts for a moment and says nothing against it.
pub(crate) fn is_paused_to_measure(view: ExecutorView<'_>) -> bool {
    view.is_probed() && view.state().limit != Limit::Free
}

/// Its reason is text, so that a sidecar of another version is understood.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SlowdownStatus {
    Measured { signal: Arc<str>, value: f64, low: f64, high: f64, budget: f64, meets_target: bool },
    Unmeasured { unmeasured: String, reason: String },
}

impl From<Result<Slowdown, Unmeasured>> for SlowdownStatus {
    fn from(slowdown: Result<Slowdown, Unmeasured>) -> Self {
        match slowdown {
            Ok(Slowdown {
                signal, loss: Loss { value, low, high }, budget, meets_target, ..
            }) => Self::Measured { signal, value, low, high, budget, meets_target },
            Err(why) => Self::Unmeasured { unmeasured: json_name(why), reason: why.to_string() },
        }
    }
}

impl SlowdownStatus {
    /// Whether all of its interval is above a budget that counts.
    pub(crate) fn is_over_budget(&self) -> bool {
        matches!(*self, Self::Measured { low, budget, meets_target: false, .. } if low > budget)
    }
}

/// What follows the executor's name in a sentence.
impl fmt::Display for SlowdownStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Measured { ref signal, value, low, high, budget, meets_target } => {
                let (loss, signal) = (Loss { value, low, high }, Text(signal));
                let relation = if self.is_over_budget() { "OVER its" } else { "against a" };
                write!(f, "loses {loss} to batch work, {relation} budget of {}", percent(budget))?;
                let target = if meets_target { ", but meets its target" } else { "" };
                write!(f, "{target} [{signal}]")
            }
            Self::Unmeasured { ref reason, .. } => write!(f, "is not measured: {}", Text(reason)),
        }
    }
}

/// A configured share, with no more decimals than it needs.
pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4).round() / 100.0)
}
