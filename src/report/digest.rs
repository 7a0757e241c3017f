//! Folds samples and their ticks into what the page shows, in memory that does not grow with them.

use super::account::Load;
use super::axis::{Axis, Span};
use super::episodes::Episodes;
use super::events::{Context, EventLog, Moment};
use super::executors::Executors;
use super::figures::Outages;
use super::lane::restraint_level;
use super::marks::{Kind, Marks};
use super::meters::{self, IO_STALL, NODE_CPUS, NODE_USAGE, STALL, USAGE};
use super::node::{Node, Sum};
use super::series::{LEAST_ROOM, MOST_ROOM};
use super::totals::{Totals, credit};
use super::watched::Watched;
use crate::model::{
    Action, Attribution, Class, Correction, Cpus, Event, Evidence, Finding, Limit, Reading, Sample,
    Status,
};
use crate::pipeline::{ExecutorView, Mode, Pipeline, SampleError, Tick};
use crate::sink::{describe_attribution, is_paused_to_measure, slowdown_of};
use crate::trace::ConfigText;

/// Batch work that uses fewer CPUs than this, and is not held back, is as good as absent.
const LEAST_BATCH_CPUS: f64 = 0.05;

pub(crate) struct Digest {
    meters: Pipeline,
    pub(super) summary: Summary,
}

#[derive(Default)]
pub(super) struct Summary {
    pub(super) axis: Axis,
    pub(super) watched: Watched,
    pub(super) executors: Executors,
    pub(super) node: Node,
    pub(super) events: EventLog,
    pub(super) totals: Totals,
    pub(super) outages: Outages,
    pub(super) episodes: Episodes,
    pub(super) marks: Marks,
    pub(super) load: Load,
    has_plots: bool,
    /// Whether corrections have been off since the sample before.
    is_halted: bool,
    /// The offer that has stood since the sample before.
    offer: Option<Cpus>,
    /// The buckets that each series of an executor may have.
    room: usize,
}

impl Digest {
    pub(crate) fn new() -> Self {
        let summary = Summary { has_plots: true, ..Summary::default() };
        Self { meters: meters::pipeline(), summary }
    }

    /// For an account, which is the same for a fraction of the time and the memory.
    pub(crate) fn without_plots() -> Self {
        Self { meters: meters::pipeline(), summary: Summary::default() }
    }

    /// Comes between two samples.
    pub(crate) fn mark_reload(&mut self) {
        self.summary.marks.add(Kind::Reload, "", Span::moment(self.summary.axis.secs));
    }

    pub(crate) fn samples(&self) -> u64 {
        self.summary.totals.samples
    }

    /// Plots what the detectors of `config` watch, from here on.
    pub(crate) fn watch(&mut self, config: &ConfigText) {
        self.summary.watched.learn(config);
    }

    /// For an estimator that could not see: its zeros were no measure of the slack.
    pub(crate) fn forget_offers(&mut self) {
        self.summary.totals.offered_cpu_secs.take_if(|offered| *offered == 0.0);
    }

    /// Takes a sample and what a pipeline made of it. The tick alone would not do, since it has only
    /// the signals that its config reads.
    pub(crate) fn take(
        &mut self,
        sample: &Sample,
        tick: &Tick<'_>,
        is_applied: bool,
    ) -> Result<(), SampleError> {
        let metered = self.meters.step(sample)?;
        self.summary.take(sample, tick, &metered, is_applied);
        Ok(())
    }
}

