//! When rounds run, and how long that makes a filter last.

use std::time::Duration;

use crate::model::Time;

/// An interval of zero would make the driver spin.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_FILTER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug)]
pub(super) struct RoundTimer {
    interval: Duration,
    next_periodic: Time,
    is_urgent: bool,
}

impl RoundTimer {
    pub(super) fn new(interval: Duration) -> Self {
        let interval = interval.max(SHORTEST_INTERVAL);
        Self { interval, next_periodic: Time::default(), is_urgent: false }
    }

    pub(super) fn run_soon(&mut self) {
        self.is_urgent = true;
    }

    pub(super) fn next_deadline(&self) -> Time {
        if self.is_urgent { self.next_periodic.min(Time::default()) } else { self.next_periodic }
    }

    /// An urgent round does not put off the periodic one, and neither does a clock that steps back.
    pub(super) fn begin_round(&mut self, now: Time) {
        self.is_urgent = false;
        if self.next_periodic <= now || self.next_periodic > now + self.interval {
            self.next_periodic = now + self.interval;
        }
    }

    /// A filter outlasts the next periodic round, even one that runs late. Otherwise the framework
    /// with the lowest share could refuse the same offer for ever, and starve the rest.
    pub(super) fn end_of_filter(&self, now: Time, span: Duration) -> Option<Time> {
        let next_round = self.next_periodic.clamp(now, now + self.interval);
        (!span.is_zero()).then(|| (now + span.min(LONGEST_FILTER)).max(next_round + self.interval))
    }
}
