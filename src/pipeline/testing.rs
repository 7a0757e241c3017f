//! A node in virtual time, for the tests of stages.

use std::collections::BTreeMap;

use super::{Blueprint, Builder, Contention, Detector, Filter, Findings, Frame, Pipeline, Wiring};
use crate::model::{
    Action, Arrival, Class, ContentionKind, Correction, Cpus, Event, Executor, ExecutorId, Figure,
    Nanos, NodeReading, NoticeKind, Reading, Report, Sample, Slot, Slots, State, Time,
};

/// A node of 8 CPUs, sampled once a second. Each executor has a free signal `x`.
pub(super) struct Node {
    pub(super) pipeline: Pipeline,
    pub(super) sample: Sample,
    slots: Slots,
    usage: BTreeMap<Slot, f64>,
    period: f64,
}

pub(super) fn build(stages: impl FnOnce(&mut Builder) -> &mut Builder) -> Pipeline {
    stages(Pipeline::builder().figure("x")).build().unwrap()
}

impl Node {
    pub(super) fn new(stages: impl FnOnce(&mut Builder) -> &mut Builder) -> Self {
        let node = NodeReading { cpus: Some(Cpus(8.0)), ..NodeReading::default() };
        Self {
            pipeline: build(stages),
            sample: Sample { node: Some(node), applied: true, ..Sample::default() },
            slots: Slots::default(),
            usage: BTreeMap::new(),
            period: 1.0,
        }
    }

    /// The filter's output is `out`. The slot is that of the production executor `web`.
    pub(super) fn with_filter(filter: impl Blueprint<dyn Filter>) -> (Self, Slot) {
        Self::new(|stages| stages.filter("out", filter)).with_web()
    }

    pub(super) fn with_detector(detector: impl Blueprint<dyn Detector>) -> (Self, Slot) {
        Self::new(|stages| stages.detector("harm", detector)).with_web()
    }

    fn with_web(mut self) -> (Self, Slot) {
        let web = self.production("web");
        (self, web)
    }

    pub(super) fn arrive(&mut self, name: &str, class: Class) -> Slot {
        let slot = self.slots.take().unwrap();
        let executor = Executor::new(ExecutorId::new(None, name), class);
        self.sample.arrivals.push(Arrival::new(slot, executor));
        self.sample.readings.push(Reading::failed(slot));
        self.uses(slot, 0.0);
        slot
    }

    pub(super) fn production(&mut self, name: &str) -> Slot {
        self.arrive(name, Class::Production)
    }

    pub(super) fn revocable(&mut self, name: &str) -> Slot {
        self.arrive(name, Class::Revocable)
    }

    pub(super) fn depart(&mut self, slot: Slot) {
        self.sample.departures.push(slot);
        self.sample.readings.retain(|reading| reading.slot != slot);
        self.slots.give_back(slot);
    }

    /// What is set here stays for later samples.
    pub(super) fn reading(&mut self, slot: Slot) -> &mut Reading {
        self.sample.readings.iter_mut().find(|reading| reading.slot == slot).unwrap()
    }

    pub(super) fn node(&mut self) -> &mut NodeReading {
        self.sample.node.as_mut().unwrap()
    }

    /// Sets `x` for the next sample only.
    pub(super) fn set(&mut self, slot: Slot, x: impl Into<Option<f64>>) -> &mut Self {
        self.sample.figures.extend(x.into().map(|x| Figure::new(slot, "x", x)));
        self
    }

    /// Sets the CPU use from now on. NaN makes the counter unreadable.
    pub(super) fn uses(&mut self, slot: Slot, cpus: f64) -> &mut Self {
        self.usage.insert(slot, cpus);
        self
    }

    /// Moves the node's counters on by a second in which `cpus` were busy.
    pub(super) fn busy(&mut self, cpus: f64) -> &mut Self {
        let node = self.node();
        node.busy_time.get_or_insert_default().0 += Nanos::from_secs(cpus).0;
        node.idle_time.get_or_insert_default().0 += Nanos::from_secs(8.0 - cpus).0;
        self
    }

    pub(super) fn every(&mut self, seconds: f64) -> &mut Self {
        self.period = seconds;
        self
    }

