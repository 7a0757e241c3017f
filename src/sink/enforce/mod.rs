//! The one place that changes the host. Each sample's wanted states become writes to cgroup files
//! and signals, and what came of them goes into the next sample.

mod holds;
mod journal;
mod kill;
mod knob;
mod ledger;
mod order;
mod placement;
mod restraint;
#[cfg(test)]
mod tests;
mod turnover;
mod vacancies;
mod vet;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use tracing::error;

pub(crate) use self::holds::{Hold, Holds, Lifted};
#[cfg(any(test, fuzzing))]
pub(crate) use self::journal::Stored as StoredJournal;
pub(crate) use self::journal::{Entry, Journal};
pub(crate) use self::kill::EXIT_TIMEOUT;
use self::kill::{Kill, Means};
use self::knob::Knob;
pub(crate) use self::ledger::{Ledger, Undone};
use self::ledger::{Standing, Wanted};
use self::order::{Order, VET_EVERY};
pub(crate) use self::placement::DemoteWith;
use self::placement::Demotions;
use self::restraint::{Errand, Restraint};
use self::turnover::Turnover;
use self::vacancies::Vacancies;
use crate::model::{Action, ActionResult, Limit, Sample, Slot, State, Status, Text, Time};
use crate::pipeline::{Tick, settings};
use crate::source::cgroups::CgroupSource;

/// How often demotions are worked out again, although the source has heard of no change.
const REVIEW_EVERY: Duration = Duration::from_secs(10);

