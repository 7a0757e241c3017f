//! A fall by a fixed amount.

use super::per_victim::{Analyzer, Fall, per_victim};
use super::window::Lookback;
use crate::model::ContentionKind;
use crate::pipeline::{
    Blueprint, Count, Detector, NonNegative, SignalName, Window, Wiring, settings,
};

settings! {
    /// Reports a production executor whose signal is more than `threshold` below its value
    /// `window` − 1 samples ago. Severity is the fall beyond the threshold, in the signal's unit.
    pub struct Rolling(
        /// The signal to watch.
        input: SignalName,
    ) {
        /// The fall that is tolerated, in the signal's unit.
        threshold: NonNegative = NonNegative(20.0),
        /// Values held, the newest included.
        window: Window = Window(10),
        /// Values that pass in silence after a report.
        cooldown: Count = Count(10),
    }
}

impl Blueprint<dyn Detector> for Rolling {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        let input = wiring.signal("input", &self.input);
        wiring.expect_within(input, "threshold", self.threshold.0);
        per_victim(input, self)
    }
}

impl Analyzer for Rolling {
    type History = Lookback;
    const KIND: ContentionKind = ContentionKind::AbsoluteDrop;

    fn start(&self) -> Lookback {
        Lookback::new(self.window, self.cooldown)
    }

    fn analyze(&self, history: &mut Lookback, value: f64) -> Option<Fall> {
        let baseline = history.base_for(value)?;
        let floor = baseline - self.threshold.0;
        if history.is_silent() || value >= floor {
            return None;
        }
        history.start_cooldown();
        Some(Fall { baseline, severity: Some(floor - value) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    fn reports(detector: Rolling, values: impl IntoIterator<Item = f64>) -> Vec<usize> {
        let (mut node, web) = Node::with_detector(detector);
        node.reports_at(web, values)
    }

    #[test]
    fn a_level_signal_is_never_reported() {
        assert_eq!(reports(Rolling::new("x").threshold(NonNegative(10.0)), [10.0; 200]), [0; 0]);
    }

    #[test]
    fn a_fall_of_two_a_step_from_101_is_reported_only_at_106() {
        let values = (0..200).map(|i: i32| 10.0 - 2.0 * f64::from((i - 100).clamp(0, 10)));
        assert_eq!(reports(Rolling::new("x").threshold(NonNegative(10.0)), values), [106]);
    }

    #[test]
    fn the_base_is_one_sample_younger_than_the_window() {
        let detector =
            Rolling::new("x").threshold(NonNegative(1.0)).window(Window(4)).cooldown(Count(0));
        let values = [0.0, 0.0, 9.0, 0.0, 0.0, 0.0, 0.0, 0.0];
        assert_eq!(reports(detector, values), [5]);
    }

    #[test]
    fn the_earliest_repeat_is_one_sample_after_the_cooldown() {
        let detector =
            Rolling::new("x").threshold(NonNegative(0.5)).window(Window(2)).cooldown(Count(3));
        assert_eq!(reports(detector, (0..10).map(|i| -f64::from(i))), [1, 5, 9]);
    }
}
