//! Folds samples and their ticks into what the page shows, in memory that does not grow with them.

use std::mem::discriminant;

use super::axis::{Axis, Span};
use super::cast::Cast;
use super::figures::Outages;
use super::journal::{Context, Journal};
use super::lane::restraint_level;
use super::ledger::{Ledger, credit};
use super::meters::{self, NODE_CPUS, NODE_USAGE, STALL, USAGE};
use super::node::{Node, Sum};
use super::series::MOST_ROOM;
use super::watched::Watched;
use crate::model::{Action, Correction, Cpus, Event, Evidence, Reading, Sample};
use crate::pipeline::{ExecutorView, Pipeline, SampleError, Tick};
use crate::trace::ConfigText;

pub(crate) struct Digest {
    meters: Pipeline,
    pub(super) summary: Summary,
}

#[derive(Default)]
pub(super) struct Summary {
    pub(super) axis: Axis,
    pub(super) watched: Watched,
    pub(super) cast: Cast,
    pub(super) node: Node,
    pub(super) journal: Journal,
    pub(super) ledger: Ledger,
    pub(super) outages: Outages,
    /// The offer that has stood since the sample before.
    offer: Option<Cpus>,
    /// The buckets that each series of an executor may have.
    room: usize,
}

impl Digest {
    pub(crate) fn new() -> Self {
        Self { meters: meters::pipeline(), summary: Summary::default() }
    }

    pub(crate) fn samples(&self) -> u64 {
        self.summary.ledger.samples
    }

    /// Plots what the detectors of `config` watch, from here on.
    pub(crate) fn watch(&mut self, config: &ConfigText) {
        self.summary.watched.learn(config);
    }

    /// For an estimator that could not see: its zeros were no measure of the slack.
    pub(crate) fn forget_offers(&mut self) {
        self.summary.ledger.offered_cpu_secs.take_if(|offered| *offered == 0.0);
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
        let span = self.axis.advance(sample.time);
        self.ledger.samples += 1;
        self.ledger.samples_applied += u64::from(is_applied);
        self.ledger.covered_secs += span.secs();

        // An outcome may be the last that is heard of an executor, so it comes before departures.
        self.take_outcomes(tick, span.to);
        self.take_comings_and_goings(sample, is_applied);
        self.room = self.cast.room();
        self.node.reading = sample.node.map(|_| self.node.pace.span_to(span.to));
        for reading in &sample.readings {
            if let Some(seat) = self.cast.seat(reading.slot) {
                seat.reading = Some(seat.pace.span_to(span.to));
            }
            self.take_work(reading, is_applied);
        }
        self.take_signals(tick, metered, span);
        self.take_node(tick, metered, span);
        self.outages.take(sample, tick, span);
        for event in tick.events() {
            self.ledger.count(event);
            match event {
                Event::Contention(report) => self.take_contention(&report.evidence, span),
                Event::Correction(it) => self.take_correction(tick, it, span.to, is_applied),
                Event::Attribution(it) => {
                    self.ledger.unprobed += u64::from(!is_applied);
                    self.journal.attribute(tick, span.to, it);
                }
                Event::Verdict(verdict) => self.journal.judge(verdict),
                Event::Notice(notice) => self.journal.notice(tick, span.to, notice),
                _ => {}
            }
        }
        self.journal.film(|victim, signal| {
            let plots = match victim {
                Some(slot) => &self.cast.seat(slot)?.lane.plots,
                None => &self.node.plots,
            };
            plots.find(signal)?.recent.back().copied()
        });
        for reading in &sample.readings {
            if let Some(seat) = self.cast.seat(reading.slot) {
                seat.reading = None;
            }
        }
    }

    fn take_outcomes(&mut self, tick: &Tick<'_>, at: f64) {
        for event in tick.events() {
            let Event::Outcome(outcome) = event else { continue };
            let seat = self.cast.target(&outcome.target).and_then(|slot| self.cast.seat(slot));
            let mut ordered = seat.iter().flat_map(|seat| &seat.ordered);
            let serial = ordered.find(|(action, _)| *action == outcome.action).map(|it| it.1);
            self.journal.conclude(tick, at, outcome, serial);
        }
    }

    fn take_comings_and_goings(&mut self, sample: &Sample, is_applied: bool) {
        for &slot in &sample.departures {
            // A kill that is applied costs nothing until it has worked.
            if let Some(seat) = self.cast.seat(slot).filter(|seat| seat.state.killed)
                && is_applied
            {
                self.ledger.discard(&mut seat.account, true);
            }
            self.journal.stop_filming(slot);
            self.cast.depart(slot);
        }
        sample.arrivals.iter().for_each(|arrival| self.cast.arrive(arrival));
    }

    fn take_work(&mut self, reading: &Reading, is_applied: bool) {
        let Some(seat) = self.cast.seat(reading.slot) else { return };
        let Some(work) = seat.account.take(reading) else { return };
        credit(&mut seat.lane.cpu_secs, work.cpu_secs);
        if seat.lane.is_revocable() {
            self.ledger.add_revocable(&mut seat.account, work, seat.state.limit, is_applied);
        } else {
            credit(&mut self.ledger.protected_cpu_secs, work.cpu_secs);
        }
    }