impl Summary {
    fn take(&mut self, sample: &Sample, tick: &Tick<'_>, metered: &Tick<'_>, is_applied: bool) {
        let (before, contended_secs) = (self.axis.secs, self.totals.harm.secs);
        let span = self.axis.advance(sample.time);
        if span.from > before {
            self.marks.add(Kind::Gap, "", Span { from: before, to: span.from });
        }
        if std::mem::replace(&mut self.is_halted, tick.is_halted()) && span.secs() > 0.0 {
            self.marks.add(Kind::Pause, "", span);
        }
        let moment = Moment { at: span.to, index: tick.index(), clock: tick.time() };
        self.totals.samples += 1;
        self.totals.samples_applied += u64::from(is_applied);
        self.totals.samples_measuring += u64::from(tick.mode(is_applied) == Mode::Measuring);
        self.totals.covered_secs += span.secs();

        // An outcome may be the last that is heard of an executor, so it comes before departures.
        self.take_outcomes(tick, moment);
        self.take_arrivals_and_departures(sample, is_applied);
        self.room = if self.has_plots { self.executors.room() } else { LEAST_ROOM };
        self.node.reading = sample.node.map(|_| self.node.pace.span_to(span.to));
        for reading in &sample.readings {
            if let Some(present) = self.executors.present(reading.slot) {
                present.reading = Some(present.pace.span_to(span.to));
            }
            self.take_work(reading, is_applied);
        }
        self.take_signals(tick, metered, span);
        self.take_node(tick, metered, span);
        self.outages.take(sample, tick, span, &mut self.marks);
        for event in tick.events() {
            self.totals.count(event);
            match event {
                Event::Contention(report) => self.take_contention(&report.evidence, span, moment),
                Event::Correction(it) if !it.probe => self.take_correction(it, moment, is_applied),
                Event::Attribution(it) => self.take_attribution(it, moment, is_applied),
                Event::Verdict(verdict) => self.events.judge(verdict),
                Event::Notice(it) => {
                    self.events.notice(moment, it.kind, it.executor.as_ref(), &it.message)
                }
                _ => {}
            }
        }
        self.load.contended_secs = self.totals.harm.secs - contended_secs;
        self.events.extend_close_ups(|victim, signal| {
            let plots = match victim {
                Some(slot) => &self.executors.present(slot)?.lane.plots,
                None => &self.node.plots,
            };
            plots.find(signal)?.recent.back().copied()
        });
        for reading in &sample.readings {
            if let Some(present) = self.executors.present(reading.slot) {
                present.reading = None;
            }
        }
    }

    fn take_outcomes(&mut self, tick: &Tick<'_>, moment: Moment) {
        for event in tick.events() {
            let Event::Outcome(outcome) = event else { continue };
            if outcome.probe {
                if outcome.status == Status::Failed {
                    self.events.notice(
                        moment,
                        "probe failed",
                        Some(&outcome.target),
                        &outcome.detail,
                    );
                }
                continue;
            }
            let present = self.executors.target(&outcome.target);
            let mut ordered = present.iter().flat_map(|present| &present.ordered);
            let serial = ordered.find(|(action, _)| *action == outcome.action).map(|it| it.1);
            self.events.conclude(moment, outcome, serial);
        }
    }

    fn take_arrivals_and_departures(&mut self, sample: &Sample, is_applied: bool) {
        for &slot in &sample.departures {
            // A kill that is applied costs nothing until it has worked.
            if let Some(present) =
                self.executors.present(slot).filter(|present| present.state.killed)
                && is_applied
            {
                self.totals.discard(&mut present.cpu_use, true);
            }
            self.events.end_close_ups(slot);
            self.executors.depart(slot);
        }
        sample.arrivals.iter().for_each(|arrival| self.executors.arrive(arrival));
    }

    fn take_work(&mut self, reading: &Reading, is_applied: bool) {
        let Some(present) = self.executors.present(reading.slot) else { return };
        let work = present.cpu_use.take(reading);
        if present.cpu_use.was_throttled(reading) && !present.lane.is_revocable() {
            let secs = present.reading.map_or(0.0, Span::secs);
            present.lane.health.throttled_secs += secs;
            self.totals.throttled_secs += secs;
        }
        let Some(work) = work else { return };
        credit(&mut present.lane.cpu_secs, work.cpu_secs);
        if present.lane.is_revocable() {
            let limit = (present.state.limit, present.before_probe.is_some());
            self.totals.add_revocable(&mut present.cpu_use, work, limit, is_applied);
        } else {
            credit(&mut self.totals.protected_cpu_secs, work.cpu_secs);
        }
    }

