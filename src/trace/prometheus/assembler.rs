//! Makes a scrape of a node's series at one time.
//!
//! A pod's counters are built up from growths, so containers may come, go and restart within it.

use std::collections::BTreeMap;
use std::ops::Add;

use super::history::{Measures, NodeHistory, Pod};
use super::metric::{DISK_BYTES, Metric, OWN_THROTTLING};
use super::points::Step;
use crate::model::{
    Bytes, Class, Cpus, ExecutorId, Nanos, NodeReading, PerfWindow, Reading, Stall, Time,
};
use crate::trace::error::{Error, Result, Warnings};
use crate::trace::scrape::{Observation, RunningTotal, Scrape};

const ONLY_WAITING: &str = "it has container_pressure_cpu_waiting_seconds_total without the stalled series, so cpu_stall includes the time that a pod's threads wait for each other";

impl Measures {
    fn sum(&self, metric: Metric, step: Step) -> Option<f64> {
        self.get(metric)?.values(step).reduce(f64::add)
    }

    fn growth(&self, metric: Metric, step: Step) -> Option<f64> {
        self.get(metric)?.growth(step, f64::add)
    }
}

impl Pod {
    fn value(&self, metric: Metric, step: Step) -> Option<f64> {
        self.whole.sum(metric, step).or_else(|| self.containers.sum(metric, step))
    }

    fn growth(&self, metric: Metric, step: Step) -> Option<f64> {
        use Metric::*;
        let whole = self.whole.growth(metric, step);
        let of_containers = |combine| self.containers.get(metric)?.growth(step, combine);
        match metric {
            // A pod and each of its containers have limits of their own.
            ThrottledTime | ThrottledPeriods | MemoryLimitHits => {
                whole.into_iter().chain(of_containers(f64::add)).reduce(f64::max)
            }
            // Containers may wait at the same time.
            CpuWaiting | CpuStalled | MemoryWaiting | MemoryStalled | IoWaiting | IoStalled => {
                whole.or_else(|| of_containers(f64::max))
            }
            _ => whole.or_else(|| of_containers(f64::add)),
        }
    }

    fn has(&self, metric: Metric) -> bool {
        self.whole.get(metric).or(self.containers.get(metric)).is_some()
    }

    /// Whether it first shows at the end of `step`, having used no more than `cpus` give in that.
    fn starts_in(&self, step: Step, cpus: Cpus) -> bool {
        let secs = step.to - step.from;
        self.life.is_some_and(|(first, _)| step.from < first && first <= step.to)
            && secs <= step.bridge
            && self.value(Metric::CpuTime, step).is_some_and(|used| used <= cpus.0 * secs)
    }

    fn is_present(&self, step: Step) -> bool {
        self.life.is_some_and(|(first, last)| (first..=last).contains(&step.to))
            && self
                .whole
                .all()
                .chain(self.containers.all())
                .any(|it| it.values(step).next().is_some())
    }
}

#[derive(Default)]
struct Counters {
    seconds: BTreeMap<Metric, RunningTotal>,
    counts: BTreeMap<Metric, f64>,
}

impl Counters {
    /// A counter starts at its first value. After that, a step of unknown growth has none.
    fn advance(
        &mut self,
        metric: Metric,
        step: Step,
        growth: Option<f64>,
        has_value: bool,
    ) -> Option<Nanos> {
        let is_first = has_value && !self.seconds.contains_key(&metric);
        let rate =
            growth.map(|growth| growth / (step.to - step.from)).or(is_first.then_some(0.0))?;
        Some(self.seconds.entry(metric).or_default().advance(step.to.into(), rate))
    }
}

/// What is kept of a pod from one scrape to the next.
#[derive(Default)]
struct PodState {
    counters: Counters,
    allocation: Option<Cpus>,
    class: Option<Class>,
    /// Whether its last reading was from before it started.
    is_new: bool,
}

impl PodState {
    /// A rate takes two readings, and no offer rises while somebody's use is unknown. So a new pod
    /// is read one scrape early, when it has used nothing and requests nothing.
    fn before_start(id: &ExecutorId, pod: &Pod, step: Step) -> (Self, Observation) {
        let mut state = Self { is_new: true, ..Self::default() };
        state.learn_class(pod, step);
        let reading = Reading {
            time: Some(Time::from_secs(step.to)),
            allocation: Some(Cpus(0.0)),
            cpu_time: state.counters.advance(Metric::CpuTime, step, None, true),
            ..Reading::default()
        };
        let class = state.class;
        (state, Observation { class, ..Observation::new(id.clone(), reading) })
    }

