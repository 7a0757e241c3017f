//! The time of day, without its steps.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use crate::model::Time;

/// The wall clock at the start plus monotonic time, so a step of the clock is not seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SteadyClock(Time, Instant);

fn wall_time() -> Time {
    Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl SteadyClock {
    /// All that one process starts agree.
    pub(crate) fn start() -> Self {
        static FIRST: LazyLock<SteadyClock> =
            LazyLock::new(|| SteadyClock(wall_time(), Instant::now()));
        *FIRST
    }

    /// The whole seconds by which it is ahead of the wall clock, once that has been stepped.
    pub(crate) fn lead_secs(self) -> i64 {
        (self.now().as_secs() - wall_time().as_secs()).round() as i64
    }

    pub(crate) fn now(self) -> Time {
        self.0 + self.1.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_that_started_before_the_wall_clock_was_put_back_is_ahead_of_it() {
        let early = SteadyClock(wall_time() + Duration::from_secs(90), Instant::now());
        assert_eq!(early.lead_secs(), 90);
    }
}
