//! The live source: executors are cgroups, found by globs or listed by an orchestrator.

mod counting;
mod glob;
mod listed;
mod probe;
mod selection;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::ControlFlow;

use tracing::{info, warn};

use self::counting::Counting;
pub(crate) use self::glob::Glob;
use self::probe::{Probe, Round};
use self::selection::Scan;
pub(crate) use self::selection::{Cgroup, Selection, is_system_group, is_within, lineage};
pub(crate) use self::settings::{AllocationRule, SourceSettings};
use super::{Clock, Source};
use crate::linux::perf::Counters;
use crate::linux::{Host, Ration, Watch, descriptors};
use crate::model::{
    Arrival, Class, Cpus, Executor, ExecutorId, Nanos, Reading, Sample, Slot, Slots, Text, Time,
};
use crate::pipeline::Need;

/// How many of a newcomer's processes are asked for their age. The lowest ids tend to be the oldest.
const AGE_WITNESSES: usize = 4;

/// An executor that is present.
#[derive(Debug)]
struct Member {
    slot: Slot,
    class: Class,
    /// Only the directories that have processes. Any other would show an idle executor.
    cgroup: Cgroup,
    probe: Probe,
    counters: Option<Counters>,
    allocation: Option<Cpus>,
    /// Its settings are, or may still be, ours and not its owner's.
    is_restrained: bool,
    must_depart: bool,
}

/// What the maker of a cgroup knows of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Enrolment {
    pub(crate) executor: Executor,
    /// Without one, the cgroup's own settings tell.
    pub(crate) allocation: Option<Cpus>,
}

fn enrolment<'a>(
    roll: &'a Option<BTreeMap<String, Enrolment>>,
    selection: &'a Selection,
    id: &str,
) -> Option<&'a Enrolment> {
    roll.as_ref().unwrap_or(&selection.listed).get(id)
}

pub(crate) struct CgroupSource {
    host: Host,
    settings: SourceSettings,
    selection: Selection,
    allocations: Vec<AllocationRule>,
    needs: BTreeSet<Need>,
    watch: Watch,
    scan: Scan,
    scan_has_failed: bool,
    /// The selection has changed since the scan.
    scan_is_stale: bool,
    members: BTreeMap<String, Member>,
    /// The id of the member in each slot.
    seated: BTreeMap<Slot, String>,
    /// Where there is a roll, only the cgroups on it are executors.
    roll: Option<BTreeMap<String, Enrolment>>,
    slots: Slots,
    ration: Ration,
    counting: Counting,
    clock: Clock,
}

impl CgroupSource {
    pub(crate) fn new(
        host: Host,
        settings: SourceSettings,
        allocations: Vec<AllocationRule>,
        needs: BTreeSet<Need>,
    ) -> Self {
        let mut source = Self {
            host,
            settings: settings.clone(),
            selection: Selection::default(),
            allocations: Vec::new(),
            needs: BTreeSet::new(),
            watch: Watch::new(),
            scan: Scan::default(),
            scan_has_failed: false,
            scan_is_stale: false,
            members: BTreeMap::new(),
            seated: BTreeMap::new(),
            roll: None,
            slots: Slots::default(),
            ration: Ration::of(descriptors::limit() / 4),
            counting: Counting::default(),
            clock: Clock::start(),
        };
        source.configure(settings, allocations, needs);
        source
    }

    /// A source whose executors are only those that are enrolled.
    pub(crate) fn with_roll(host: Host, settings: SourceSettings, needs: BTreeSet<Need>) -> Self {
        Self { roll: Some(BTreeMap::new()), ..Self::new(host, settings, Vec::new(), needs) }
    }

    /// Puts a cgroup on the roll, or changes its allocation.
    pub(crate) fn enrol(&mut self, id: &str, enrolment: Enrolment) {
        self.roll.get_or_insert_default().insert(id.into(), enrolment);
    }

    /// Takes a cgroup off the roll. Its executor departs in the next sample.
    pub(crate) fn strike_off(&mut self, id: &str) {
        self.roll.as_mut().and_then(|roll| roll.remove(id));
        self.retire(id);
    }

