//! The node at one moment, for readers that come at times of their own.
//!
//! Most samples lack some signals: memory is read only on sweeps, and a figure comes when it comes.
//! So each value is held until the next is overdue.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::slowdown::{is_paused_to_measure, slowdown_of};
use crate::model::{
    ApiHealth, Bytes, Class, Cpus, Event, ExecutorId, Limit, Nanos, PerfWindow, Reading, Sample,
    Slot, Slowdown, State, Time, Unmeasured,
};
use crate::pipeline::{FigureHealth, FigureHealths, Tick};
use crate::source::cgroups::IDLE_SWEEPS;

const SHORTEST_HOLD: Duration = Duration::from_secs(5);
const LONGEST_HOLD: Duration = Duration::from_secs(300);

/// The name among an executor's `counts` of its CPU time, in seconds.
pub(super) const CPU_TIME: &str = "cpu_time";

#[derive(Clone, Debug)]
pub(crate) struct Measured {
    pub(crate) name: Arc<str>,
    pub(crate) value: f64,
    pub(super) time: Time,
    overdue: Time,
}

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) index: u64,
    pub(crate) time: Time,
    pub(crate) estimate: Option<Cpus>,
    pub(crate) memory_estimate: Option<Bytes>,
    pub(crate) node: Vec<Measured>,
    pub(crate) executors: Vec<ExecutorSnapshot>,
    pub(crate) figures: Vec<FigureHealth>,
    /// Only a live run on Kubernetes has it.
    pub(crate) api: Option<ApiHealth>,
}

#[derive(Debug)]
pub(crate) struct ExecutorSnapshot {
    pub(crate) id: ExecutorId,
    pub(crate) class: Class,
    pub(crate) state: State,
    pub(crate) has_failed: bool,
    /// While the limit in `state` is a probe's, the one that it had before.
    pub(crate) before_probe: Option<Limit>,
    /// Only production has one.
    pub(crate) slowdown: Option<Result<Slowdown, Unmeasured>>,
    pub(crate) signals: Vec<Measured>,
    /// Raw figures, which are there whether or not a stage reads them.
    pub(super) counts: Vec<Measured>,
    /// Contentions of which it was the victim.
    pub(super) contentions: u64,
}

#[derive(Default)]
struct HeldValues(Vec<Measured>);

impl HeldValues {
    fn set(&mut self, name: &str, value: f64, time: Time) {
        match self.0.iter_mut().find(|held| *held.name == *name) {
            Some(held) if held.time == time => held.value = value,
            Some(held) => {
                let hold = time.since(held.time).saturating_mul(3);
                held.overdue = time + hold.clamp(SHORTEST_HOLD, LONGEST_HOLD);
                (held.value, held.time) = (value, time);
            }
            None => {
                let overdue = time + SHORTEST_HOLD;
                self.0.push(Measured { name: name.into(), value, time, overdue });
            }
        }
    }

    fn at(&self, now: Time) -> Vec<Measured> {
        self.0.iter().filter(|held| now <= held.overdue).cloned().collect()
    }
}

/// What is shown of a reading.
struct Raw {
    /// That of its sample.
    time: Time,
    cpu_time: Option<Nanos>,
    perf: Option<PerfWindow>,
    allocation: Option<Cpus>,
}

#[derive(Default)]
struct ExecutorValues {
    signals: HeldValues,
    counts: HeldValues,
    /// Its last reading that did not fail.
    reading: Option<Raw>,
    /// When it last had a reading or a figure. Its signals are no newer than that.
    heard: Time,
    /// The number of sweeps there had been by then.
    heard_in: u64,
    perf_window: Option<Time>,
    /// Its limit, probes aside.
    limit: Limit,
    /// This sample has values of it that the next may lack.
    is_due: bool,
}

impl ExecutorValues {
    fn hold<'a>(&mut self, signals: impl Iterator<Item = (&'a str, f64)>) {
        signals.for_each(|(name, value)| self.signals.set(name, value, self.heard));
        let Some(reading @ Raw { time, .. }) = self.reading.take() else { return };
        let window = reading.perf.filter(|it| self.perf_window.replace(it.time) != Some(it.time));
        let counts = [
            (CPU_TIME, reading.cpu_time.map(|time| time.as_secs())),
            ("cycles", window.and_then(|window| window.cycles).map(|count| count as f64)),
            ("instructions", window.and_then(|it| it.instructions).map(|count| count as f64)),
        ];
        for (name, value) in counts {
            value.inspect(|&value| self.counts.set(name, value, time));
        }
        if let Some(Cpus(cpus)) = reading.allocation.filter(|cpus| cpus.0.is_finite()) {
            self.signals.set("cpu_allocation", cpus, time);
        }
    }
}

