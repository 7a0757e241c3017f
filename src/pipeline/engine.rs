//! Runs the stages over one sample.

use std::collections::{BTreeMap, BTreeSet};

use super::clock::Clock;
use super::estimator::SlackHistory;
use super::guard::{KillBudget, Passed, Review};
use super::names::EventWriter;
use super::pace::Moment;
use super::roster::Roster;
use super::stages::Stages;
use super::verdict::PendingVerdicts;
use super::{Column, Contention, Findings, Frame, Need, Plan, SampleError, Subject, Switches};
use crate::model::{
    Action, ActionResult, Arrival, Bytes, Carryover, Command, Cpus, Event, Executor, Nanos, Notice,
    NoticeKind, Outcome, Presence, Report, Sample, Status, Text, Time, Unmeasured,
};

/// Room for so many events is kept between samples.
const SPARE_EVENTS: usize = 256;

/// Filters, detectors, strategies, the guard and the estimator, with all that they remember.
#[derive(Default)]
pub struct Pipeline {
    pub(super) stages: Stages,
    pub(super) columns: Vec<Column>,
    /// Whether each column has ever held a value.
    seen: Vec<bool>,
    pub(super) roster: Roster,
    pub(super) plan: Plan,
    pub(super) switches: Switches,
    pub(super) events: Vec<Event>,
    pub(super) estimate: Option<Cpus>,
    kill_budget: KillBudget,
    verdicts: PendingVerdicts,
    pub(super) clock: Clock,
    next_index: u64,
    stopping: bool,
    has_lapsed: bool,
    /// The host fails to hold somebody as is wanted.
    is_failing: bool,
    reloaded: bool,
    // Buffers, kept so that a steady sample allocates nothing.
    findings: Findings,
    found: Vec<Contention>,
    passed: Vec<Passed>,
}

impl Pipeline {
    pub(super) fn new(stages: Stages) -> Self {
        let columns = stages.filters.iter().map(|_| Column::default()).collect();
        Self { columns, seen: vec![false; stages.filters.len()], stages, ..Self::default() }
    }

    pub(super) fn run(&mut self, sample: &Sample) -> Result<(), SampleError> {
        self.roster.check(sample)?;
        let moment = self.clock.advance(sample.time);
        let now = moment.time;
        self.events.clear();
        if self.roster.has_changed {
            // The first sample has events for everybody, and its room would be kept for good.
            self.events.shrink_to(SPARE_EVENTS);
        }
        self.take_in(sample, now);
        self.run_filters(sample, moment);
        self.run_detectors(sample, moment);
        self.run_strategies(sample, moment);
        self.run_guard(sample, now);
        self.pass_acquittals(sample);
        self.watch_for_failures();
        self.run_estimator(sample, moment);
        self.next_index = self.next_index.saturating_add(1);
        Ok(())
    }

    /// Takes over the stages of `next`. The executors, the limits in force, the kill budget, the
    /// operator's switches, running cooldowns and what the slack predictor has learned carry over; the
    /// stages' history starts afresh.
    pub fn reload(&mut self, next: Pipeline) {
        self.replace_stages(next);
        self.reloaded = true;
    }

    pub(crate) fn replace_stages(&mut self, mut next: Pipeline) {
        let old: BTreeMap<_, _> =
            self.stages.names.strategies.iter().zip(&self.stages.strategies).collect();
        for (name, stage) in next.stages.names.strategies.iter().zip(&mut next.stages.strategies) {
            stage.last_kill = old.get(name).and_then(|old| old.last_kill);
        }
        let old: BTreeMap<_, _> = self.stages.names.signals.iter().zip(&self.seen).collect();
        for (name, seen) in next.stages.names.signals.iter().zip(&mut next.seen) {
            *seen = old.get(name).is_some_and(|seen| **seen);
        }
        next.inherit_slack(self.slack_history());
        (self.stages, self.columns, self.seen) = (next.stages, next.columns, next.seen);
        self.verdicts.orphan();
    }

    /// Carries on the count of samples and the operator's switches from a recording's checkpoint.
    pub(crate) fn resume(&mut self, next_index: u64, switches: Switches) {
        (self.next_index, self.switches, self.stopping) = (next_index, switches, false);
    }

    /// What the slack predictor has learned, if there is one.
    pub(crate) fn slack_history(&self) -> Option<SlackHistory> {
        self.stages.estimator.as_ref()?.history()
    }

