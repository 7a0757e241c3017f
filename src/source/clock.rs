//! The time of live samples.

use super::cgroups::SourceSettings;
use crate::linux::SteadyClock;
use crate::model::Time;

/// Knows the time, and when the next sweep is due.
pub(crate) struct Clock {
    steady: SteadyClock,
    next_sweep: Time,
    /// While it has a value, time stands there.
    #[cfg(test)]
    pub(super) stopped_at: Option<Time>,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self {
            steady: SteadyClock::start(),
            next_sweep: Time::default(),
            #[cfg(test)]
            stopped_at: None,
        }
    }

    pub(crate) fn now(&self) -> Time {
        #[cfg(test)]
        if let Some(time) = self.stopped_at {
            return time;
        }
        self.steady.now()
    }

    pub(crate) fn is_sweep(&self, time: Time, settings: &SourceSettings) -> bool {
        // Half an interval early, or jitter would put off every other sweep by a whole one.
        time + settings.interval / 2 >= self.next_sweep
    }

    /// Whether the sample at `time` is a sweep. If so, the next is counted from it.
    pub(crate) fn take_sweep(&mut self, time: Time, settings: &SourceSettings) -> bool {
        let is_sweep = self.is_sweep(time, settings);
        if is_sweep {
            self.next_sweep = time + settings.sweep_interval;
        }
        is_sweep
    }

    /// Makes the next sample a sweep.
    pub(crate) fn sweep_next(&mut self) {
        self.next_sweep = Time::default();
    }
}
