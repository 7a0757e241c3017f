//! Containers as plain process groups, which takes no privilege.

mod duty;
mod group;
mod isolation;
mod limits;
mod meter;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use rustix::process::Signal;
use tracing::warn;

use self::group::{Group, Round};
use self::isolation::ProcessGroups;
use super::containerizer::{Containerizer, Environment};
use super::notes::Note;
use super::statistics::Statistics;
use super::{Capabilities, supervisor};
use crate::cluster::agent::container::Size;
use crate::linux::perf::{self, Counters, Event};
use crate::linux::survey::signals;
use crate::linux::{FileError, Host, ProcessId, ProcessTree, descriptors};
use crate::mesos::ContainerId;
use crate::model::{Action, Arrival, Executor, Nanos, Sample, Slot, Slots, Time};
use crate::pipeline::Need;
use crate::sink::enforce::{Enforce, Enforcer, Hold, Holds, Reprieve};
use crate::source::Clock;
use crate::source::cgroups::SourceSettings;
use crate::source::figure::Figures;

pub(super) struct Groups {
    enforcer: Enforcer<ProcessGroups>,
    settings: SourceSettings,
    needs: BTreeSet<Need>,
    /// Those that a stage reads and the kernel allows.
    events: Vec<Event>,
    said_uncounted: bool,
    clock: Clock,
    slots: Slots,
    departures: Vec<Slot>,
}

impl Groups {
    pub(super) fn new(environment: Environment, holds: Holds) -> Self {
        let groups = ProcessGroups {
            host: Host { hierarchies: Vec::new(), ..environment.host },
            groups: BTreeMap::new(),
            slots: BTreeMap::new(),
            holds,
            state_dir: environment.state_dir,
        };
        Self {
            enforcer: Enforcer::new(environment.settings.enforce, groups),
            settings: environment.settings.source,
            events: Event::meeting(&environment.needs)
                .filter(|&event| perf::try_event_on_self(event).is_ok())
                .collect(),
            needs: environment.needs,
            said_uncounted: false,
            clock: Clock::start(),
            slots: Slots::default(),
            departures: Vec::new(),
        }
    }

    /// A new container has one thread, from which all that follow inherit the counters.
    fn start_counting(&mut self, container: &ContainerId) {
        let ProcessGroups { host, groups, .. } = &mut self.enforcer.isolation;
        let open = groups.values().filter_map(|group| group.counters.as_ref());
        let budget = (self.settings.perf_descriptors.0 as usize).min(descriptors::limit() / 2);
        let left = budget.saturating_sub(open.map(Counters::descriptors).sum());
        let Some(group) = groups.get_mut(container) else { return };
        let _ = group.tree.look(host);
        let threads = group.threads();
        let counters = match threads.len() * self.events.len() {
            0 => return,
            wanted if wanted > left => {
                Err("raise source.perf_descriptors and the open-file limit".into())
            }
            _ => Counters::start_inherited(&threads, &self.events, self.clock.now())
                .map_err(|error| error.to_string()),
        };
        match counters {
            Ok(counters) => group.counters = Some(counters),
            Err(why) if !std::mem::replace(&mut self.said_uncounted, true) => {
                warn!("cannot open hardware counters for container {container}: {why}");
            }
            Err(_) => {}
        }
    }

    fn add_arrivals(&mut self, sample: &mut Sample) {
        let ProcessGroups { host, groups, slots, .. } = &mut self.enforcer.isolation;
        for (id, group) in groups.iter_mut().filter(|(_, it)| it.slot.is_none() && !it.is_ending) {
            let Some(executor) = group.executor.clone() else { continue };
            let Some(slot) = self.slots.take() else { return };
            let age = host.process_age(group.tree.leader.pid).unwrap_or_default().as_secs_f64();
            sample.arrivals.push(Arrival { slot, executor, age: Nanos::from_secs(age) });
            group.slot = Some(slot);
            slots.insert(slot, id.clone());
        }
    }

    fn group(&mut self, container: &ContainerId) -> Option<(&mut Group, &Host)> {
        let ProcessGroups { host, groups, .. } = &mut self.enforcer.isolation;
        Some((groups.get_mut(container)?, host))
    }
}

fn warn_of_limits(container: &ContainerId, size: Size) {
    if size.cpu_limit.is_some_and(|limit| limit.0.is_finite()) || size.memory_limit.is_some() {
        warn!("the limits of container {container} are not enforced: that takes cgroups");
    }
}

impl Containerizer for Groups {
    fn now(&self) -> Time {
        self.clock.now()
    }

    fn read(&mut self, sample: &mut Sample, figures: &mut Figures) {
        sample.clear();
        sample.time = self.now();
        self.departures.iter().for_each(|&slot| self.slots.give_back(slot));
        sample.departures.append(&mut self.departures);
        self.add_arrivals(sample);
        let ProcessGroups { host, groups, .. } = &mut self.enforcer.isolation;
        let round = Round {
            host,
            is_sweep: self.clock.take_sweep(sample.time, &self.settings),
            wants_run_queue: self.needs.contains(&Need::RunQueue),
            wants_stall: self.needs.contains(&Need::CpuWait),
            perf_min_coverage: self.settings.perf_min_coverage.0,
        };
        for group in groups.values_mut() {
            let Some(slot) = group.slot else { continue };
            sample.readings.push(group.read(&round, slot, self.clock.now()));
        }
        sample.node = round.is_sweep.then(|| host.node());
        figures.add_to(sample, || {
            let production = groups.values().filter(|group| !group.is_revocable());
            production.filter_map(|it| Some((it.executor.as_ref()?.id.executor_id(), it.slot?)))
        });
    }

