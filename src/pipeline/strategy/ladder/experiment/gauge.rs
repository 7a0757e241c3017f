//! A sequential test of whether a signal took a step when a limit was set or lifted.

use std::time::Duration;

use super::witness::Glimpse;
use crate::model::Time;

/// A value that began this soon after the switch may show the old state. It can show a step, but
/// never that there was none.
const SETTLING: Duration = Duration::from_millis(250);
/// The log-likelihood ratios that decide for a step, and against one.
const PROOF_OF_STEP: f64 = 4.0;
const PROOF_OF_NONE: f64 = 3.0;
/// With this much evidence of a step it may only be late.
const UNDER_WAY: f64 = 1.0;
/// No step counts as more than this many standard deviations, since real noise has long tails.
const CLEAREST: f64 = 5.0;
/// Allows for the error of the level that the step starts from.
const DOUBT: f64 = 1.15;
/// After this many values' worth, their mean decides.
const MOST_WEIGHT: f64 = 8.0;

/// A weighted mean.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mean {
    pub(super) level: f64,
    pub(super) weight: f64,
}

impl Mean {
    pub(super) fn add(&mut self, level: f64, weight: f64) {
        self.weight += weight;
        if self.weight > 0.0 {
            self.level += (level - self.level) * weight / self.weight;
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Gauge {
    from: f64,
    /// Negative for a fall.
    step: f64,
    /// The square of the step in standard deviations.
    sharpness: f64,
    switched: Time,
    for_step: f64,
    /// When the evidence for a step began to build up.
    first_sign: Time,
    against: f64,
    /// The values that began well after the switch.
    pub(super) settled: Mean,
    /// Their weight in all.
    seen: f64,
}

impl Gauge {
    pub(super) fn new(from: f64, step: f64, noise: f64, switched: Time) -> Self {
        let clarity = (step.abs() / (DOUBT * noise)).min(CLEAREST);
        let (sharpness, settled) = (clarity * clarity, Mean::default());
        Self {
            from,
            step,
            sharpness,
            switched,
            for_step: 0.0,
            first_sign: switched,
            against: 0.0,
            settled,
            seen: 0.0,
        }
    }

    pub(super) fn switched(&self) -> Time {
        self.switched
    }

    /// How long the step took to get half way, without the time that it took to be sure of it.
    pub(super) fn lag(&self) -> Duration {
        self.first_sign.since(self.switched)
    }

    /// Whether a step may be beginning.
    pub(super) fn is_stirring(&self) -> bool {
        self.for_step >= UNDER_WAY
    }

    /// Says whether the step came, once that is clear. It is never ruled out before `wait`.
    pub(super) fn take(&mut self, glimpse: Glimpse, wait: Duration) -> Option<bool> {
        let lead = ((glimpse.level - self.from) / self.step).clamp(-0.5, 1.5) - 0.5;
        let ratio = glimpse.weight * self.sharpness * lead;
        if self.for_step == 0.0 {
            self.first_sign = glimpse.ended;
        }
        self.for_step = (self.for_step + ratio).max(0.0);
        if self.for_step >= PROOF_OF_STEP {
            return Some(true);
        }
        if glimpse.began < self.switched + SETTLING {
            return None;
        }
        self.against = (self.against - ratio).max(0.0);
        self.settle(glimpse);
        // Samples jitter, and one that is a little early must not cost a whole further period.
        if glimpse.ended.since(self.switched) < wait.mul_f64(0.95) {
            None
        } else if self.against >= PROOF_OF_NONE && !self.is_stirring() {
            Some(false)
        } else {
            (self.seen >= MOST_WEIGHT).then(|| (self.settled.level - self.from) / self.step > 0.5)
        }
    }

    /// Spikes are mostly for the worse, so a far better value counts and a far worse one hardly does.
    fn settle(&mut self, glimpse: Glimpse) {
        let (Mean { level, weight }, reach) = (self.settled, 2.0 * self.step.abs());
        if glimpse.level > level + reach {
            self.settled = Mean::default();
        }
        let least = if weight > 0.0 { level - reach } else { f64::MIN };
        self.settled.add(glimpse.level.max(least), glimpse.weight);
        self.seen += glimpse.weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of values, a second apart, that it takes to judge a step from 0 to 1.
    fn judge(noise: f64, levels: &[f64]) -> Option<(usize, bool)> {
        let mut gauge = Gauge::new(0.0, 1.0, noise, Time::default());
        (1..).zip(levels).find_map(|(count, &level)| {
            let (began, ended) = ((count as f64 - 1.0).into(), (count as f64).into());
            let glimpse = Glimpse { level, weight: 1.0, began, ended };
            Some((count, gauge.take(glimpse, Duration::from_secs(2))?))
        })
    }

    #[test]
    fn one_clear_value_shows_a_step_but_never_that_there_was_none() {
        assert_eq!(judge(0.1, &[0.9]), Some((1, true)));
        assert_eq!(judge(0.1, &[0.0, 0.0]), Some((2, false)));
    }

    #[test]
    fn noise_takes_more_values_and_a_slow_step_is_waited_for() {
        assert_eq!(judge(0.5, &[1.0; 9]), Some((3, true)));
        assert_eq!(judge(0.1, &[0.2, 0.45, 0.6, 0.7]), Some((4, true)));
    }

    #[test]
    fn values_that_stay_in_between_are_judged_by_their_mean() {
        assert_eq!(judge(0.5, &[0.45; 20]), Some((9, false)));
    }
}
