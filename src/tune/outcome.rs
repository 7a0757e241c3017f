//! What came of one config on some data, and what that costs.

use derive_more::{Add, Sum};
use serde::Serialize;

use crate::config::space::{Objective, Space};
use crate::scoring::Alarms;

/// Those of several cases add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, Sum)]
pub(super) struct Outcome {
    pub(super) alarms: Alarms,
    pub(super) lost_cpu_secs: f64,
    /// Zero for a trace, whose harm is the same under every config.
    pub(super) harm_secs: f64,
}

impl Outcome {
    fn missed(&self) -> f64 {
        (self.alarms.incidents - self.alarms.detected) as f64
    }

    pub(super) fn cost(&self, weights: &Objective) -> f64 {
        weights.missed_harm.0 * self.missed()
            + weights.delay.0 * self.alarms.delay_secs / 60.0
            + weights.false_alarm.0 * self.alarms.false_alarms as f64
            + weights.lost_work.0 * self.lost_cpu_secs / 3600.0
            + weights.time_in_harm.0 * self.harm_secs / 60.0
    }

    pub(super) fn score(&self, space: &Space) -> Score {
        let Alarms { incidents, detected, delay_secs, false_alarms } = self.alarms;
        let mean = |secs: f64, count: u64| (count > 0).then(|| secs / count as f64);
        let waited = delay_secs + self.missed() * space.alarm_rules.within.as_secs_f64();
        Score {
            incidents,
            detected,
            delay_secs: mean(delay_secs, detected),
            delay_with_misses_secs: mean(waited, incidents),
            false_alarms,
            lost_cpu_secs: self.lost_cpu_secs,
            harm_secs: (!space.scenarios.is_empty()).then_some(self.harm_secs),
            cost: self.cost(&space.objective),
        }
    }
}

/// An outcome as it is shown.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Score {
    pub(crate) incidents: u64,
    pub(crate) detected: u64,
    /// The mean over the incidents that were detected.
    pub(crate) delay_secs: Option<f64>,
    /// The mean over all, in which a miss counts as the longest delay allowed. Without that, a config
    /// would look quick for catching only the plainest harm.
    pub(crate) delay_with_misses_secs: Option<f64>,
    pub(crate) false_alarms: u64,
    pub(crate) lost_cpu_secs: f64,
    pub(crate) harm_secs: Option<f64>,
    pub(crate) cost: f64,
}