    /// Replaces the pipeline, as a restart that takes `downtime` seconds does.
    pub(super) fn restart(
        &mut self,
        stages: impl FnOnce(&mut Builder) -> &mut Builder,
        downtime: f64,
    ) {
        let old = std::mem::replace(&mut self.pipeline, build(stages));
        let stored = serde_json::to_string(&old.carryover()).unwrap();
        self.sample.carryover = serde_json::from_str(&stored).unwrap();
        self.sample.arrivals = old.restate();
        self.sample.arrivals.iter_mut().for_each(|it| it.age.0 += Nanos::from_secs(downtime).0);
        self.sample.time = Time::from_secs(self.sample.time.as_secs() + downtime);
    }

    pub(super) fn step(&mut self) -> Step {
        let sample = &mut self.sample;
        sample.time = Time::from_secs(sample.time.as_secs() + self.period);
        for reading in &mut sample.readings {
            let used = self.usage[&reading.slot] * self.period;
            let before = reading.cpu_time.unwrap_or_default();
            reading.cpu_time = (!used.is_nan()).then(|| Nanos(before.0 + Nanos::from_secs(used).0));
            reading.time = Some(sample.time);
        }
        let tick = self.pipeline.step(sample).unwrap();
        let owned = |(name, value): (&str, f64)| (name.to_owned(), value);
        let step = Step {
            time: tick.time().as_secs(),
            events: tick.events().to_vec(),
            reports: tick.contentions().cloned().collect(),
            corrections: tick.corrections().cloned().collect(),
            estimate: tick.estimate().map(|cpus| cpus.0),
            node: tick.node_signals().map(owned).collect(),
            executors: tick
                .executors()
                .map(|view| (view.slot(), (view.state(), view.signals().map(owned).collect())))
                .collect(),
        };
        *sample = Sample {
            time: sample.time,
            applied: sample.applied,
            node: sample.node,
            allocatable: sample.allocatable.take(),
            readings: std::mem::take(&mut sample.readings),
            ..Sample::default()
        };
        step
    }

    /// Feeds `values` of `x`, and gives the indices that had a contention.
    pub(super) fn reports_at(
        &mut self,
        slot: Slot,
        values: impl IntoIterator<Item = f64>,
    ) -> Vec<usize> {
        let steps = values.into_iter().map(|x| self.set(slot, x).step());
        (0..).zip(steps).filter_map(|(index, step)| step.report().map(|_| index)).collect()
    }
}

/// An owned copy of a tick.
pub(super) struct Step {
    pub(super) time: f64,
    pub(super) events: Vec<Event>,
    pub(super) estimate: Option<f64>,
    reports: Vec<Report>,
    corrections: Vec<Correction>,
    node: BTreeMap<String, f64>,
    executors: BTreeMap<Slot, (State, BTreeMap<String, f64>)>,
}

impl Step {
    pub(super) fn value(&self, slot: Slot, signal: &str) -> Option<f64> {
        self.executors[&slot].1.get(signal).copied()
    }

    pub(super) fn node_value(&self, signal: &str) -> Option<f64> {
        self.node.get(signal).copied()
    }

    pub(super) fn state(&self, slot: Slot) -> State {
        self.executors[&slot].0
    }

    pub(super) fn report(&self) -> Option<&Report> {
        self.reports.first()
    }

    pub(super) fn actions(&self) -> Vec<(&str, Action)> {
        self.corrections.iter().map(|it| (it.target.executor_id(), it.action)).collect()
    }

    pub(super) fn killed(&self) -> Vec<&str> {
        let kills = self.actions().into_iter().filter(|(_, action)| *action == Action::Kill);
        kills.map(|(name, _)| name).collect()
    }

    pub(super) fn has_notice(&self, kind: NoticeKind) -> bool {
        self.events.iter().any(|it| matches!(it, Event::Notice(notice) if notice.kind == kind))
    }
}

/// A detector that reports a contention of `kind` for each executor that has an `x`, with that as
/// its severity unless it is negative.
pub(super) fn severity_x(kind: ContentionKind) -> impl Blueprint<dyn Detector> {
    move |wiring: &mut Wiring<'_>| {
        let signal = wiring.signal("input", "x");
        move |frame: &Frame<'_>, out: &mut Findings| {
            for &victim in frame.executors() {
                if let Some(x) = frame.value(signal, victim) {
                    let severity = Some(x).filter(|x| *x >= 0.0);
                    out.report(Contention {
                        severity,
                        ..Contention::new(kind, victim, signal, 0.0, x)
                    });
                }
            }
        }
    }
}
