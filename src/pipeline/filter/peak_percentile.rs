//! A predictor of peaks from a decaying histogram.

use std::time::Duration;

use super::histogram::Histogram;
use super::peak::peaks;
use crate::pipeline::{Blueprint, Filter, Share, SignalName, Wiring, settings};

settings! {
    /// Predicts a signal's peak as a percentile of its history, rounded up by at most 5% and to at least
    /// 0.001. Values count by the time that they stand for, and fade with age. The prediction is kept
    /// through a gap.
    pub struct PeakPercentile(
        /// The signal whose peak to predict.
        input: SignalName,
    ) {
        /// The share of the time for which the signal was at or below the peak.
        quantile: Share = Share(0.99),
        /// The time in which a value loses half its weight.
        half_life: Duration = Duration::from_secs(86_400),
        /// There is no prediction until the values cover this long.
        warm_up: Duration = Duration::from_secs(600),
    }
}

impl Blueprint<dyn Filter> for PeakPercentile {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let learn = move |histogram: &mut Histogram, value, share| {
            histogram.add(value, share);
            histogram.quantile(self.quantile.0)
        };
        peaks(wiring, self.input, self.half_life, self.warm_up, learn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    fn peak(filter: PeakPercentile, values: impl IntoIterator<Item = f64>) -> f64 {
        let (mut node, web) = Node::with_filter(filter.warm_up(Duration::ZERO));
        values.into_iter().fold(None, |_, x| node.set(web, x).step().value(web, "out")).unwrap()
    }

    fn is_just_above(peak: f64, value: f64) -> bool {
        (value..=1.05 * value).contains(&peak)
    }

    #[test]
    fn the_percentile_is_rounded_up_by_at_most_a_bucket_at_any_scale() {
        for unit in [0.01, 1.0, 1e12] {
            let values = (0..2000).map(|i| unit * f64::from(i % 100 + 1));
            let peak = peak(PeakPercentile::new("x").quantile(Share(0.795)), values);
            assert!(is_just_above(peak, 80.0 * unit), "{peak}");
        }
    }

    #[test]
    fn an_old_peak_is_forgotten_once_its_weight_is_below_the_tail() {
        // It has all but 1% of the weight, which takes 6.6 half-lives to lose.
        let after = |seconds| {
            let filter = PeakPercentile::new("x").half_life(Duration::from_secs(10));
            peak(filter, [vec![8.0; 5000], vec![1.0; seconds]].concat())
        };
        assert!(is_just_above(after(66), 8.0) && is_just_above(after(67), 1.0));
    }

    #[test]
    fn extreme_values_and_a_tiny_half_life_leave_it_working() {
        let filter = PeakPercentile::new("x").half_life(Duration::from_nanos(1));
        assert!(is_just_above(peak(filter, [0.0, f64::MAX, -1.0, f64::MIN, 2.0]), 2.0));
    }
}
