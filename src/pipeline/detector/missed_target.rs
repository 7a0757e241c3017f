//! A signal is on the wrong side of its target.

use std::time::Duration;

use super::alarm::{Alarm, Rule};
use super::missing::MissingValues;
use crate::model::ContentionKind;
use crate::pipeline::{
    Blueprint, Contention, Detector, Fraction, Number, PerExecutor, Positive, Signal, SignalName,
    Wiring, detector_fn, settings,
};

const MAX_AGE: Duration = Duration::from_secs(3);

settings! {
    /// Reports a production executor, or the node, whose signal has missed a target for `sustain`,
    /// and goes on reporting until its smoothed level is clear of the target by
    /// `margin`, or back at its baseline. No strategy acts on a level that meets the target.
    /// The baseline is its level while it met the target. Severity is the distance from
    /// being clear, in the signal's unit.
    pub struct MissedTarget(
        /// The signal to watch, such as `cpu_stall` or a figure.
        input: SignalName,
    ) {
        /// The highest value that is good, as for a latency. Give this or `at_least`.
        at_most: Option<Number> = None,
        /// The lowest value that is good, as for a throughput.
        at_least: Option<Number> = None,
        /// How long the target must be missed. Each value stands for the time since the one before.
        sustain: Duration = Duration::from_secs(1),
        /// Lets short misses add up, as those from a neighbour that runs in bursts: each second of
        /// meeting the target cancels only this many seconds of missing it. Without it, one good
        /// value cancels all.
        leak: Option<Positive> = None,
        /// The hysteresis, as a fraction of the target.
        margin: Fraction = Fraction(0.05),
        /// The time constant of the level that decides when the contention is over.
        smoothing: Duration = Duration::from_millis(200),
        /// A contention ends when no value has come for this long. It must be at least the time
        /// between values, such as a figure's `interval`.
        max_age: Duration = MAX_AGE,
    }
}

impl Blueprint<dyn Detector> for MissedTarget {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        let (sign, target) = match (self.at_most, self.at_least) {
            (Some(most), None) => (1.0, most.0),
            (None, Some(least)) => (-1.0, least.0),
            (most, _) => {
                let key = if most.is_some() { "at_least" } else { "type" };
                wiring.reject(key, format_args!("give exactly one of `at_most` and `at_least`"));
                (1.0, 0.0)
            }
        };
        let input = wiring.signal("input", &self.input);
        self.check_fit(wiring, input);
        wiring.indicate(input, sign > 0.0, Some(target));
        let rule = Rule {
            on_above: sign * target,
            off_at: sign * target - self.margin.0 * target.abs(),
            sustain: self.sustain,
            leak: self.leak.map(|leak| leak.0),
            smoothing: self.smoothing,
            max_age: self.max_age,
        };
        let mut victims: PerExecutor<(Alarm, MissingValues)> = PerExecutor::default();
        detector_fn(move |frame, out| {
            let values = frame.values(input);
            for &victim in frame.updated_protected(input) {
                let (alarm, missing) = victims.entry(victim, Default::default);
                let value = missing.check(values.get(victim), frame.now(), victim, out);
                let Some(firing) =
                    alarm.update(&rule, frame.moment, value.map(|value| sign * value))
                else {
                    continue;
                };
                if value.is_none() {
                    // No value never causes an action, but it does not show a recovery either.
                    out.still_unresolved();
                    continue;
                }
                let (baseline, level) = (sign * firing.usual, sign * firing.level);
                let mut contention =
                    Contention::new(ContentionKind::Target, victim, input, baseline, level);
                contention.measured_from = Some(firing.measured_from);
                contention.spacing = Some(alarm.spacing());
                contention.is_waning = firing.level <= rule.on_above;
                out.report(contention.with_severity(firing.level - rule.off_at));
            }
        })
    }
}

