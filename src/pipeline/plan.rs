//! The wanted state of each executor, merged from all strategies.

use std::fmt;

use super::findings::Note;
use super::{Contention, PerExecutor, Signal, Subject};
use crate::model::{
    Action, Confinement, Confinements, CpuSet, Cpus, Finding, Limit, Loss, NoticeKind, Resource,
    State, Status, Terms, Time, Unmeasured,
};

/// The least that a throttle can be: the kernel's shortest quota in its longest period.
const LEAST_CPUS: f64 = 0.001;
/// The throttle that stands in for a freeze. With less, a job's processes could hardly take a signal.
const NEARLY_FROZEN: f64 = 0.01;

/// Why a strategy asks for something.
#[derive(Debug)]
pub(super) struct Reason {
    pub(super) strategy: usize,
    pub(super) cause: Option<Contention>,
    pub(super) why: String,
    pub(super) purpose: Purpose,
}

/// What a limit is for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Purpose {
    /// To end harm. No slack is offered meanwhile.
    #[default]
    Protection,
    /// The same, while a search finds out whom it is needed for.
    Search,
    /// To keep harm within its budget, which it does.
    Budget,
    /// To measure, for a moment.
    Probe,
    /// To go back to what was in force before that.
    AfterProbe,
}

impl Purpose {
    pub(super) fn is_probe(self) -> bool {
        matches!(self, Self::Probe | Self::AfterProbe)
    }
}

/// A slowdown that still lacks its names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Measurement {
    pub(super) signal: Signal,
    pub(super) loss: Loss,
    pub(super) budget: f64,
    pub(super) meets_target: bool,
}

/// An attribution that still lacks its names.
#[derive(Debug)]
pub(super) struct Accusation {
    pub(super) finding: Finding,
    pub(super) cause: Contention,
    /// With each one's share of the suspicion, and what speaks against it.
    pub(super) suspects: Vec<(Subject, f64, String)>,
    pub(super) why: String,
}

/// One executor's state so far, and what this sample's strategies want of it.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub(super) state: State,
    terms: Terms,
    /// When its kill was last ordered.
    pub(super) killed_at: Option<Time>,
    /// When that kill was charged to the budget, unless it has been refunded.
    pub(super) charged_at: Option<Time>,
    /// That kill answers a shortage of memory.
    pub(super) is_urgent: bool,
    pub(super) was_refused: bool,
    /// Its place in the order of [`Plan::open`], while it is in there.
    pub(super) opened: Option<u64>,
    pub(super) is_active: bool,
    /// The latest word on its throttle or freeze, and on its demotion.
    limit_status: Option<Status>,
    demotion_status: Option<Status>,
    kill_failed: bool,
    /// The resources on which the host has not put its limit in force.
    pub(super) unconfined: Vec<Resource>,
    /// Each with its reason, if it differs from the one in force.
    pub(super) wants_confinements: Vec<(Confinement, Option<Reason>)>,
    /// The reason for asking for one fewer.
    pub(super) lift_reason: Option<Box<Reason>>,
    pub(super) wants_demotion: bool,
    pub(super) wants_limit: Limit,
    /// That of the request for the limit in `state`.
    pub(super) purpose: Purpose,
    pub(super) wants_purpose: Purpose,
    /// Whether its last limit or release was a probe.
    pub(super) was_probed: bool,
    /// Reasons are worded only for requests that would change the state.
    pub(super) demotion_reason: Option<Box<Reason>>,
    pub(super) limit_reason: Option<Box<Reason>>,
}

impl Entry {
    pub(super) fn has_failed(&self) -> bool {
        (self.state.demoted && self.demotion_status == Some(Status::Failed))
            || (self.state.limit != Limit::Free && self.limit_status == Some(Status::Failed))
            || !self.unconfined.is_empty()
    }

    /// All that this sample's strategies want, as strict as the strictest.
    pub(super) fn wanted_confinements(&self) -> Confinements {
        let mut wanted = Confinements::default();
        self.wants_confinements.iter().for_each(|(one, _)| wanted.add(*one));
        wanted
    }
}

