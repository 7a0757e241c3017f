//! The one place where counters become rates.

use crate::model::{Nanos, NodeReading, Time};
use crate::pipeline::{
    Blueprint, Filter, Need, PerExecutor, Subject, Unit, Wiring, choice, filter_fn, settings,
};

choice! {
    /// A counter of time that readings carry.
    #[non_exhaustive]
    pub enum Counter {
        /// User and system CPU time.
        CpuTime = "cpu_time",
        /// Time held back by a quota.
        ThrottledTime = "throttled_time",
        /// Time in which some task waited for a CPU.
        CpuPressure = "cpu_pressure",
        /// Time in which some task waited for memory.
        MemoryPressure = "memory_pressure",
        /// Time that threads spent queueing for a CPU.
        RunQueueWait = "run_queue_wait",
    }
}

settings! {
    /// Turns a counter into its growth per second. A first sample, a counter that went back and a
    /// repeated timestamp give no value. Built-in rates such as `cpu_usage` are this filter.
    pub struct Cumulative(
        /// The counter.
        input: Counter,
    ) {}
}

impl Blueprint<dyn Filter> for Cumulative {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let (need, unit) = match self.input {
            Counter::CpuTime => (Need::CpuTime, Unit::Cpus),
            Counter::ThrottledTime => (Need::Throttling, Unit::SecondsPerSecond),
            Counter::CpuPressure => (Need::CpuPressure, Unit::Share),
            Counter::MemoryPressure => (Need::MemoryPressure, Unit::Share),
            Counter::RunQueueWait => (Need::RunQueue, Unit::SecondsPerSecond),
        };
        wiring.need(need, unit);
        rate(self.input)
    }
}

/// The last good value of one counter.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Meter(Option<(Time, Nanos)>);

impl Meter {
    /// Seconds counted per second since the last good value. A failed read keeps that value, so
    /// the next rate is the true mean over the gap.
    #[inline]
    pub(super) fn rate(&mut self, time: Option<Time>, count: Option<Nanos>) -> Option<f64> {
        let (time, count) = (time?, count?);
        if self.0.is_some_and(|(last, _)| last == time) {
            return None;
        }
        let (last_time, last_count) = self.0.replace((time, count))?;
        let grown = count.0.checked_sub(last_count.0)?;
        (time > last_time).then(|| grown as f64 / (time.micros_since(last_time) * 1e3))
    }
}

pub(in crate::pipeline) fn rate(counter: Counter) -> Box<dyn Filter> {
    let mut meters = PerExecutor::default();
    filter_fn(move |frame, out| {
        for (subject, reading) in frame.readings() {
            let count = match counter {
                Counter::CpuTime => reading.cpu_time,
                Counter::ThrottledTime => reading.throttled_time,
                Counter::CpuPressure => reading.cpu_pressure.map(|stall| stall.some),
                Counter::MemoryPressure => reading.memory_pressure.map(|stall| stall.some),
                Counter::RunQueueWait => reading.run_queue.map(|queue| queue.wait),
            };
            out.set(subject, meters.entry(subject, Meter::default).rate(reading.time, count));
        }
    })
}

/// The node's CPU use, as the busy share of busy and idle time. Counters that stand still, which
/// a live node's cannot, then give no value instead of an idle node.
#[derive(Default)]
struct NodeUsage {
    busy: Meter,
    idle: Meter,
    iowait: Meter,
    idle_without_iowait: Meter,
    stolen: Meter,
}

impl NodeUsage {
    fn next(&mut self, now: Time, node: &NodeReading) -> Option<f64> {
        let rate = |meter: &mut Meter, count| meter.rate(Some(now), count);
        let (busy, idle) =
            (rate(&mut self.busy, node.busy_time), rate(&mut self.idle, node.idle_time));
        let iowait = rate(&mut self.iowait, node.iowait_time);
        let stolen = rate(&mut self.stolen, node.stolen_time);
        let rest =
            node.idle_time.zip(node.iowait_time).and_then(|(all, io)| all.0.checked_sub(io.0));
        let rest = rate(&mut self.idle_without_iowait, rest.map(Nanos));
        let (busy, cpus) = (busy?, node.cpus?.0);
        // A counter that runs backwards, or faster than all CPUs could make it, is left out.
        let is_possible = |rate: &f64| *rate <= 2.0 * cpus.max(busy + rest.unwrap_or(0.0));
        // Stolen time cannot be lent out.
        let used = busy + stolen.filter(is_possible).unwrap_or(0.0);
        let idle = match node.iowait_time.is_none() || iowait.is_some_and(|it| is_possible(&it)) {
            true => idle?,
            // What the kernel takes back from I/O wait, it may have added to the rest.
            false => rest?.min(cpus - used).max(0.0),
        };
        Some(used / (used + idle) * cpus)
    }
}

pub(in crate::pipeline) fn node_usage() -> Box<dyn Filter> {
    let mut usage = NodeUsage::default();
    filter_fn(move |frame, out| {
        if let Some(node) = &frame.sample.node {
            out.set(Subject::NODE, usage.next(frame.now(), node));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(points: &[(f64, Option<f64>)]) -> Vec<Option<f64>> {
        let mut meter = Meter::default();
        let rate = |&(time, count): &(f64, Option<f64>)| {
            meter.rate(Some(time.into()), count.map(Nanos::from_secs))
        };
        points.iter().map(rate).collect()
    }

    #[test]
    fn a_first_sample_is_not_a_delta() {
        assert_eq!(rates(&[(10.0, Some(500.0)), (12.0, Some(508.0))]), [None, Some(4.0)]);
    }

    #[test]
    fn a_reset_counter_gives_no_value_and_starts_again() {
        let points = [(0.0, Some(50.0)), (1.0, Some(1.0)), (2.0, Some(3.0))];
        assert_eq!(rates(&points), [None, None, Some(2.0)]);
    }

    #[test]
    fn a_repeated_or_earlier_timestamp_is_not_idleness() {
        let points = [(5.0, Some(1.0)), (5.0, Some(1.0)), (3.0, Some(2.0)), (4.0, Some(3.0))];
        assert_eq!(rates(&points), [None, None, None, Some(1.0)]);
    }

    #[test]
    fn the_rate_after_a_failed_read_spans_the_gap() {
        let points = [(0.0, Some(0.0)), (1.0, None), (2.0, Some(8.0))];
        assert_eq!(rates(&points), [None, None, Some(4.0)]);
    }
}
