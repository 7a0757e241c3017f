//! The executors that are present, and the most telling of those that have left.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::axis::{Pace, Span};
use super::lane::Lane;
use super::ledger::Account;
use crate::model::{Action, Arrival, Class, ExecutorId, Slot, State};

/// How many lanes a page has for protected executors, and how many for revocable ones.
pub(super) const MOST_LANES: usize = 400;

/// One life of an executor.
pub(super) struct Seat {
    pub(super) lane: Lane,
    pub(super) account: Account,
    pub(super) pace: Pace,
    /// The time that its reading describes, if this sample has one.
    pub(super) reading: Option<Span>,
    /// Its wanted state since the sample before.
    pub(super) state: State,
    /// The serial number of its latest correction of each sort, which an outcome may yet answer.
    pub(super) ordered: Vec<(Action, u64)>,
}

/// The lanes of one side, protected or revocable, that no seat holds.
#[derive(Default)]
pub(super) struct Shelf {
    pub(super) lanes: Vec<Lane>,
    pub(super) left_out: u64,
    weight: usize,
}

impl Shelf {
    fn take(&mut self, arrival: &Arrival) -> Option<Lane> {
        let is_same =
            |lane: &Lane| lane.id == arrival.executor.id && lane.class == arrival.executor.class;
        let lane = self.lanes.swap_remove(self.lanes.iter().position(is_same)?);
        self.weight -= lane.weight();
        Some(lane)
    }

    fn put(&mut self, lane: Lane) {
        self.weight += lane.weight();
        self.lanes.push(lane);
        if self.lanes.len() >= 2 * MOST_LANES {
            self.shrink_to(MOST_LANES);
        }
    }

    /// Keeps the most telling, in that order.
    pub(super) fn shrink_to(&mut self, room: usize) {
        self.lanes.sort_by_key(|lane| (Reverse(lane.interest()), lane.key));
        self.left_out += self.lanes.len().saturating_sub(room) as u64;
        self.lanes.truncate(room);
        self.weight = self.lanes.iter().map(Lane::weight).sum();
    }
}

#[derive(Default)]
pub(super) struct Cast {
    seats: Vec<Option<Seat>>,
    /// Events name executors, and a protected one may share its name with a revocable one.
    slots: BTreeMap<(bool, ExecutorId), Slot>,
    pub(super) protected: Shelf,
    pub(super) revocable: Shelf,
    pub(super) has_had_revocable: bool,
    keys: u64,
}

impl Cast {
    pub(super) fn seat(&mut self, slot: Slot) -> Option<&mut Seat> {
        self.seats.get_mut(usize::from(slot.0))?.as_mut()
    }

    pub(super) fn victim(&self, id: &ExecutorId) -> Option<Slot> {
        self.slots.get(&(false, id.clone())).copied()
    }

    pub(super) fn target(&self, id: &ExecutorId) -> Option<Slot> {
        self.slots.get(&(true, id.clone())).copied()
    }

    fn shelf(&mut self, class: Class) -> &mut Shelf {
        if class == Class::Revocable { &mut self.revocable } else { &mut self.protected }
    }

    pub(super) fn arrive(&mut self, arrival: &Arrival) {
        self.keys += 1;
        let earlier = self.shelf(arrival.executor.class).take(arrival);
        let mut lane = earlier.unwrap_or_else(|| Lane::new(self.keys, &arrival.executor));
        lane.lives += 1;
        self.has_had_revocable |= lane.is_revocable();
        self.slots.insert((lane.is_revocable(), lane.id.clone()), arrival.slot);
        let index = usize::from(arrival.slot.0);
        if self.seats.len() <= index {
            self.seats.resize_with(index + 1, || None);
        }
        self.seats[index] = Some(Seat {
            lane,
            account: Account::default(),
            pace: Pace::default(),
            reading: None,
            state: State::default(),
            ordered: Vec::new(),
        });
    }

    pub(super) fn depart(&mut self, slot: Slot) {
        let seat = self.seats.get_mut(usize::from(slot.0)).and_then(Option::take);
        let Some(Seat { lane, .. }) = seat else { return };
        let name = (lane.is_revocable(), lane.id.clone());
        if self.slots.get(&name) == Some(&slot) {
            self.slots.remove(&name);
        }
        self.shelf(lane.class).put(lane);
    }

    /// Puts every lane on its shelf.
    pub(super) fn close(&mut self) {
        for Seat { lane, .. } in std::mem::take(&mut self.seats).into_iter().flatten() {
            self.shelf(lane.class).put(lane);
        }
    }

    /// How many series there are.
    pub(super) fn weight(&self) -> usize {
        let seated: usize = self.seats.iter().flatten().map(|seat| seat.lane.weight()).sum();
        seated + self.protected.weight + self.revocable.weight
    }
}
