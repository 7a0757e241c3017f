//! The last word on every request: turns the plan into corrections, or refuses it.

use std::collections::VecDeque;
use std::time::Duration;

use humantime::format_duration;

use super::names::EventWriter;
use super::plan::{Entry, Purpose, Reason};
use super::{Contention, Count, PerExecutor, Plan, PositiveCount, Subject, settings};
use crate::model::{Action, Confinements, ContentionKind, Limit, NoticeKind, Time};

settings! {
    /// Checks every request of every strategy. Whatever its settings, it refuses any that is aimed
    /// at work that is not marked revocable, or at a group that contains such work.
    pub struct Guard() {
        /// The kill budget: the most executors killed in any `window`. 0 forbids killing. An eviction that is refused costs nothing.
        max_kills: Count = Count(10),
        /// The span over which the budget counts, above 0.
        window: Duration = Duration::from_secs(60),
        /// The most executors killed on one sample. Without it, only the budget limits them.
        max_kills_at_once: Option<PositiveCount> = None,
        /// The least time before the kill of an executor that is still there is repeated.
        /// A repeat costs no budget.
        repeat_after: Duration = Duration::from_secs(5),
        /// How long a kill stays pending. An executor still there after that is treated like
        /// any other again.
        kill_timeout: Duration = Duration::from_secs(60),
        /// Lets nothing through but the pauses of audits. `run --measure` sets it.
        only_measure: bool = false,
    }
}

impl Default for Guard {
    fn default() -> Self {
        Self::new()
    }
}

/// A correction that passed, for those who follow up on it.
pub(super) struct Passed {
    pub(super) subject: Subject,
    pub(super) action: Action,
    pub(super) cause: Option<Contention>,
}

/// It outlives a reload and a restart, so that neither can refill it.
#[derive(Debug, Default)]
pub(super) struct KillBudget {
    recent_kills: VecDeque<Time>,
    said_it_is_spent: bool,
}

impl KillBudget {
    pub(super) fn refund(&mut self, charged_at: Time) {
        let place = self.recent_kills.iter().rposition(|&time| time == charged_at);
        place.and_then(|place| self.recent_kills.remove(place));
    }

    /// The seconds since each kill that still counts, the oldest first.
    pub(super) fn ages(&self, guard: &Guard, now: Time) -> impl Iterator<Item = f64> {
        let recent = self.recent_kills.iter().filter(move |&&time| now.since(time) < guard.window);
        recent.map(move |&time| now.secs_since(time))
    }

    /// Charges the kills of an earlier run.
    pub(super) fn inherit(&mut self, ages: impl Iterator<Item = f64>, now: Time) {
        self.recent_kills.extend(ages.map(|age| Time::from_secs(now.as_secs() - age)));
        self.recent_kills.make_contiguous().sort_unstable();
    }
}

/// One sample's review of the plan.
pub(super) struct Review<'a, 'n> {
    pub(super) guard: &'a Guard,
    pub(super) budget: &'a mut KillBudget,
    pub(super) writer: &'a mut EventWriter<'n>,
    pub(super) passed: &'a mut Vec<Passed>,
    pub(super) now: Time,
    pub(super) is_applied: bool,
    /// Why nothing may be in force, if that is so.
    pub(super) halt: Option<&'static str>,
}

impl Review<'_, '_> {
    /// Moves each executor to its wanted state, and leaves the plan ready for the next sample.
    pub(super) fn settle(mut self, plan: &mut Plan) {
        self.settle_kills(plan);
        let roster = self.writer.roster;
        let keeps_demotions = std::mem::take(&mut plan.keeps_demotions);
        let place = |entries: &PerExecutor<Entry>, subject| entries.get(subject)?.opened;
        if keeps_demotions && self.halt.is_none() && !roster.has_changed {
            // Nothing can change for those that are only demoted.
            plan.active.sort_unstable_by_key(|&subject| place(&plan.entries, subject));
        } else {
            plan.active.clone_from(&plan.open);
        }
        let mut has_closed = roster.has_changed;
        plan.active.retain(|&subject| {
            let Some(entry) = plan.entries.get_mut(subject) else { return false };
            entry.wants_demotion |=
                keeps_demotions && entry.state.demoted && roster.is_target(subject);
            self.settle_limits(subject, entry);
            if entry.state == Default::default() {
                (entry.opened, has_closed) = (None, true);
            }
            entry.is_active = entry.state.is_limited() || entry.state.killed;
            entry.is_active
        });
        if has_closed {
            plan.open.retain(|&subject| place(&plan.entries, subject).is_some());
        }
    }

