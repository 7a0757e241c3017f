//! The N-sigma predictor of peaks.

use std::time::Duration;

use super::peak::peaks;
use crate::pipeline::{Blueprint, Filter, NonNegative, SignalName, Wiring, settings};

/// Values are held within this, so that their squares stay finite.
const LARGEST: f64 = 1e100;

settings! {
    /// Predicts a signal's peak as its mean plus `sigmas` standard deviations. Values count by the time
    /// that they stand for, and fade with age. The prediction is kept through a gap.
    pub struct PeakSigma(
        /// The signal whose peak to predict.
        input: SignalName,
    ) {
        /// The standard deviations above the mean.
        sigmas: NonNegative = NonNegative(3.0),
        /// The time in which a value loses half its weight.
        half_life: Duration = Duration::from_secs(86_400),
        /// There is no prediction until the values cover this long.
        warm_up: Duration = Duration::from_secs(600),
    }
}

impl Blueprint<dyn Filter> for PeakSigma {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let learn = move |moments: &mut Moments, value: f64, share: f64| {
            let deviation = value.clamp(-LARGEST, LARGEST) - moments.mean;
            moments.mean += share * deviation;
            moments.variance = (1.0 - share) * (moments.variance + share * deviation * deviation);
            moments.mean + self.sigmas.0 * libm::sqrt(moments.variance)
        };
        peaks(wiring, self.input, self.half_life, self.warm_up, learn)
    }
}

#[derive(Default)]
struct Moments {
    mean: f64,
    variance: f64,
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;
    use crate::pipeline::testing::Node;

    /// The output after each input of a period and a value.
    fn peaks(filter: PeakSigma, inputs: &[(f64, f64)]) -> Vec<Option<f64>> {
        let (mut node, web) = Node::with_filter(filter);
        let peak = |&(period, x)| node.every(period).set(web, x).step().value(web, "out");
        inputs.iter().map(peak).collect()
    }

    #[test]
    fn values_count_by_their_time() {
        // Three quarters of the time at 0 and a quarter at 4: a mean of 1 and a variance of 3.
        let peaks = peaks(PeakSigma::new("x"), &[(3.0, 0.0), (1.0, 4.0)].repeat(500));
        assert_abs_diff_eq!(peaks[999].unwrap(), 1.0 + 3.0 * libm::sqrt(3.0), epsilon = 0.01);
    }

    #[test]
    fn a_value_has_half_its_weight_after_the_half_life() {
        let filter = PeakSigma::new("x").sigmas(NonNegative(0.0));
        let filter = filter.half_life(Duration::from_secs(600));
        let peaks = peaks(filter, &[(600.0, 3.0), (600.0, 3.0), (600.0, 0.0)]);
        assert_abs_diff_eq!(peaks[2].unwrap(), 1.0, epsilon = 1e-9);
    }

    #[test]
    fn there_is_no_peak_before_the_warm_up_and_a_gap_keeps_it() {
        let peaks = peaks(PeakSigma::new("x"), &[2.0, 2.0, 2.0, f64::NAN].map(|x| (300.0, x)));
        assert_eq!(peaks, [None, None, Some(2.0), Some(2.0)]);
    }
}
