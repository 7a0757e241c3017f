//! The executors that are present, and the most telling of those that have left.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::axis::{Pace, Span};
use super::lane::Lane;
use super::ledger::Account;
use super::series::{LEAST_ROOM, MOST_ROOM};
use crate::model::{Action, Arrival, Class, ExecutorId, Slot, State};

/// How many lanes a page has for protected executors, and how many for revocable ones.
pub(super) const MOST_LANES: usize = 400;
/// Of those present together, and of each shelf. It is about 50 MB, and more than a page can hold.
const MOST_BUCKETS: usize = 2 << 20;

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
    buckets: usize,
}

impl Shelf {
    fn take(&mut self, arrival: &Arrival) -> Option<Lane> {
        let is_same =
            |lane: &Lane| lane.id == arrival.executor.id && lane.class == arrival.executor.class;
        let lane = self.lanes.swap_remove(self.lanes.iter().position(is_same)?);
        self.buckets -= lane.buckets();
        Some(lane)
    }

    fn put(&mut self, lane: Lane) {
        self.buckets += lane.buckets();
        self.lanes.push(lane);
        if self.lanes.len() >= 2 * MOST_LANES {
            self.shrink_to(MOST_LANES, MOST_ROOM);
        }
        let mut room = MOST_ROOM;
        while self.buckets > MOST_BUCKETS && room > LEAST_ROOM {
            room /= 2;
            self.shrink_to(self.lanes.len(), room);
        }
    }

    /// Keeps the most telling `lanes`, in that order, with `room` buckets in each series.
    pub(super) fn shrink_to(&mut self, lanes: usize, room: usize) {
        self.lanes.sort_by_key(|lane| (Reverse(lane.interest()), lane.key));
        self.left_out += self.lanes.len().saturating_sub(lanes) as u64;
        self.lanes.truncate(lanes);
        self.lanes.iter_mut().for_each(|lane| lane.shrink_to(room));
        self.buckets = self.lanes.iter().map(Lane::buckets).sum();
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

    /// The buckets that each series of those present may have.
    pub(super) fn room(&self) -> usize {
        let series: usize =
            self.seats.iter().flatten().map(|seat| seat.lane.series().count()).sum();
        (MOST_BUCKETS / series.max(1)).clamp(LEAST_ROOM, MOST_ROOM)
    }
}
