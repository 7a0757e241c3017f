//! Shuts while the node is nearly full.

use crate::pipeline::{Blueprint, Filter, Share, SignalName, Unit, Wiring, filter_fn, settings};

settings! {
    /// Passes a signal only while all executors together use less than a share of the node's CPUs.
    /// One whose use is not known counts as its allocation. It also shuts if that or the node's size
    /// is not known, or if no executor with an allocation could be read.
    pub struct UtilizationThreshold(
        /// The signal to pass.
        input: SignalName,
    ) {
        /// The share of the node's CPUs at which it shuts.
        threshold: Share = Share(0.95),
        /// The CPU use to add up.
        usage: SignalName = SignalName::from("cpu_usage"),
    }
}

impl Blueprint<dyn Filter> for UtilizationThreshold {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let input = wiring.signal("input", self.input);
        let usage = wiring.executor_signal_in(Unit::Cpus, "usage", self.usage);
        let allocation_signal = wiring.executor_signal("type", "cpu_allocation");
        let node_cpus = wiring.node_signal("type", "node_cpus");
        filter_fn(move |frame, out| {
            let (mut used, mut any_complete) = (0.0, false);
            for &subject in frame.executors() {
                let allocation = frame.value(allocation_signal, subject);
                used += frame.value(usage, subject).or(allocation).unwrap_or(f64::INFINITY);
                any_complete = any_complete || (allocation.is_some() && frame.is_measured(subject));
            }
            let has_room = frame.node(node_cpus).is_some_and(|cpus| used / cpus < self.threshold.0);
            frame.gate(input, any_complete && has_room, out);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cpus;
    use crate::pipeline::testing::Node;

    #[test]
    fn one_with_neither_use_nor_allocation_is_not_idle() {
        let mut node = Node::new(|stages| stages.filter("out", UtilizationThreshold::new("x")));
        let (web, db) = (node.production("web"), node.production("db"));
        node.reading(web).allocation = Some(Cpus(1.0));
        node.step();
        let passed =
            [1.0, f64::NAN].map(|used| node.uses(db, used).set(web, 1.0).step().value(web, "out"));
        assert_eq!(passed, [Some(1.0), None]);
    }

    #[test]
    fn a_newcomer_counts_as_its_allocation_and_the_threshold_itself_shuts() {
        let filter = UtilizationThreshold::new("x").threshold(Share(0.5));
        let (mut node, web) = Node::with_filter(filter);
        node.reading(web).allocation = Some(Cpus(5.0));
        let passed = [0.0, 3.9, 4.0]
            .map(|usage| node.uses(web, usage).set(web, 1.0).step().value(web, "out"));
        assert_eq!(passed, [None, Some(1.0), None]);
    }
}
