//! Virtual time: what is to happen, and when.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::Time;

/// A run starts at time zero.
pub(super) struct EventQueue<T> {
    /// By time, and then in the order in which they were scheduled.
    events: BTreeMap<(Time, u64), T>,
    scheduled: u64,
    now: Time,
}

impl<T> EventQueue<T> {
    pub(super) fn new() -> Self {
        Self { events: BTreeMap::new(), scheduled: 0, now: Time::default() }
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn after(&self, secs: f64) -> Time {
        self.now + Duration::from_secs_f64(secs)
    }

    pub(super) fn schedule(&mut self, time: Time, what: T) {
        self.scheduled += 1;
        self.events.insert((time.max(self.now), self.scheduled), what);
    }

    /// Moves on to the next thing, unless that is after `end`.
    pub(super) fn next_until(&mut self, end: Time) -> Option<T> {
        let next = self.events.first_entry().filter(|next| next.key().0 <= end)?;
        self.now = next.key().0;
        Some(next.remove())
    }
}

/// The earliest wake-up that is scheduled for one state machine. None can be cancelled, so a
/// machine may be woken with nothing due.
#[derive(Default)]
pub(super) struct Timer(Option<Time>);

impl Timer {
    pub(super) fn set<T>(&mut self, deadline: Option<Time>, queue: &mut EventQueue<T>, wake_up: T) {
        // As a real timer, it is never early and takes a moment, so time always moves on.
        let soonest = queue.now() + Duration::from_micros(100);
        let Some(time) = deadline.map(|deadline| deadline.max(soonest)) else { return };
        if self.0.is_none_or(|set| time < set) {
            self.0 = Some(time);
            queue.schedule(time, wake_up);
        }
    }

    /// Whether a wake-up at `now` is the one that counts.
    pub(super) fn fires(&mut self, now: Time) -> bool {
        self.0.take_if(|set| *set == now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn things_happen_by_time_and_then_as_they_were_scheduled() {
        let mut queue = EventQueue::new();
        for (secs, what) in [(2.0, 'c'), (1.0, 'a'), (9.0, 'z'), (2.0, 'd'), (1.0, 'b')] {
            queue.schedule(Time::from_secs(secs), what);
        }
        let order: String = std::iter::from_fn(|| queue.next_until(Time::from_secs(5.0))).collect();
        assert_eq!((order.as_str(), queue.now()), ("abcd", Time::from_secs(2.0)));
    }
}
