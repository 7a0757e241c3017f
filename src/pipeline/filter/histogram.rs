//! A histogram whose buckets grow by 5%, and whose values fade.

use serde::{Deserialize, Serialize};

/// Bucket n holds the values up to `FIRST_BOUND` · `GROWTH`ⁿ.
const FIRST_BOUND: f64 = 0.001;
const GROWTH: f64 = 1.05;
/// Enough for 100,000 CPUs, so that a new peak of CPU use allocates nothing.
const USUAL_BUCKETS: usize = 384;
/// Enough for any 64-bit count.
const MOST_BUCKETS: usize = 1060;
/// The weights are scaled back when their total passes this.
const LARGEST_TOTAL: f64 = 1e100;

/// Old values fade because each new one weighs more, so that one bucket changes and not all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::pipeline) struct Histogram {
    weights: Vec<f64>,
    total: f64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { weights: Vec::with_capacity(USUAL_BUCKETS), total: 0.0 }
    }
}

impl Histogram {
    /// Gives `value` that share of all the weight.
    pub(in crate::pipeline) fn add(&mut self, value: f64, share: f64) {
        let steps = libm::log(value.max(FIRST_BOUND) / FIRST_BOUND) / libm::log(GROWTH);
        let bucket = (libm::ceil(steps) as usize).min(MOST_BUCKETS - 1);
        if self.weights.len() <= bucket {
            self.weights.reserve(USUAL_BUCKETS.saturating_sub(self.weights.len()));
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

    /// For one that was read from a file.
    pub(in crate::pipeline) fn is_sound(&self) -> bool {
        let sum: f64 = self.weights.iter().sum();
        self.weights.len() <= MOST_BUCKETS
            && self.weights.iter().all(|weight| (0.0..=LARGEST_TOTAL).contains(weight))
            && (sum - self.total).abs() <= 1e-6 * self.total
    }

    pub(in crate::pipeline) fn quantile(&self, quantile: f64) -> f64 {
        let mut may_be_above = (1.0 - quantile) * self.total;
        let bucket = self.weights.iter().rposition(|weight| {
            may_be_above -= weight;
            may_be_above < 0.0
        });
        FIRST_BOUND * libm::pow(GROWTH, bucket.unwrap_or(0) as f64)
    }
}
