//! A predictor of peaks from a decaying histogram.

use std::time::Duration;

use super::peak::peaks;
use crate::pipeline::{Blueprint, Filter, Share, SignalName, Wiring, settings};

/// Bucket n holds the values up to `FIRST_BOUND` · `GROWTH`ⁿ.
const FIRST_BOUND: f64 = 0.001;
const GROWTH: f64 = 1.05;
/// Enough for 100,000 CPUs, so that a new peak of CPU use allocates nothing.
const USUAL_BUCKETS: usize = 384;
/// Enough for any 64-bit count.
const MOST_BUCKETS: usize = 1060;
/// The weights are scaled back when their total passes this.
const LARGEST_TOTAL: f64 = 1e100;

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

/// Old values fade because each new one weighs more, so that one bucket changes and not all.
struct Histogram {
    weights: Vec<f64>,
    total: f64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { weights: Vec::with_capacity(USUAL_BUCKETS), total: 0.0 }
    }
}

impl Histogram {
    fn add(&mut self, value: f64, share: f64) {
        let steps = libm::log(value.max(FIRST_BOUND) / FIRST_BOUND) / libm::log(GROWTH);
        let bucket = (libm::ceil(steps) as usize).min(MOST_BUCKETS - 1);
        if self.weights.len() <= bucket {
            self.weights.resize(bucket + 1, 0.0);
        }
        let mut weight = self.total * share / (1.0 - share);
        if !(weight > 0.0 && self.total + weight < LARGEST_TOTAL) {
            let kept = if self.total > 0.0 { (1.0 - share) / self.total } else { 0.0 };
            self.weights.iter_mut().for_each(|weight| *weight *= kept);
            (self.total, weight) = (1.0 - share, share);
        }
        self.weights[bucket] += weight;
        self.total += weight;
    }

    fn quantile(&self, quantile: f64) -> f64 {
        let mut may_be_above = (1.0 - quantile) * self.total;
        let bucket = self.weights.iter().rposition(|weight| {
            may_be_above -= weight;
            may_be_above < 0.0
        });
        FIRST_BOUND * libm::pow(GROWTH, bucket.unwrap_or(0) as f64)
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
        (value..=GROWTH * value).contains(&peak)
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
