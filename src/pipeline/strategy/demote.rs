//! Demotes on sight.

use crate::pipeline::{Blueprint, Contention, Frame, Plan, Strategy, Wiring, settings};

settings! {
    /// Demotes every revocable executor from the moment it is seen, contention or not. That costs it
    /// nothing while there is idle CPU.
    pub struct Demote() {}
}

impl Blueprint<dyn Strategy> for Demote {
    fn build(self, _: &mut Wiring<'_>) -> Box<dyn Strategy> {
        Box::new(self)
    }
}

impl Strategy for Demote {
    fn run(&mut self, frame: &Frame<'_>, _: &[Contention], plan: &mut Plan) {
        for &target in &frame.roster.targets {
            // A failed read starts no demotion, and ends none.
            if frame.is_measured(target) || plan.state(target).demoted {
                plan.demote(
                    target,
                    None,
                    format_args!("revocable work runs only on CPU time that nobody else wants"),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Action;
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
}