settings! {
    /// How `run --enforce` acts.
    pub(crate) struct EnforceSettings() {
        /// The time between SIGTERM and SIGKILL. At 0 there is no SIGTERM. During it every limit is
        /// lifted, since stopping takes CPU time.
        grace: Duration = Duration::ZERO,
        /// `idle` sets `cpu.idle` where the kernel has it. While that is set, the cgroup's owner
        /// cannot write a weight; `weight` sets the lowest weight instead. A reload cannot change it.
        /// With `--kubernetes` or `--mesos` it is always `weight`.
        demote_with: DemoteWith = DemoteWith::Idle,
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Counts {
    /// Actions that could not be put in force.
    pub(crate) failures: u64,
    /// Times that another owner overwrote a limit, which was then put back.
    pub(crate) drifts: u64,
}

/// A round that left every order in force, and nothing to try again.
struct Settled {
    states: Vec<(Slot, State)>,
    revision: u64,
    kept_awake: BTreeSet<String>,
    until: Time,
}

pub(crate) struct Enforcer {
    pub(crate) settings: EnforceSettings,
    pub(crate) ledger: Ledger,
    pub(crate) counts: Counts,
    /// The ids of cgroups that have a signal to handle, and so are not limited whatever is wanted.
    pub(crate) kept_awake: BTreeSet<String>,
    /// Executors whose kill an orchestrator has yet to agree to. They stay throttled, but not frozen:
    /// the wait may be long.
    pub(crate) awaited: BTreeSet<Slot>,
    restraints: BTreeMap<Slot, Restraint>,
    in_force: Wanted,
    vacancies: Vacancies,
    turnover: Turnover,
    kills: Vec<Kill>,
    results: Vec<ActionResult>,
    said_stuck: bool,
    settled: Option<Settled>,
}

impl Enforcer {
    pub(crate) fn new(settings: EnforceSettings, ledger: Ledger) -> Self {
        Self {
            settings,
            ledger,
            counts: Counts::default(),
            kept_awake: BTreeSet::new(),
            awaited: BTreeSet::new(),
            restraints: BTreeMap::new(),
            in_force: Wanted::new(),
            vacancies: Vacancies::default(),
            turnover: Turnover::default(),
            kills: Vec::new(),
            results: Vec::new(),
            said_stuck: false,
            settled: None,
        }
    }

    /// Adds to a sample that the source has just read what became of earlier actions.
    pub(crate) fn report(&mut self, sample: &mut Sample, source: &mut CgroupSource) {
        sample.applied = true;
        self.kills.retain_mut(|kill| {
            let result = kill.result(source.host(), sample.time);
            let departs = kill.slot.is_some_and(|slot| sample.departures.contains(&slot));
            let called_off = (departs && !kill.has_struck())
                .then(|| Err("called off: it is no longer the same revocable executor".into()));
            let Some(result) = result.or(called_off) else {
                kill.slot = kill.slot.filter(|_| !departs);
                return true;
            };
            if result.is_ok() && kill.slot.is_some() && !departs {
                source.retire(&kill.cgroup.id);
            }
            self.results.extend(kill_result(kill, result));
            false
        });
        for result in &mut self.results {
            let departs = sample.departures.contains(&result.slot);
            // The slot of one that departs may be another's already.
            let known = self.restraints.get(&result.slot).map(|restraint| &restraint.cgroup);
            let has_ended = || match known.or(source.revocable_in(result.slot).filter(|_| !departs))
            {
                Some(cgroup) => cgroup.processes(source.host()).is_ok_and(|all| all.is_empty()),
                None => departs && result.action != Action::Kill,
            };
            if result.status == Status::Failed && has_ended() {
                (result.status, result.detail) = (Status::Skipped, "it has ended".into());
            }
            self.counts.failures += u64::from(result.status == Status::Failed);
            self.counts.drifts += u64::from(result.status == Status::Reapplied);
        }
        sample.results.append(&mut self.results);
        self.turnover.touched.extend(source.touched().iter().cloned());
        for slot in &sample.departures {
            self.turnover.departed.extend(self.restraints.remove(slot));
            self.settled.iter_mut().for_each(|it| it.states.retain(|(held, _)| held != slot));
        }
    }

    pub(crate) fn enforce(&mut self, tick: &Tick<'_>, source: &mut CgroupSource) {
        self.press_kills(tick, source);
        for correction in tick.corrections().filter(|it| it.action == Action::Kill) {
            self.kill(correction.slot, tick.time(), source);
        }
        self.keep_limits(tick, source);
    }

    /// As [`Enforcer::apply_limits`], unless nothing has changed but that jobs have come or gone.
    pub(crate) fn keep_limits(&mut self, tick: &Tick<'_>, source: &mut CgroupSource) {
        let still_holds = |settled: &Settled| {
            settled.revision == source.revision()
                && tick.time() < settled.until
                && settled.kept_awake == self.kept_awake
        };
        let is_settled = self.kills.is_empty() && self.settled.as_ref().is_some_and(still_holds);
        if !is_settled || self.vacancies.take_news() || self.follow_turnover(tick, source).is_none()
        {
            self.apply_limits(tick, source);
        }
    }

    /// Brings the limits in line with `tick`. It may be called again between samples.
    pub(crate) fn apply_limits(&mut self, tick: &Tick<'_>, source: &mut CgroupSource) {
        self.take_orders(tick, source);
        self.in_force = self.place(tick, source);
        let standings = self.ledger.reconcile(&self.in_force);
        for (&slot, restraint) in &mut self.restraints {
            let Restraint { cgroup, demotion, throttle, freeze, release, errand } = restraint;
            for order in [demotion, throttle, freeze, release].into_iter().flatten() {
                let is_complete = || placement::is_frozen(source.host(), cgroup);
                self.results.extend(match errand.filter(|errand| errand.lifts(order.action)) {
                    None => order.follow_up(slot, &standings, tick.time(), is_complete),
                    Some(Errand::Stopping) => order.skip(slot),
                    // A process that is told to freeze runs no code of its own meanwhile.
                    Some(Errand::Freezing) => None,
                });
            }
        }
        let stuck = standings.iter().find_map(|(key, standing)| match standing {
            Standing::Failed(why) if !self.in_force.contains_key(key) => Some(why),
            _ => None,
        });
        if let (Some(why), false) =
            (stuck, std::mem::replace(&mut self.said_stuck, stuck.is_some()))
        {
            error!("a limit cannot be undone, and that is tried again on every sample: {why}");
        }
        source.set_restrained(|slot| self.restraints.contains_key(&slot));
        let restrained = self.restraints.len();
        self.restraints.retain(|_, restraint| {
            restraint.release.take_if(|release| release.is_done());
            restraint.orders().next().is_some()
        });
        let is_settled = self.restraints.len() == restrained
            && self.restraints.values().flat_map(Restraint::orders).all(Order::is_done)
            && self.restraints.values().all(|restraint| restraint.errand.is_none())
            && !(self.said_stuck || self.ledger.is_stale())
            && self.kills.is_empty()
            && states(tick).all(|(_, state)| !state.killed);
        self.settled = is_settled.then(|| {
            let has_limits = states(tick).any(|(_, state)| state.limit != Limit::Free);
            Settled {
                states: states(tick).collect(),
                revision: source.revision(),
                kept_awake: self.kept_awake.clone(),
                until: tick.time() + if has_limits { VET_EVERY } else { REVIEW_EVERY },
            }
        });
    }

    /// Takes the kills that are under way a step further.
    pub(crate) fn press_kills(&mut self, tick: &Tick<'_>, source: &CgroupSource) {
        let mut means =
            Means { source, ledger: &mut self.ledger, in_force: &self.in_force, now: tick.time() };
        self.kills.retain_mut(|kill| {
            let is_called_off = tick.is_halted() && !kill.has_struck();
            let pressed = if is_called_off {
                Err("called off after SIGTERM, by a pause or a stop".into())
            } else {
                kill.press_on(&mut means)
            };
            let Err(why) = pressed else { return true };
            self.results.extend(kill_result(kill, Err(why)));
            false
        });
    }

    /// Begins to empty the cgroup of the executor in `slot`, unless that is under way.
    pub(crate) fn kill(&mut self, slot: Slot, now: Time, source: &CgroupSource) {
        let Some(cgroup) = source.revocable_in(slot) else { return };
        if self.kills.iter().all(|kill| kill.slot != Some(slot)) {
            let mut means =
                Means { source, ledger: &mut self.ledger, in_force: &self.in_force, now };
            match Kill::begin(slot, cgroup, self.settings.grace, &mut means) {
                Ok(kill) => self.kills.push(kill),
                Err(why) => self.note(ActionResult::new(slot, Action::Kill, Status::Failed, why)),
            }
        }
    }

    /// Adds a result to those for the next sample.
    pub(crate) fn note(&mut self, result: ActionResult) {
        self.results.push(result);
    }

    /// The last look at an executor that somebody else is asked to kill, if it has a cgroup.
    pub(crate) fn vet(source: &CgroupSource, slot: Slot) -> Result<(), String> {
        source.revocable_in(slot).map_or(Ok(()), |cgroup| vet::vet(source, cgroup))
    }

    /// Brings the orders in line with the wanted states.
    fn take_orders(&mut self, tick: &Tick<'_>, source: &CgroupSource) {
        let mut states = BTreeMap::new();
        for view in tick.restrained() {
            let Some(cgroup) = source.revocable_in(view.slot()) else { continue };
            self.restraints.entry(view.slot()).or_insert_with(|| Restraint::new(cgroup.clone()));
            states.insert(view.slot(), view.state());
        }
        for (&slot, restraint) in &mut self.restraints {
            let mut state = states.get(&slot).copied().unwrap_or_default();
            let is_awaited = self.awaited.contains(&slot);
            let is_refusal = |it: &ActionResult| {
                (it.slot, it.action, it.status) == (slot, Action::Kill, Status::Failed)
            };
            state.killed = state.killed
                && !(tick.is_halted() || is_awaited || self.results.iter().any(is_refusal));
            restraint.take_orders(state, !is_awaited, tick.time());

            // Most kills and freezes are over within a sample, and moving a shared demotion is dear.
            let is_just_struck =
                || self.kills.iter().any(|it| it.slot == Some(slot) && it.struck_at(tick.time()));
            let is_stopping = (state.killed && !is_just_struck())
                || self.kept_awake.contains(&restraint.cgroup.id);
            let is_freezing = restraint.freeze.as_ref().is_some_and(Order::is_under_way)
                && !placement::is_frozen(source.host(), &restraint.cgroup);
            restraint.errand =
                is_stopping.then_some(Errand::Stopping).or(is_freezing.then_some(Errand::Freezing));
        }
    }

    fn place(&mut self, tick: &Tick<'_>, source: &CgroupSource) -> Wanted {
        let mut demoted = BTreeSet::new();
        for (cgroup, order) in self.restraints.values_mut().flat_map(Restraint::limits) {
            order.vet(tick.time(), || vet::vet(source, cgroup));
            if order.action == Action::Demote && order.is_vetted() {
                demoted.extend(source.revocable(&cgroup.id).map(|cgroup| &*cgroup.id));
            }
        }
        self.vacancies.begin_round();
        let mut demotions =
            Demotions::new(source, demoted, self.settings.demote_with, &mut self.vacancies);
        let mut wanted = Wanted::new();
        let limits = self.restraints.values_mut().flat_map(Restraint::limits);
        for (cgroup, order) in limits.filter(|(_, order)| order.is_vetted()) {
            let placed = match order.action {
                Action::Throttle { cpus } => placement::throttle(source.host(), cgroup, cpus),
                Action::Freeze => placement::freeze(source.host(), cgroup),
                _ => demotions.place(cgroup),
            };
            order.place(&mut wanted, placed);
        }
        self.turnover = Turnover { purity: demotions.purity, ..Turnover::default() };
        wanted
    }
}

fn states<'a>(tick: &Tick<'a>) -> impl Iterator<Item = (Slot, State)> + use<'a> {
    tick.restrained().map(|view| (view.slot(), view.state()))
}

/// A kill whose executor has departed has no slot to be reported under, so only the log can tell.
fn kill_result(kill: &Kill, result: Result<String, String>) -> Option<ActionResult> {
    if let (None, Err(why)) = (kill.slot, &result) {
        error!("the kill of {} failed: {}", Text(&kill.cgroup.id), Text(why));
    }
    let (status, detail) =
        result.map_or_else(|why| (Status::Failed, why), |how| (Status::Done, how));
    Some(ActionResult::new(kill.slot?, Action::Kill, status, detail))
}
