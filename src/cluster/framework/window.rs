//! Where a moment lies in a host's window of maintenance.

use crate::mesos::Unavailability;
use crate::model::Time;

pub(super) fn is_over(window: Unavailability, now: Time) -> bool {
    window.duration.is_some_and(|span| window.start.as_time() + span.as_duration() <= now)
}

pub(super) fn is_open(window: Unavailability, now: Time) -> bool {
    window.start.as_time() <= now && !is_over(window, now)
}