/// What the strategies want. Where they differ the strictest request wins, and then the first.
/// The guard checks every request afterwards.
#[derive(Debug, Default)]
pub struct Plan {
    pub(super) entries: PerExecutor<Entry>,
    /// Subjects that are, or are asked to be, anything but free.
    pub(super) open: Vec<Subject>,
    openings: u64,
    /// Those of them that are limited or killed, or that this sample has a request for. The rest are
    /// only demoted, and may be thousands.
    pub(super) active: Vec<Subject>,
    /// Whether this sample asks again for every demotion in force.
    pub(super) keeps_demotions: bool,
    /// In the order asked, since the kill budget may not reach to all.
    pub(super) kills: Vec<(Subject, Reason)>,
    /// The strategies whose kills the guard let through, which starts their cooldowns.
    pub(super) killers: Vec<usize>,
    pub(super) notes: Vec<Note>,
    /// With the strategy that made each.
    pub(super) accusations: Vec<(usize, Accusation)>,
    /// Contentions that are shown not to be revocable work's doing.
    pub(super) acquittals: Vec<Contention>,
    /// Those whose wanted limit or demotion has failed.
    failing: Vec<Subject>,
    /// The latest of each protected executor, and those for whom this sample has a new one.
    pub(super) slowdowns: PerExecutor<Result<Measurement, Unmeasured>>,
    pub(super) measured: Vec<Subject>,
    /// Why those who have no entry there have none, and whether that goes for everybody.
    pub(super) unmeasured: (Unmeasured, bool),
    /// Whether a measurement is under way, which needs every busy executor in every sample.
    pub(super) is_probing: bool,
    /// The guard lets nothing but probes through.
    pub(super) only_measures: bool,
    pub(super) strategy: usize,
    pub(super) cooling_down: bool,
}

impl Plan {
    /// The state that earlier samples left the executor in.
    pub fn state(&self, subject: Subject) -> State {
        self.entries.get(subject).map(|entry| entry.state).unwrap_or_default()
    }

    /// Asks that `target` be demoted. `cause` and `why` become the correction's reason.
    pub fn demote(&mut self, target: Subject, cause: Option<&Contention>, why: fmt::Arguments<'_>) {
        let strategy = self.strategy;
        let has_effect = !self.only_measures && self.can_demote(target);
        let Some(entry) = has_effect.then(|| self.entry(target)).flatten() else {
            return;
        };
        if !entry.wants_demotion && !entry.state.demoted {
            entry.demotion_reason = Some(Box::new(reason(strategy, cause, why)));
        }
        entry.wants_demotion = true;
    }

    /// Whether a demotion would change anything for it.
    pub(super) fn can_demote(&self, target: Subject) -> bool {
        self.entries.get(target).is_some_and(|entry| !entry.terms.is_lowest)
    }

    /// Asks that `target` use at most `cpus`, which is rounded to thousandths.
    pub fn throttle(
        &mut self,
        target: Subject,
        cpus: Cpus,
        cause: Option<&Contention>,
        why: fmt::Arguments<'_>,
    ) {
        self.limit(target, (Limit::Throttled(cpus), Purpose::Protection), cause, why);
    }

    /// Asks that `target` be frozen.
    pub fn freeze(&mut self, target: Subject, cause: Option<&Contention>, why: fmt::Arguments<'_>) {
        self.limit(target, (Limit::Frozen, Purpose::Protection), cause, why);
    }

    /// Asks that `target` be limited in its use of cores, a disk, memory or the cache.
    pub fn confine(
        &mut self,
        target: Subject,
        confinement: Confinement,
        cause: Option<&Contention>,
        why: fmt::Arguments<'_>,
    ) {
        self.confine_for(target, (confinement, Purpose::Protection), cause, why);
    }

    pub(super) fn confine_for(
        &mut self,
        target: Subject,
        (confinement, purpose): (Confinement, Purpose),
        cause: Option<&Contention>,
        why: fmt::Arguments<'_>,
    ) {
        let strategy = self.strategy;
        let is_sound = !matches!(confinement, Confinement::CapCache { share, .. } if !(0.0..=1.0).contains(&share));
        let Some(entry) = (is_sound && !self.only_measures).then(|| self.entry(target)).flatten()
        else {
            return;
        };
        let changes = entry.state.confinements.get(confinement.resource()) != Some(confinement);
        let reason = changes.then(|| Reason { purpose, ..reason(strategy, cause, why) });
        entry.wants_confinements.push((confinement, reason));
    }