/// Follows the ticks, and makes snapshots.
#[derive(Default)]
pub(crate) struct Latest {
    by_slot: Vec<ExecutorValues>,
    node: HeldValues,
    figures: FigureHealths,
    sweeps: u64,
    contentions: BTreeMap<ExecutorId, u64>,
}

impl Latest {
    pub(crate) fn note(&mut self, sample: &Sample, tick: &Tick<'_>) {
        for arrival in &sample.arrivals {
            *self.seen(arrival.slot) = ExecutorValues::default();
        }
        let (is_sweep, mut any_is_due) = (sample.node.is_some(), !sample.figures.is_empty());
        self.sweeps += u64::from(is_sweep);
        let sweeps = self.sweeps;
        for reading in sample.readings.iter().filter(|reading| reading.time.is_some()) {
            let seen = self.seen(reading.slot);
            seen.heard_in = sweeps;
            let &Reading { cpu_time, perf, allocation, .. } = reading;
            seen.reading = Some(Raw { time: sample.time, cpu_time, perf, allocation });
            seen.heard = sample.time;
            seen.is_due = is_sweep || reading.perf.is_some() || reading.memory.is_some();
            any_is_due |= seen.is_due;
        }
        for figure in &sample.figures {
            let seen = self.seen(figure.slot);
            (seen.heard, seen.is_due) = (sample.time, true);
        }
        if any_is_due {
            for view in tick.executors() {
                let seen = self.seen(view.slot());
                if std::mem::take(&mut seen.is_due) {
                    seen.hold(view.signals());
                }
            }
        }
        if is_sweep {
            tick.node_signals().for_each(|(name, value)| self.node.set(name, value, sample.time));
        }
        for correction in tick.corrections().filter(|it| !(it.probe && it.action.is_limit())) {
            let seen = self.seen(correction.slot);
            seen.limit = correction.action.limit().unwrap_or(seen.limit);
        }
        self.figures.note(sample, tick);
        self.count_contentions(tick);
    }

    fn count_contentions(&mut self, tick: &Tick<'_>) {
        for event in tick.events() {
            match event {
                Event::Departure(gone) => drop(self.contentions.remove(&gone.executor)),
                Event::Contention(report) => {
                    if let Some(victim) = &report.evidence.victim {
                        *self.contentions.entry(victim.clone()).or_default() += 1;
                    }
                }
                _ => {}
            }
        }
    }

    /// `tick` is the last one that was noted.
    pub(crate) fn snapshot(&mut self, tick: &Tick<'_>) -> Snapshot {
        let (now, sweeps) = (tick.time(), self.sweeps);
        let executors = tick.executors().map(|view| {
            let (id, class) = (view.executor().id.clone(), view.executor().class);
            let contentions = self.contentions.get(&id).copied().unwrap_or_default();
            let seen = self.seen(view.slot());
            seen.hold(view.signals());
            // Sweeps leave out an executor that is idle, whose values stand meanwhile.
            let is_passed_over = (1..=IDLE_SWEEPS).contains(&(sweeps - seen.heard_in));
            let time = if is_passed_over { seen.heard } else { now };
            let (signals, counts) = (seen.signals.at(time), seen.counts.at(time));
            ExecutorSnapshot {
                id,
                class,
                state: view.state(),
                has_failed: view.has_failed(),
                before_probe: is_paused_to_measure(view).then_some(seen.limit),
                slowdown: slowdown_of(view),
                signals,
                counts,
                contentions,
            }
        });
        Snapshot {
            executors: executors.collect(),
            index: tick.index(),
            time: now,
            estimate: tick.estimate(),
            memory_estimate: tick.memory_estimate(),
            node: self.node.at(now),
            figures: self.figures.0.clone(),
            api: None,
        }
    }

