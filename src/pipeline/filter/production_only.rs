//! Hides everything but production.

use super::mask;
use crate::model::Class;
use crate::pipeline::{Blueprint, Filter, SignalName, Wiring, settings};

settings! {
    /// Passes a signal only for production executors. Revocable ones, and those that a trace gives
    /// no allocation, get no value.
    pub struct ProductionOnly(
        /// The signal to pass.
        input: SignalName,
    ) {}
}

impl Blueprint<dyn Filter> for ProductionOnly {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let input = wiring.executor_signal("input", self.input);
        mask(input, |frame, subject| frame.class(subject) == Some(Class::Production))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    #[test]
    fn only_production_passes() {
        let mut node = Node::new(|stages| stages.filter("out", ProductionOnly::new("x")));
        let slots = [Class::Production, Class::Revocable, Class::Unmarked].map(|class| {
            let slot = node.arrive(&class.to_string(), class);
            node.set(slot, 1.0);
            slot
        });
        let step = node.step();
        assert_eq!(slots.map(|slot| step.value(slot, "out")), [Some(1.0), None, None]);
    }
}
