//! Follows every order and kill from the tick that asks for it to the sample that tells how it went.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;
use serde_json::Value;
use tracing::error;

use super::isolation::{Isolation, Turnover};
use super::kill::Kill;
use super::order::{Order, VET_EVERY};
use super::restraint::{Reprieve, Restraint, Suspension};
use super::settings::EnforceSettings;
use crate::model::{Action, ActionResult, Command, Sample, Slot, State, Status, Text, Time};
use crate::pipeline::Tick;
use crate::sink::Sink;

/// How often demotions are worked out again, although nothing is known to have changed.
const REVIEW_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Counts {
    /// Actions that could not be put in force.
    pub(crate) failures: u64,
    /// Times that another owner overwrote a limit, which was then put back.
    pub(crate) drifts: u64,
}

/// What `status` shows of the actions.
#[derive(Default)]
pub(crate) struct Enforcement {
    pub(crate) limits: Vec<Value>,
    pub(crate) counts: Counts,
}

/// An [`Enforcer`], whatever it acts through. As a [`Sink`] it carries a tick out.
pub(crate) trait Enforce: Sink {
    /// Adds to a sample that has just been read what became of earlier actions.
    fn report(&mut self, sample: &mut Sample);

    /// Brings every limit in line with `tick`. It may be called between samples.
    fn apply_limits(&mut self, tick: &Tick<'_>);

    fn status(&self) -> Enforcement;

    /// Writes the undo journal again if somebody has removed it.
    fn mend_journal(&mut self);

    /// Undoes everything, at the end of a run.
    fn lift_all(&mut self) -> anyhow::Result<()>;
}

/// A round that left every order in force, and nothing to try again.
struct Settled {
    states: Vec<(Slot, State)>,
    reprieves: BTreeMap<String, Reprieve>,
    until: Time,
}

pub(crate) struct Enforcer<I: Isolation> {
    pub(crate) isolation: I,
    pub(crate) settings: EnforceSettings,
    /// The names of targets that have to run, and so are not limited whatever is wanted.
    pub(crate) reprieves: BTreeMap<String, Reprieve>,
    /// Executors whose kill an orchestrator has yet to agree to. They stay throttled, but not frozen:
    /// the wait may be long.
    pub(crate) awaited: BTreeSet<Slot>,
    counts: Counts,
    restraints: BTreeMap<Slot, Restraint<I::Target, I::Place>>,
    /// Those that have gone since the last round.
    departed: Vec<Restraint<I::Target, I::Place>>,
    kills: Vec<Kill<I>>,
    results: Vec<ActionResult>,
    settled: Option<Settled>,
    /// From then on the next round is a whole one.
    review_at: Time,
}

impl<I: Isolation> Enforcer<I> {
    pub(crate) fn new(settings: EnforceSettings, isolation: I) -> Self {
        Self {
            isolation,
            settings,
            reprieves: BTreeMap::new(),
            awaited: BTreeSet::new(),
            counts: Counts::default(),
            restraints: BTreeMap::new(),
            departed: Vec::new(),
            kills: Vec::new(),
            results: Vec::new(),
            settled: None,
            review_at: Time::default(),
        }
    }

    /// Adds a result to those for the next sample.
    pub(crate) fn note(&mut self, result: ActionResult) {
        self.results.push(result);
    }

    /// Begins to kill the executor in `slot`, unless that is under way.
    pub(crate) fn kill(&mut self, slot: Slot, now: Time) {
        let is_new = self.kills.iter().all(|kill| kill.slot != Some(slot));
        let Some(target) = self.isolation.target(slot).filter(|_| is_new).cloned() else { return };
        match Kill::begin((slot, target), self.settings.grace, &mut self.isolation, now) {
            Ok(kill) => self.kills.push(kill),
            Err(why) => self.note(ActionResult::new(slot, Action::Kill, Status::Failed, why)),
        }
    }

    /// Takes the kills that are under way a step further.
    pub(crate) fn press_kills(&mut self, tick: &Tick<'_>) {
        self.kills.retain_mut(|kill| {
            let pressed = match tick.is_halted() && kill.struck_at().is_none() {
                true => Err("called off after SIGTERM, by a pause or a stop".into()),
                false => kill.press_on(&mut self.isolation, tick.time()),
            };
            let Err(why) = pressed else { return true };
            self.results.extend(kill_result(kill, Err(why)));
            false
        });
    }

