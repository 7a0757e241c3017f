//! The executors that are present, and the most telling of those that have left.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::axis::{Pace, Span};
use super::lane::Lane;
use super::series::{LEAST_ROOM, MOST_ROOM};
use super::slowdown::Average;
use super::totals::CpuUse;
use crate::model::{Action, Arrival, Class, ExecutorId, Limit, Slot, State};

/// How many lanes a page has for protected executors, and how many for revocable ones.
pub(super) const MOST_LANES: usize = 400;
/// Of those present together, and of each archive. It is about 50 MB, and more than a page can hold.
const MOST_BUCKETS: usize = 2 << 20;

/// One life of an executor.
pub(super) struct Present {
    pub(super) slot: Slot,
    pub(super) lane: Lane,
    pub(super) cpu_use: CpuUse,
    pub(super) pace: Pace,
    /// The time that its reading describes, if this sample has one.
    pub(super) reading: Option<Span>,
    /// Its wanted state since the sample before.
    pub(super) state: State,
    /// While the limit in that is a probe's, the one that it had before.
    pub(super) before_probe: Option<Limit>,
    /// The serial number of its latest correction of each sort, which an outcome may yet answer.
    pub(super) ordered: Vec<(Action, u64)>,
}

impl Present {
    /// Its wanted state, probes aside.
    pub(super) fn lasting_state(&self) -> State {
        State { limit: self.before_probe.unwrap_or(self.state.limit), ..self.state }
    }
}

/// The lanes of one side, protected or revocable, whose executors have left.
#[derive(Default)]
pub(super) struct Archive {
    pub(super) lanes: Vec<Lane>,
    pub(super) left_out: u64,
    buckets: usize,
}

impl Archive {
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

    /// The lane with the highest average slowdown.
    pub(super) fn worst(&self) -> Option<(&Lane, Average)> {
        let measured = self.lanes.iter().filter_map(|lane| Some((lane, lane.average_slowdown()?)));
        measured
            .max_by(|a, b| a.1.loss.value.total_cmp(&b.1.loss.value).then(b.0.key.cmp(&a.0.key)))
    }

    /// Keeps the worst and then the most telling `lanes`, in that order, with `room` buckets in each
    /// series.
    pub(super) fn shrink_to(&mut self, lanes: usize, room: usize) {
        let worst = self.worst().map(|(lane, _)| lane.key);
        self.lanes
            .sort_by_key(|lane| (Some(lane.key) != worst, Reverse(lane.interest()), lane.key));
        self.left_out += self.lanes.len().saturating_sub(lanes) as u64;
        self.lanes.truncate(lanes);
        self.lanes.iter_mut().for_each(|lane| lane.shrink_to(room));
        self.buckets = self.lanes.iter().map(Lane::buckets).sum();
    }
}

#[derive(Default)]
pub(super) struct Executors {
    by_slot: Vec<Option<Present>>,
    /// Events name executors, and a protected one may share its name with a revocable one.
    slots: BTreeMap<(bool, ExecutorId), Slot>,
    pub(super) protected: Archive,
    pub(super) revocable: Archive,
    pub(super) has_had_revocable: bool,
    keys: u64,
}

impl Executors {
    pub(super) fn present(&mut self, slot: Slot) -> Option<&mut Present> {
        self.by_slot.get_mut(usize::from(slot.0))?.as_mut()
    }

    pub(super) fn victim(&mut self, id: &ExecutorId) -> Option<&mut Present> {
        self.present(*self.slots.get(&(false, id.clone()))?)
    }

    pub(super) fn target(&mut self, id: &ExecutorId) -> Option<&mut Present> {
        self.present(*self.slots.get(&(true, id.clone()))?)
    }

    fn archive(&mut self, class: Class) -> &mut Archive {
        if class == Class::Revocable { &mut self.revocable } else { &mut self.protected }
    }

    pub(super) fn arrive(&mut self, arrival: &Arrival) {
        self.keys += 1;
        let earlier = self.archive(arrival.executor.class).take(arrival);
        let mut lane = earlier.unwrap_or_else(|| Lane::new(self.keys, &arrival.executor));
        lane.lives += 1;
        self.has_had_revocable |= lane.is_revocable();
        self.slots.insert((lane.is_revocable(), lane.id.clone()), arrival.slot);
        let index = usize::from(arrival.slot.0);
        if self.by_slot.len() <= index {
            self.by_slot.resize_with(index + 1, || None);
        }
        let (slot, (cpu_use, pace, reading, state, before_probe, ordered)) =
            (arrival.slot, Default::default());
        self.by_slot[index] =
            Some(Present { slot, lane, cpu_use, pace, reading, state, before_probe, ordered });
    }

    pub(super) fn depart(&mut self, slot: Slot) {
        let present = self.by_slot.get_mut(usize::from(slot.0)).and_then(Option::take);
        let Some(Present { lane, .. }) = present else { return };
        let name = (lane.is_revocable(), lane.id.clone());
        if self.slots.get(&name) == Some(&slot) {
            self.slots.remove(&name);
        }
        self.archive(lane.class).put(lane);
    }

    /// Puts every lane in its archive.
    pub(super) fn close(&mut self) {
        for Present { lane, .. } in std::mem::take(&mut self.by_slot).into_iter().flatten() {
            self.archive(lane.class).put(lane);
        }
    }

    /// The buckets that each series of those present may have.
    pub(super) fn room(&self) -> usize {
        let series: usize =
            self.by_slot.iter().flatten().map(|present| present.lane.series().count()).sum();
        (MOST_BUCKETS / series.max(1)).clamp(LEAST_ROOM, MOST_ROOM)
    }
}
