//! A change point, found by a vote among past values.

use std::time::Duration;

use super::per_victim::{Analyzer, Fall, per_victim};
use super::window::fraction_lost;
use crate::pipeline::{
    Blueprint, Detector, Fraction, NonNegative, Number, PositiveCount, SignalName, Window, Wiring,
    settings,
};

settings! {
    /// Compares each value with checkpoints 1, 2, 4, … samples ago. A checkpoint votes when the value
    /// has lost `fraction` of it or more. With a quorum, the mean of the voters becomes the baseline,
    /// and every sample is reported until the signal is back near it. Severity is the fraction lost,
    /// times `severity_factor`. A fall on a node with no revocable executor is not reported.
    pub struct QuorumDrop(
        /// The signal to watch.
        input: SignalName,
    ) {
        /// The loss at which a checkpoint votes.
        fraction: Fraction = Fraction(0.5),
        /// Bounds the oldest checkpoint: there are at most ⌊log₂ `window`⌋ + 1.
        window: Window = Window(10),
        /// The most checkpoints.
        checkpoints: PositiveCount = PositiveCount(3),
        /// The share of checkpoints that must vote, rounded down: 0.7 of 3 or of 4 is 2. If that
        /// comes to 0, all must.
        quorum: Fraction = Fraction(0.7),
        /// The quorum as a count, in place of `quorum`.
        votes: Option<PositiveCount> = None,
        /// The signal has recovered when it is within this fraction of the baseline.
        near: Fraction = Fraction(0.1),
        /// Scales the severity. At 0 or below, the severity is not given.
        severity_factor: Number = Number(-1.0),
        /// Values below this are raised to it, so nothing that happens beneath it is seen.
        floor: NonNegative = NonNegative(0.1),
        /// Also report a loss of `fraction` against a mean over about this many samples, which
        /// catches a drift too slow for the checkpoints. The mean stands still during a contention.
        drift_window: Option<Window> = None,
        /// A fall that lasts this long becomes the new baseline, with a notice.
        rebaseline_after: Duration = Duration::from_secs(300),
    }
}

impl Blueprint<dyn Detector> for QuorumDrop {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        let checkpoints = self.checkpoints.0.min(self.window.0.ilog2() + 1);
        let votes = match (self.votes, (self.quorum.0 * f64::from(checkpoints)) as u32) {
            (Some(votes), _) => votes.0,
            (None, 0) => checkpoints,
            (None, votes) => votes,
        };
        if votes > checkpoints {
            let message =
                format_args!("`votes` is {votes}, but there are only {checkpoints} checkpoints");
            wiring.reject("votes", message);
        }
        let input = super::wire_with_timeout(wiring, &self.input, self.rebaseline_after);
        wiring.expect_within(input, "floor", self.floor.0);
        per_victim(input, Vote { settings: self, checkpoints, votes })
    }
}

struct Vote {
    settings: QuorumDrop,
    checkpoints: u32,
    votes: u32,
}

#[derive(Default)]
struct History {
    /// A ring as long as the oldest checkpoint's lag. Its zeros never vote.
    past: Box<[f64]>,
    next: usize,
    reference: Option<f64>,
    long_mean: f64,
    long_count: u32,
}

impl Vote {
    /// The mean of the voting checkpoints and of their losses, if there are enough.
    #[inline]
    fn count(&self, history: &History, value: f64) -> Option<(f64, f64)> {
        let (mut votes, mut levels, mut losses) = (0, 0.0, 0.0);
        for checkpoint in 0..self.checkpoints {
            let past =
                history.past[history.next.wrapping_sub(1 << checkpoint) & (history.past.len() - 1)];
            if let Some(lost) = self.loss(past, value) {
                (votes, levels, losses) = (votes + 1, levels + past, losses + lost);
            }
        }
        (votes >= self.votes).then(|| (levels / f64::from(votes), losses / f64::from(votes)))
    }

    #[inline]
    fn drift(&self, history: &History, value: f64) -> Option<(f64, f64)> {
        let window = self.settings.drift_window?.0;
        let is_warm = history.long_count >= self.settings.window.0.min(window);
        Some((history.long_mean, self.loss(history.long_mean, value).filter(|_| is_warm)?))
    }

    #[inline]
    fn loss(&self, past: f64, value: f64) -> Option<f64> {
        // A value that has not fallen needs no division.
        if value > past {
            None
        } else {
            fraction_lost(past, value).filter(|lost| *lost >= self.settings.fraction.0)
        }
    }
}

impl Analyzer for Vote {
    type History = History;

    fn start(&self) -> History {
        History { past: vec![0.0; 1 << (self.checkpoints - 1)].into(), ..History::default() }
    }

    #[inline]
    fn analyze(&self, history: &mut History, value: f64) -> Option<Fall> {
        let settings = &self.settings;
        let value = value.max(settings.floor.0);
        let fall = match history.reference {
            Some(level) if value < level - settings.near.0 * level => {
                Some((level, 1.0 - value / level))
            }
            _ => self.count(history, value).or_else(|| self.drift(history, value)),
        };
        history.reference = fall.map(|(level, _)| level);
        history.past[history.next] = value;
        history.next = (history.next + 1) & (history.past.len() - 1);
        if let (Some(window), None) = (settings.drift_window, fall) {
            history.long_count = (history.long_count + 1).min(window.0);
            history.long_mean += (value - history.long_mean) / f64::from(history.long_count);
        }
        let (baseline, lost) = fall?;
        let severity = Some(lost * settings.severity_factor.0).filter(|severity| *severity > 0.0);
        Some(Fall { baseline, severity })
    }

    fn is_tracking(history: &History) -> bool {
        history.reference.is_some()
    }

    fn rebaseline_after(&self) -> Duration {
        self.settings.rebaseline_after
    }

