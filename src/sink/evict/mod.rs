//! Kills that an orchestrator carries out. It may take its time, and it may refuse.
//!
//! A request goes out only on a sample whose plan asks for the kill, so none is made for harm that
//! is over. One that has to wait stays pending, and goes out when the guard repeats it.

mod request;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use humantime::format_duration;
use tracing::info;

pub(crate) use self::request::{Answer, Evictor, Reply};
use self::request::{CALLED_OFF, Request};
use super::enforce::cgroups::CgroupLimits;
use super::enforce::{EXIT_TIMEOUT, Enforcer, Isolation, Reprieve};
use crate::model::{
    Action, ActionResult, Backoff, Class, Correction, Executor, Sample, Slot, Status, Time,
};
use crate::pipeline::{ExecutorView, Tick};
use crate::source::workloads::Workloads;

const BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(300) };
/// How long a kill that has to wait stays pending, unless it is repeated.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same however often it is repeated, so that the strategy gets to choose another.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A workload that is still there this long after its grace period is stuck, and not waited for.
const OVERDUE: Duration = Duration::from_secs(30);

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
}

pub(crate) struct Evictions {
    evictor: Box<dyn Evictor>,
    evictions: BTreeMap<Slot, Eviction>,
}

fn kill_result(slot: Slot, status: Status, detail: impl Into<String>) -> ActionResult {
    ActionResult::new(slot, Action::Kill, status, detail)
}

impl Evictions {
    pub(crate) fn new(evictor: Box<dyn Evictor>) -> Self {
        Self { evictor, evictions: BTreeMap::new() }
    }

    /// Hands the answers that have come to the enforcer, which is about to report on `sample`.
    pub(crate) fn collect(&mut self, sample: &Sample, enforcer: &mut Enforcer<CgroupLimits>) {
        self.evictions.retain(|&slot, eviction| {
            if let Some((status, detail)) = eviction.hear(sample.time) {
                enforcer.note(kill_result(slot, status, detail));
            }
            !sample.departures.contains(&slot)
        });
    }

    /// Carries out a tick: kills through the orchestrator, and limits through the enforcer.
    pub(crate) fn enforce(
        &mut self,
        tick: &Tick<'_>,
        workloads: &Workloads,
        enforcer: &mut Enforcer<CgroupLimits>,
    ) {
        enforcer.press_kills(tick);
        for correction in tick.corrections().filter(|it| it.action == Action::Kill) {
            let slot = correction.slot;
            let target = tick.executors().find(|view| view.slot() == slot);
            let begun =
                target.map(|target| self.begin(target, tick, workloads, &enforcer.isolation));
            if let Some(Some((status, detail))) = begun {
                enforcer.note(kill_result(slot, status, detail));
            }
        }
        for (&slot, eviction) in &mut self.evictions {
            if let Some(why) = eviction.follow_up(slot, tick, enforcer) {
                enforcer.note(kill_result(slot, Status::Failed, why));
            }
        }
        self.guide(tick, workloads, enforcer);
        enforcer.keep_limits(tick);
    }

    /// Gives the result, if there is one at once.
    fn begin(
        &mut self,
        target: ExecutorView<'_>,
        tick: &Tick<'_>,
        workloads: &Workloads,
        cgroups: &CgroupLimits,
    ) -> Option<(Status, String)> {
        let (now, id) = (tick.time(), &target.executor().id);
        let Some(workload) = workloads.of(target.executor()) else {
            return Some((Status::Failed, "its orchestrator no longer lists it".into()));
        };
        let departing = self.departing(tick, workloads);
        let eviction = self.evictions.entry(target.slot()).or_default();
        if !matches!(eviction.phase, Phase::Idle | Phase::Waiting { .. }) {
            return None;
        }
        if workload.leaves_by.is_some() {
            eviction.phase = Phase::Stopping;
            return Some((Status::Done, "it is terminating already".into()));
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
            eviction.phase = Phase::Waiting { until: now + PATIENCE, at_most_until, why };
            return None;
        }
        if let Some(Err(why)) = cgroups.target(target.slot()).map(|cgroup| cgroups.vet(cgroup)) {
            return Some(eviction.refuse(&why, Duration::ZERO, now));
        }
        eviction.phase = Phase::Asked(Request::make(&*self.evictor, &workload.executor));
        eviction.asked_at = now;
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
            leaves_by.or_else(|| asked_at(view.slot())).is_some_and(|due| now.since(due) < OVERDUE)
        });
        departing.map(|view| view.executor())
    }

    /// Tells the enforcer who waits for a kill, and who is stopping and needs CPU time for that.
    /// A limit that it cannot try is reported as failed.
    fn guide(&self, tick: &Tick<'_>, workloads: &Workloads, enforcer: &mut Enforcer<CgroupLimits>) {
        enforcer.awaited.clear();
        enforcer.reprieves.clear();
        for view in tick.restrained() {
            let phase = self.evictions.get(&view.slot()).map(|eviction| &eviction.phase);
            let is_awaited = matches!(phase, Some(Phase::Waiting { .. } | Phase::Asked(_)));
            enforcer.awaited.extend(is_awaited.then_some(view.slot()));
            let is_stopping = matches!(phase, Some(Phase::Stopping))
                || workloads.of(view.executor()).is_some_and(|it| it.leaves_by.is_some());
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
    fn hear(&mut self, now: Time) -> Option<(Status, String)> {
        let Phase::Asked(request) = &mut self.phase else { return None };
        let (phase, done) = match request.answer()? {
            Answer::Killed(how) => (Phase::Killed { at: now }, Some(how)),
            Answer::Stopping(how) => (Phase::Stopping, Some(how)),
            Answer::Unsupported(why) => (Phase::FallingBack(why), None),
            Answer::Refused { why, retry_after } => {
                return Some(self.refuse(&why, retry_after, now));
            }
        };
        self.phase = phase;
        done.map(|how| (Status::Done, how))
    }

    fn refuse(&mut self, why: &str, retry_after: Duration, now: Time) -> (Status, String) {
        if now.since(self.not_before) > BACKOFF.longest {
            self.back_off = Duration::ZERO;
        }
        self.back_off = BACKOFF.after(self.back_off).max(retry_after).min(BACKOFF.longest);
        (self.phase, self.not_before) = (Phase::Idle, now + self.back_off);
        (Status::Failed, format!("{why}; not asked again for {}", format_duration(self.back_off)))
    }

    /// Gives the reason, if the kill has now failed.
    fn follow_up(
        &mut self,
        slot: Slot,
        tick: &Tick<'_>,
        enforcer: &mut Enforcer<CgroupLimits>,
    ) -> Option<String> {
        let now = tick.time();
        let failure = match &self.phase {
            Phase::Waiting { .. } | Phase::FallingBack(_) if tick.is_halted() => {
                Some(CALLED_OFF.into())
            }
            Phase::Asked(request) if tick.is_halted() => {
                request.call_off();
                return None;
            }
            Phase::Waiting { until, at_most_until, why } if now > *until.min(at_most_until) => {
                Some(format!("not asked for, since {why}"))
            }
            Phase::Killed { at } if now.since(*at) > EXIT_TIMEOUT => {
                Some("it has outlived the orchestrator's SIGKILL".into())
            }
            Phase::FallingBack(why) if enforcer.isolation.target(slot).is_none() => {
                let why = format!("{why}, and no cgroup of it is in reach");
                return Some(self.refuse(&why, Duration::ZERO, now).1);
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