    fn seen(&mut self, slot: Slot) -> &mut ExecutorValues {
        let index = usize::from(slot.0);
        if self.by_slot.len() <= index {
            self.by_slot.resize_with(index + 1, ExecutorValues::default);
        }
        &mut self.by_slot[index]
    }
}

/// A production executor with a memory target, stepped by hand.
#[cfg(test)]
pub(super) mod testing {
    use super::*;
    use crate::model::{Arrival, Bytes, Executor, Loss, Nanos};
    use crate::pipeline::Pipeline;
    use crate::pipeline::detector::MissedTarget;

    /// At second 3, `web` loses a quarter of its speed.
    pub(in crate::sink) fn slowed() -> Snapshot {
        let mut node = Node::with("web");
        node.step(3.0, None);
        let mut snapshot = node.snapshot();
        let (web, loss) = (&mut snapshot.executors[0], Loss { value: 0.25, low: 0.125, high: 0.5 });
        let (victim, signal) = (web.id.clone(), "ipc".into());
        web.slowdown =
            Some(Ok(Slowdown { victim, signal, loss, budget: 0.05, meets_target: false }));
        snapshot
    }

    pub(in crate::sink) struct Node {
        pipeline: Pipeline,
        latest: Latest,
        pub(in crate::sink) next: Sample,
    }

    impl Node {
        pub(in crate::sink) fn with(name: &str) -> Self {
            let target = MissedTarget::new("memory").at_most(crate::pipeline::Number(100.0));
            let target = target.sustain(Duration::ZERO);
            let pipeline = Pipeline::builder().figure("p99").detector("full", target).build();
            let mut node = Self {
                pipeline: pipeline.unwrap(),
                latest: Latest::default(),
                next: Sample::default(),
            };
            node.arrive(name);
            node
        }

        pub(in crate::sink) fn arrive(&mut self, name: &str) {
            let executor = Executor::new(ExecutorId::new(None, name), Class::Production);
            self.next.arrivals.push(Arrival::new(Slot(0), executor));
        }

        pub(in crate::sink) fn step(&mut self, second: f64, memory: Option<u64>) {
            let time = Time::from_secs(second);
            let (memory, cpu_time) = (memory.map(Bytes), Some(Nanos::from_secs(second / 2.0)));
            self.next.time = time;
            self.next.readings.push(Reading { memory, cpu_time, ..Reading::new(Slot(0), time) });
            self.finish_step();
        }

        pub(super) fn finish_step(&mut self) {
            self.latest.note(&self.next, &self.pipeline.step(&self.next).unwrap());
            self.next.clear();
        }

        pub(in crate::sink) fn snapshot(&mut self) -> Snapshot {
            self.latest.snapshot(&self.pipeline.last_tick())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::testing::Node;
    use super::*;

    fn memory(node: &mut Node) -> Option<f64> {
        let signals = node.snapshot().executors.remove(0).signals;
        signals.iter().find(|signal| &*signal.name == "memory").map(|signal| signal.value)
    }

    #[test]
    fn a_value_is_held_until_the_next_is_well_overdue() {
        let mut node = Node::with("web");
        node.step(0.0, Some(7));
        node.step(10.0, Some(8));
        node.step(40.0, None);
        assert_eq!(memory(&mut node), Some(8.0));
        node.step(41.0, None);
        assert_eq!(memory(&mut node), None);
    }

    #[test]
    fn values_stand_for_as_long_as_sweeps_may_leave_an_executor_out() {
        let mut node = Node::with("web");
        node.step(0.0, Some(7));
        let mut after_sweep = |second: u64| {
            node.next.time = Time::from_secs(second as f64);
            node.next.node = Some(Default::default());
            node.finish_step();
            memory(&mut node)
        };
        assert!((1..=IDLE_SWEEPS).all(|second| after_sweep(second) == Some(7.0)));
        assert_eq!(after_sweep(IDLE_SWEEPS + 1), None);
    }

    #[test]
    fn a_newcomer_inherits_nothing_from_its_slot_or_its_name() {
        let mut node = Node::with("web");
        (0..5).for_each(|second| node.step(second.into(), Some(999)));
        assert!(node.snapshot().executors[0].contentions > 0);
        node.next.departures.push(Slot(0));
        node.arrive("web");
        node.step(5.0, None);
        assert_eq!((memory(&mut node), node.snapshot().executors[0].contentions), (None, 0));
    }
}
