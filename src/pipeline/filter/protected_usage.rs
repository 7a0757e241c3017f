//! The CPU use of everything that is not revocable.

use crate::pipeline::{Blueprint, Filter, PerExecutor, Subject, Wiring, filter_fn, settings};

settings! {
    /// A signal of the node: the CPUs that all but revocable work uses. It is the node's use less that
    /// of revocable executors, or the sum over the other executors if that is more. Only the sum counts
    /// while revocable use is not known, as just after an arrival or a departure. In that sum,
    /// one whose use is not known counts as it last was.
    pub struct ProtectedUsage() {}
}

impl Blueprint<dyn Filter> for ProtectedUsage {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let node_usage = wiring.optional(|wiring| wiring.node_signal("type", "node_cpu_usage"));
        let usage_signal = wiring.executor_signal("type", "cpu_usage");
        let mut last_used: PerExecutor<f64> = PerExecutor::default();
        // Somebody has left since the node was last read, and its use is still in the node's.
        let mut has_departure = false;
        filter_fn(move |frame, out| {
            has_departure |= !frame.sample.departures.is_empty();
            if frame.updated(node_usage).is_empty() {
                return;
            }
            let mut is_known = !std::mem::take(&mut has_departure);
            let (mut protected, mut unread, mut revocable) = (None, 0.0, 0.0);
            let usage = frame.values(usage_signal);
            for (subject, is_revocable) in frame.classed() {
                match (is_revocable, usage.get(subject)) {
                    (true, Some(used)) => revocable += used,
                    (true, None) => is_known = false,
                    (false, Some(used)) => {
                        *last_used.entry(subject, || used) = used;
                        protected = Some(protected.unwrap_or(0.0) + used);
                    }
                    (false, None) => unread += last_used.get(subject).unwrap_or(&0.0),
                }
            }
            let rest = frame.node(node_usage).filter(|_| is_known);
            let rest = rest.map(|used| (used - revocable).max(0.0));
            let protected = protected.map(|sum| if rest.is_some() { sum } else { sum + unread });
            out.set(Subject::NODE, protected.into_iter().chain(rest).reduce(f64::max));
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    #[test]
    fn production_with_no_reading_is_not_idle() {
        let (mut node, web) = Node::with_filter(ProtectedUsage::new());
        let db = node.production("db");
        node.uses(web, 1.0).step();
        let sums = [4.0, f64::NAN].map(|used| node.uses(db, used).step().node_value("out"));
        assert_eq!(sums, [Some(5.0); 2]);
    }

    #[test]
    fn work_outside_any_executor_counts_and_revocable_work_never_does() {
        let (mut node, web) = Node::with_filter(ProtectedUsage::new());
        node.uses(web, 1.0);
        // Each second, 6 of the 8 CPUs are busy.
        let step = |node: &mut Node| node.busy(6.0).step().node_value("out");
        assert_eq!([step(&mut node), step(&mut node)], [None, Some(6.0)]);
        let job = node.revocable("job");
        node.uses(job, 4.0);
        assert_eq!([step(&mut node), step(&mut node)], [Some(1.0), Some(2.0)]);
        node.depart(job);
        assert_eq!(step(&mut node), Some(1.0));
    }
}
