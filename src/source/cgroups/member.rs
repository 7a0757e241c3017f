//! One executor that is present: what is known of it, and how closely it is followed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::footprints::FootprintReader;
use super::perf::MemberCounts;
use super::reader::{CgroupReader, CpuCounters, Round};
use crate::linux::Cgroup;
use crate::model::{Class, Cpus, Reading, Slot, Time};

/// One that uses fewer CPUs than this, over so many sweeps in a row, is idle.
const IDLE_BELOW: f64 = 0.001;
const SWEEPS_TO_IDLE: u8 = 3;
/// A use of twice what the pipeline last saw, and this much more, may make it a suspect.
const SURGE: f64 = 0.02;

#[derive(Debug)]
pub(super) struct Member {
    pub(super) slot: Slot,
    pub(super) class: Class,
    /// Only the directories that have processes. Any other would show an idle executor.
    pub(super) cgroup: Cgroup,
    pub(super) reader: CgroupReader,
    pub(super) footprint: FootprintReader,
    pub(super) counts: MemberCounts,
    pub(super) allocation: Option<Cpus>,
    /// Its settings are, or may still be, ours and not its owner's.
    pub(super) is_restrained: bool,
    pub(super) must_depart: bool,
    /// The kernel may not tell of a new quota on it.
    pub(super) is_unwatched: bool,
    pub(super) latest: CpuCounters,
    /// The poll before `latest`.
    pub(super) prior: CpuCounters,
    /// The last that a sample had, and the use that the pipeline made of it.
    reported: Option<(CpuCounters, f64)>,
    swept: CpuCounters,
    quiet_sweeps: u8,
    /// When its pressure was last looked at while it was idle.
    pub(super) checked: Time,
    /// It is in every sample until then.
    pub(super) full_rate_until: Time,
}

impl Member {
    pub(super) fn new(slot: Slot, class: Class, cgroup: Cgroup, reader: CgroupReader) -> Self {
        Self {
            slot,
            class,
            cgroup,
            reader,
            footprint: FootprintReader::default(),
            counts: MemberCounts::default(),
            allocation: None,
            is_restrained: false,
            must_depart: false,
            is_unwatched: false,
            latest: CpuCounters::default(),
            prior: CpuCounters::default(),
            reported: None,
            swept: CpuCounters::default(),
            quiet_sweeps: 0,
            checked: Time::default(),
            full_rate_until: Time::default(),
        }
    }

    pub(super) fn is_production(&self) -> bool {
        self.class != Class::Revocable
    }

    pub(super) fn is_idle(&self) -> bool {
        self.quiet_sweeps >= SWEEPS_TO_IDLE
    }

    /// Has it count as active, and be in every sample before `until`.
    pub(super) fn activate(&mut self, until: Time) {
        (self.quiet_sweeps, self.full_rate_until) = (0, self.full_rate_until.max(until));
    }

    /// Whether it belongs in the sample at `now`, whatever its counters show. Without its CPU time,
    /// nothing shows that it may be left out.
    pub(super) fn is_full_rate(&self, now: Time) -> bool {
        now < self.full_rate_until || self.latest.cpu_time.is_none()
    }

    pub(super) fn is_reported(&self, since: Time) -> bool {
        self.reported.is_some_and(|(cpu_counters, _)| cpu_counters.time >= since)
    }

    /// Whether it has more than CPU time to tell.
    fn tells_waiting(&self, round: &Round<'_>) -> bool {
        self.is_production() || round.is_sweep || self.reported.is_none()
    }

    pub(super) fn poll(&mut self, round: &Round<'_>, time: Time) {
        let cpu_time = self.reader.cpu_time(round.budget);
        let mut now = CpuCounters { time, cpu_time, ..CpuCounters::default() };
        if self.tells_waiting(round) {
            let is_production = self.is_production();
            self.reader.add_waiting(round, is_production, &self.latest, &mut now);
        }
        self.prior = std::mem::replace(&mut self.latest, now);
    }

    /// Whether it is production, and waited for more than `share` of the time between its polls.
    pub(super) fn has_waited(&self, share: f64, round: &Round<'_>) -> bool {
        self.is_production()
            && self.reported.is_some()
            && self.latest.has_waited(&self.prior, share, round)
    }

