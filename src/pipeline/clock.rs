//! The time that stages see.

use std::time::Duration;

use super::pace::Moment;
use crate::model::Time;

/// A step is a gap if it is this many times as long as any lately, and too long for mere lateness.
const GAP_FACTOR: u32 = 10;
const SHORTEST_GAP: Duration = Duration::from_secs(2);
/// The pace is not known until the samples span this much. They may begin with a burst.
const SETTLING: Duration = Duration::from_secs(1);
const LONGEST_MEMORY: Duration = Duration::from_secs(600);

pub(crate) fn is_gap(step: Duration, pace: Duration) -> bool {
    step > SHORTEST_GAP.max(pace.saturating_mul(GAP_FACTOR))
}

/// Follows the samples' times, but leaves out the time that nobody watched: a step of their clock
/// either way, a suspend, or a stop. Otherwise every wait would be over on the sample after it, and
/// a throttle would become a freeze, or one kill two, before the first could have had any effect.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clock {
    /// The latest sample's own time.
    pub(super) stamp: Time,
    pub(super) now: Time,
    /// Whether a gap came just before the latest sample.
    pub(super) is_after_gap: bool,
    started: Option<Time>,
    /// The longest step lately, and until when one like it is expected again.
    pace: Duration,
    pace_until: Time,
}

impl Clock {
    /// A gap counts as one ordinary step. A second in a row is the new pace, and counts in full.
    pub(super) fn advance(&mut self, stamp: Time) -> Moment {
        let step = stamp.since(std::mem::replace(&mut self.stamp, stamp));
        let Some(started) = self.started else {
            (self.started, self.now) = (Some(stamp), stamp);
            return Moment::after(stamp, stamp);
        };
        self.is_after_gap = is_gap(step, self.pace) && self.now.since(started) >= SETTLING;
        let (before, is_forgotten) = (self.now, self.now > self.pace_until);
        self.now = before + if self.is_after_gap { self.pace } else { step };
        if step >= self.pace / 2 || (is_forgotten && !step.is_zero()) {
            // A gap is soon forgotten if ordinary steps follow, so that it hides no later one.
            let memory = if self.is_after_gap { SETTLING } else { step.min(LONGEST_MEMORY) };
            (self.pace, self.pace_until) = (step, self.now + memory);
        }
        Moment::after(before, self.now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(stamps: &[f64]) -> Vec<f64> {
        let mut clock = Clock::default();
        stamps.iter().map(|&stamp| clock.advance(stamp.into()).time.as_secs()).collect()
    }

    #[test]
    fn a_step_back_takes_no_time_and_a_gap_takes_one_step() {
        assert_eq!(seen(&[50.0, 51.0, 7.0, 8.0]), [50.0, 51.0, 51.0, 52.0]);
        assert_eq!(seen(&[50.0, 51.0, 900.0, 901.0]), [50.0, 51.0, 52.0, 53.0]);
    }

    #[test]
    fn a_slower_pace_is_taken_up_on_its_second_step() {
        assert_eq!(seen(&[0.0, 1.0, 61.0, 121.0, 181.0]), [0.0, 1.0, 2.0, 62.0, 122.0]);
    }

    #[test]
    fn late_samples_bursts_and_samples_out_of_turn_make_no_gap() {
        let late = [0.0, 0.5, 1.0, 1.04, 1.08, 3.0, 12.0];
        let bursts = [0.0, 0.01, 0.02, 60.0, 60.01, 60.02, 120.0];
        let out_of_turn = [0.0, 60.0, 120.0, 120.5, 120.6, 180.0];
        for stamps in [&late[..], &bursts, &out_of_turn] {
            assert_eq!(seen(stamps), stamps);
        }
    }

    #[test]
    fn one_gap_does_not_hide_a_later_one() {
        let stamps = [0.0, 1.0, 31.0, 32.0, 33.0, 34.0, 35.0, 65.0];
        assert_eq!(seen(&stamps).last(), Some(&7.0));
    }
}
