//! The exponential moving average over unevenly spaced samples.

use std::time::Duration;

use crate::model::Time;
use crate::pipeline::{Blueprint, Filter, PerExecutor, SignalName, Wiring, filter_fn, settings};

settings! {
    /// Smooths a signal by time, not by samples, taking it to move in a straight line between
    /// values. The first value is the starting average; a second at the same time gives no value.
    pub struct IrregularEma(
        /// The signal to smooth.
        input: SignalName,
    ) {
        /// The time in which an old value's weight falls to 1/e. Larger is smoother.
        time_constant: Duration = Duration::from_secs(5),
    }
}

impl Blueprint<dyn Filter> for IrregularEma {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        wiring.reject_zero("time_constant", self.time_constant);
        let input = wiring.signal("input", self.input);
        let time_constant = self.time_constant.as_secs_f64();
        let mut histories: PerExecutor<Option<EmaState>> = PerExecutor::default();
        // The last time step and its two weights. Nearly all executors of a sample share them.
        let mut weights = (0.0, 0.0, 0.0);
        filter_fn(move |frame, out| {
            let (now, values) = (frame.moment, frame.values(input));
            out.fill(frame.updated(input), |subject| {
                let value = values.get(subject)?;
                let history = histories.entry(subject, || None);
                let mut average = value;
                if let Some(last) = *history {
                    let step = Some(now.secs_since(last.time)).filter(|step| *step > 0.0)?;
                    if step != weights.0 {
                        let scaled = step / time_constant;
                        weights = (step, libm::exp(-scaled), -libm::expm1(-scaled) / scaled);
                    }
                    let (_, kept, mean_kept) = weights;
                    average = kept * last.average
                        + (mean_kept - kept) * last.value
                        + (1.0 - mean_kept) * value;
                }
                *history = Some(EmaState { time: now.time, value, average });
                Some(average)
            });
        })
    }
}

#[derive(Clone, Copy)]
struct EmaState {
    time: Time,
    value: f64,
    average: f64,
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;
    use crate::pipeline::testing::Node;

    #[test]
    fn it_follows_serenitys_formula_and_survives_a_repeated_time() {
        let ema = IrregularEma::new("x").time_constant(Duration::from_secs(2));
        let (mut node, web) = Node::with_filter(ema);
        assert_eq!(node.set(web, 10.0).step().value(web, "out"), Some(10.0));
        assert_eq!(node.every(0.0).set(web, 99.0).step().value(web, "out"), None);
        let average = node.every(1.0).set(web, 20.0).step().value(web, "out").unwrap();
        assert_abs_diff_eq!(average, 12.1306, epsilon = 1e-4);
    }
}