    pub(super) fn has_surged(&self) -> bool {
        let believed = self.reported.map_or(0.0, |(_, usage)| usage);
        let used = self.latest.usage_since(&self.prior).filter(|_| !self.is_production());
        used.is_some_and(|used| used > 2.0 * believed + SURGE)
    }

    /// How long the pipeline keeps a stall back, to see whether a quota caused it.
    pub(super) fn quota_period(&self) -> Duration {
        Duration::from_nanos(self.reader.quota_period.unwrap_or_default().0)
    }

    /// The reading of the poll before the latest, if no sample has had it. A throttle since the
    /// last reading is left to the next, where it casts doubt on the stall.
    pub(super) fn lead_in(&mut self) -> Option<Reading> {
        self.reported.filter(|(reported, _)| reported.time < self.prior.time)?;
        Some(self.reading(1, self.is_production()))
    }

    /// The reading of the latest poll. What changes slowly waits for a sweep.
    pub(super) fn report(&mut self, round: &Round<'_>) -> Reading {
        let (is_first, tells_waiting) = (self.reported.is_none(), self.tells_waiting(round));
        if tells_waiting {
            self.reader.read_throttling(round, &self.cgroup);
        }
        let mut reading = self.reading(0, tells_waiting);
        if round.is_sweep || is_first {
            self.reader.read_memory(round, &mut reading);
            // A victim's pressure has to be followed, also while a limit keeps it low.
            let (is_production, is_victim) = (self.is_production(), self.footprint.is_victim);
            self.reader.read_shortages(round, is_production, is_victim, &mut reading);
        }
        reading
    }

    fn reading(&mut self, polls_ago: usize, with_throttling: bool) -> Reading {
        let cpu_counters = [self.latest, self.prior][polls_ago];
        let usage = self.reported.and_then(|(before, _)| cpu_counters.usage_since(&before));
        self.reported = Some((cpu_counters, usage.unwrap_or(0.0)));
        let mut reading = Reading {
            allocation: self.allocation,
            cpu_time: cpu_counters.cpu_time,
            cpu_pressure: cpu_counters.pressure,
            run_queue: cpu_counters.run_queue,
            memory: self.reader.memory,
            ..Reading::new(self.slot, cpu_counters.time)
        };
        if with_throttling {
            self.reader.add_throttling(&mut reading);
        }
        if self.is_production() {
            reading.cpu_waits = self.reader.cpu_waits(polls_ago);
        }
        reading
    }

    /// Counts a sweep that has had its reading towards being idle.
    pub(super) fn note_sweep(&mut self) {
        let usage = self.latest.usage_since(&std::mem::replace(&mut self.swept, self.latest));
        let is_quiet = usage.is_some_and(|usage| usage < IDLE_BELOW)
            && self.latest.time >= self.full_rate_until;
        self.quiet_sweeps = if is_quiet { self.quiet_sweeps.saturating_add(1) } else { 0 };
    }
}

/// The members, by slot and by the id of their cgroup.
#[derive(Debug, Default)]
pub(super) struct Members {
    by_slot: Vec<Option<Member>>,
    by_id: BTreeMap<String, Slot>,
}

impl Members {
    pub(super) fn at(&self, slot: Slot) -> Option<&Member> {
        self.by_slot.get(usize::from(slot.0))?.as_ref()
    }

    pub(super) fn at_mut(&mut self, slot: Slot) -> Option<&mut Member> {
        self.by_slot.get_mut(usize::from(slot.0))?.as_mut()
    }

    pub(super) fn named(&self, id: &str) -> Option<&Member> {
        self.at(*self.by_id.get(id)?)
    }

    pub(super) fn named_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.at_mut(*self.by_id.get(id)?)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_slot.iter().flatten()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.by_slot.iter_mut().flatten()
    }

    pub(super) fn insert(&mut self, member: Member) {
        let index = usize::from(member.slot.0);
        if self.by_slot.len() <= index {
            self.by_slot.resize_with(index + 1, || None);
        }
        self.by_id.insert(member.cgroup.id.clone(), member.slot);
        self.by_slot[index] = Some(member);
    }

    pub(super) fn remove(&mut self, slot: Slot) -> Option<Member> {
        let gone = self.by_slot.get_mut(usize::from(slot.0))?.take()?;
        self.by_id.remove(&gone.cgroup.id);
        Some(gone)
    }
}
