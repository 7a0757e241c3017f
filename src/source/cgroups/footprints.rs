//! Adds to samples where executors run and what they use. That takes many files, so it is read only
//! while production lacks something, or a limit has to follow it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::CgroupSource;
use super::placement::PlacementReader;
use super::traffic::{Devices, TrafficReader};
use crate::linux::{disks, topology};
use crate::model::{
    Bytes, CpuSet, Event, ExecutorId, Footprint, Hardware, Reading, Resource, Sample, Slot, Time,
};
use crate::pipeline::{Need, Tick};

/// Production that waits for more than this share of the time is worth a look.
const WAITING: f64 = 0.04;
/// How long the reading goes on after its last reason.
const LINGERS: Duration = Duration::from_secs(10);
/// How often threads are looked at: while harm is reported, and otherwise.
const LOOKS: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(900)];
/// A recording may be played from the middle, so the hardware is told again after so many sweeps.
const SWEEPS_PER_TELLING: u32 = 60;

/// What is kept for one member.
#[derive(Debug, Default)]
pub(super) struct FootprintReader {
    placement: PlacementReader,
    placed_at: Time,
    /// Until then its threads show our steering, and not where it may run.
    steered_until: Time,
    pub(super) is_victim: bool,
    /// The periods in which it has run out of its quota, and when that last grew.
    throttled: (Option<u64>, Time),
    traffic: TrafficReader,
    /// Counters as of the last sweep.
    io_pressure: Option<(Time, f64)>,
    refaulted: Option<Bytes>,
    memory_traffic: Option<(Time, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Footprints {
    hardware: Arc<Hardware>,
    pub(super) online: Option<CpuSet>,
    sweeps_untold: u32,
    devices: Devices,
    /// Until when there is reason to read the threads, the disks and the page cache.
    cores_until: Time,
    disks_until: Time,
    memory_until: Time,
    harmed_until: Time,
    victims: BTreeSet<ExecutorId>,
}

impl CgroupSource {
    pub(super) fn add_footprints(&mut self, is_sweep: bool, sample: &mut Sample) {
        let wants_cores = self.needs.contains(&Need::Placement);
        let waiting = if wants_cores { self.waiting(sample) } else { Vec::new() };
        if is_sweep {
            self.note_shortages(sample);
            self.add_uses(sample);
            self.add_hardware(sample);
        }
        let follows = is_sweep && wants_cores && !self.footprints.victims.is_empty();
        if (follows || !waiting.is_empty()) && !self.footprints.hardware.cores.is_empty() {
            self.add_placements(&waiting, sample);
        }
    }

    /// Production that waits for a CPU, and has not lately done so for its own quota.
    fn waiting(&mut self, sample: &Sample) -> Vec<Slot> {
        let (pass, members, _) = self.pass(sample.time, false);
        let waits = |reading: &&Reading| {
            let Some(member) = members.at_mut(reading.slot).filter(|it| it.is_production()) else {
                return false;
            };
            let (periods, since) = &mut member.footprint.throttled;
            if std::mem::replace(periods, reading.throttled_periods)
                < reading.throttled_periods.filter(|it| *it > 0)
            {
                *since = sample.time;
            }
            sample.time.since(*since) > LOOKS[1] && member.has_waited(WAITING, &pass.round)
        };
        sample.readings.iter().filter(waits).map(|reading| reading.slot).collect()
    }

    /// A member's reading in `sample`, with a footprint. The sample gains one if need be.
    fn footprint<'s>(&mut self, slot: Slot, sample: &'s mut Sample) -> Option<&'s mut Reading> {
        let place = sample.readings.iter().position(|it| it.slot == slot).or_else(|| {
            let (mut pass, members, polling) = self.pass(sample.time, false);
            let member = members.at_mut(slot)?;
            polling.knows_idle &= !member.is_idle();
            member.activate(Time::default());
            sample.readings.push(pass.read(member));
            Some(sample.readings.len() - 1)
        })?;
        let (member, reading) = (self.members.at(slot)?, &mut sample.readings[place]);
        reading.footprint.get_or_insert_with(|| {
            let limits = match member.is_production() {
                true => Vec::new(),
                false => self.machine.limits(&self.host, &member.cgroup),
            };
            Box::new(Footprint { limits, ..Footprint::default() })
        });
        Some(reading)
    }

    fn add_placements(&mut self, waiting: &[Slot], sample: &mut Sample) {
        let now = sample.time;
        let is_harmed = now < self.footprints.harmed_until;
        let mut placed = Vec::new();
        for member in self.members.iter_mut().filter(|member| !member.is_idle()) {
            let (is_production, own) = (member.is_production(), &mut member.footprint);
            let is_waiting = waiting.contains(&member.slot);
            let every = LOOKS[usize::from(!(is_harmed && is_waiting))];
            let matters =
                if is_production { is_waiting || own.is_victim } else { now >= own.steered_until };
            if matters && now.since(own.placed_at) >= every {
                own.placed_at = now;
                placed.extend(
                    own.placement.read(&self.host, &member.cgroup).map(|it| (member.slot, it)),
                );
            }
        }
        for (slot, placement) in placed {
            let footprint = self.footprint(slot, sample).and_then(|it| it.footprint.as_mut());
            footprint.into_iter().for_each(|it| it.placement = Some(placement));
        }
    }

