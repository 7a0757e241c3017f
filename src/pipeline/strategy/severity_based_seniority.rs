//! Kills the youngest, as many as the mean severity asks for.

use super::{KillOrder, worst};
use crate::pipeline::{
    Blueprint, Contention, Fraction, SignalName, Strategy, Unit, Wiring, settings, strategy_fn,
};

settings! {
    /// Kills each aggressor that a contention names. Of the n other revocable executors it kills the
    /// ⌊n·m⌋ youngest, and at least one if m is above 0, where m is the sum of the other contentions'
    /// severities, as shares, divided by the number of contentions.
    pub struct SeverityBasedSeniority() {
        /// Stands in for a severity that is not given.
        default_severity: Fraction = Fraction(0.1),
        /// The age to go by. An executor without one is spared.
        age: SignalName = SignalName::from("age"),
    }
}

impl Blueprint<dyn Strategy> for SeverityBasedSeniority {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        let age_signal = wiring.executor_signal_in(Unit::Seconds, "age", self.age);
        let mut kill_order = KillOrder::default();
        strategy_fn(move |frame, found, plan| {
            let is_named = super::kill_aggressors(found, plan);
            let unblamed = found.iter().filter(|contention| contention.aggressor.is_none());
            let Some(cause) = worst(unblamed.clone(), Contention::share) else { return };
            let sum: f64 = unblamed
                .map(|contention| contention.share().unwrap_or(self.default_severity.0))
                .sum();
            let total = frame.targets().filter(|&target| !is_named(target)).count();
            let wanted = total as f64 * sum / found.len() as f64;
            let count = (wanted as usize).max(usize::from(wanted > 0.0)).min(total);
            let age = |target| frame.value(age_signal, target).filter(|_| !is_named(target));
            kill_order.kill_youngest(frame, plan, cause, (count, total), age);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Fixture, UNKNOWN};
    use super::*;
    use crate::model::ContentionKind;
    use crate::pipeline::testing::Node;
    use crate::pipeline::{Findings, Frame, Signal, Subject, Trigger};

    fn kills(severities: &[f64]) -> Vec<String> {
        Fixture::new(ContentionKind::Drop, SeverityBasedSeniority::new()).kills(severities)
    }

    #[test]
    fn the_mean_severity_is_rounded_down_but_not_to_nobody() {
        assert_eq!(kills(&[0.0]), [""; 0]);
        assert_eq!(kills(&[UNKNOWN]), ["young"]);
        assert_eq!(kills(&[1.0, 0.3]), ["young"]);
        assert_eq!(kills(&[1.0, 0.4]), ["young", "middle"]);
    }

    #[test]
    fn a_named_aggressor_dies_in_place_of_the_youngest() {
        let blame_the_last = |frame: &Frame<'_>, out: &mut Findings| {
            let harm =
                Contention::new(ContentionKind::Drop, Subject::NODE, Signal::UNKNOWN, 1.0, 0.0);
            out.report(Contention { aggressor: frame.targets().last(), ..harm.with_severity(1.0) });
        };
        let mut node = Node::new(|stages| {
            stages.detector("blame", |_: &mut Wiring<'_>| blame_the_last);
            stages.strategy("act", Trigger::new(), SeverityBasedSeniority::new())
        });
        node.revocable("first");
        node.revocable("last");
        assert_eq!(node.step().killed(), ["last"]);
    }
}
