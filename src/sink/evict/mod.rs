//! Kills that an orchestrator carries out. It may take its time, and it may refuse.
//!
//! A request goes out only on a sample whose plan asks for the kill, so none is made for harm that
//! is over. One that has to wait stays pending, and goes out when the guard repeats it.

mod callers;
mod request;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use humantime::format_duration;
use tracing::{info, warn};

use self::callers::Callers;
pub(crate) use self::request::{Answer, Evictor, Reply};
use self::request::{CALLED_OFF, Request};
use super::enforce::cgroups::CgroupLimits;
use super::enforce::{EXIT_TIMEOUT, Enforcer, Isolation, Reprieve};
use crate::model::{
    Action, ActionResult, Arrival, Backoff, Class, Correction, Executor, Sample, Slot, Status,
    Text, Time,
};
use crate::pipeline::{ExecutorView, Mode, Tick};
use crate::source::workloads::{Ceiling, Complaint, Workload, Workloads};

const BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(300) };
/// How long a kill that has to wait stays pending, unless it is repeated.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same however often it is repeated, so that the strategy gets to choose another.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A workload that is still there this long after its grace period is stuck. It is not waited for,
/// has its limits again, and gets no more grace.
const OVERDUE: Duration = Duration::from_secs(30);
/// A kubelet may go on with a grace period that it has begun, so after this long an urgent kill is ours to make.
const URGENT_WITHIN: Duration = Duration::from_secs(5);

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Waiting {
        until: Time,
        at_most_until: Time,
        why: String,
    },
    Asked(Request),
    Killed {
        at: Time,
    },
    Stopping,
    /// Its cgroup is to be emptied, since the orchestrator has said this.
    FallingBack(String),
}

#[derive(Default)]
struct Eviction {
    phase: Phase,
    back_off: Duration,
    not_before: Time,
    asked_at: Time,
    /// The last request allowed no grace period.
    is_urgent: bool,
}

pub(crate) struct Evictions {
    evictor: Box<dyn Evictor>,
    evictions: BTreeMap<Slot, Eviction>,
    /// Those of each revocable pod.
    callers: BTreeMap<Slot, Callers>,
}

/// What has come of a kill.
enum Outcome {
    Done(String),
    Failed(String),
    /// It has failed, and nothing was done to its target.
    Refused(String),
    /// It is still pending, but is not asked for yet.
    Deferred(String),
}

impl Outcome {
    fn of(self, slot: Slot) -> ActionResult {
        let (status, is_refunded, detail) = match self {
            Outcome::Done(how) => (Status::Done, false, how),
            Outcome::Failed(why) => (Status::Failed, false, why),
            Outcome::Refused(why) => (Status::Failed, true, why),
            Outcome::Deferred(why) => (Status::Skipped, true, why),
        };
        ActionResult { is_refunded, ..ActionResult::new(slot, Action::Kill, status, detail) }
    }
}

/// Whether it is still within its grace period, if it is terminating.
fn has_grace(workload: &Workload, now: Time) -> Option<bool> {
    workload.leaves_by.map(|due| is_timely(due, now))
}

fn is_timely(due: Time, now: Time) -> bool {
    now.since(due) < OVERDUE
}

impl Evictions {
    pub(crate) fn new(evictor: Box<dyn Evictor>) -> Self {
        Self { evictor, evictions: BTreeMap::new(), callers: BTreeMap::new() }
    }

    /// Hands the answers that have come to the enforcer, which is about to report on `sample`.
    pub(crate) fn collect(&mut self, sample: &Sample, enforcer: &mut Enforcer<CgroupLimits>) {
        self.evictions.retain(|&slot, eviction| {
            if let Some(outcome) = eviction.hear(sample.time) {
                enforcer.note(outcome.of(slot));
            }
            !sample.departures.contains(&slot)
        });
        for &slot in &sample.departures {
            self.callers.remove(&slot);
            enforcer.isolation.ceilings.forget(slot);
        }
        // Only pods have that term, and only they are called on.
        let is_pod = |it: &&Arrival| {
            it.executor.class == Class::Revocable && it.executor.terms.never_freezes
        };
        self.callers.extend(
            sample.arrivals.iter().filter(is_pod).map(|it| (it.slot, Callers::new(sample.time))),
        );
    }

    /// Carries out a tick: kills through the orchestrator, and limits through the enforcer.
    pub(crate) fn enforce(
        &mut self,
        tick: &Tick<'_>,
        workloads: &mut Workloads,
        enforcer: &mut Enforcer<CgroupLimits>,
    ) {
        enforcer.press_kills(tick);
        for correction in tick.corrections().filter(|it| it.action == Action::Kill) {
            let slot = correction.slot;
            let target = tick.executors().find(|view| view.slot() == slot);
            let begun = target.map(|it| self.begin(it, tick, workloads, &enforcer.isolation));
            if let Some(Some(outcome)) = begun {
                enforcer.note(outcome.of(slot));
            }
        }
        for (&slot, eviction) in &mut self.evictions {
            if let Some(outcome) = eviction.follow_up(slot, tick, enforcer) {
                enforcer.note(outcome.of(slot));
            }
        }
        self.guide(tick, workloads, enforcer);
        self.set_ceilings(tick, workloads, enforcer);
        enforcer.keep_limits(tick);
        for (slot, why) in enforcer.isolation.ceilings.failures.drain(..) {
            let view = tick.executors().find(|view| view.slot() == slot);
            let Some(pod) = view.and_then(|view| workloads.of(view.executor())) else { continue };
            let message = format!("it cannot be held to the slack that it asked for: {why}");
            warn!("{}: {}", pod.executor.id, Text(&message));
            workloads.complain(Complaint {
                pod: pod.executor.clone(),
                reason: "LimitFailed",
                message,
            });
        }
    }