    /// Takes effect with the next sample, which is a sweep.
    pub(crate) fn configure(
        &mut self,
        settings: SourceSettings,
        allocations: Vec<AllocationRule>,
        needs: BTreeSet<Need>,
    ) {
        self.members.values_mut().for_each(|member| member.counters = None);
        let descriptors = (settings.perf_descriptors.0 as usize).min(descriptors::limit() / 2);
        self.counting = Counting::new(&self.host, &needs, descriptors);
        self.selection.production.clone_from(&settings.production);
        self.selection.revocable.clone_from(&settings.revocable);
        (self.settings, self.allocations, self.needs) = (settings, allocations, needs);
        self.clock.sweep_next();
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn selection(&self) -> &Selection {
        &self.selection
    }

    /// The cgroup of an executor that is revocable, and not about to depart.
    pub(crate) fn revocable(&self, id: &str) -> Option<&Cgroup> {
        self.members
            .get(id)
            .filter(|member| member.class == Class::Revocable && !member.must_depart)
            .map(|member| &member.cgroup)
    }

    /// As [`CgroupSource::revocable`], for the executor in `slot`.
    pub(crate) fn revocable_in(&self, slot: Slot) -> Option<&Cgroup> {
        self.revocable(self.seated.get(&slot)?)
    }

    pub(crate) fn is_shielded(&self, id: &str) -> bool {
        self.scan.shielded.contains_key(id)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    /// Each production executor's name and slot.
    pub(crate) fn production(&self) -> impl Iterator<Item = (&str, Slot)> {
        let production =
            self.members.iter().filter(|(_, member)| member.class == Class::Production);
        production.map(|(id, member)| {
            let enrolment = enrolment(&self.roll, &self.selection, id);
            (enrolment.map_or(&**id, |enrolment| enrolment.executor.id.executor_id()), member.slot)
        })
    }

    /// Has an executor depart in the next sample, even if new processes have taken its cgroup.
    pub(crate) fn retire(&mut self, id: &str) {
        self.members.get_mut(id).into_iter().for_each(|member| member.must_depart = true);
    }

    /// Says whose cgroup settings are ours, and so tell nothing of their allocation.
    pub(crate) fn set_restrained(&mut self, is_restrained: impl Fn(Slot) -> bool) {
        self.members
            .values_mut()
            .for_each(|member| member.is_restrained = is_restrained(member.slot));
    }

    pub(crate) fn now(&self) -> Time {
        self.clock.now()
    }

    /// Returns whether the scan is new. While the tree cannot be read, nobody is revocable.
    fn rescan(&mut self, is_sweep: bool) -> bool {
        let is_stale = std::mem::take(&mut self.scan_is_stale);
        if !(self.watch.take_change() || is_sweep || is_stale || self.scan_has_failed) {
            return false;
        }
        match self.selection.scan(&self.host, &mut self.watch) {
            Ok(scan) => {
                for (id, why) in scan.shielded.iter().filter(|(id, _)| !self.is_shielded(id)) {
                    let claim = match self.selection.listed.contains_key(id) {
                        true => "is listed as revocable",
                        false => "matches a revocable glob",
                    };
                    warn!("{} {claim}, but is never a target: {}", Text(id), Text(why));
                }
                if std::mem::take(&mut self.scan_has_failed) {
                    info!("the cgroup tree can be read again");
                }
                self.scan = scan;
            }
            Err(error) => {
                if !std::mem::replace(&mut self.scan_has_failed, true) {
                    warn!("{error}; nothing is corrected until the cgroup tree can be read");
                }
                self.scan.candidates.retain(|_, (class, _)| *class != Class::Revocable);
            }
        }
        true
    }

    /// `cgroup` without the directories that have no process. Where that cannot be told, it is as
    /// it was for `known`.
    fn populated(host: &Host, cgroup: &Cgroup, known: Option<&Cgroup>) -> Cgroup {
        let dirs = cgroup.dirs.iter().zip(&host.hierarchies).enumerate().map(
            |(index, (dir, hierarchy))| {
                let was = || known.is_some_and(|known| known.dirs[index] == *dir);
                dir.clone().filter(|dir| dir.is_populated(hierarchy.is_v2()).unwrap_or_else(was))
            },
        );
        Cgroup { id: cgroup.id.clone(), dirs: dirs.collect() }
    }

    /// A change of class, of inode or of the hierarchies that hold its processes is a new executor.
    fn see_off(&mut self, is_sweep: bool, is_rescanned: bool, sample: &mut Sample) {
        self.members.retain(|id, member| {
            let is_same = |(class, cgroup): &(Class, Cgroup)| {
                let is_there =
                    |(known, now): (&Option<_>, &Option<_>)| known.is_none() || known == now;
                *class == member.class
                    && member.cgroup.dirs.iter().zip(&cgroup.dirs).all(is_there)
                    && (!is_sweep
                        || Self::populated(&self.host, cgroup, Some(&member.cgroup))
                            == member.cgroup)
            };
            let stays = !member.must_depart
                && (!is_rescanned || self.scan.candidates.get(id).is_some_and(is_same));
            if !stays {
                sample.departures.push(member.slot);
                self.seated.remove(&member.slot);
                self.slots.give_back(member.slot);
            }
            stays
        });
    }

    fn welcome(&mut self, is_sweep: bool, sample: &mut Sample) {
        if self.members.len() == self.scan.candidates.len() {
            return;
        }
        for (id, (class, candidate)) in &self.scan.candidates {
            // Between sweeps one hierarchy answers for all, which keeps empty cgroups cheap.
            let may_have_started = || {
                candidate
                    .each(&self.host)
                    .next()
                    .is_some_and(|(dir, is_v2)| dir.is_populated(is_v2) == Some(true))
            };
            let enrolment = enrolment(&self.roll, &self.selection, id);
            let is_unknown = self.roll.is_some() && enrolment.is_none();
            if is_unknown || self.members.contains_key(id) || !(is_sweep || may_have_started()) {
                continue;
            }
            let cgroup = Self::populated(&self.host, candidate, None);
            let Some((dir, _)) = cgroup.each(&self.host).next() else { continue };
            let Some(slot) = self.slots.take() else { return };
            let processes = dir
                .subtree()
                .unwrap_or_default()
                .into_iter()
                .flat_map(|dir| dir.processes().unwrap_or_default());
            let age = processes
                .take(AGE_WITNESSES)
                .filter_map(|pid| self.host.process_age(pid))
                .max()
                .unwrap_or_default();
            sample.arrivals.push(Arrival {
                slot,
                executor: match enrolment {
                    // A production glob overrules an orchestrator.
                    Some(Enrolment { executor, .. }) if executor.class == Class::Revocable => {
                        Executor { class: *class, ..executor.clone() }
                    }
                    Some(enrolment) => enrolment.executor.clone(),
                    None => Executor::new(ExecutorId::new(None, id), *class),
                },
                age: Nanos::from_secs(age.as_secs_f64()),
            });
            let probe = Probe::new(&self.host, &cgroup);
            let member = Member {
                slot,
                class: *class,
                cgroup,
                probe,
                counters: None,
                allocation: None,
                is_restrained: false,
                must_depart: false,
            };
            self.members.insert(id.clone(), member);
            self.seated.insert(slot, id.clone());
        }
    }

    fn measure(&mut self, is_sweep: bool, sample: &mut Sample) {
        let round = Round {
            host: &self.host,
            ration: &self.ration,
            is_sweep,
            wants_run_queue: self.needs.contains(&Need::RunQueue),
            wants_stall: self.needs.contains(&Need::CpuWait),
        };
        for (id, member) in &mut self.members {
            let now = self.clock.now();
            let mut reading = Reading::new(member.slot, now);
            member.probe.read(
                &round,
                &member.cgroup,
                member.class != Class::Revocable,
                &mut reading,
            );
            if let Some(cpus) =
                enrolment(&self.roll, &self.selection, id).and_then(|it| it.allocation)
            {
                member.allocation = Some(cpus);
            } else if is_sweep || sample.arrivals.iter().any(|arrival| arrival.slot == member.slot)
            {
                member.allocation =
                    match self.allocations.iter().find(|rule| rule.executor.matches(id)) {
                        Some(rule) => Some(Cpus(rule.cpus.0)),
                        None if member.is_restrained => member.allocation,
                        None => probe::allocation(&self.host, &member.cgroup).or(member.allocation),
                    };
            }
            reading.allocation = member.allocation;
            if is_sweep {
                reading.perf = member
                    .counters
                    .as_mut()
                    .map(|counters| counters.read(now, self.settings.perf_min_coverage.0));
            }
            sample.readings.push(reading);
        }
    }
}

impl Source for CgroupSource {
    type Error = Infallible;

    /// Never ends and never fails: what cannot be read is absent.
    fn read(&mut self, into: &mut Sample) -> Result<ControlFlow<()>, Infallible> {
        into.clear();
        into.time = self.now();
        let is_sweep = self.clock.take_sweep(into.time, &self.settings);
        let is_rescanned = self.rescan(is_sweep);
        self.see_off(is_sweep, is_rescanned, into);
        self.welcome(is_sweep, into);
        self.measure(is_sweep, into);
        if is_sweep {
            let mut node = self.host.node();
            node.cpus = self.given_cpus().or(node.cpus);
            into.node = Some(node);
            // Opened on sweeps only, so that every window is a whole one.
            let now = self.now();
            self.counting.assign(&self.host, &mut self.members, now);
        }
        Ok(ControlFlow::Continue(()))
    }
}

#[cfg(test)]
impl CgroupSource {
    /// A source over a fixture, on which every sample is a sweep.
    pub(crate) fn over(
        fixture: &crate::linux::fixture::Fixture,
        production: &[&str],
        revocable: &[&str],
    ) -> Self {
        let globs = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        let mut settings: SourceSettings = crate::pipeline::Settings::defaults().unwrap();
        (settings.production, settings.revocable) = (globs(production), globs(revocable));
        settings.sweep_interval = std::time::Duration::ZERO;
        Self::new(fixture.host(), settings, Vec::new(), BTreeSet::new())
    }

    pub(crate) fn sample(&mut self) -> Sample {
        let mut sample = Sample::default();
        let _ = self.read(&mut sample);
        sample
    }
}
