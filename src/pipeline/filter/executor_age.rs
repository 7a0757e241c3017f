//! How long each executor has been running.

use crate::pipeline::{Blueprint, Filter, Unit, Wiring, filter_fn, settings};

settings! {
    /// Gives each executor's age in seconds, by the samples' times. In a Mesos trace an executor is
    /// born when it is first seen; a cgroup is as old as its oldest process was then. The built-in
    /// signal `age` is this filter.
    pub struct ExecutorAge() {}
}

impl Blueprint<dyn Filter> for ExecutorAge {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        wiring.metadata.unit = Some(Unit::Seconds);
        age()
    }
}

pub(in crate::pipeline) fn age() -> Box<dyn Filter> {
    filter_fn(|frame, out| out.fill(frame.executors(), |subject| frame.age(subject)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    #[test]
    fn age_comes_from_the_samples_and_never_goes_back() {
        let (mut node, web) = Node::with_filter(ExecutorAge::new());
        let ages = [1.0, 2.5, -60.0, 1.0].map(|step| node.every(step).step().value(web, "out"));
        assert_eq!(ages, [0.0, 2.5, 2.5, 3.5].map(Some));
    }
}