    /// As [`Enforce::apply_limits`], but while the demotions stay where they are, the jobs that have
    /// nothing else are left out. A pause or a short job would otherwise cost as much as there are jobs.
    pub(crate) fn keep_limits(&mut self, tick: &Tick<'_>) {
        let still_holds = |it: &Settled| {
            tick.time() < it.until
                && it.reprieves == self.reprieves
                && states(tick).eq(it.states.iter().copied())
        };
        let has_changed =
            !(self.departed.is_empty() && self.settled.as_ref().is_some_and(still_holds));
        if has_changed {
            self.take_orders(tick);
        }
        let (restraints, departures) = (&self.restraints, &*self.departed);
        let may_be_partial = tick.time() < self.review_at
            && self.kills.is_empty()
            && (!has_changed || restraints.values().all(Restraint::keeps_demotion));
        let turnover = may_be_partial.then_some(Turnover { restraints, departures, has_changed });
        let is_kept = match self.isolation.disturbed(turnover) {
            Some(touched) if touched.is_empty() && !has_changed => true,
            Some(touched) => self.round(Some(&touched), tick),
            // The orders are up to date.
            None if has_changed => {
                self.round(None, tick);
                true
            }
            None => false,
        };
        if !is_kept {
            self.apply_limits(tick);
        }
    }

    /// Brings the orders in line with the wanted states.
    fn take_orders(&mut self, tick: &Tick<'_>) {
        for (slot, state) in states(tick) {
            let Some(target) = self.isolation.target(slot) else { continue };
            let new = || Restraint::new(target.clone());
            self.restraints.entry(slot).or_insert_with(new).wanted = state;
        }
        for (&slot, restraint) in &mut self.restraints {
            let mut state = std::mem::take(&mut restraint.wanted);
            let is_awaited = self.awaited.contains(&slot);
            let is_refusal = |it: &ActionResult| {
                (it.slot, it.action, it.status) == (slot, Action::Kill, Status::Failed)
            };
            state.killed = state.killed
                && !(tick.is_halted() || is_awaited || self.results.iter().any(is_refusal));
            restraint.take_orders(state, !is_awaited, tick.time());

            // Most kills and freezes are over within a sample, and moving a shared demotion is dear.
            let is_just_struck =
                |it: &Kill<I>| (it.slot, it.struck_at()) == (Some(slot), Some(tick.time()));
            let reprieve = match state.killed && !self.kills.iter().any(is_just_struck) {
                true => Some(Reprieve::Stopping),
                false => self.reprieves.get(I::name(&restraint.target)).copied(),
            };
            let is_slow = |order: &&Order<_>| order.action == Action::Freeze && order.is_pending();
            let freezing = restraint.orders.iter().find(is_slow);
            let freezing = freezing.filter(|_| !self.isolation.is_frozen(&restraint.target));
            restraint.suspension = reprieve.map(Suspension::Reprieved).or_else(|| {
                freezing.map(|order| Suspension::Freezing { is_late: order.is_late(tick.time()) })
            });
        }
    }

    /// Carries out everybody's orders, or those of the `touched` and of all who are not at rest.
    /// Returns whether the demotions have come out as expected.
    fn round(&mut self, touched: Option<&[Slot]>, tick: &Tick<'_>) -> bool {
        let now = tick.time();
        let mut meant = Vec::new();
        for (&slot, restraint) in &mut self.restraints {
            if touched.is_none_or(|it| !restraint.is_at_rest() || it.contains(&slot)) {
                restraint.prepare(now, |target| self.isolation.vet(target));
                meant.push((slot, restraint));
            }
        }
        let mut is_settled =
            self.isolation.impose(&mut meant, touched.is_none(), &self.settings, now)
                && self.kills.is_empty()
                && states(tick).all(|(_, state)| !state.killed);
        if touched.is_none() {
            self.review_at = now + REVIEW_EVERY;
        }
        let (mut is_as_expected, mut until) = (true, self.review_at);
        for (slot, restraint) in meant {
            for order in &mut restraint.orders {
                let news = order.news.take();
                self.results.extend(
                    news.map(|(status, detail)| {
                        ActionResult::new(slot, order.action, status, detail)
                    }),
                );
            }
            is_as_expected &= restraint.end_round();
            is_settled &= restraint.is_settled();
            if restraint.orders.is_empty() {
                // Only a whole round tells the isolation that it is free.
                self.review_at = now;
            } else if !restraint.is_only_demoted() {
                until = now + VET_EVERY;
            }
        }
        self.departed.clear();
        self.restraints.retain(|_, restraint| !restraint.orders.is_empty());
        let settled =
            || Settled { states: states(tick).collect(), reprieves: self.reprieves.clone(), until };
        self.settled = is_settled.then(settled);
        is_as_expected
    }