    /// Comes before the first sample after a checkpoint, so that a recording holds the history too.
    pub(crate) fn inherit_slack(&mut self, history: Option<SlackHistory>) {
        if let (Some(estimator), Some(history)) = (&mut self.stages.estimator, history) {
            estimator.inherit(history);
        }
    }

    /// What the next run should know. It gets that in its first sample.
    pub(crate) fn carryover(&self) -> Carryover {
        let Clock { now, stamp, .. } = self.clock;
        let ages = self.kill_budget.ages(&self.stages.guard, now);
        let kills = ages.map(|age| Time::from_secs(stamp.as_secs() - age)).collect();
        let mut carryover = Carryover { kills, convictions: Vec::new() };
        let (sample, moment) =
            (Sample { time: stamp, ..Sample::default() }, Moment::after(now, now));
        let frame = Frame::new(&sample, &self.roster, &self.columns, &self.switches, moment);
        self.stages.strategies.iter().for_each(|it| it.stage.hand_on(&frame, &mut carryover));
        carryover
    }

    /// The memory on offer to further revocable work, where an orchestrator tells what there is.
    pub(super) fn memory_estimate(&self) -> Option<Bytes> {
        self.stages.estimator.as_ref()?.memory_offer()
    }

    /// The arrivals that would give another pipeline the executors of this one.
    pub(crate) fn restate(&self) -> Vec<Arrival> {
        let now = self.clock.now;
        let arrival = |&subject: &Subject| {
            let member = self.roster.member(subject)?;
            let since = Nanos::from_secs(now.secs_since(member.arrived));
            Some(Arrival {
                slot: subject.slot(),
                executor: self.roster.executor(subject)?.clone(),
                age: Nanos(member.age_on_arrival.0.saturating_add(since.0)),
            })
        };
        self.roster.present.iter().filter_map(arrival).collect()
    }

    pub(crate) fn next_index(&self) -> u64 {
        self.next_index
    }

    pub(crate) fn switches(&self) -> &Switches {
        &self.switches
    }

    /// Each valve, and whether it is open apart from any pause.
    pub(crate) fn valve_positions(&self) -> impl Iterator<Item = (&str, bool)> {
        let valves = self.stages.valves.iter();
        valves.map(|(name, starts_open)| (&**name, self.switches.is_open(name, *starts_open)))
    }

    /// What a source has to read for these stages.
    pub(crate) fn needs(&self) -> BTreeSet<Need> {
        self.stages.needs.iter().map(|&(_, need)| need).collect()
    }

    /// The stages that go blind, wholly or in part, without any of `missing`.
    pub(crate) fn stages_needing(&self, missing: &[Need]) -> Vec<&str> {
        let needs = &self.stages.needs;
        self.readers(|column| {
            needs.iter().any(|(of, need)| *of == column && missing.contains(need))
        })
    }

    /// The signals that stages read and that have never had a value, and those stages.
    pub(crate) fn unseen_signals(&self) -> (Vec<&str>, Vec<&str>) {
        let is_missed = |&(column, _): &(usize, _)| {
            !self.seen[column] && !self.readers(|source| source == column).is_empty()
        };
        let signals = self.stages.names.signals.iter().enumerate().filter(is_missed);
        (signals.map(|(_, name)| &**name).collect(), self.readers(|column| !self.seen[column]))
    }

    fn readers(&self, reads: impl Fn(usize) -> bool) -> Vec<&str> {
        let readers = self.stages.readers.iter();
        let reading = readers.filter(|(_, sources)| sources.iter().any(|&column| reads(column)));
        reading.map(|(name, _)| &**name).collect()
    }