    fn take_signals(&mut self, tick: &Tick<'_>, metered: &Tick<'_>, span: Span) {
        let (mut protected, mut revocable) = (Sum::default(), Sum::default());
        let has_batch_work = self.has_plots.then(|| has_batch_work(tick, metered)).flatten();
        match has_batch_work {
            Some(true) => self.totals.with_batch_secs += span.secs(),
            Some(false) => self.totals.without_batch_secs += span.secs(),
            None => {}
        }
        // Both pipelines have seen the same arrivals, so they list the executors alike.
        for (view, meter) in tick.executors().zip(metered.executors()) {
            let Some(present) = self.executors.present(view.slot()) else { continue };
            let usage = meters::of_executor(meter, USAGE);
            if let Some((span, usage)) = present.reading.zip(usage).filter(|_| self.has_plots) {
                present.lane.plots.track(USAGE).add(span, usage, self.room);
            }
            present.lane.present_secs += span.secs();
            if present.lane.is_revocable() {
                revocable.add(usage);
                let lasting = present.lasting_state();
                present.lane.restrain(span, lasting, self.room);
                present.before_probe = is_paused_to_measure(view).then_some(lasting.limit);
                present.state = view.state();
            } else {
                protected.add(usage);
                self.totals.protected_secs += span.secs();
                if let Some(slowdown) = slowdown_of(view) {
                    present.lane.slowdown.get_or_insert_default().add(span, &slowdown, self.room);
                    slowdown.err().into_iter().for_each(|why| self.totals.unmeasured.add(why));
                }
                self.take_health(view, meter, has_batch_work);
            }
        }
        (self.load.protected, self.load.revocable) = (protected.value(), revocable.value());
        let Node { protected: of_protected, revocable: of_revocable, .. } = &mut self.node;
        for (series, sum) in [(of_protected, protected), (of_revocable, revocable)] {
            if let Some(cpus) = sum.value() {
                series.add(span, cpus, MOST_ROOM);
            }
        }
    }

    fn take_health(
        &mut self,
        view: ExecutorView<'_>,
        meter: ExecutorView<'_>,
        has_batch_work: Option<bool>,
    ) {
        let Some(present) = self.executors.present(view.slot()) else { return };
        let Some(span) = present.reading else { return };
        let stall = meters::of_executor(meter, STALL);
        if let Some(stall) = stall {
            let (secs, health) = (present.cpu_use.waited_secs, &mut present.lane.health);
            health.stall.add(secs, stall);
            health.worst_stall = Some(health.worst_stall.map_or(stall, |worst| worst.max(stall)));
            credit(&mut present.lane.stall_secs, stall * secs);
            credit(&mut self.totals.stall_secs, stall * secs);
            self.totals.stall_measured_secs += secs;
        }
        let io_stall = meters::of_executor(meter, IO_STALL);
        if let Some(stall) = io_stall {
            present.lane.health.io_stall.add(present.cpu_use.waited_secs, stall);
        }
        if !self.has_plots {
            return;
        }
        let is_watched = |&(signal, _): &(&str, f64)| {
            self.watched.has(signal) && ![USAGE, STALL, IO_STALL].contains(&signal)
        };
        let mut compare = |signal, value| {
            has_batch_work.inspect(|&it| present.lane.health.compare(signal, it, span, value));
        };
        let stalls = [(STALL, stall), (IO_STALL, io_stall)];
        let stalls = stalls.into_iter().filter_map(|(signal, value)| Some((signal, value?)));
        for (signal, value) in stalls.chain(view.signals().filter(is_watched)) {
            present.lane.plots.track(signal).add(span, value, self.room);
            compare(signal, value);
        }
        // It has a plot of its own.
        meters::of_executor(meter, USAGE).inspect(|&usage| compare(USAGE, usage));
    }

    fn take_node(&mut self, tick: &Tick<'_>, metered: &Tick<'_>, span: Span) {
        let offer = std::mem::replace(&mut self.offer, tick.estimate()).map(|cpus| cpus.0);
        let [cpus, usage] = [NODE_CPUS, NODE_USAGE].map(|signal| meters::of_node(metered, signal));
        self.load = Load { secs: span.secs(), offer, cpus, usage, ..self.load };
        if let Some(offer) = offer {
            self.node.offer.add(span, offer, MOST_ROOM);
            credit(&mut self.totals.offered_cpu_secs, offer * span.secs());
        }
        let Some(span) = self.node.reading else { return };
        for (series, cpus) in [(&mut self.node.cpus, cpus), (&mut self.node.usage, usage)] {
            if let Some(cpus) = cpus {
                series.add(span, cpus, MOST_ROOM);
            }
        }
        for (signal, value) in tick.node_signals().filter(|(signal, _)| self.watched.has(signal)) {
            self.node.plots.track(signal).add(span, value, self.room);
        }
    }

