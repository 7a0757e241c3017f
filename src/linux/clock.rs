//! The time of day, without its steps.

use std::time::{Instant, SystemTime};

use crate::model::Time;

/// The wall clock at the start plus monotonic time, so a step of the clock is not seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SteadyClock(Time, Instant);

impl SteadyClock {
    pub(crate) fn start() -> Self {
        Self(Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now())
    }

    pub(crate) fn now(self) -> Time {
        self.0 + self.1.elapsed()
    }
}
