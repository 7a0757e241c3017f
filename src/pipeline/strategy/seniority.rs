//! Kills the youngest, as many as the worst severity asks for.

use super::{KillOrder, worst};
use crate::pipeline::{
    Blueprint, Contention, Share, SignalName, Strategy, Unit, Wiring, settings, strategy_fn,
};

settings! {
    /// Of n revocable executors, kills the ⌈n·s⌉ youngest, where s is the largest severity as a share.
    pub struct Seniority() {
        /// The least that s can be, which also stands in for a severity that is not given.
        min_severity: Share = Share(0.1),
        /// The age to go by. An executor without one is spared.
        age: SignalName = SignalName::from("age"),
    }
}

impl Blueprint<dyn Strategy> for Seniority {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        let age_signal = wiring.executor_signal_in(Unit::Seconds, "age", self.age);
        let mut kill_order = KillOrder::default();
        strategy_fn(move |frame, found, plan| {
            let Some(cause) = worst(found, Contention::share) else { return };
            let share = cause.share().unwrap_or(0.0).max(self.min_severity.0);
            let total = frame.targets().count();
            let count = ((total as f64 * share).ceil() as usize).min(total);
            let age = |target| frame.value(age_signal, target);
            kill_order.kill_youngest(frame, plan, cause, (count, total), age);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Fixture, UNKNOWN};
    use super::*;
    use crate::model::ContentionKind;
    use crate::pipeline::{Signal, Subject};

    fn kills(severities: &[f64]) -> Vec<String> {
        Fixture::new(ContentionKind::Drop, Seniority::new()).kills(severities)
    }

    #[test]
    fn the_worst_severity_is_rounded_up_and_the_youngest_go_first() {
        assert_eq!(kills(&[UNKNOWN]), ["young"]);
        assert_eq!(kills(&[0.1, 0.34]), ["young", "middle"]);
        assert_eq!(kills(&[1e9]), ["young", "middle", "old"]);
    }

    #[test]
    fn a_severity_with_a_unit_is_scaled_before_it_is_read_as_a_share() {
        let harm = Contention::new(ContentionKind::Cpu, Subject::NODE, Signal::UNKNOWN, 6.0, 8.0);
        assert_eq!(harm.with_severity(2.0).share(), Some(0.25));
    }

    #[test]
    fn no_second_executor_dies_while_a_kill_is_pending() {
        let mut fixture = Fixture::new(ContentionKind::Drop, Seniority::new());
        assert_eq!(fixture.kills(&[0.1]), ["young"]);
        fixture.node.revocable("younger");
        assert_eq!(fixture.kills(&[0.1]), [""; 0]);
        fixture.node.depart(fixture.jobs[2]);
        assert_eq!(fixture.kills(&[0.1]), ["younger"]);
    }
}
