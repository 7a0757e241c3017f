//! A fall by a fraction, followed until recovery.

use std::time::Duration;

use super::per_victim::{Analyzer, Fall, per_victim};
use super::window::{Lookback, fraction_lost};
use crate::pipeline::{
    Blueprint, Count, Detector, Fraction, Positive, SignalName, Window, Wiring, settings,
};

settings! {
    /// Reports like `rolling_fractional`, and then again after each cooldown, with the same severity,
    /// until the signal is back near the level that it fell from.
    pub struct Assurance(
        /// The signal to watch.
        input: SignalName,
    ) {
        /// The loss that is tolerated.
        fraction: Fraction = Fraction(0.5),
        /// Scales the severity.
        severity_level: Positive = Positive(0.4),
        /// The signal has recovered when it is within this fraction of its old level.
        near: Fraction = Fraction(0.1),
        /// Values held, the newest included.
        window: Window = Window(10),
        /// Values that pass in silence after a report.
        cooldown: Count = Count(10),
        /// A fall that lasts this long becomes the new baseline, with a notice.
        rebaseline_after: Duration = Duration::from_secs(300),
    }
}

impl Blueprint<dyn Detector> for Assurance {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        per_victim(super::wire_with_timeout(wiring, &self.input, self.rebaseline_after), self)
    }
}

pub(super) struct History {
    lookback: Lookback,
    /// The fall that has not been recovered from. It keeps the healthy baseline.
    open: Option<Fall>,
}

impl Analyzer for Assurance {
    type History = History;

    fn start(&self) -> History {
        History { lookback: Lookback::new(self.window, self.cooldown), open: None }
    }

    fn analyze(&self, history: &mut History, value: f64) -> Option<Fall> {
        let mut baseline = history.lookback.base_for(value)?;
        if let Some(fall) = history.open {
            baseline = value;
            history.open =
                Some(fall).filter(|fall| value < fall.baseline - self.near.0 * fall.baseline);
        }
        if history.lookback.is_silent() {
            return None;
        }
        if history.open.is_none() {
            let lost = fraction_lost(baseline, value).filter(|lost| *lost > self.fraction.0)?;
            history.open = Some(Fall { baseline, severity: Some(lost * self.severity_level.0) });
        }
        history.lookback.start_cooldown();
        history.open
    }

    fn is_tracking(history: &History) -> bool {
        history.open.is_some()
    }

    fn rebaseline_after(&self) -> Duration {
        self.rebaseline_after
    }

    fn accept(&self, history: &mut History, value: f64) {
        history.open = None;
        history.lookback.level_at(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{NoticeKind, Slot};
    use crate::pipeline::testing::Node;

    fn node(detector: Assurance) -> (Node, Slot) {
        Node::with_detector(detector.fraction(Fraction(0.3)).cooldown(Count(4)))
    }

    #[test]
    fn a_lasting_drop_keeps_being_reported_against_the_healthy_level() {
        let (mut node, web) = node(Assurance::new("x"));
        let values = [1.0; 12].into_iter().chain([0.5; 20]);
        assert_eq!(node.reports_at(web, values), [12, 17, 22, 27]);
        assert_eq!(node.set(web, 0.5).step().report().unwrap().evidence.baseline, 1.0);
    }

    #[test]
    fn recovery_during_the_cooldown_ends_it() {
        let (mut node, web) = node(Assurance::new("x"));
        let values = [1.0; 12].into_iter().chain([0.5, 0.9]).chain([0.8; 20]);
        assert_eq!(node.reports_at(web, values), [12]);
    }

    #[test]
    fn a_drop_that_outlasts_its_patience_becomes_the_baseline() {
        let (mut node, web) = node(Assurance::new("x").rebaseline_after(Duration::from_secs(7)));
        assert_eq!(node.reports_at(web, [1.0; 12].into_iter().chain([0.5; 7])), [12, 17]);
        assert!(node.set(web, 0.5).step().has_notice(NoticeKind::Rebaselined));
        assert_eq!(node.reports_at(web, [0.5; 30]), [0; 0]);
    }
}
