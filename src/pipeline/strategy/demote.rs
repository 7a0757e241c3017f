//! Demotes on sight.

use crate::pipeline::{Blueprint, Strategy, Subject, Wiring, settings, strategy_fn};

settings! {
    /// Demotes every revocable executor from the moment it is seen, contention or not. That costs it
    /// nothing while there is idle CPU.
    pub struct Demote() {}
}

impl Blueprint<dyn Strategy> for Demote {
    fn build(self, _: &mut Wiring<'_>) -> Box<dyn Strategy> {
        // The targets that are not demoted yet, in order of arrival.
        let mut waiting: Vec<Subject> = Vec::new();
        // Whether others may have to be added: at the start, and after a pause has ended all demotions.
        let mut is_stale = true;
        strategy_fn(move |frame, _, plan| {
            plan.keep_demotions();
            if std::mem::replace(&mut is_stale, frame.is_paused()) || frame.roster.has_changed {
                waiting.clone_from(&frame.roster.targets);
            }
            waiting.retain(|&target| !plan.state(target).demoted && plan.can_demote(target));
            // A failed read starts no demotion, and ends none.
            for &target in waiting.iter().filter(|&&target| frame.is_measured(target)) {
                let why =
                    format_args!("revocable work runs only on CPU time that nobody else wants");
                plan.demote(target, None, why);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Command};
    use crate::pipeline::Trigger;
    use crate::pipeline::testing::Node;

    #[test]
    fn revocable_work_is_demoted_once_on_arrival() {
        let mut node = Node::new(|stages| stages.strategy("demote", Trigger::new(), Demote::new()));
        node.production("web");
        let job = node.revocable("job");
        assert_eq!(node.step().actions(), [("job", Action::Demote)]);
        let later = node.step();
        assert_eq!(later.actions(), []);
        assert!(later.state(job).demoted);
    }

    #[test]
    fn work_that_has_the_least_weight_already_is_not_said_to_be_demoted() {
        let mut node = Node::new(|stages| stages.strategy("demote", Trigger::new(), Demote::new()));
        let job = node.revocable("job");
        node.sample.arrivals[0].executor.terms.is_lowest = true;
        let step = node.step();
        assert!(step.actions().is_empty() && !step.state(job).demoted);
    }

    #[test]
    fn a_demotion_waits_for_a_reading_outlasts_it_and_returns_after_a_pause() {
        let mut node = Node::new(|stages| stages.strategy("demote", Trigger::new(), Demote::new()));
        let job = node.revocable("job");
        let readings = std::mem::take(&mut node.sample.readings);
        assert_eq!(node.step().actions(), []);
        node.sample.readings = readings;
        assert_eq!(node.step().actions(), [("job", Action::Demote)]);
        node.sample.readings.clear();
        let demoted = [None, None, Some(Command::Pause), Some(Command::Resume)].map(|command| {
            node.sample.commands.extend(command);
            node.step().state(job).demoted
        });
        assert_eq!(demoted, [true, true, false, true]);
    }

    #[test]
    fn a_demotion_ends_when_protected_work_appears_inside() {
        let mut node = Node::new(|stages| stages.strategy("demote", Trigger::new(), Demote::new()));
        let job = node.revocable("job");
        assert!((0..3).all(|_| node.step().state(job).demoted));
        node.production("job/web");
        assert!(!node.step().state(job).demoted);
    }
}
