//! Containers as plain process groups, which takes no privilege.

mod duty;
mod group;
mod meter;
mod restraint;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::process::Signal;
use serde_json::json;
use tracing::{error, info, warn};

use self::group::{Group, Round};
use super::keeper::{Keeper, Site};
use super::notes::{Note, Notes};
use super::statistics::Statistics;
use super::{Abilities, supervisor};
use crate::cluster::agent::container::Size;
use crate::linux::perf::{self, Counters, Event};
use crate::linux::survey::{Kind, survey};
use crate::linux::{Family, FileError, Host, descriptors};
use crate::mesos::ContainerId;
use crate::model::{
    Action, ActionResult, Arrival, Executor, Nanos, Sample, Slot, Slots, State, Status, Time,
};
use crate::pipeline::{Need, Tick};
use crate::sidecar::{Enforcement, Machine};
use crate::sink::enforce::{Counts, Hold, Holds};
use crate::source::Clock;
use crate::source::cgroups::SourceSettings;
use crate::source::figure::Figures;

pub(super) struct Groups {
    host: Host,
    settings: SourceSettings,
    grace: Duration,
    needs: BTreeSet<Need>,
    /// Those that a stage reads and the kernel allows.
    events: Vec<Event>,
    said_uncounted: bool,
    clock: Clock,
    groups: BTreeMap<ContainerId, Group>,
    slots: Slots,
    departures: Vec<Slot>,
    results: Vec<ActionResult>,
    counts: Counts,
    state_dir: PathBuf,
    holds: Holds,
}

impl Groups {
    pub(super) fn new(site: Site<'_>, holds: Holds) -> Self {
        Self {
            host: Host { proc: site.host.proc.clone(), hierarchies: Vec::new() },
            settings: site.settings.source.clone(),
            grace: site.settings.enforce.grace,
            events: Event::meeting(&site.needs)
                .filter(|&event| perf::try_event_on_self(event).is_ok())
                .collect(),
            needs: site.needs,
            said_uncounted: false,
            clock: Clock::start(),
            groups: BTreeMap::new(),
            slots: Slots::default(),
            departures: Vec::new(),
            results: Vec::new(),
            counts: Counts::default(),
            state_dir: site.state_dir.path.clone(),
            holds,
        }
    }

    /// A new container has one thread, from which all that follow inherit the counters.
    fn start_counting(&mut self, container: &ContainerId) {
        let open = self.groups.values().filter_map(|group| group.counters.as_ref());
        let budget = (self.settings.perf_descriptors.0 as usize).min(descriptors::limit() / 2);
        let left = budget.saturating_sub(open.map(Counters::descriptors).sum());
        let Some(group) = self.groups.get_mut(container) else { return };
        let _ = group.family.look(&self.host);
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

    fn welcome(&mut self, sample: &mut Sample) {
        for group in
            self.groups.values_mut().filter(|group| group.slot.is_none() && !group.is_ending)
        {
            let Some(executor) = group.executor.clone() else { continue };
            let Some(slot) = self.slots.take() else { return };
            let age = self.host.process_age(group.family.leader.pid).unwrap_or_default();
            sample.arrivals.push(Arrival {
                slot,
                executor,
                age: Nanos::from_secs(age.as_secs_f64()),
            });
            group.slot = Some(slot);
        }
    }
}

fn warn_of_limits(container: &ContainerId, size: Size) {
    if size.cpu_limit.is_some_and(|limit| limit.0.is_finite()) || size.memory_limit.is_some() {
        warn!("the limits of container {container} are not enforced: that takes cgroups");
    }
}

impl Machine for Groups {
    fn now(&self) -> Time {
        self.clock.now()
    }

    fn read(&mut self, sample: &mut Sample, figures: &mut Figures) {
        sample.clear();
        sample.time = self.now();
        self.departures.iter().for_each(|&slot| self.slots.give_back(slot));
        sample.departures.append(&mut self.departures);
        self.welcome(sample);
        let round = Round {
            host: &self.host,
            is_sweep: self.clock.take_sweep(sample.time, &self.settings),
            wants_run_queue: self.needs.contains(&Need::RunQueue),
            wants_stall: self.needs.contains(&Need::CpuWait),
            perf_min_coverage: self.settings.perf_min_coverage.0,
        };
        for group in self.groups.values_mut() {
            sample
                .readings
                .extend(group.slot.map(|slot| group.read(&round, slot, self.clock.now())));
        }
        sample.node = round.is_sweep.then(|| self.host.node());
        figures.add_to(sample, || {
            let production = self.groups.values().filter(|group| !group.is_revocable());
            production
                .filter_map(|group| Some((group.executor.as_ref()?.id.executor_id(), group.slot?)))
        });
    }

    fn report(&mut self, sample: &mut Sample) {
        sample.applied = true;
        self.counts.failures +=
            self.results.iter().filter(|result| result.status == Status::Failed).count() as u64;
        sample.results.append(&mut self.results);
    }

    fn enforce(&mut self, tick: &Tick<'_>) {
        let (host, holds) = (&self.host, &mut self.holds);
        for group in self.groups.values_mut() {
            if tick
                .corrections()
                .any(|kill| kill.action == Action::Kill && Some(kill.slot) == group.slot)
            {
                self.results.extend(
                    group.act(host, holds, |restraint, means| {
                        restraint.begin_kill(self.grace, means)
                    }),
                );
            }
            self.results.extend(group.act(host, holds, |restraint, means| {
                restraint.press_kill(tick.is_halted(), means)
            }));
        }
        self.apply_limits(tick);
    }

    fn mend_journal(&mut self) {
        self.holds.mend();
    }

