//! A change point, found by Adams and MacKay's Bayesian online method.

use std::f64::consts::SQRT_2;
use std::time::Duration;

use super::change::{Deviation, Onset, Rules, Side, Worse, change_points};
use crate::pipeline::{Blueprint, Detector, Fraction, Share, SignalName, Wiring, settings};

/// The hypotheses that are kept. The last is the level that has long held, and the one before it
/// stands for every later change that is too old to have a place of its own.
const RUNS: usize = 24;
/// The prior probability of a change at any one value.
const HAZARD: f64 = 1.0 / 250.0;
/// The prior standard deviation of a new level, in allowances.
const PRIOR_SPREAD: f64 = 4.0;
/// Noise follows Student's t with these degrees of freedom, so that an outlier may be just that.
const FREEDOM: f64 = 15.0;
/// A run knows its level no better than from 64 values, so that it follows a drift.
const LEAST_VARIANCE: f64 = 1.0 / 64.0;

settings! {
    /// Bayesian online change-point detection, against a baseline and a noise that it learns for each
    /// production executor. It weighs how long ago the level last changed, up to 22 values, and what
    /// that level is. A change begins when the level is probably beyond `min_change`, or beyond 0.75
    /// standard deviations if that is more. From then on it is like `cusum`.
    pub struct BayesianChange(
        /// The signal to watch. It needs no smoothing.
        input: SignalName,
    ) {
        /// The direction that is harm.
        worse: Worse = Worse::Lower,
        /// The fraction by which the level may move, however steady the signal is.
        min_change: Fraction = Fraction(0.1),
        /// The probability that makes a change, above 0.5 and below 1. More is slower and surer.
        confidence: Share = Share(0.99),
        /// Harm that lasts this long, and 8 values, becomes the new baseline, with a notice.
        rebaseline_after: Duration = Duration::from_secs(300),
    }
}

impl Blueprint<dyn Detector> for BayesianChange {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        let Self { worse, min_change, rebaseline_after, .. } = self;
        if self.confidence.0 <= 0.5 || self.confidence.0 >= 1.0 {
            wiring.reject("confidence", format_args!("`confidence` must be above 0.5 and below 1"));
        }
        let rules = Rules { worse, min_change: min_change.0, rebaseline_after };
        change_points(wiring, &self.input.clone(), rules, self)
    }
}

/// The hypothesis that the level last changed so many values ago, and a normal belief about it.
#[derive(Clone, Copy, Default)]
struct Run {
    probability: f64,
    mean: f64,
    variance: f64,
}

impl Run {
    /// Weighs the hypothesis by how well it predicted `value`, and learns from it.
    #[inline]
    fn observe(&mut self, value: f64) {
        let (error, spread) = (value - self.mean, self.variance + 1.0);
        let closeness = 1.0 / (1.0 + error * error / (FREEDOM * spread));
        // The density has closeness to the power of (FREEDOM + 1) / 2, which is 8.
        let fourth = (closeness * closeness) * (closeness * closeness);
        self.probability *= fourth * fourth / libm::sqrt(spread);
        let gain = self.variance / (self.variance + 1.0 / closeness);
        self.mean += gain * error;
        self.variance = (self.variance * (1.0 - gain)).max(LEAST_VARIANCE);
    }

    /// One belief with the mean and variance of both together.
    fn merge(self, other: Run) -> Run {
        let probability = self.probability + other.probability;
        let share = if probability > 0.0 { other.probability / probability } else { 0.0 };
        let apart = other.mean - self.mean;
        let within = self.variance + share * (other.variance - self.variance);
        let variance = within + share * (1.0 - share) * apart * apart;
        Run { probability, mean: self.mean + share * apart, variance }
    }

    fn chance_beyond(&self, side: Side, allowance: f64) -> f64 {
        let short_by = (allowance - side.sign() * self.mean) / libm::sqrt(self.variance);
        0.5 * libm::erfc(short_by / SQRT_2)
    }
}

/// The shortest run comes first.
pub(in crate::pipeline) struct Runs([Run; RUNS]);

impl Default for Runs {
    fn default() -> Self {
        let mut runs = [Run { variance: LEAST_VARIANCE, ..Run::default() }; RUNS];
        runs[RUNS - 1].probability = 1.0;
        Self(runs)
    }
}

impl Onset for BayesianChange {
    type Evidence = Runs;

    fn weigh(&self, Runs(runs): &mut Runs, deviation: Deviation) -> Option<Side> {
        let Deviation { size, allowance } = deviation;
        let [.., outgrown, challenger, longest] = runs;
        *challenger = challenger.merge(*outgrown);
        // Merged any sooner, a faint change would lose the evidence that it has gathered.
        if challenger.probability > longest.probability {
            *longest = longest.merge(*challenger);
            challenger.probability = 0.0;
        }
        runs.copy_within(..RUNS - 3, 1);
        // The others sum to 1, so these odds give it the hazard once all are scaled.
        let (odds, spread) = (HAZARD / (1.0 - HAZARD), PRIOR_SPREAD * allowance);
        runs[0] = Run { probability: odds, mean: 0.0, variance: spread * spread };
        runs.iter_mut().for_each(|run| run.observe(size));
        let total: f64 = runs.iter().map(|run| run.probability).sum();
        runs.iter_mut().for_each(|run| run.probability /= total);

        let side = Side::BOTH.into_iter().find(|side| side.sign() * size > allowance)?;
        let chances = runs.iter().map(|run| run.probability * run.chance_beyond(side, allowance));
        (chances.sum::<f64>() >= self.confidence.0).then_some(side)
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    fn after(sizes: impl IntoIterator<Item = f64>) -> (Runs, Option<Side>) {
        let (test, mut runs) = (BayesianChange::new("x"), Runs::default());
        let weigh = |_, size| test.weigh(&mut runs, Deviation { size, allowance: 2.0 });
        let side = sizes.into_iter().fold(None, weigh);
        (runs, side)
    }

    fn likeliest(runs: &Runs) -> usize {
        (0..RUNS).max_by(|&a, &b| runs.0[a].probability.total_cmp(&runs.0[b].probability)).unwrap()
    }

    #[test]
    fn the_likeliest_run_began_at_the_change() {
        let (runs, side) = after([0.0; 100].into_iter().chain([-5.0; 7]));
        assert_eq!((likeliest(&runs) + 1, side), (7, Some(Side::Below)));
        assert_abs_diff_eq!(runs.0[6].mean, -5.0, epsilon = 0.05);
        let total: f64 = runs.0.iter().map(|run| run.probability).sum();
        assert_abs_diff_eq!(total, 1.0, epsilon = 1e-12);
    }

    #[test]
    fn a_run_that_outgrows_the_bound_keeps_its_level() {
        let (runs, side) = after([0.0; 50].into_iter().chain([5.0; 3 * RUNS]));
        assert_eq!((likeliest(&runs), side), (RUNS - 1, Some(Side::Above)));
        assert_abs_diff_eq!(runs.0[RUNS - 1].mean, 5.0, epsilon = 0.05);
    }

    #[test]
    fn a_sure_change_within_the_allowance_is_none() {
        assert_eq!(after([0.0; 50].into_iter().chain([1.8; 200]).chain([2.1])).1, None);
    }
}
