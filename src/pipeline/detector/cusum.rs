//! A change point, found by cumulative sums.

use std::time::Duration;

use super::change::{Deviation, Onset, Rules, Side, Worse, change_points};
use crate::pipeline::{Blueprint, Detector, Fraction, Positive, SignalName, Wiring, settings};

/// The share of the threshold that one value can bring, so that a spike leaves little behind.
const MOST_FROM_ONE_VALUE: f64 = 0.55;

settings! {
    /// Page's CUSUM test against a baseline and a noise that it learns for each production executor.
    /// It adds up how far values go beyond `min_change`, or beyond 0.75 standard deviations if that is
    /// more. Every value is then reported until the signal is back. Severity is the fraction lost for a
    /// fall, and in the signal's unit for a rise. [Detectors](detectors.md) has the details.
    pub struct Cusum(
        /// The signal to watch. It needs no smoothing.
        input: SignalName,
    ) {
        /// The direction that is harm.
        worse: Worse = Worse::Lower,
        /// The fraction by which the level may move, however steady the signal is.
        min_change: Fraction = Fraction(0.1),
        /// The evidence that makes a change, as a log-likelihood ratio. More is slower and surer.
        threshold: Positive = Positive(12.0),
        /// Harm that lasts this long, and 8 values, becomes the new baseline, with a notice.
        rebaseline_after: Duration = Duration::from_secs(300),
    }
}

impl Blueprint<dyn Detector> for Cusum {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        let Self { worse, min_change, rebaseline_after, .. } = self;
        let rules = Rules { worse, min_change: min_change.0, rebaseline_after };
        change_points(wiring, &self.input.clone(), rules, self)
    }
}

impl Onset for Cusum {
    /// One sum for each side.
    type Evidence = [f64; 2];

    #[inline]
    fn weigh(&self, sums: &mut [f64; 2], deviation: Deviation) -> Option<Side> {
        let Deviation { size, allowance } = deviation;
        let mut found = None;
        for (sum, side) in sums.iter_mut().zip(Side::BOTH) {
            // The log-likelihood ratio for a shift of twice the allowance.
            let ratio = 2.0 * allowance * (side.sign() * size - allowance);
            *sum = (*sum + ratio.min(MOST_FROM_ONE_VALUE * self.threshold.0)).max(0.0);
            if *sum >= self.threshold.0 && ratio > 0.0 {
                found = Some(side);
            }
        }
        found
    }

    #[inline]
    fn is_at_rest(sums: &[f64; 2]) -> bool {
        *sums == [0.0; 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_alarm(sizes: &[f64]) -> Option<(usize, Side)> {
        let (test, mut sums) = (Cusum::new("x"), [0.0; 2]);
        let mut weigh = |size| test.weigh(&mut sums, Deviation { size, allowance: 1.0 });
        sizes.iter().enumerate().find_map(|(index, &size)| Some((index, weigh(size)?)))
    }

    #[test]
    fn the_delay_is_the_threshold_over_the_evidence_of_one_value() {
        assert_eq!(first_alarm(&[-2.0; 20]), Some((5, Side::Below)));
        assert_eq!(first_alarm(&[1.5; 20]), Some((11, Side::Above)));
        assert_eq!(first_alarm(&[1.0; 1000]), None);
    }

    #[test]
    fn a_spike_is_soon_forgotten() {
        assert_eq!(first_alarm(&[1e6, 0.0, 0.0, 0.0, 1e6, 0.0]), None);
    }
}
