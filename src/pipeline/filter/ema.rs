//! The exponential moving average over evenly spaced samples.

use crate::pipeline::{
    Blueprint, Filter, PerExecutor, Share, SignalName, Wiring, filter_fn, settings,
};

settings! {
    /// Smooths a signal: each value x moves the average e to `alpha`·x + (1 − `alpha`)·e. The first
    /// value is the starting average. A sample with no value gives none and leaves e as it is.
    pub struct Ema(
        /// The signal to smooth.
        input: SignalName,
    ) {
        /// The weight of the newest value. 1 does not smooth.
        alpha: Share = Share(0.2),
    }
}

impl Blueprint<dyn Filter> for Ema {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let input = wiring.signal("input", self.input);
        let (alpha, mut averages) = (self.alpha.0, PerExecutor::<Option<f64>>::default());
        filter_fn(move |frame, out| {
            out.fill(frame.updated(input), |subject| {
                let value = frame.value(input, subject)?;
                let average = averages.entry(subject, || None);
                *average = Some(average.map_or(value, |old| alpha * value + (1.0 - alpha) * old));
                *average
            });
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Slot;
    use crate::pipeline::testing::Node;

    fn halving() -> (Node, Slot) {
        Node::with_filter(Ema::new("x").alpha(Share(0.5)))
    }

    #[test]
    fn a_gap_gives_no_value_and_keeps_the_average() {
        let (mut node, web) = halving();
        let averages =
            [Some(8.0), None, Some(4.0)].map(|x| node.set(web, x).step().value(web, "out"));
        assert_eq!(averages, [Some(8.0), None, Some(6.0)]);
    }

    #[test]
    fn an_executor_that_returns_under_its_name_starts_afresh() {
        let (mut node, web) = halving();
        node.set(web, 100.0).step();
        node.depart(web);
        let again = node.production("web");
        assert_eq!(again, web, "the slot is reused");
        assert_eq!(node.set(again, 2.0).step().value(again, "out"), Some(2.0));
    }

    #[test]
    fn it_smooths_signals_of_the_node_too() {
        let mut node =
            Node::new(|stages| stages.filter("out", Ema::new("load_1m").alpha(Share(0.5))));
        let averages = [8.0, 4.0].map(|load| {
            node.node().load = Some([load; 3]);
            node.step().node_value("out")
        });
        assert_eq!(averages, [Some(8.0), Some(6.0)]);
    }
}