impl MissedTarget {
    fn check_fit(&self, wiring: &mut Wiring<'_>, input: Signal) {
        let (metadata, sampling, name) = (wiring.metadata, wiring.sampling(), &self.input.0);
        for (key, bound) in [("at_most", self.at_most), ("at_least", self.at_least)] {
            bound.inspect(|bound| wiring.expect_within(input, key, bound.0));
        }
        let calm = sampling.calm_below;
        if let Some(Number(most)) =
            self.at_most.filter(|most| metadata.is_cpu_wait && (0.0..calm).contains(&most.0))
        {
            let message = format!(
                "`at_most` is {most}, but samples leave out production that waits less than `source.calm_below`, which is {calm}; lower that too"
            );
            wiring.note_ineffective("at_most", message);
        }
        // With a value in every sample the default does no harm, however slow the samples are.
        let is_harmless = self.max_age == MAX_AGE && metadata.interval <= sampling.interval;
        let interval = metadata.interval.max(sampling.interval);
        if self.max_age < interval && !is_harmless {
            let [max_age, interval] = [self.max_age, interval].map(humantime::format_duration);
            let message = format!(
                "`max_age` is {max_age}, but `{name}` has a value only every {interval}; raise it to at least that"
            );
            wiring.note_ineffective("max_age", message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    fn reports(detector: MissedTarget, period: f64, values: &[f64]) -> Vec<usize> {
        let (mut node, web) = Node::with_detector(detector.smoothing(Duration::ZERO));
        node.every(period).reports_at(web, values.iter().copied())
    }

    fn latency() -> MissedTarget {
        MissedTarget::new("x").at_most(Number(10.0)).margin(Fraction(0.2))
    }

    #[test]
    fn a_miss_must_last_whatever_the_sample_period() {
        let values = [1.0, 20.0, 20.0, 20.0, 1.0, 20.0, 20.0, 20.0, 20.0];
        assert_eq!(reports(latency(), 0.25, &values), [8]);
        assert_eq!(reports(latency(), 60.0, &values[..2]), [1]);
    }

    #[test]
    fn with_a_leak_frequent_misses_add_up_and_rare_ones_do_not() {
        let every =
            |nth: usize| (0..40).map(|i| if i % nth == 1 { 20.0 } else { 1.0 }).collect::<Vec<_>>();
        let leaky = latency().leak(Positive(0.25));
        assert_eq!(reports(latency(), 0.5, &every(2)), [0; 0]);
        assert_eq!(reports(leaky.clone(), 0.5, &every(2))[0], 5);
        assert_eq!(reports(leaky, 0.5, &every(5)), [0; 0]);
    }

    #[test]
    fn one_value_after_a_gap_is_not_a_lasting_miss() {
        let values = [[1.0; 4], [f64::NAN; 4], [20.0; 4]].concat();
        assert_eq!(reports(latency(), 0.25, &values), [11]);
    }

    #[test]
    fn it_ends_only_when_the_signal_is_clear_of_the_target() {
        assert_eq!(reports(latency(), 1.0, &[1.0, 11.0, 9.0, 11.0, 8.0, 9.0, 10.0]), [1, 2, 3]);
    }

    #[test]
    fn a_signal_whose_usual_level_is_within_the_margin_is_clear_once_it_is_back_there() {
        assert_eq!(reports(latency(), 1.0, &[9.0, 11.0, 9.5, 9.0, 9.0]), [1, 2]);
    }

    #[test]
    fn nobody_is_corrected_for_a_level_that_meets_the_target() {
        use crate::pipeline::{Trigger, strategy::KillAll};
        let mut node = Node::new(|stages| {
            let detector = latency().smoothing(Duration::ZERO);
            stages.detector("slow", detector).strategy("evict", Trigger::new(), KillAll::new())
        });
        let web = node.production("web");
        assert_eq!(node.reports_at(web, [1.0, 20.0]), [1]);
        node.revocable("job");
        let waning = node.set(web, 9.0).step();
        assert!(waning.report().is_some() && waning.actions().is_empty());
        assert_eq!(node.set(web, 11.0).step().actions().len(), 1);
    }

    #[test]
    fn a_throughput_misses_from_above() {
        let detector = MissedTarget::new("x").at_least(Number(100.0)).margin(Fraction(0.1));
        assert_eq!(reports(detector, 1.0, &[150.0, 90.0, 105.0, 110.0]), [1, 2]);
    }

    #[test]
    fn the_evidence_is_the_healthy_level_and_the_bad_one() {
        let (mut node, web) = Node::with_detector(latency());
        node.reports_at(web, [2.0; 5]);
        let evidence = node.set(web, 30.0).step().report().unwrap().evidence.clone();
        assert_eq!((evidence.baseline, evidence.value), (2.0, 30.0));
    }

    #[test]
    fn no_value_is_no_report_and_an_old_alarm_lapses() {
        let (mut node, web) = Node::with_detector(latency());
        assert_eq!(node.reports_at(web, [1.0, 30.0]), [1]);
        assert!((0..5).all(|_| node.step().report().is_none()));
        let within_the_margin = node.reports_at(web, [9.0]);
        assert_eq!(within_the_margin, [0; 0], "the alarm has lapsed");
    }
}