    /// Gives the reason for no longer confining `target`.
    pub(super) fn lift(&mut self, target: Subject, purpose: Purpose, why: fmt::Arguments<'_>) {
        let strategy = self.strategy;
        if let Some(entry) = self.entry(target).filter(|it| !it.state.confinements.is_empty()) {
            entry.lift_reason = Some(Box::new(Reason { purpose, ..reason(strategy, None, why) }));
        }
    }

    /// Whether the host has not put the executor's limit on `resource` in force.
    pub(super) fn confinement_failed(&self, subject: Subject, resource: Resource) -> bool {
        self.entries.get(subject).is_some_and(|entry| entry.unconfined.contains(&resource))
    }

    /// The CPUs that anybody is kept off.
    pub(super) fn reserved_cpus(&self) -> CpuSet {
        self.active.iter().filter_map(|&it| self.entries.get(it)?.state.confinements.off).collect()
    }

    /// Gives the reason for no longer throttling or freezing `target`.
    pub fn release(&mut self, target: Subject, why: fmt::Arguments<'_>) {
        self.limit(target, (Limit::Free, Purpose::Protection), None, why);
    }

    /// Asks that `target` be killed. It has no effect during the strategy's cooldown.
    pub fn kill(&mut self, target: Subject, cause: Option<&Contention>, why: fmt::Arguments<'_>) {
        if !(self.cooling_down || self.only_measures) && self.entry(target).is_some() {
            self.kills.push((target, reason(self.strategy, cause, why)));
        }
    }

    /// Tells the operator of a change of state.
    pub fn notice(&mut self, kind: NoticeKind, subject: Subject, text: fmt::Arguments<'_>) {
        self.notes.push(Note { kind, subject, stage: self.strategy, text: text.to_string() });
    }

    /// Tells the detector of `contention` that revocable work does not cause it. It has no effect
    /// where corrections are not applied, since nothing can have been shown there.
    pub(crate) fn acquit(&mut self, contention: &Contention) {
        self.acquittals.push(*contention);
    }

    /// As [`Plan::demote`] for every target that is demoted already, at no cost for each.
    pub(super) fn keep_demotions(&mut self) {
        self.keeps_demotions = !self.only_measures;
    }

    pub(super) fn attribute(&mut self, accusation: Accusation) {
        self.accusations.push((self.strategy, accusation));
    }

    /// The subject's slowdown as it stands, or why it has none.
    pub(super) fn slowdown(&self, subject: Subject) -> Result<Measurement, Unmeasured> {
        let (why, is_general) = self.unmeasured;
        self.slowdowns.get(subject).copied().filter(|_| !is_general).unwrap_or(Err(why))
    }

    /// Whether anybody is held back for harm that is not under control yet.
    pub(super) fn is_protecting(&self) -> bool {
        let mut entries = self.active.iter().filter_map(|&subject| self.entries.get(subject));
        entries.any(|it| {
            it.state.limit != Limit::Free
                && matches!(it.purpose, Purpose::Protection | Purpose::Search)
        })
    }

    pub(super) fn admit(&mut self, subject: Subject, terms: Terms) {
        self.entries.entry(subject, || Entry { terms, ..Entry::default() });
    }

    /// Whether the host has not put the executor's throttle or freeze in force.
    pub(super) fn limit_failed(&self, subject: Subject) -> bool {
        matches!(self.limit_status(subject), Some(Status::Failed | Status::Skipped))
    }

    pub(super) fn limit_status(&self, subject: Subject) -> Option<Status> {
        self.entries.get(subject)?.limit_status
    }

    /// Whether the executor's state is only a probe's.
    pub(super) fn is_probed(&self, subject: Subject) -> bool {
        self.entries.get(subject).is_some_and(|entry| entry.purpose == Purpose::Probe)
    }

