//! How much time a value stands for.

use super::float::smaller;
use crate::model::Time;

/// A step this many times the one before it has a gap in it.
const MOST_GROWTH: f64 = 4.0;

/// The time of a sample. Nearly every executor's last value is from the sample before, so the
/// seconds since that one are worked out once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) time: Time,
    before: Time,
    pub(super) step: f64,
}

impl Moment {
    pub(super) fn after(before: Time, time: Time) -> Self {
        Self { time, before, step: time.secs_since(before) }
    }

    #[inline]
    pub(super) fn secs_since(self, earlier: Time) -> f64 {
        if earlier == self.before { self.step } else { self.time.secs_since(earlier) }
    }
}

/// Follows the times of one subject's values.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    last: Option<Time>,
    /// The latest step in seconds that was not zero.
    step: Option<f64>,
}

impl Pace {
    /// When the latest value came.
    pub(super) fn last(&self) -> Option<Time> {
        self.last
    }

    /// The seconds that a value at `now` stands for: those since the one before, less any gap.
    #[inline]
    pub(super) fn advance(&mut self, now: Moment) -> f64 {
        let step = now.secs_since(self.last.replace(now.time).unwrap_or(now.time));
        if step == 0.0 {
            return 0.0;
        }
        self.step.replace(step).map_or(step, |before| smaller(step, MOST_GROWTH * before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_does_not_stand_for_a_gap_but_a_new_period_is_taken_up() {
        let mut pace = Pace::default();
        let covered = [5.0, 6.0, 6.0, 106.0, 206.0]
            .map(|time| pace.advance(Moment::after(5.0.into(), time.into())));
        assert_eq!(covered, [0.0, 1.0, 0.0, 4.0, 100.0]);
    }
}