    fn take_contention(&mut self, evidence: &Evidence, of_sample: Span, moment: Moment) {
        self.watched.add(&evidence.signal);
        let (plots, reading, lane) = match &evidence.victim {
            None => (&mut self.node.plots, self.node.reading, None),
            Some(victim) => match self.executors.victim(victim) {
                Some(present) => (&mut present.lane.plots, present.reading, Some(present.lane.key)),
                None => return,
            },
        };
        let (span, episodes) = (reading.unwrap_or(of_sample), plots.harm.episodes);
        plots.harm.add(span, moment.clock, evidence);
        self.totals.episodes += plots.harm.episodes - episodes;
        self.totals.harm.add(span, moment.clock, evidence);
        if self.has_plots {
            plots.report(span, evidence, self.room);
            self.episodes.report(lane, span, moment, evidence);
            self.node.contended.add(span, 1.0, MOST_ROOM);
        }
    }

    /// A mere ranking of suspects is said on its episode's line, however often it is made.
    fn take_attribution(&mut self, attribution: &Attribution, moment: Moment, is_applied: bool) {
        self.totals.unprobed += u64::from(!is_applied);
        let (victim, (label, text)) =
            (attribution.evidence.victim.as_ref(), describe_attribution(attribution));
        let lane = victim.and_then(|it| self.executors.victim(it)).map(|present| present.lane.key);
        let is_said = self.episodes.attribute(lane, moment, label, &text);
        if !is_said || !matches!(attribution.finding, Finding::Unverified | Finding::Probing) {
            self.events.notice(moment, label, victim, &text);
        }
    }

    fn take_correction(&mut self, correction: &Correction, moment: Moment, is_applied: bool) {
        let target_lane = self.executors.present(correction.slot).map(|present| present.lane.key);
        let mut context = Context { moment, is_applied, target_lane, victim: None, track: None };
        match &correction.evidence {
            Some(Evidence { victim: Some(victim), signal, .. }) => {
                if let Some(present) = self.executors.victim(victim) {
                    context.victim = Some((present.slot, present.lane.key));
                    context.track = present.lane.plots.find(signal);
                }
            }
            Some(Evidence { signal, .. }) => context.track = self.node.plots.find(signal),
            None => {}
        }
        let serial = self.events.correct(correction, &context);
        if correction.evidence.is_some() && !correction.repeat {
            self.episodes.correct(context.victim.map(|(_, lane)| lane), moment);
        }

        let Some(present) = self.executors.present(correction.slot) else { return };
        let action = correction.action;
        present.ordered.retain(|(earlier, _)| earlier.verb() != action.verb());
        present.ordered.push((action, serial));
        if action.is_limit() {
            present.lane.limits += 1;
        } else if action != Action::Kill {
            return;
        } else {
            present.lane.kills += if correction.repeat { 0 } else { 1 };
            // It may be gone by the next sample, which is when its state would be drawn.
            present.lane.restrain(Span::moment(moment.at), present.state, self.room);
            if !is_applied {
                self.totals.discard(&mut present.cpu_use, false);
            }
        }
        if let Some(level) = restraint_level(present.state) {
            self.node.corrected.add(Span::moment(moment.at), level, MOST_ROOM);
        }
    }
}

/// `None` if some is present whose use is not known. Work that is held back, even by a probe, counts.
fn has_batch_work(tick: &Tick<'_>, metered: &Tick<'_>) -> Option<bool> {
    if tick.restrained().any(|view| view.state().limit != Limit::Free) {
        return Some(true);
    }
    let mut used = Sum::default();
    let revocable = metered.executors().filter(|view| view.executor().class == Class::Revocable);
    revocable.for_each(|view| used.add(meters::of_executor(view, USAGE)));
    Some(used.value()? >= LEAST_BATCH_CPUS)
}