    fn take_in(&mut self, sample: &Sample, now: Time) {
        if let Some(carryover) = &sample.carryover {
            let ages = carryover.kills.iter().map(|&time| sample.time.secs_since(time));
            self.kill_budget.inherit(ages, now);
        }
        for &ActionResult { slot, action, status, ref detail, is_refunded } in &sample.results {
            let Some(subject) = self.roster.holder(slot) else { continue };
            let refunded = self.plan.entries.get_mut(subject).filter(|_| is_refunded);
            if let Some(charged_at) = refunded.and_then(|entry| entry.charged_at.take()) {
                self.kill_budget.refund(charged_at);
            }
            self.plan.note_result(subject, action, status);
            if matches!(status, Status::Failed | Status::Skipped) {
                self.verdicts.abandon(subject, action);
            }
            let probe = (action.is_limit() || action == Action::Release)
                && self.plan.entries.get(subject).is_some_and(|it| it.was_probed);
            let outcome =
                |target| Outcome { action, target, status, detail: detail.clone(), probe };
            self.events.extend(self.roster.id(subject).map(outcome).map(Event::Outcome));
        }
        for subject in sample.departures.iter().filter_map(|&slot| self.roster.holder(slot)) {
            self.columns.iter_mut().for_each(|column| column.set(subject, None));
            self.events.extend(self.roster.executor(subject).map(presence).map(Event::Departure));
        }
        self.roster.apply(sample, now);
        for arrival in &sample.arrivals {
            let Some(subject) = self.roster.holder(arrival.slot) else { continue };
            self.plan.admit(subject, arrival.executor.terms);
            self.events.extend(self.roster.executor(subject).map(presence).map(Event::Arrival));
        }
        if std::mem::take(&mut self.reloaded) {
            self.tell_operator("the config is reloaded");
        }
        self.has_lapsed = false;
        sample.commands.iter().for_each(|command| self.obey(command));
    }