    fn enforcement(&self) -> Option<Enforcement> {
        let limits = self.groups.values().flat_map(|group| {
            let leader = group.family.leader.pid.to_string();
            group
                .restraint
                .describe()
                .map(move |value| json!({"process_group": leader, "value": value}))
        });
        Some(Enforcement { limits: limits.collect(), counts: self.counts })
    }
}

impl Keeper for Groups {
    fn abilities(&self) -> Abilities {
        let counts = |event| perf::try_event_on_self(event).is_ok();
        let is_there = |name| match name {
            "cpu_usage" | "cpu_allocation" | "cpu_limit" | "memory" => true,
            "ipc" => counts(Event::Cycles) && counts(Event::Instructions),
            "ips" => counts(Event::Instructions),
            "cache_misses" => counts(Event::CacheMisses),
            _ => false,
        };
        let signals = survey(&self.host).into_iter().filter(|found| found.kind == Kind::Signal);
        Abilities {
            isolation: "process-groups",
            signals: signals
                .filter(|found| found.available || is_there(found.name))
                .map(|found| found.name)
                .collect(),
            actions: vec!["demote", "throttle", "freeze", "kill"],
        }
    }

    fn make_room(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    fn take(&mut self, container: &ContainerId, note: &Note, sandbox: &Path) {
        if let Some(leader) = note.supervisor {
            let family = Family::new(leader, Some(supervisor::birthmark(sandbox)));
            self.groups.insert(container.clone(), Group::new(family, note.is_revocable));
        }
    }

    fn enclose(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError> {
        warn_of_limits(container, size);
        Ok(())
    }

    fn watch(&mut self, container: &ContainerId, executor: Executor, size: Size) {
        if let Some(group) = self.groups.get_mut(container) {
            (group.executor, group.allocation) = (Some(executor), size.cpus);
        }
        if !self.events.is_empty() {
            self.start_counting(container);
        }
    }

    fn resize(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError> {
        warn_of_limits(container, size);
        self.groups.get_mut(container).into_iter().for_each(|group| group.allocation = size.cpus);
        Ok(())
    }

    fn keep_awake(&mut self, container: &ContainerId, is_kept_awake: bool) {
        self.groups
            .get_mut(container)
            .into_iter()
            .for_each(|group| group.is_kept_awake = is_kept_awake);
    }

    fn apply_limits(&mut self, tick: &Tick<'_>) {
        let states: BTreeMap<_, _> =
            tick.restrained().map(|view| (view.slot(), view.state())).collect();
        let (host, holds) = (&self.host, &mut self.holds);
        for group in self.groups.values_mut() {
            let state = group.slot.and_then(|slot| states.get(&slot)).copied().unwrap_or_default();
            // Handling a signal takes CPU time.
            let is_kept_awake = group.is_kept_awake || group.restraint.is_being_killed();
            let state = State {
                killed: state.killed,
                ..if is_kept_awake { State::default() } else { state }
            };
            self.results.extend(
                group.act(host, holds, |restraint, means| {
                    restraint.set_demoted(state.demoted, means)
                }),
            );
            let result =
                group.act(host, holds, |restraint, means| restraint.set_limit(state.limit, means));
            self.results.extend(result.filter(|_| !state.killed));
        }
    }

    fn signal(&mut self, container: &ContainerId, signal: Signal) -> Result<(), FileError> {
        self.groups
            .get_mut(container)
            .map_or(Ok(()), |group| group.family.signal(&self.host, signal))
    }

    fn kill(&mut self, container: &ContainerId) -> Result<bool, FileError> {
        let Some(group) = self.groups.get_mut(container) else { return Ok(true) };
        group.is_ending = true;
        group.family.kill(&self.host)
    }

    fn has_run_out_of_memory(&self, _: &ContainerId) -> bool {
        false
    }

    fn remove(&mut self, container: &ContainerId) -> Result<(), FileError> {
        let Some(group) = self.groups.remove(container) else { return Ok(()) };
        // A stale entry names no process.
        let _ = self.holds.set(group.family.leader, Hold::default());
        if let Some((slot, (action, status, detail))) = group.slot.zip(group.restraint.conclude()) {
            self.results.push(ActionResult::new(slot, action, status, detail));
        }
        self.departures.extend(group.slot);
        Ok(())
    }

    fn statistics(&self, container: &ContainerId) -> Statistics {
        let measured = self.groups.get(container).filter(|group| group.slot.is_some());
        measured.map(|group| group.meter.statistics(&group.family)).unwrap_or_default()
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.groups.values().filter_map(Group::next_deadline).min()
    }

    fn handle_timeout(&mut self, now: Instant) {
        for group in self
            .groups
            .values_mut()
            .filter(|group| group.next_deadline().is_some_and(|due| due <= now))
        {
            self.results.extend(group.act(&self.host, &mut self.holds, |restraint, means| {
                restraint.handle_timeout(means)
            }));
        }
    }

    fn lift_limits(&mut self) -> anyhow::Result<()> {
        self.groups.values_mut().for_each(|group| group.restraint = Default::default());
        let lifted = Holds::lift_all(&self.state_dir, &self.host)?;
        self.holds = Holds::open(&self.state_dir, &self.host)?;
        lifted.iter().for_each(|lifted| info!("on exit: {lifted}"));
        let left = lifted.iter().filter(|lifted| lifted.error.is_some()).count();
        ensure!(
            left == 0,
            "{left} limits could not be undone; they stay in the journal for `slackwater restore`"
        );
        Ok(())
    }

    fn dismantle(&mut self, _: &Notes) -> Result<(), FileError> {
        Ok(())
    }
}

/// Covers a panic.
impl Drop for Groups {
    fn drop(&mut self) {
        if let Err(error) = self.lift_limits() {
            error!("{error:#}");
        }
    }
}
