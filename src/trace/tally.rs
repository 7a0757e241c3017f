//! Makes the counter that a reading needs out of amounts per interval.

use crate::model::{Nanos, Time};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    total: Nanos,
    at: Option<Time>,
}

impl Tally {
    /// The counter at `time`, after an interval in which it grew by `rate` seconds each second.
    ///
    /// The pipeline divides growth by the time since the last value. So the rate is spread over any
    /// intervals that had no value, which would otherwise pass for idle ones.
    pub(super) fn advance(&mut self, time: Time, rate: f64) -> Nanos {
        let elapsed = self.at.replace(time).map_or(0.0, |last| time.secs_since(last));
        self.total.0 = self.total.0.saturating_add(Nanos::from_secs(rate * elapsed).0);
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_does_not_dilute_the_rate_after_it() {
        let mut tally = Tally::default();
        let totals = [(1.0, 9.0), (2.0, 0.5), (5.0, 2.0)]
            .map(|(time, rate)| tally.advance(Time::from_secs(time), rate).as_secs());
        assert_eq!(totals, [0.0, 0.5, 6.5]);
    }
}
