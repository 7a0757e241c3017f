//! A fall by a fraction.

use super::per_victim::{Analyzer, Fall, per_victim};
use super::window::{Lookback, fraction_lost};
use crate::pipeline::{
    Blueprint, Count, Detector, Fraction, Positive, SignalName, Window, Wiring, settings,
};

settings! {
    /// Reports a production executor whose signal has lost more than `fraction` of its value
    /// `window` − 1 samples ago. Severity is the fraction lost, times `severity_level`.
    pub struct RollingFractional(
        /// The signal to watch.
        input: SignalName,
    ) {
        /// The loss that is tolerated.
        fraction: Fraction = Fraction(0.5),
        /// Scales the severity.
        severity_level: Positive = Positive(0.4),
        /// Values held, the newest included.
        window: Window = Window(10),
        /// Values that pass in silence after a report.
        cooldown: Count = Count(10),
    }
}

impl Blueprint<dyn Detector> for RollingFractional {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        per_victim(wiring.signal("input", &self.input), self)
    }
}

impl Analyzer for RollingFractional {
    type History = Lookback;

    fn start(&self) -> Lookback {
        Lookback::new(self.window, self.cooldown)
    }

    fn analyze(&self, history: &mut Lookback, value: f64) -> Option<Fall> {
        let baseline = history.base_for(value)?;
        if history.is_silent() {
            return None;
        }
        let lost = fraction_lost(baseline, value).filter(|lost| *lost > self.fraction.0)?;
        history.start_cooldown();
        Some(Fall { baseline, severity: Some(lost * self.severity_level.0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    #[test]
    fn exactly_the_fraction_is_tolerated_and_a_base_of_zero_has_nothing_to_lose() {
        let (mut node, web) = Node::with_detector(RollingFractional::new("x").window(Window(2)));
        assert_eq!(node.reports_at(web, [0.0, -1.0, 16.0, 8.0]), [0; 0]);
        let severity = node.set(web, 2.0).step().report().unwrap().severity;
        assert_eq!(severity, Some(0.75 * 0.4));
    }
}