    fn accept(&self, history: &mut History, value: f64) {
        self.blameless(history, value);
        history.past.fill(value);
    }

    fn blameless(&self, history: &mut History, _value: f64) -> bool {
        (history.reference, history.long_count) = (None, 0);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NoticeKind;
    use crate::pipeline::testing::Node;

    /// The settings of Serenity's own tests.
    fn upstream() -> QuorumDrop {
        QuorumDrop::new("x")
            .severity_factor(Number(1.0))
            .window(Window(8))
            .checkpoints(PositiveCount(4))
            .quorum(Fraction(0.5))
    }

    fn reports(detector: QuorumDrop, samples: i32, value_at: impl Fn(i32) -> f64) -> Vec<usize> {
        let (mut node, web) = Node::with_detector(detector);
        node.revocable("job");
        node.reports_at(web, (0..samples).map(value_at))
    }

    fn halved_at_10(i: i32) -> f64 {
        if i < 10 { 10.0 } else { 5.0 }
    }

    fn span(first: usize, last: usize) -> Vec<usize> {
        (first..=last).collect()
    }

    #[test]
    fn a_constant_signal_is_never_reported() {
        let detector =
            upstream().near(Fraction(0.0)).severity_factor(Number(0.0)).quorum(Fraction(0.7));
        assert_eq!(reports(detector, 30, |_| 10.0), [0; 0]);
    }

    #[test]
    fn a_step_down_is_reported_while_it_lasts() {
        assert_eq!(reports(upstream(), 30, halved_at_10), span(10, 29));
    }

    #[test]
    fn with_the_reference_cleared_after_each_report_it_lasts_as_long_as_the_votes() {
        let vote = Vote { settings: upstream(), checkpoints: 4, votes: 2 };
        let mut history = vote.start();
        let reported = (0..30).filter(|&i| {
            let fall = vote.analyze(&mut history, halved_at_10(i));
            vote.blameless(&mut history, 0.0);
            fall.is_some()
        });
        assert_eq!(reported.collect::<Vec<_>>(), [10, 11, 12, 13]);
    }

    #[test]
    fn a_steady_slide_is_reported_from_15() {
        assert_eq!(reports(upstream(), 30, |i| f64::from((19 - i).clamp(0, 10))), span(15, 29));
    }

    #[test]
    fn reports_end_when_the_signal_is_near_again() {
        let value_at = |i| if i < 15 { halved_at_10(i) } else { f64::from((i - 9).min(9)) };
        assert_eq!(reports(upstream(), 30, value_at), span(10, 17));
    }

    #[test]
    fn a_noisy_step_is_reported_from_11() {
        const NOISE: [f64; 16] =
            [0.0, 0.0, -2.0, 2.0, -4.0, 4.0, -2.0, 2.0, 0.0, 0.0, 2.0, -2.0, 4.0, -4.0, 2.0, -2.0];
        let value_at = |i| halved_at_10(i) + NOISE[i as usize % 16];
        let detector = upstream().quorum(Fraction(0.7));
        assert_eq!(reports(detector.clone(), 30, value_at), span(11, 29));
        let wider = detector.window(Window(16)).checkpoints(PositiveCount(5));
        assert_eq!(reports(wider, 30, value_at), span(11, 29));
    }

    #[test]
    fn the_quorum_rounds_down_unless_it_is_given_as_a_count() {
        // Of the checkpoints 1, 2 and 4 samples back, two vote on the last value.
        let value_at = |i| [6.0, 6.0, 10.0, 10.0, 5.0][i as usize];
        assert_eq!(reports(QuorumDrop::new("x"), 5, value_at), [4]);
        assert_eq!(reports(QuorumDrop::new("x").votes(PositiveCount(3)), 5, value_at), [0; 0]);
    }

    #[test]
    fn a_fall_beneath_the_floor_is_seen_only_with_a_lower_floor() {
        let value_at = |i| halved_at_10(i) / 100.0;
        assert_eq!(reports(upstream(), 12, value_at), [0; 0]);
        assert_eq!(reports(upstream().floor(NonNegative(0.0)), 12, value_at), [10, 11]);
    }

    #[test]
    fn slow_drift_is_caught_only_with_a_drift_window() {
        let value_at = |i: i32| 10.0 * 0.97f64.powi((i - 100).max(0));
        let detector = QuorumDrop::new("x").fraction(Fraction(0.3));
        assert_eq!(reports(detector.clone(), 160, value_at), [0; 0]);
        assert_eq!(reports(detector.drift_window(Window(100)), 160, value_at), span(113, 159));
    }

    #[test]
    fn severity_keeps_one_unit_and_a_lasting_fall_is_accepted() {
        let detector =
            upstream().severity_factor(Number(2.0)).rebaseline_after(Duration::from_secs(3));
        let (mut node, web) = Node::with_detector(detector.drift_window(Window(50)));
        node.revocable("job");
        node.reports_at(web, [10.0; 10]);
        let severities =
            [5.0, 5.0, 2.5].map(|x| node.set(web, x).step().report().unwrap().severity);
        assert_eq!(severities, [1.0, 1.0, 1.5].map(Some));
        assert!(node.set(web, 2.5).step().has_notice(NoticeKind::Rebaselined));
        assert_eq!(node.reports_at(web, [2.5; 20]), [0; 0]);
    }

    #[test]
    fn a_fall_with_no_revocable_work_is_not_held_against_a_later_arrival() {
        let (mut node, web) = Node::with_detector(upstream());
        assert_eq!(node.reports_at(web, (0..20).map(halved_at_10)), [0; 0]);
        node.revocable("job");
        assert_eq!(node.reports_at(web, [5.0; 10]), [0; 0]);
    }
}