    fn settle_kills(&mut self, plan: &mut Plan) {
        let mut killed_now = 0;
        let most = self.guard.max_kills_at_once.map_or(u32::MAX, |most| most.0);
        let mut spared = 0;
        for (subject, reason) in plan.kills.drain(..) {
            if let Some(entry) = plan.entries.get_mut(subject)
                && self.halt.is_none()
                && self.admits(subject, entry)
                && self.is_due(entry)
            {
                if killed_now == most {
                    spared += 1;
                } else if self.pay_for(entry) {
                    let is_repeat = entry.killed_at.replace(self.now).is_some();
                    entry.state.killed = true;
                    entry.is_urgent =
                        reason.cause.is_some_and(|it| it.kind == ContentionKind::Memory);
                    killed_now += 1;
                    self.writer.correction(subject, (Action::Kill, is_repeat), Some(&reason), "");
                    self.passed.push(Passed { subject, action: Action::Kill, cause: reason.cause });
                }
            }
            // Two strategies that name one executor make one kill, and both have had their way.
            let is_target = |passed: &Passed| passed.subject == subject;
            plan.killers.extend(self.passed.iter().any(is_target).then_some(reason.strategy));
        }
        if spared > 0 {
            let message =
                format!("the guard kills at most {most} at once, and spares {spared} more");
            self.writer.notice(NoticeKind::Refused, Subject::NODE, message);
        }
    }

    fn settle_limits(&mut self, subject: Subject, entry: &mut Entry) {
        let mut demoted = std::mem::take(&mut entry.wants_demotion);
        let mut limit = std::mem::take(&mut entry.wants_limit);
        entry.purpose = std::mem::take(&mut entry.wants_purpose);
        let demotion_reason = entry.demotion_reason.take();
        let mut limit_reason = entry.limit_reason.take();
        let mut confinements = entry.wanted_confinements();
        let (requests, mut lift_reason) =
            (std::mem::take(&mut entry.wants_confinements), entry.lift_reason.take());
        let mut fallback = "no strategy asks for it any more";
        if self.writer.roster.member(subject).is_none() {
            entry.state = Default::default();
            return;
        }
        if self.pending_for(entry).is_some_and(|waited| waited > self.guard.kill_timeout) {
            entry.state.killed = false;
            if self.is_applied {
                let waited = format_duration(self.guard.kill_timeout);
                let message = format!("still there {waited} after its kill was ordered");
                self.writer.notice(NoticeKind::KillLapsed, subject, message);
            }
        }
        let wants_any = demoted || limit != Limit::Free || !confinements.is_empty();
        if self.halt.is_some() || (wants_any && !self.admits(subject, entry)) {
            fallback = self.halt.unwrap_or("it holds work that is not revocable");
            (demoted, limit, limit_reason) = (false, Limit::Free, None);
            (confinements, lift_reason) = (Confinements::default(), None);
        } else if entry.state.killed {
            return;
        }
        if demoted && !entry.state.demoted {
            self.pass(subject, Action::Demote, demotion_reason.as_deref(), fallback);
        }
        let before = std::mem::replace(&mut entry.state.confinements, confinements);
        let changes_limit = limit != entry.state.limit || limit_reason.is_some();
        let lifts = before.iter().any(|it| confinements.get(it.resource()).is_none());
        let mut pass = |review: &mut Self, action, reason: Option<&Reason>| {
            entry.was_probed = reason.is_some_and(|it| it.purpose.is_probe());
            review.pass(subject, action, reason, fallback);
        };
        // A release lifts everything, so whatever outlasts it is ordered again.
        let release = match (changes_limit && limit == Limit::Free, lifts) {
            (true, true) => Some(lift_reason.as_deref().or(limit_reason.as_deref())),
            (true, false) => Some(limit_reason.as_deref()),
            (false, true) => Some(lift_reason.as_deref()),
            (false, false) => None,
        };
        release.into_iter().for_each(|reason| pass(self, Action::Release, reason));
        let restate = |review: &mut Self, action| {
            release.into_iter().for_each(|reason| review.writer.restate(subject, action, reason));
        };
        match limit {
            Limit::Free => {}
            _ if changes_limit => pass(self, limit.action(), limit_reason.as_deref()),
            _ => restate(self, limit.action()),
        }
        for confinement in confinements.iter() {
            let resource = confinement.resource();
            if before.get(resource) == Some(confinement) {
                restate(self, Action::Confine(confinement));
            } else {
                let asked = requests.iter().filter(|(it, _)| it.resource() == resource);
                let reason = asked.filter_map(|(_, reason)| reason.as_ref()).next_back();
                pass(self, Action::Confine(confinement), reason);
            }
        }
        entry.unconfined.retain(|&resource| confinements.get(resource).is_some());
        if !demoted && entry.state.demoted {
            let message = format!("no longer demoted: {fallback}");
            self.writer.notice(NoticeKind::Undemoted, subject, message);
        }
        (entry.state.demoted, entry.state.limit) = (demoted, limit);
    }

