//! Virtual time: what is to happen, and when.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::time::Duration;

use crate::model::Time;

struct Entry<T> {
    /// The time, and a count that keeps those of one time in the order of their booking.
    rank: (Time, u64),
    what: T,
}

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl<T> Eq for Entry<T> {}

/// A run starts at time zero.
pub(super) struct Agenda<T> {
    heap: BinaryHeap<Entry<T>>,
    booked: u64,
    now: Time,
}

impl<T> Agenda<T> {
    pub(super) fn new() -> Self {
        Self { heap: BinaryHeap::new(), booked: 0, now: Time::default() }
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn after(&self, secs: f64) -> Time {
        self.now + Duration::from_secs_f64(secs)
    }

    pub(super) fn book(&mut self, time: Time, what: T) {
        self.booked += 1;
        self.heap.push(Entry { rank: (time.max(self.now), self.booked), what });
    }

    /// Moves on to the next thing, unless that is after `end`.
    pub(super) fn next_until(&mut self, end: Time) -> Option<T> {
        self.now = self.heap.peek().filter(|entry| entry.rank.0 <= end)?.rank.0;
        self.heap.pop().map(|entry| entry.what)
    }
}

/// The earliest wake-up that is booked for one state machine. Bookings cannot be taken back, so a
/// machine may be woken with nothing due.
#[derive(Default)]
pub(super) struct Alarm(Option<Time>);

impl Alarm {
    pub(super) fn set<T>(&mut self, deadline: Option<Time>, agenda: &mut Agenda<T>, wake_up: T) {
        // As a real timer, it is never early and takes a moment, so time always moves on.
        let soonest = agenda.now() + Duration::from_micros(100);
        let Some(time) = deadline.map(|deadline| deadline.max(soonest)) else { return };
        if self.0.is_none_or(|booked| time < booked) {
            self.0 = Some(time);
            agenda.book(time, wake_up);
        }
    }

    /// Whether a wake-up at `now` is the one that counts.
    pub(super) fn rings(&mut self, now: Time) -> bool {
        self.0.take_if(|booked| *booked == now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn things_happen_by_time_and_then_as_they_were_booked() {
        let mut agenda = Agenda::new();
        for (secs, what) in [(2.0, 'c'), (1.0, 'a'), (9.0, 'z'), (2.0, 'd'), (1.0, 'b')] {
            agenda.book(Time::from_secs(secs), what);
        }
        let order: String =
            std::iter::from_fn(|| agenda.next_until(Time::from_secs(5.0))).collect();
        assert_eq!((order.as_str(), agenda.now()), ("abcd", Time::from_secs(2.0)));
    }
}