    fn enforcer(&mut self) -> &mut dyn Enforce {
        &mut self.enforcer
    }

    fn capabilities(&self) -> Capabilities {
        let counts = |event| perf::try_event_on_self(event).is_ok();
        let is_there = |name| match name {
            "cpu_usage" | "cpu_allocation" | "cpu_limit" | "memory" => true,
            "ipc" => counts(Event::Cycles) && counts(Event::Instructions),
            "ips" => counts(Event::Instructions),
            "cache_misses" => counts(Event::CacheMisses),
            _ => false,
        };
        let signals = signals(&self.enforcer.isolation.host).into_iter();
        let signals = signals.filter(|found| found.available || is_there(found.name));
        let throttle = Action::Throttle { cpus: Default::default() };
        Capabilities {
            isolation: "process-groups",
            signals: signals.map(|found| found.name).collect(),
            actions: [Action::Demote, throttle, Action::Freeze, Action::Kill]
                .map(Action::verb)
                .into(),
        }
    }

    fn take(&mut self, container: &ContainerId, note: &Note, sandbox: &Path) {
        if let Some(leader) = note.supervisor {
            let tree = ProcessTree::new(leader, Some(supervisor::marker(sandbox)));
            let group = Group::new(tree, note.is_revocable);
            self.enforcer.isolation.groups.insert(container.clone(), group);
        }
    }

    fn enclose(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError> {
        warn_of_limits(container, size);
        Ok(())
    }

    fn join(&mut self, parent: &ContainerId, supervisor: ProcessId) -> Result<(), FileError> {
        let Some((group, host)) = self.group(parent) else { return Ok(()) };
        host.stat(supervisor.pid)?.into_iter().for_each(|stat| group.tree.include(stat));
        group.nested.push((ProcessTree::new(supervisor, None), Default::default()));
        Ok(())
    }

    fn leave(&mut self, parent: &ContainerId, supervisor: ProcessId) {
        if let Some((group, _)) = self.group(parent) {
            group.nested.retain(|(tree, _)| tree.leader != supervisor);
        }
        let _ = self.enforcer.isolation.holds.set(supervisor, Hold::default());
    }

    fn watch(&mut self, container: &ContainerId, executor: Executor, size: Size) {
        if let Some((group, _)) = self.group(container) {
            (group.executor, group.allocation) = (Some(executor), size.cpus);
        }
        self.count_anew(container);
    }

    fn count_anew(&mut self, container: &ContainerId) {
        if !self.events.is_empty() {
            self.start_counting(container);
        }
    }

    fn resize(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError> {
        warn_of_limits(container, size);
        self.group(container).into_iter().for_each(|(group, _)| group.allocation = size.cpus);
        Ok(())
    }

    fn set_stopping(&mut self, container: &ContainerId, is_stopping: bool) {
        match is_stopping {
            true => self.enforcer.reprieves.insert(container.to_string(), Reprieve::Stopping),
            false => self.enforcer.reprieves.remove(container.as_str()),
        };
    }

    fn signal(&mut self, container: &ContainerId, signal: Signal) -> Result<(), FileError> {
        self.group(container).map_or(Ok(()), |(group, host)| group.tree.signal(host, signal))
    }

    fn kill(&mut self, container: &ContainerId) -> Result<bool, FileError> {
        let Some((group, host)) = self.group(container) else { return Ok(true) };
        group.is_ending = true;
        group.tree.kill(host)
    }

    fn remove(&mut self, container: &ContainerId) -> Result<(), FileError> {
        let Some(group) = self.enforcer.isolation.groups.remove(container) else { return Ok(()) };
        // A stale entry names no process.
        let _ = self.enforcer.isolation.holds.set(group.tree.leader, Hold::default());
        self.set_stopping(container, false);
        self.enforcer.isolation.slots.retain(|_, id| id != container);
        self.departures.extend(group.slot);
        Ok(())
    }

    fn statistics(&self, container: &ContainerId) -> Statistics {
        let measured =
            self.enforcer.isolation.groups.get(container).filter(|group| group.slot.is_some());
        measured.map(|group| group.meter.statistics(&group.tree)).unwrap_or_default()
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.enforcer.isolation.groups.values().filter_map(Group::next_deadline).min()
    }

    fn handle_timeout(&mut self, now: Instant) {
        let ProcessGroups { host, groups, holds, .. } = &mut self.enforcer.isolation;
        for group in
            groups.values_mut().filter(|it| it.next_deadline().is_some_and(|due| due <= now))
        {
            let (limits, mut target) = group.limits(host, holds);
            limits.handle_timeout(&mut target);
        }
    }
}
