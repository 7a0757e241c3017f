//! The live source: executors are cgroups, found by globs or listed by an orchestrator.

mod changes;
mod footprints;
mod listed;
mod member;
mod membership;
mod memory;
mod memory_limits;
#[cfg(test)]
mod memory_tests;
mod parents;
mod perf;
mod placement;
mod polling;
#[cfg(test)]
mod polling_tests;
mod pressure;
mod reader;
mod scan;
mod settings;
#[cfg(test)]
pub(super) mod tests;
mod traffic;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::time::Duration;

use self::changes::{Changes, Dirty};
use self::footprints::Footprints;
use self::member::Members;
pub(crate) use self::memory::beyond_reclaim;
use self::perf::PerfCounters;
pub(crate) use self::polling::IDLE_SWEEPS;
use self::polling::{Pass, Polling};
use self::reader::Round;
use self::scan::Scan;
pub(crate) use self::settings::{AllocationRule, SourceSettings};
use self::waiting::SidecarUse;
use super::{Clock, Source};
use crate::linux::selection::{Registration, Selection};
use crate::linux::{Cgroup, DescriptorBudget, Host, Machine, TreeWatch, descriptors};
use crate::model::{Class, CpuSet, Sample, Slot, Slots, Time};
use crate::pipeline::{Fraction, Need, Tick, is_gap};

fn registration<'a>(
    registered: &'a Option<BTreeMap<String, Registration>>,
    selection: &'a Selection,
    id: &str,
) -> Option<&'a Registration> {
    registered.as_ref().unwrap_or(&selection.listed).get(id)
}