    fn admits(&mut self, subject: Subject, entry: &mut Entry) -> bool {
        let Some(member) = self.writer.roster.member(subject) else { return false };
        if !member.is_target && !std::mem::replace(&mut entry.was_refused, true) {
            let message =
                "the guard refuses to correct it: it is, or holds, work that is not revocable";
            self.writer.notice(NoticeKind::Refused, subject, message.into());
        }
        member.is_target
    }

    /// The time since a kill that is still pending was last ordered.
    fn pending_for(&self, entry: &Entry) -> Option<Duration> {
        entry.killed_at.filter(|_| entry.state.killed).map(|at| self.now.since(at))
    }

    /// A pending kill is not repeated at once.
    fn is_due(&self, entry: &Entry) -> bool {
        self.pending_for(entry)
            .is_none_or(|waited| !waited.is_zero() && waited >= self.guard.repeat_after)
    }

    /// Returns whether the kill is paid for already, or the budget had room for one more.
    fn pay_for(&mut self, entry: &mut Entry) -> bool {
        if entry.state.killed && entry.charged_at.is_some() {
            return true;
        }
        let recent = &mut self.budget.recent_kills;
        while recent.front().is_some_and(|&time| self.now.since(time) >= self.guard.window) {
            recent.pop_front();
        }
        let affordable = recent.len() < self.guard.max_kills.0 as usize;
        if affordable {
            recent.push_back(self.now);
            entry.charged_at = Some(self.now);
        } else if !self.budget.said_it_is_spent {
            let (most, window) = (self.guard.max_kills.0, format_duration(self.guard.window));
            let message = format!(
                "the guard refuses further kills: its budget of {most} in {window} is spent"
            );
            self.writer.notice(NoticeKind::Refused, Subject::NODE, message);
        }
        self.budget.said_it_is_spent = !affordable;
        affordable
    }

    fn pass(&mut self, subject: Subject, action: Action, reason: Option<&Reason>, fallback: &str) {
        self.writer.correction(subject, (action, false), reason, fallback);
        // While others are let go in turn, the victim's level says nothing of one suspect's hold.
        let cause = reason.filter(|it| it.purpose != Purpose::Search).and_then(|it| it.cause);
        self.passed.push(Passed { subject, action, cause });
    }
}