    /// Why nothing may be in force, if that is so.
    pub(super) fn halt(&self) -> Option<&'static str> {
        match (self.stopping, self.switches.paused, self.has_lapsed) {
            (true, ..) => Some("the run is ending"),
            (_, true, _) => Some("paused by the operator"),
            (.., true) => Some("the sidecar had stalled"),
            _ => None,
        }
    }

    fn obey(&mut self, command: &Command) {
        match command {
            Command::Pause if !self.switches.paused => {
                self.switches.paused = true;
                self.tell_operator("paused: every limit is lifted, and no correction is made");
            }
            Command::Resume if self.switches.paused => {
                self.switches.paused = false;
                self.tell_operator("resumed");
            }
            Command::Pause | Command::Resume => {}
            Command::Valve { name, open } => {
                if self.switches.valves.insert(name.clone(), *open) != Some(*open) {
                    let position = if *open { "open" } else { "closed" };
                    self.tell_operator(format!("valve {} is {position}", Text(name)));
                }
            }
            Command::Stop => {
                self.stopping = true;
                self.verdicts.conclude_all(&mut self.events);
            }
            Command::Lapse => {
                self.has_lapsed = true;
                self.verdicts.orphan();
                let message = "the sidecar had stalled, so its watcher lifted every limit";
                self.notice(NoticeKind::Unprotected, message);
            }
        }
    }

    fn tell_operator(&mut self, message: impl Into<String>) {
        self.notice(NoticeKind::Operator, message);
    }

    fn notice(&mut self, kind: NoticeKind, message: impl Into<String>) {
        self.events.push(Event::Notice(Notice { kind, executor: None, message: message.into() }));
    }

    fn watch_for_failures(&mut self) {
        let was_failing = std::mem::replace(&mut self.is_failing, self.plan.is_failing());
        if self.is_failing && !was_failing {
            let message = "a limit is not in force, so production may be unprotected; no slack is offered meanwhile";
            self.notice(NoticeKind::Unprotected, message);
        }
    }

    fn run_filters(&mut self, sample: &Sample, moment: Moment) {
        // An arrival has an age before it has a reading.
        let fresh =
            if self.roster.has_changed { &self.roster.present } else { &self.roster.updated };
        for (index, filter) in self.stages.filters.iter_mut().enumerate() {
            let (columns, rest) = self.columns.split_at_mut(index);
            let out = &mut rest[0];
            out.resize(self.roster.column_len());
            filter.run(&Frame::new(sample, &self.roster, columns, &self.switches, moment), out);
            let is_rate = |&(column, need): &(usize, Need)| column == index && need.is_counter();
            if self.clock.is_after_gap && self.stages.needs.iter().any(is_rate) {
                // Nothing may have run in the gap, and the kernel may have counted it as a wait.
                out.fill(&self.roster.updated, |_| None);
            }
            self.seen[index] = self.seen[index] || out.has_any(fresh);
        }
    }

    fn run_detectors(&mut self, sample: &Sample, moment: Moment) {
        let frame = Frame::new(sample, &self.roster, &self.columns, &self.switches, moment);
        self.findings.clear();
        for (index, detector) in self.stages.detectors.iter_mut().enumerate() {
            self.findings.detector = index;
            detector.run(&frame, &mut self.findings);
        }
        let level_of = |cause: &Contention| match self.stages.detectors.get(cause.detector) {
            Some(detector) => detector.level(&frame, cause),
            None => frame.new_value(cause.signal, cause.victim),
        };
        self.verdicts.observe(moment.time, &self.roster, level_of, &mut self.events);
        let names = &self.stages.names;
        let mut writer = EventWriter { names, roster: &self.roster, events: &mut self.events };
        for contention in &self.findings.contentions {
            writer.events.push(Event::Contention(Report {
                evidence: writer.evidence(contention),
                severity: contention.severity,
                kind: contention.kind,
            }));
        }
        writer.notes(&names.detectors, &mut self.findings.notes);
    }

    fn run_strategies(&mut self, sample: &Sample, moment: Moment) {
        let frame = Frame::new(sample, &self.roster, &self.columns, &self.switches, moment);
        (self.plan.unmeasured, self.plan.is_probing) = ((Unmeasured::NoExperiment, true), false);
        self.plan.only_measures = self.stages.guard.only_measure;
        for (index, strategy) in self.stages.strategies.iter_mut().enumerate() {
            let is_input = |found: &&Contention| {
                !found.is_waning
                    && strategy.inputs.as_ref().is_none_or(|all| all.contains(&found.detector))
            };
            self.found.clear();
            self.found.extend(self.findings.contentions.iter().filter(is_input));
            self.plan.strategy = index;
            self.plan.cooling_down =
                strategy.last_kill.is_some_and(|kill| moment.time.since(kill) <= strategy.cooldown);
            strategy.stage.run(&frame, &self.found, &mut self.plan);
        }
    }

    fn run_guard(&mut self, sample: &Sample, now: Time) {
        let (names, halt) = (&self.stages.names, self.halt());
        let mut writer = EventWriter { names, roster: &self.roster, events: &mut self.events };
        writer.notes(&names.strategies, &mut self.plan.notes);
        for (strategy, accusation) in self.plan.accusations.drain(..) {
            writer.attribution(strategy, accusation);
        }
        self.passed.clear();
        let review = Review {
            guard: &self.stages.guard,
            budget: &mut self.kill_budget,
            writer: &mut writer,
            passed: &mut self.passed,
            now,
            is_applied: sample.applied,
            halt,
        };
        review.settle(&mut self.plan);
        for strategy in self.plan.killers.drain(..) {
            self.stages.strategies[strategy].last_kill = Some(now);
        }
        for victim in self.plan.measured.drain(..) {
            if let (Some(id), Some(&Ok(it))) =
                (self.roster.id(victim), self.plan.slowdowns.get(victim))
            {
                writer.events.push(Event::Slowdown(names.slowdown(id, it)));
            }
        }
        for passed in self.passed.iter().filter(|_| sample.applied) {
            self.verdicts.begin(passed, self.next_index, now, &mut writer);
        }
    }

    fn pass_acquittals(&mut self, sample: &Sample) {
        for contention in self.plan.acquittals.drain(..).filter(|_| sample.applied) {
            if let Some(detector) = self.stages.detectors.get_mut(contention.detector) {
                self.findings.detector = contention.detector;
                detector.acquit(&contention, &mut self.findings);
            }
        }
        let names = &self.stages.names;
        let mut writer = EventWriter { names, roster: &self.roster, events: &mut self.events };
        writer.notes(&names.detectors, &mut self.findings.notes);
    }

    fn run_estimator(&mut self, sample: &Sample, moment: Moment) {
        let is_unprotected = self.is_failing || self.halt().is_some();
        let Some(estimator) = &mut self.stages.estimator else {
            self.estimate = None;
            return;
        };
        let frame = Frame::new(sample, &self.roster, &self.columns, &self.switches, moment);
        if let Some(cpus) = estimator.run(&frame, &self.findings, &self.plan, is_unprotected) {
            self.estimate = Some(cpus);
            self.events.push(Event::Estimate { cpus });
        }
    }
}

fn presence(executor: &Executor) -> Presence {
    Presence { executor: executor.id.clone(), class: executor.class }
}