    /// A pod that stops may use any CPU time, and a pause lifts these limits with the rest.
    fn set_ceilings(
        &self,
        tick: &Tick<'_>,
        workloads: &Workloads,
        enforcer: &mut Enforcer<CgroupLimits>,
    ) {
        if self.callers.is_empty() {
            return;
        }
        let is_enforcing = tick.mode(true) == Mode::Enforcing && !tick.is_halted();
        for view in tick.executors().filter(|view| view.executor().class == Class::Revocable) {
            let pod = workloads.of(view.executor()).filter(|_| is_enforcing);
            let ceiling = pod.map(|it| Ceiling {
                cpus: it.pod.ceiling.cpus.filter(|_| has_grace(it, tick.time()) != Some(true)),
                ..it.pod.ceiling
            });
            enforcer.isolation.ceilings.set(view.slot(), ceiling.unwrap_or_default());
        }
    }

    /// Gives the result, if there is one at once.
    fn begin(
        &mut self,
        target: ExecutorView<'_>,
        tick: &Tick<'_>,
        workloads: &Workloads,
        cgroups: &CgroupLimits,
    ) -> Option<Outcome> {
        let (now, id) = (tick.time(), &target.executor().id);
        let Some(workload) = workloads.of(target.executor()) else {
            return Some(Outcome::Refused("its orchestrator no longer lists it".into()));
        };
        let is_urgent = target.is_kill_urgent() || has_grace(workload, now) == Some(false);
        // Memory cannot wait for another's grace period, nor for the target's own.
        let departing = self.departing(tick, workloads).filter(|_| !is_urgent);
        let eviction = self.evictions.entry(target.slot()).or_default();
        let hastens = is_urgent && !eviction.is_urgent && matches!(eviction.phase, Phase::Stopping);
        if !(hastens || matches!(eviction.phase, Phase::Idle | Phase::Waiting { .. })) {
            return None;
        }
        if workload.leaves_by.is_some() && !is_urgent {
            (eviction.phase, eviction.is_urgent) = (Phase::Stopping, false);
            return Some(Outcome::Done("it is terminating already".into()));
        }
        let obstacle = match departing {
            Some(other) => Some(format!("{} is terminating, which may be enough", other.id)),
            None => (now < eviction.not_before).then(|| "it was refused a short while ago".into()),
        };
        if let Some(why) = obstacle {
            let at_most_until = match eviction.phase {
                Phase::Waiting { at_most_until, .. } => at_most_until,
                _ => {
                    info!("the eviction of {id} waits: {why}");
                    now + LONGEST_WAIT
                }
            };
            // Or pods that a disruption budget holds would take up the kill budget by waiting.
            let deferred = departing
                .is_none()
                .then(|| Outcome::Deferred(format!("not asked for yet, since {why}")));
            eviction.phase = Phase::Waiting { until: now + PATIENCE, at_most_until, why };
            return deferred;
        }
        if let Some(Err(why)) = cgroups.target(target.slot()).map(|cgroup| cgroups.vet(cgroup)) {
            return Some(Outcome::Refused(eviction.back_off(&why, Duration::ZERO, now)));
        }
        eviction.phase = Phase::Asked(Request::make(&*self.evictor, &workload.executor, is_urgent));
        (eviction.asked_at, eviction.is_urgent) = (now, is_urgent);
        None
    }