    /// Gives the reason for releasing those whose pause nobody has asked to go on.
    pub(super) fn end_probes(&mut self) {
        for place in 0..self.active.len() {
            let subject = self.active[place];
            let is_over =
                |it: &Entry| it.purpose == Purpose::Probe && it.wants_purpose != Purpose::Probe;
            if self.entries.get(subject).is_some_and(is_over) {
                let why = format_args!("the pause for measuring is over");
                self.limit(subject, (Limit::Free, Purpose::AfterProbe), None, why);
            }
        }
    }

    /// Whether the host fails to hold anybody as is wanted now.
    pub(super) fn is_failing(&mut self) -> bool {
        self.failing.retain(|&subject| self.entries.get(subject).is_some_and(Entry::has_failed));
        !self.failing.is_empty()
    }

    /// Sorts those whose kill is pending first, since they are already paid for, and those that
    /// could not be killed last.
    pub(super) fn kill_precedence(&self, subject: Subject) -> u8 {
        match self.entries.get(subject) {
            Some(entry) if entry.state.killed => 0,
            Some(entry) if entry.kill_failed => 2,
            _ => 1,
        }
    }

    pub(super) fn note_result(&mut self, subject: Subject, action: Action, status: Status) {
        let Some(entry) = self.entries.get_mut(subject) else { return };
        let failed = status == Status::Failed;
        if action == Action::Demote {
            entry.demotion_status = Some(status);
        } else if let Some(resource) = action.resource() {
            entry.unconfined.retain(|other| *other != resource);
            let is_missing = failed && entry.state.confinements.get(resource).is_some();
            entry.unconfined.extend(is_missing.then_some(resource));
        } else if action != Action::Kill {
            entry.limit_status = Some(status);
        } else if failed {
            (entry.state.killed, entry.kill_failed) = (false, true);
        }
        if failed && !self.failing.contains(&subject) {
            self.failing.push(subject);
        }
    }

    pub(super) fn limit(
        &mut self,
        target: Subject,
        (mut limit, purpose): (Limit, Purpose),
        cause: Option<&Contention>,
        why: fmt::Arguments<'_>,
    ) {
        if let Limit::Throttled(Cpus(cpus)) = &mut limit {
            if !cpus.is_finite() {
                return;
            }
            *cpus = ((*cpus * 1000.0).round() / 1000.0).max(LEAST_CPUS);
        }
        let (strategy, is_allowed) = (self.strategy, !self.only_measures || purpose.is_probe());
        let Some(entry) = is_allowed.then(|| self.entry(target)).flatten() else { return };
        if limit == Limit::Frozen && entry.terms.never_freezes {
            let in_force = entry.state.limit.cpus().map_or(NEARLY_FROZEN, |cpus| cpus.0);
            limit = Limit::Throttled(Cpus(in_force.min(NEARLY_FROZEN)));
        }
        let unexplained = limit == entry.wants_limit && entry.limit_reason.is_none();
        if limit.is_stricter_than(entry.wants_limit) || unexplained {
            (entry.wants_limit, entry.wants_purpose) = (limit, purpose);
            // A suspect's hold that stays on as its limit is ordered again, since the reason is new.
            let is_sentence = (entry.purpose, purpose) == (Purpose::Search, Purpose::Budget);
            let changes = (limit != entry.state.limit || is_sentence) && !entry.state.killed;
            entry.limit_reason =
                changes.then(|| Box::new(Reason { purpose, ..reason(strategy, cause, why) }));
        }
    }

    /// `None` for the node, and for a subject whose slot another has taken since.
    fn entry(&mut self, subject: Subject) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(subject)?;
        if entry.opened.is_none() {
            self.openings += 1;
            entry.opened = Some(self.openings);
            self.open.push(subject);
        }
        if !std::mem::replace(&mut entry.is_active, true) {
            self.active.push(subject);
        }
        Some(entry)
    }
}

fn reason(strategy: usize, cause: Option<&Contention>, why: fmt::Arguments<'_>) -> Reason {
    Reason { strategy, cause: cause.copied(), why: why.to_string(), purpose: Purpose::Protection }
}
