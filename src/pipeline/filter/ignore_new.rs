//! Hides executors that are still warming up.

use std::time::Duration;

use super::mask;
use crate::pipeline::{Blueprint, Filter, SignalName, Wiring, settings};

settings! {
    /// Passes a signal only for executors that have reached an age.
    pub struct IgnoreNew(
        /// The signal to pass.
        input: SignalName,
    ) {
        /// The age from which an executor passes.
        min_age: Duration = Duration::from_secs(300),
    }
}

impl Blueprint<dyn Filter> for IgnoreNew {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let input = wiring.executor_signal("input", self.input);
        let age = wiring.executor_signal("type", "age");
        let min_age = self.min_age.as_secs_f64();
        mask(input, move |frame, subject| {
            frame.value(age, subject).is_some_and(|age| age >= min_age)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    #[test]
    fn an_executor_passes_from_the_moment_it_is_old_enough() {
        let filter = IgnoreNew::new("x").min_age(Duration::from_secs(2));
        let (mut node, web) = Node::with_filter(filter);
        let passed = [1.0, 2.0, 3.0].map(|x| node.set(web, x).step().value(web, "out"));
        assert_eq!(passed, [None, None, Some(3.0)]);
    }
}