pub(crate) struct CgroupSource {
    host: Host,
    machine: Machine,
    footprints: Footprints,
    settings: SourceSettings,
    selection: Selection,
    allocations: Vec<AllocationRule>,
    needs: BTreeSet<Need>,
    watch: TreeWatch,
    scan: Scan,
    scan_has_failed: bool,
    /// The cgroups at and below which the selection has changed since the scan.
    unscanned: BTreeSet<String>,
    changes: Changes,
    /// What the next sample has to look into.
    dirty: Dirty,
    /// Those whose processes the next sweep looks for.
    to_verify: BTreeSet<String>,
    revision: u64,
    touched: BTreeSet<String>,
    members: Members,
    polling: Polling,
    last_sample: Time,
    last_step: Duration,
    /// Where there is a register, only the cgroups on it are executors.
    registered: Option<BTreeMap<String, Registration>>,
    slots: Slots,
    budget: DescriptorBudget,
    perf: PerfCounters,
    /// Without scheduler statistics pressure is all that shows waiting, and is read whatever that erases.
    spares_pressure: bool,
    own: SidecarUse,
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
            machine: Machine::default(),
            footprints: Footprints::default(),
            settings: settings.clone(),
            selection: Selection::default(),
            allocations: Vec::new(),
            needs: BTreeSet::new(),
            watch: TreeWatch::default(),
            scan: Scan::default(),
            scan_has_failed: false,
            unscanned: BTreeSet::new(),
            changes: Changes::default(),
            dirty: Dirty::default(),
            to_verify: BTreeSet::new(),
            revision: 0,
            touched: BTreeSet::new(),
            members: Members::default(),
            polling: Polling::default(),
            last_sample: Time::default(),
            last_step: Duration::ZERO,
            registered: None,
            slots: Slots::default(),
            budget: DescriptorBudget::of(descriptors::limit() / 4),
            perf: PerfCounters::default(),
            spares_pressure: false,
            own: SidecarUse::default(),
            clock: Clock::start(),
        };
        source.configure(settings, allocations, needs);
        source
    }

    /// A source whose executors are only those that are enrolled. Each is in every sample.
    pub(crate) fn registered_only(
        host: Host,
        settings: SourceSettings,
        needs: BTreeSet<Need>,
    ) -> Self {
        let settings = SourceSettings { calm_below: Fraction(0.0), ..settings };
        Self { registered: Some(BTreeMap::new()), ..Self::new(host, settings, Vec::new(), needs) }
    }

    /// Puts a cgroup on the register, or changes its allocation.
    pub(crate) fn register(&mut self, id: &str, registration: Registration) {
        self.registered.get_or_insert_default().insert(id.into(), registration);
        self.dirty.altered.insert(id.into());
    }

    /// Takes a cgroup off the register. Its executor departs in the next sample.
    pub(crate) fn unregister(&mut self, id: &str) {
        self.registered.as_mut().and_then(|registered| registered.remove(id));
        self.retire(id);
    }

    /// Takes effect with the next sample, which is a sweep.
    pub(crate) fn configure(
        &mut self,
        settings: SourceSettings,
        allocations: Vec<AllocationRule>,
        needs: BTreeSet<Need>,
    ) {
        for member in self.members.iter_mut() {
            (member.counts, member.full_rate_until) = Default::default();
            member.activate(Time::default());
            self.dirty.altered.insert(member.cgroup.id.clone());
        }
        self.unscanned.insert(String::new());
        self.machine = Machine::discover(&self.host, &settings.resctrl);
        // Two sets of counters would compete for the PMU.
        self.perf = PerfCounters::Off;
        self.perf = PerfCounters::new(&self.host, &settings, &needs, self.clock.now());
        self.spares_pressure = self.host.schedstat("self").is_some();
        self.selection.production.clone_from(&settings.production);
        self.selection.revocable.clone_from(&settings.revocable);
        (self.settings, self.allocations, self.needs) = (settings, allocations, needs);
        self.clock.sweep_next();
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The cgroup of each executor that is not revocable.
    pub(crate) fn protected(&self) -> impl Iterator<Item = &Cgroup> {
        self.members.iter().filter(|member| member.is_production()).map(|member| &member.cgroup)
    }

    pub(crate) fn interval(&self) -> Duration {
        self.settings.interval
    }

    pub(crate) fn selection(&self) -> &Selection {
        &self.selection
    }

    /// The cgroup of an executor that is revocable, and not about to depart.
    pub(crate) fn revocable(&self, id: &str) -> Option<&Cgroup> {
        let member = self.members.named(id)?;
        (member.class == Class::Revocable && !member.must_depart).then_some(&member.cgroup)
    }

    /// As [`CgroupSource::revocable`], for the executor in `slot`.
    pub(crate) fn revocable_in(&self, slot: Slot) -> Option<&Cgroup> {
        self.revocable(&self.members.at(slot)?.cgroup.id)
    }

    pub(crate) fn revocable_slot(&self, id: &str) -> Option<Slot> {
        self.revocable(id).and(self.members.named(id)).map(|member| member.slot)
    }

    /// Whether the cgroup exists, and is a production executor whenever it has processes.
    pub(crate) fn is_production_candidate(&self, id: &str) -> bool {
        self.scan.candidates.get(id).is_some_and(|(class, _)| *class == Class::Production)
    }

    pub(crate) fn is_shielded(&self, id: &str) -> bool {
        self.scan.shielded.contains(id)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| &*member.cgroup.id)
    }

    /// Each production executor's name and slot.
    pub(crate) fn production(&self) -> impl Iterator<Item = (&str, Slot)> {
        let production = self.members.iter().filter(|member| member.class == Class::Production);
        production.map(|member| {
            let id = &member.cgroup.id;
            let registration = registration(&self.registered, &self.selection, id);
            (registration.map_or(&**id, |it| it.executor.id.executor_id()), member.slot)
        })
    }

    /// Has an executor depart in the next sample, even if new processes have taken its cgroup.
    pub(crate) fn retire(&mut self, id: &str) {
        if let Some(member) = self.members.named_mut(id) {
            member.must_depart = true;
            self.dirty.moved.insert(id.into());
            self.revision += 1;
        }
    }

    /// Says whose cgroup settings are ours, and so tell nothing of their allocation.
    pub(crate) fn set_restrained(&mut self, is_restrained: impl Fn(Slot) -> bool) {
        for member in self.members.iter_mut() {
            let was_restrained =
                std::mem::replace(&mut member.is_restrained, is_restrained(member.slot));
            if was_restrained && !member.is_restrained {
                self.dirty.altered.insert(member.cgroup.id.clone());
            }
        }
    }

    /// Adds one to those of [`CgroupSource::set_restrained`].
    pub(crate) fn restrain(&mut self, slot: Slot) {
        self.members.at_mut(slot).into_iter().for_each(|member| member.is_restrained = true);
    }

    /// The cgroups at or below which the last sample has found a change that may bear on a limit.
    pub(crate) fn touched(&self) -> &BTreeSet<String> {
        &self.touched
    }

    /// It differs whenever anything else may have changed: the whole tree, or a setting above executors.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// Learns from a tick who has to be in the next samples.
    pub(crate) fn note_tick(&mut self, tick: &Tick<'_>) {
        self.polling.note_tick(tick, &mut self.members);
        self.note_disputes(tick);
    }

    /// Whether the next sample would be empty, and need not be taken. The one after it must be.
    pub(crate) fn may_rest(&self) -> bool {
        let next = self.last_sample + self.settings.interval;
        self.settings.calm_below.0 > 0.0
            && !self.clock.is_sweep(next, &self.settings)
            && self.polling.has_nothing_at(next, &self.members)
    }

    /// Has an executor be in every sample from the one just read, for values that come from elsewhere:
    /// a stage sees those only beside a reading. A reload ends that.
    pub(crate) fn include(&mut self, slot: Slot, sample: &mut Sample) {
        let (mut pass, members, polling) = self.pass(sample.time, false);
        let Some(member) = members.at_mut(slot) else { return };
        polling.knows_idle &= !member.is_idle();
        member.activate(sample.time + Duration::MAX);
        if !member.is_reported(sample.time) {
            sample.readings.push(pass.read(member));
        }
    }

    /// Fills `earlier` with a sample that must come before `sample`, if one must. It closes the calm
    /// stretch of those who have just begun to matter. Their next value then stands for one interval,
    /// and is neither watered down by that stretch nor taken to have lasted for all of it.
    pub(crate) fn lead_in(&mut self, sample: &mut Sample, earlier: &mut Sample) -> bool {
        if self.polling.lead_in.is_empty() {
            return false;
        }
        earlier.clear();
        // The pipeline drops the rates of the sample that ends a gap, which has to be `sample`.
        let lead = match is_gap(self.last_step, self.interval()) {
            true => self.last_step,
            false => self.interval(),
        };
        earlier.time = Time::from_secs(sample.time.as_secs() - lead.as_secs_f64());
        std::mem::swap(&mut earlier.readings, &mut self.polling.lead_in);
        // Whoever acts on it must agree with this source on who holds each slot.
        earlier.departures.append(&mut sample.departures);
        earlier.arrivals.append(&mut sample.arrivals);
        true
    }

    pub(crate) fn now(&self) -> Time {
        self.clock.now()
    }

    fn pass(&mut self, now: Time, is_sweep: bool) -> (Pass<'_>, &mut Members, &mut Polling) {
        let round = Round {
            host: &self.host,
            budget: &self.budget,
            is_sweep,
            spares_pressure: self.spares_pressure,
            own: self.own,
            online_cpus: self.footprints.online.map_or(1, CpuSet::len),
            wants_run_queue: self.needs.contains(&Need::RunQueue),
            wants_stall: self.needs.contains(&Need::CpuWait),
            wants_pressure: self.needs.contains(&Need::CpuPressure),
            wants_io_pressure: self.needs.contains(&Need::IoPressure),
            wants_refaults: self.needs.contains(&Need::Refaults),
        };
        let pass = Pass { round, settings: &self.settings, clock: &self.clock, now, stamp: now };
        (pass, &mut self.members, &mut self.polling)
    }
}

