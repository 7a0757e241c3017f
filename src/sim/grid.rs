//! The steps of a node's time.

use crate::config::scenario::Scenario;

const LONGEST_STEP_SECS: f64 = 0.25;

/// How time is cut up. A sample period is a whole number of steps.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) step: f64,
    pub(super) steps_a_sample: u64,
}

impl Grid {
    pub(super) fn of(scenario: &Scenario) -> Self {
        let period = scenario.node.sample_period.0;
        let steps = (period / LONGEST_STEP_SECS).ceil();
        Self { step: period / steps, steps_a_sample: steps as u64 }
    }
}