    /// Finds production that waits for a disk, or reads its files again.
    fn note_shortages(&mut self, sample: &Sample) {
        let now = sample.time;
        for reading in &sample.readings {
            let Some(member) = self.members.at_mut(reading.slot).filter(|it| it.is_production())
            else {
                continue;
            };
            let (own, stalled) =
                (&mut member.footprint, reading.io_pressure.map(|it| (now, it.as_secs())));
            if let Some(stalled @ (_, total)) = stalled
                && let Some((then, before)) = own.io_pressure.replace(stalled)
                && total - before > WAITING * now.secs_since(then)
                && self.needs.contains(&Need::DiskTraffic)
            {
                self.footprints.disks_until = now + LINGERS;
            }
            if std::mem::replace(&mut own.refaulted, reading.refaulted)
                .is_some_and(|it| reading.refaulted > Some(it))
            {
                self.footprints.memory_until = now + LINGERS;
            }
        }
    }

    /// Adds the disks, the page cache and what resctrl counts. A job that uses those need use no CPU.
    fn add_uses(&mut self, sample: &mut Sample) {
        let (now, state) = (sample.time, &mut self.footprints);
        let (reads_disks, reads_memory) = (now < state.disks_until, now < state.memory_until);
        let wants_resctrl = [Need::Placement, Need::CacheOccupancy, Need::MemoryBandwidth];
        let resctrl = self
            .machine
            .resctrl
            .as_ref()
            .filter(|_| wants_resctrl.iter().any(|it| self.needs.contains(it)));
        if reads_disks {
            state.devices.begin_sweep(&self.host, &self.machine);
        } else if !(reads_memory || resctrl.is_some()) {
            return;
        }
        let mut found = Vec::new();
        for member in self.members.iter_mut() {
            let (is_production, is_idle) = (member.is_production(), member.is_idle());
            let (own, mut footprint, mut occupancy) =
                (&mut member.footprint, Footprint::default(), None);
            if reads_disks && !(is_production && is_idle) {
                footprint.disks = own.traffic.read(
                    (&self.host, &self.machine),
                    &mut state.devices,
                    &member.cgroup,
                    now,
                );
            }
            // An idle job's cache is as it was, and ages out by itself.
            footprint.page_cache = member.reader.page_cache.filter(|_| reads_memory && !is_idle);
            if let Some(resctrl) = resctrl.filter(|_| !is_production && !is_idle) {
                occupancy = resctrl.count(&member.cgroup, "llc_occupancy").map(Bytes);
                let moved =
                    resctrl.count(&member.cgroup, "mbm_total_bytes").map(|bytes| (now, bytes));
                let both = moved.zip(std::mem::replace(&mut own.memory_traffic, moved));
                footprint.memory_bandwidth = both.and_then(|((_, bytes), (then, before))| {
                    Some(Bytes(
                        (bytes.checked_sub(before)? as f64 / now.secs_since(then).max(1e-3)) as u64,
                    ))
                });
            }
            if footprint != Footprint::default() || occupancy.is_some() {
                found.push((member.slot, footprint, occupancy));
            }
        }
        for (slot, found, occupancy) in found {
            let Some(reading) = self.footprint(slot, sample) else { continue };
            reading.cache_occupancy = occupancy;
            let limits = reading.footprint.take().map(|it| it.limits).unwrap_or_default();
            reading.footprint = Some(Box::new(Footprint { limits, ..found }));
        }
    }

    fn add_hardware(&mut self, sample: &mut Sample) {
        let (Some(sys), state) = (&self.machine.sys, &mut self.footprints) else { return };
        let (online, before) = (topology::online(sys), state.hardware.clone());
        if std::mem::replace(&mut state.online, online) != online {
            state.hardware = Arc::new(topology::read(sys, online.unwrap_or_default()));
        }
        let footprints = sample.readings.iter().filter_map(|it| it.footprint.as_ref());
        for traffic in footprints.flat_map(|it| &it.disks) {
            let name = disks::name(sys, traffic.disk);
            if let Some(name) =
                name.filter(|it| state.hardware.disks.get(&traffic.disk) != Some(it))
            {
                Arc::make_mut(&mut state.hardware).disks.insert(traffic.disk, name);
            }
        }
        state.sweeps_untold += 1;
        if state.hardware != before || state.sweeps_untold >= SWEEPS_PER_TELLING {
            (sample.hardware, state.sweeps_untold) = (Some(state.hardware.clone()), 0);
        }
    }

    /// Learns from a tick who suffers, and which limits are in force.
    pub(super) fn note_disputes(&mut self, tick: &Tick<'_>) {
        let (now, state) = (tick.time(), &mut self.footprints);
        for event in tick.events() {
            let evidence = match event {
                Event::Contention(it) => &it.evidence,
                Event::Attribution(it) => &it.evidence,
                _ => continue,
            };
            (state.harmed_until, state.cores_until) = (now + LOOKS[1], now + LINGERS);
            if let Some(victim) =
                evidence.victim.as_ref().filter(|it| state.victims.insert((*it).clone()))
            {
                let view = tick.executors().find(|view| view.executor().id == *victim);
                let member = view.and_then(|view| self.members.at_mut(view.slot()));
                member.into_iter().for_each(|member| member.footprint.is_victim = true);
            }
        }
        for view in tick.limited() {
            state.cores_until = now + LINGERS;
            let Some(member) = self.members.at_mut(view.slot()) else { continue };
            for confinement in view.state().confinements.iter() {
                match confinement.resource() {
                    Resource::Cores => {
                        member.footprint.steered_until = now + self.settings.interval * 2 + LOOKS[1]
                    }
                    Resource::Disk => state.disks_until = now + LINGERS,
                    Resource::Memory => state.memory_until = now + LINGERS,
                    Resource::Cache => {}
                }
            }
        }
        if now >= state.cores_until && !state.victims.is_empty() {
            state.victims.clear();
            self.members.iter_mut().for_each(|member| member.footprint.is_victim = false);
        }
    }
}