impl Source for CgroupSource {
    type Error = Infallible;

    /// Never ends and never fails: what cannot be read is absent.
    fn read(&mut self, into: &mut Sample) -> Result<ControlFlow<()>, Infallible> {
        into.clear();
        into.time = self.now();
        let is_sweep = self.clock.take_sweep(into.time, &self.settings);
        self.last_step = into.time.since(std::mem::replace(&mut self.last_sample, into.time));
        if self.spares_pressure {
            self.own = SidecarUse::read();
        }
        self.update_members(is_sweep, into);
        let (mut pass, members, polling) = self.pass(into.time, is_sweep);
        polling.read(&mut pass, members, into);
        self.add_footprints(is_sweep, into);
        let (now, phase) = (self.now(), (is_sweep, self.polling.is_probing(into.time)));
        self.perf.read((&self.host, &self.settings), &mut self.members, phase, now, into);
        if is_sweep {
            let mut node = self.host.node();
            node.cpus = self.given_cpus().or(node.cpus);
            into.node = Some(node);
            memory_limits::read(&self.host, &self.members, into);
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
        settings.sweep_interval = Duration::ZERO;
        Self::new(fixture.host(), settings, Vec::new(), BTreeSet::new())
    }

    pub(crate) fn sample(&mut self) -> Sample {
        let mut sample = Sample::default();
        let _ = self.read(&mut sample);
        sample
    }
}