    fn conclude_kills(&mut self, sample: &Sample) {
        self.kills.retain_mut(|kill| {
            let departs = kill.slot.is_some_and(|slot| sample.departures.contains(&slot));
            let called_off = (departs && kill.struck_at().is_none())
                .then(|| Err("called off: it is no longer the same revocable executor".into()));
            let Some(result) = kill.result(&self.isolation, sample.time).or(called_off) else {
                kill.slot = kill.slot.filter(|_| !departs);
                return true;
            };
            if result.is_ok() && kill.slot.is_some() && !departs {
                self.isolation.retire(&kill.target);
            }
            self.results.extend(kill_result(kill, result));
            false
        });
    }
}

impl<I: Isolation> Enforce for Enforcer<I> {
    fn report(&mut self, sample: &mut Sample) {
        sample.applied = true;
        self.conclude_kills(sample);
        // A round that a stall cut in two has met the watcher's work, and not an owner's.
        if sample.commands.contains(&Command::Lapse) {
            self.results.retain(|result| result.status != Status::Reapplied);
        }
        self.results.retain_mut(|result| {
            let departs = sample.departures.contains(&result.slot);
            // The slot of one that departs may be another's already.
            let known = self.restraints.get(&result.slot).map(|restraint| &restraint.target);
            let has_ended = || match known
                .or(self.isolation.target(result.slot).filter(|_| !departs))
            {
                Some(target) => self.isolation.processes(target).is_ok_and(|all| all.is_empty()),
                None => departs && result.action != Action::Kill,
            };
            match result.status {
                Status::Failed if has_ended() => {
                    (result.status, result.detail) = (Status::Skipped, "it has ended".into());
                }
                // Its manager resets the files of a cgroup that it is about to remove.
                Status::Reapplied if has_ended() => return false,
                _ => {}
            }
            self.counts.failures += u64::from(result.status == Status::Failed);
            self.counts.drifts += u64::from(result.status == Status::Reapplied);
            true
        });
        sample.results.append(&mut self.results);
        for slot in &sample.departures {
            self.departed.extend(self.restraints.remove(slot));
        }
    }

    fn apply_limits(&mut self, tick: &Tick<'_>) {
        self.take_orders(tick);
        self.round(None, tick);
    }

    fn status(&self) -> Enforcement {
        Enforcement { limits: self.isolation.limits(), counts: self.counts }
    }

    fn mend_journal(&mut self) {
        self.isolation.mend_journal();
    }

    fn lift_all(&mut self) -> anyhow::Result<()> {
        let left = self.isolation.lift_all()?;
        ensure!(
            left == 0,
            "{left} limits could not be undone; they stay in the journal for `slackwater restore`"
        );
        Ok(())
    }
}

impl<I: Isolation> Sink for Enforcer<I> {
    /// Never fails: what cannot be done is a result in the next sample.
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        self.press_kills(tick);
        for correction in tick.corrections().filter(|it| it.action == Action::Kill) {
            self.kill(correction.slot, tick.time());
        }
        self.keep_limits(tick);
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.lift_all().map_err(io::Error::other)
    }
}

/// Covers the ways out that do not pass through a stop: an error, or a panic.
impl<I: Isolation> Drop for Enforcer<I> {
    fn drop(&mut self) {
        let _ = self.isolation.lift_all();
    }
}

fn states<'a>(tick: &Tick<'a>) -> impl Iterator<Item = (Slot, State)> + use<'a> {
    tick.restrained().map(|view| (view.slot(), view.state()))
}

/// A kill whose executor has departed has no slot to be reported under, so only the log can tell.
fn kill_result<I: Isolation>(
    kill: &Kill<I>,
    result: Result<String, String>,
) -> Option<ActionResult> {
    if let (None, Err(why)) = (kill.slot, &result) {
        error!("the kill of {} failed: {}", Text(I::name(&kill.target)), Text(why));
    }
    let (status, detail) =
        result.map_or_else(|why| (Status::Failed, why), |how| (Status::Done, how));
    Some(ActionResult::new(kill.slot?, Action::Kill, status, detail))
}