    /// A revocable executor that was on its way out before this sample. Kills that one plan asks for
    /// together do not wait for each other.
    fn departing<'a>(&self, tick: &Tick<'a>, workloads: &Workloads) -> Option<&'a Executor> {
        let now = tick.time();
        // The listing lags behind our own requests.
        let asked_at = |slot| {
            let eviction = self.evictions.get(&slot)?;
            matches!(eviction.phase, Phase::Asked(_) | Phase::Stopping)
                .then_some(eviction.asked_at)
                .filter(|&asked_at| asked_at < now)
        };
        let mut revocable = tick.executors().filter(|it| it.executor().class == Class::Revocable);
        let departing = revocable.find(|view| {
            let leaves_by = workloads.of(view.executor()).and_then(|workload| workload.leaves_by);
            leaves_by.or_else(|| asked_at(view.slot())).is_some_and(|due| is_timely(due, now))
        });
        departing.map(|view| view.executor())
    }

    /// Tells the enforcer who waits for a kill, and who has to run whatever limit is wanted.
    /// A limit that it cannot try is reported as failed.
    fn guide(
        &mut self,
        tick: &Tick<'_>,
        workloads: &Workloads,
        enforcer: &mut Enforcer<CgroupLimits>,
    ) {
        enforcer.awaited.clear();
        enforcer.reprieves.clear();
        for (&slot, callers) in &mut self.callers {
            let limited =
                tick.limited().find(|view| view.slot() == slot && view.state().is_limited());
            let pod = limited.and_then(|view| workloads.of(view.executor()));
            let Some((workload, cgroup)) =
                pod.zip(pod.and_then(|_| enforcer.isolation.target(slot)))
            else {
                callers.rest(tick.time());
                continue;
            };
            let reprieve = callers.judge(
                &workload.pod,
                (enforcer.isolation.source.host(), cgroup),
                tick.time(),
            );
            enforcer.reprieves.extend(reprieve.map(|it| (cgroup.id.clone(), it)));
        }
        for view in tick.restrained() {
            let phase = self.evictions.get(&view.slot()).map(|eviction| &eviction.phase);
            let is_awaited = matches!(phase, Some(Phase::Waiting { .. } | Phase::Asked(_)));
            enforcer.awaited.extend(is_awaited.then_some(view.slot()));
            let listed = workloads.of(view.executor()).and_then(|it| has_grace(it, tick.time()));
            let is_stopping = listed.unwrap_or(matches!(phase, Some(Phase::Stopping)));
            let cgroup = enforcer.isolation.target(view.slot()).filter(|_| is_stopping);
            enforcer.reprieves.extend(cgroup.map(|it| (it.id.clone(), Reprieve::Stopping)));
        }
        for &Correction { slot, action, .. } in tick.corrections() {
            let why = match (action, enforcer.isolation.target(slot)) {
                (Action::Kill | Action::Release, _) => continue,
                (_, None) => "no cgroup of it is in reach",
                (Action::Freeze, _) if enforcer.awaited.contains(&slot) => {
                    "its eviction is pending, and may take longer than a freeze may last"
                }
                _ => continue,
            };
            enforcer.note(ActionResult::new(slot, action, Status::Failed, why));
        }
    }
}

impl Eviction {
    fn hear(&mut self, now: Time) -> Option<Outcome> {
        let Phase::Asked(request) = &mut self.phase else { return None };
        let (phase, done) = match request.answer()? {
            Answer::Killed(how) => (Phase::Killed { at: now }, Some(how)),
            Answer::Stopping(how) => (Phase::Stopping, Some(how)),
            Answer::Unsupported(why) => (Phase::FallingBack(why), None),
            Answer::Refused { why, retry_after } => {
                return Some(Outcome::Refused(self.back_off(&why, retry_after, now)));
            }
            Answer::Failed(why) => {
                return Some(Outcome::Failed(self.back_off(&why, Duration::ZERO, now)));
            }
        };
        self.phase = phase;
        done.map(Outcome::Done)
    }

    fn back_off(&mut self, why: &str, retry_after: Duration, now: Time) -> String {
        if now.since(self.not_before) > BACKOFF.longest {
            self.back_off = Duration::ZERO;
        }
        self.back_off = BACKOFF.after(self.back_off).max(retry_after).min(BACKOFF.longest);
        (self.phase, self.not_before) = (Phase::Idle, now + self.back_off);
        format!("{why}; not asked again for {}", format_duration(self.back_off))
    }

    /// Gives the outcome, if the kill has now failed.
    fn follow_up(
        &mut self,
        slot: Slot,
        tick: &Tick<'_>,
        enforcer: &mut Enforcer<CgroupLimits>,
    ) -> Option<Outcome> {
        let now = tick.time();
        let failure = match &self.phase {
            Phase::Waiting { .. } | Phase::FallingBack(_) if tick.is_halted() => {
                Some(Outcome::Refused(CALLED_OFF.into()))
            }
            Phase::Asked(request) if tick.is_halted() => {
                request.call_off();
                return None;
            }
            Phase::Waiting { until, at_most_until, why } if now > *until.min(at_most_until) => {
                Some(Outcome::Refused(format!("not asked for, since {why}")))
            }
            Phase::Killed { at } if now.since(*at) > EXIT_TIMEOUT => {
                Some(Outcome::Failed("it has outlived the orchestrator's SIGKILL".into()))
            }
            Phase::Stopping
                if self.is_urgent
                    && !tick.is_halted()
                    && now.since(self.asked_at) > URGENT_WITHIN =>
            {
                enforcer.kill(slot, now);
                self.is_urgent = false;
                return None;
            }
            Phase::FallingBack(why) if enforcer.isolation.target(slot).is_none() => {
                let why = format!("{why}, and no cgroup of it is in reach");
                return Some(Outcome::Refused(self.back_off(&why, Duration::ZERO, now)));
            }
            Phase::FallingBack(_) => {
                enforcer.kill(slot, now);
                None
            }
            _ => return None,
        };
        self.phase = Phase::Idle;
        failure
    }
}