    fn learn_class(&mut self, pod: &Pod, step: Step) {
        if let Some(label) = pod.facts.get(Metric::PodLabels).and_then(|it| it.nearest(step.to)) {
            self.class = (label == 1.0).then_some(Class::Revocable);
        }
    }

    fn observe(
        &mut self,
        id: &ExecutorId,
        pod: &Pod,
        step: Step,
        warnings: &mut Warnings,
    ) -> Observation {
        let (time, secs) = (Time::from_secs(step.to), step.to - step.from);
        let (value, is_new) = (|metric| pod.value(metric, step), std::mem::take(&mut self.is_new));
        // The pipeline voids the stall of a step in which a count of throttling grows. That would
        // hide most steps this long, so throttled time is taken off the stall and not passed on.
        let is_net = pod.has(Metric::ThrottledTime)
            && (pod.has(Metric::CpuWaiting) || pod.has(Metric::CpuStalled));
        let throttled = is_net.then(|| pod.growth(Metric::ThrottledTime, step)).flatten();
        let growth = |metric| match (metric, throttled) {
            (Metric::CpuTime, _) if is_new => value(metric),
            (Metric::ThrottledPeriods, Some(_)) => Some(0.0),
            (Metric::CpuWaiting | Metric::CpuStalled, Some(throttled)) => {
                Some((pod.growth(metric, step)? - throttled).max(0.0))
            }
            (Metric::CpuWaiting | Metric::CpuStalled, None)
                if value(Metric::ThrottledTime).is_some() =>
            {
                None
            }
            _ => pod.growth(metric, step),
        };
        // After a reset or a long gap its counters go back to zero, which is a restart.
        if growth(Metric::CpuTime).is_none() && value(Metric::CpuTime).is_some() {
            self.counters = Counters::default();
        }
        let mut seconds = |it| self.counters.advance(it, step, growth(it), value(it).is_some());
        let cpu_time = seconds(Metric::CpuTime);
        let throttled_time = seconds(Metric::ThrottledTime).filter(|_| !is_net);
        let [cpu_pressure, memory_pressure, io_pressure] = [
            [Metric::CpuWaiting, Metric::CpuStalled],
            [Metric::MemoryWaiting, Metric::MemoryStalled],
            [Metric::IoWaiting, Metric::IoStalled],
        ]
        .map(|pair| {
            // Either stands in for the other, if the pod has no series of that at all.
            let has = |it| pod.has(it);
            let [some, full] = pair.map(&mut seconds);
            let full = if has(pair[1]) { full } else { some };
            if pair[1] == Metric::CpuStalled && full.is_some() && !has(pair[1]) {
                warnings.once_for_all("only waiting", ONLY_WAITING);
            }
            Some(Stall { some: if has(pair[0]) { some? } else { full? }, full })
        });
        let [throttled_periods, memory_limit_hits] =
            [Metric::ThrottledPeriods, Metric::MemoryLimitHits].map(|metric| {
                value(metric)?;
                let count = self.counters.counts.entry(metric).or_default();
                // Any part of an event must show, since it voids the pressure of its step.
                *count += growth(metric).unwrap_or(0.0).ceil();
                Some(*count as u64)
            });
        let [cycles, instructions, cache_misses] =
            [Metric::Cycles, Metric::Instructions, Metric::CacheMisses]
                .map(|metric| growth(metric).map(|count| count.round() as u64));
        let duration = Some(Nanos::from_secs(secs));
        let window =
            PerfWindow { time, duration, cycles, instructions, cache_misses, counted: None };
        let bytes = |metric| value(metric).map(|bytes| Bytes(bytes as u64));

        // kube-state-metrics may miss a scrape, which changes neither of these.
        let request = pod.facts.sum(Metric::Request, step);
        self.allocation = request.map(|cpus| Cpus((cpus * 1e6).round() / 1e6)).or(self.allocation);
        self.learn_class(pod, step);
        let reading = Reading {
            time: Some(time),
            allocation: self.allocation,
            cpu_time,
            throttled_time,
            throttled_periods,
            cpu_pressure,
            memory_pressure,
            memory_limit_hits,
            io_pressure: io_pressure.map(|stall| stall.some),
            memory: bytes(Metric::Rss).or_else(|| bytes(Metric::WorkingSet)),
            cache_occupancy: bytes(Metric::CacheOccupancy),
            perf: cycles.or(instructions).or(cache_misses).map(|_| window),
            ..Reading::default()
        };
        let rounded = |growth: f64| (growth / secs * 1e4).round() / 1e4;
        let traffic = growth(Metric::DiskBytes).map(|it| (DISK_BYTES.into(), rounded(it)));
        let throttling = throttled.map(|it| (OWN_THROTTLING.into(), rounded(it)));
        Observation {
            class: self.class,
            figures: traffic.into_iter().chain(throttling).collect(),
            ..Observation::new(id.clone(), reading)
        }
    }
}

