//! Hides production executors that are too idle for their counters to mean much.

use super::mask;
use crate::pipeline::{Blueprint, Filter, NonNegative, SignalName, Unit, Wiring, settings};

settings! {
    /// Passes a production executor's signal only while it uses more than `min_usage`, since the IPC
    /// of a nearly idle program is mostly noise. Revocable executors always pass.
    pub struct TooLowUsage(
        /// The signal to pass.
        input: SignalName,
    ) {
        /// The CPUs at or below which an executor is hidden.
        min_usage: NonNegative = NonNegative(0.25),
        /// The CPU use to judge by.
        usage: SignalName = SignalName::from("cpu_usage"),
    }
}

impl Blueprint<dyn Filter> for TooLowUsage {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let input = wiring.executor_signal("input", self.input);
        let usage = wiring.executor_signal_in(Unit::Cpus, "usage", self.usage);
        let min_usage = self.min_usage.0;
        mask(input, move |frame, subject| {
            frame.value(usage, subject).is_some_and(|used| used > min_usage)
                || frame.is_revocable(subject)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    #[test]
    fn idle_or_unmeasured_production_is_hidden_and_revocable_work_is_not() {
        let mut node = Node::new(|stages| stages.filter("out", TooLowUsage::new("x")));
        let (web, job) = (node.production("web"), node.revocable("job"));
        let passed = [9.0, 0.25, 0.26].map(|usage| {
            let step = node.uses(web, usage).set(web, 1.0).set(job, 1.0).step();
            [web, job].map(|slot| step.value(slot, "out").is_some())
        });
        assert_eq!(passed, [[false, true], [false, true], [true, true]]);
    }
}