    fn take_signals(&mut self, tick: &Tick<'_>, metered: &Tick<'_>, span: Span) {
        let (mut protected, mut revocable) = (Sum::default(), Sum::default());
        // Both pipelines have seen the same arrivals, so they list the executors alike.
        for (view, meter) in tick.executors().zip(metered.executors()) {
            let Some(seat) = self.cast.seat(view.slot()) else { continue };
            let usage = meters::of_executor(meter, USAGE);
            if let Some((span, usage)) = seat.reading.zip(usage) {
                seat.lane.plots.track(USAGE).add(span, usage, self.room);
            }
            seat.lane.present_secs += span.secs();
            if seat.lane.is_revocable() {
                revocable.add(usage);
                seat.lane.restrain(span, seat.state, self.room);
                seat.state = view.state();
            } else {
                protected.add(usage);
                self.ledger.protected_secs += span.secs();
                self.take_health(view, meter);
            }
        }
        let Node { protected: of_protected, revocable: of_revocable, .. } = &mut self.node;
        for (series, sum) in [(of_protected, protected), (of_revocable, revocable)] {
            if let Some(cpus) = sum.value() {
                series.add(span, cpus, MOST_ROOM);
            }
        }
    }

    fn take_health(&mut self, view: ExecutorView<'_>, meter: ExecutorView<'_>) {
        let Some(seat) = self.cast.seat(view.slot()) else { return };
        let Some(span) = seat.reading else { return };
        if let Some(stall) = meters::of_executor(meter, STALL) {
            seat.lane.plots.track(STALL).add(span, stall, self.room);
            let secs = seat.account.waited_secs;
            credit(&mut seat.lane.stall_secs, stall * secs);
            credit(&mut self.ledger.stall_secs, stall * secs);
            self.ledger.stall_measured_secs += secs;
        }
        for (signal, value) in view.signals() {
            if self.watched.has(signal) && signal != USAGE && signal != STALL {
                seat.lane.plots.track(signal).add(span, value, self.room);
            }
        }
    }

    fn take_node(&mut self, tick: &Tick<'_>, metered: &Tick<'_>, span: Span) {
        if let Some(Cpus(offer)) = std::mem::replace(&mut self.offer, tick.estimate()) {
            self.node.offer.add(span, offer, MOST_ROOM);
            credit(&mut self.ledger.offered_cpu_secs, offer * span.secs());
        }
        let Some(span) = self.node.reading else { return };
        for (series, signal) in
            [(&mut self.node.cpus, NODE_CPUS), (&mut self.node.usage, NODE_USAGE)]
        {
            if let Some(cpus) = meters::of_node(metered, signal) {
                series.add(span, cpus, MOST_ROOM);
            }
        }
        for (signal, value) in tick.node_signals().filter(|(signal, _)| self.watched.has(signal)) {
            self.node.plots.track(signal).add(span, value, self.room);
        }
    }

    fn take_contention(&mut self, evidence: &Evidence, of_sample: Span) {
        self.watched.add(&evidence.signal);
        let (plots, reading) = match &evidence.victim {
            None => (&mut self.node.plots, self.node.reading),
            Some(victim) => match self.cast.victim(victim).and_then(|slot| self.cast.seat(slot)) {
                Some(seat) => (&mut seat.lane.plots, seat.reading),
                None => return,
            },
        };
        let span = reading.unwrap_or(of_sample);
        self.ledger.contentions += u64::from(plots.report(span, evidence, self.room));
        self.ledger.harm.add(span);
        self.node.contended.add(span, 1.0, MOST_ROOM);
    }

    fn take_correction(
        &mut self,
        tick: &Tick<'_>,
        correction: &Correction,
        at: f64,
        is_applied: bool,
    ) {
        let target_lane = self.cast.seat(correction.slot).map(|seat| seat.lane.key);
        let mut context = Context { at, is_applied, target_lane, victim: None, track: None };
        match &correction.evidence {
            Some(Evidence { victim: Some(victim), signal, .. }) => {
                if let Some(slot) = self.cast.victim(victim)
                    && let Some(seat) = self.cast.seat(slot)
                {
                    context.victim = Some((slot, seat.lane.key));
                    context.track = seat.lane.plots.find(signal);
                }
            }
            Some(Evidence { signal, .. }) => context.track = self.node.plots.find(signal),
            None => {}
        }
        let serial = self.journal.correct(tick, correction, &context);

        let Some(seat) = self.cast.seat(correction.slot) else { return };
        let action = correction.action;
        seat.ordered.retain(|(earlier, _)| discriminant(earlier) != discriminant(&action));
        seat.ordered.push((action, serial));
        if action.is_limit() {
            seat.lane.limits += 1;
        } else if action != Action::Kill {
            return;
        } else {
            seat.lane.kills += if correction.repeat { 0 } else { 1 };
            // It may be gone by the next sample, which is when its state would be drawn.
            seat.lane.restrain(Span::moment(at), seat.state, self.room);
            if !is_applied {
                self.ledger.discard(&mut seat.account, false);
            }
        }
        if let Some(level) = restraint_level(seat.state) {
            self.node.corrected.add(Span::moment(at), level, MOST_ROOM);
        }
    }
}