/// Follows one node through its history, which may come in pieces.
#[derive(Default)]
pub(crate) struct Assembler {
    last_time: Option<f64>,
    pods: BTreeMap<ExecutorId, PodState>,
    node: Counters,
    cpus: Option<Cpus>,
}

impl Assembler {
    /// `cpus` is the node's size until a series gives it.
    pub(crate) fn new(cpus: Option<Cpus>) -> Self {
        Self { cpus, ..Self::default() }
    }

    /// Each `time` is later than the one before.
    pub(crate) fn scrape(
        &mut self,
        history: &NodeHistory,
        time: f64,
        warnings: &mut Warnings,
    ) -> Result<Scrape> {
        let from = self.last_time.replace(time).unwrap_or(f64::NEG_INFINITY);
        let step = Step { from, to: time, bridge: history.bridge };
        let node = self.read_node(&history.node, step);
        let mut scrape = Scrape {
            not_before: Some(time.into()),
            cpus: self.cpus,
            node,
            is_of_pods: true,
            ..Scrape::at(1)
        };
        let mut earlier = std::mem::take(&mut self.pods);
        let next = history.times.get(history.times.partition_point(|it| *it <= time));
        // When cAdvisor is first scraped, the pods that show are not new.
        let next = next.filter(|_| history.pods.values().any(|pod| pod.is_present(step)));
        let next = next.map(|&to| Step { from: time, to, ..step }).zip(self.cpus);
        for (id, pod) in &history.pods {
            let (state, observation) = if pod.is_present(step) {
                let mut state = earlier.remove(id).unwrap_or_default();
                let observation = state.observe(id, pod, step, warnings);
                (state, observation)
            } else if next.is_some_and(|(next, cpus)| pod.starts_in(next, cpus)) {
                PodState::before_start(id, pod, step)
            } else {
                continue;
            };
            // Short gaps are bridged already, so a pod that is missing has gone.
            let observation = Observation { grace_rounds: 0, ..observation };
            scrape.add(observation, 1).map_err(|error| Error::new(error.cause))?;
            self.pods.insert(id.clone(), state);
        }
        Ok(scrape)
    }

    fn read_node(&mut self, node: &Measures, step: Step) -> NodeReading {
        let value = |metric| node.sum(metric, step);
        let counted = node.get(Metric::NodeIdle).map(|idle| idle.values(step).count() as f64);
        let cpus = [value(Metric::Cpus).map(f64::round), counted]
            .into_iter()
            .flatten()
            .find(|it| *it > 0.0);
        self.cpus = cpus.map(Cpus).or(self.cpus);

        let growth = |metric| node.growth(metric, step);
        let rest = |part: f64| Some((self.cpus?.0 * (step.to - step.from) - part).max(0.0));
        let idle =
            growth(Metric::NodeIdle).map(|idle| idle + growth(Metric::NodeIowait).unwrap_or(0.0));
        // Stolen time cannot be lent out.
        let busy =
            growth(Metric::NodeBusy).map(|busy| busy + growth(Metric::NodeStolen).unwrap_or(0.0));
        let times = match (busy, idle) {
            (Some(busy), Some(idle)) => Some((busy, idle)),
            (None, Some(idle)) => rest(idle).zip(Some(idle)),
            (busy, None) => {
                growth(Metric::CpuTime).or(busy).and_then(|busy| Some((busy, rest(busy)?)))
            }
        };
        let has_value = self.cpus.is_some()
            && [Metric::NodeIdle, Metric::NodeBusy, Metric::CpuTime]
                .into_iter()
                .any(|it| value(it).is_some());
        let (busy, idle) = times.unzip();
        let [load1, load5, load15] = [Metric::Load1, Metric::Load5, Metric::Load15].map(value);
        let bytes = |metric| value(metric).map(|bytes| Bytes(bytes as u64));
        NodeReading {
            busy_time: self.node.advance(Metric::NodeBusy, step, busy, has_value),
            idle_time: self.node.advance(Metric::NodeIdle, step, idle, has_value),
            load: load1.zip(load5).zip(load15).map(|((one, five), fifteen)| [one, five, fifteen]),
            memory_total: bytes(Metric::MemoryTotal),
            memory_available: bytes(Metric::MemoryAvailable),
            ..NodeReading::default()
        }
    }
}
