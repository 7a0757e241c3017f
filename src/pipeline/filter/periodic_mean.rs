//! The mean over a window, worked out once in a period.

use std::collections::VecDeque;
use std::time::Duration;

use crate::pipeline::{Blueprint, Filter, PerExecutor, SignalName, Wiring, filter_fn, settings};

/// Bounds the memory that a window takes.
const MOST_PERIODS: u128 = 1000;

settings! {
    /// Once in each period, gives the mean of the values of the last `window`, as a monitor that
    /// reports now and then does. All executors share the same periods. Where values are further apart
    /// than the window is long, the latest one of the period stands in.
    pub struct PeriodicMean(
        /// The signal to average.
        input: SignalName,
    ) {
        /// The period.
        every: Duration = Duration::from_secs(60),
        /// The time that a mean covers. One longer than `every` is rounded up to whole periods.
        window: Duration = Duration::from_secs(60),
        /// Whether a mean is repeated until the next. If not, there is no value in between.
        repeat: bool = false,
    }
}

impl Blueprint<dyn Filter> for PeriodicMean {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        wiring.reject_zero("every", self.every);
        wiring.reject_zero("window", self.window);
        let periods = self.window.as_nanos().div_ceil(self.every.as_nanos().max(1));
        if periods > MOST_PERIODS && !self.every.is_zero() {
            let message = format_args!("`window` must be at most {MOST_PERIODS} times `every`");
            wiring.reject("window", message);
        }
        let input = wiring.signal("input", self.input);
        wiring.metadata.interval = if self.repeat { Duration::ZERO } else { self.every };
        let [every, window] = [self.every, self.window].map(|span| span.as_secs_f64());
        let schedule = Schedule { every, window, periods: periods as usize };
        let mut origin = None;
        let mut histories: PerExecutor<History> = PerExecutor::default();
        filter_fn(move |frame, out| {
            let now = frame.now().secs_since(*origin.get_or_insert(frame.now()));
            out.fill(frame.updated(input), |subject| {
                let history = histories.entry(subject, || History::new(&schedule, now));
                let is_new = history.take(&schedule, now, frame.value(input, subject));
                history.mean.filter(|_| is_new || self.repeat)
            });
        })
    }
}

/// Its times are seconds, counted from the first sample.
struct Schedule {
    every: f64,
    window: f64,
    /// The periods that a window reaches into.
    periods: usize,
}

impl Schedule {
    fn end_after(&self, time: f64) -> f64 {
        (libm::floor(time / self.every) + 1.0) * self.every
    }
}

#[derive(Clone, Copy, Default)]
struct Total {
    sum: f64,
    count: f64,
}

#[derive(Default)]
struct History {
    read_at: f64,
    period_ends: f64,
    open: Total,
    /// The latest value of this period that came before its window.
    early: Option<f64>,
    /// Past periods, and when each ended.
    closed: VecDeque<(f64, Total)>,
    mean: Option<f64>,
}

impl History {
    fn new(schedule: &Schedule, now: f64) -> Self {
        let closed = VecDeque::with_capacity(schedule.periods);
        Self { read_at: now, period_ends: schedule.end_after(now), closed, ..Self::default() }
    }

    /// Returns whether this reading ends a period.
    fn take(&mut self, schedule: &Schedule, now: f64, value: Option<f64>) -> bool {
        let step = now - std::mem::replace(&mut self.read_at, now);
        // The reading nearest to a period's end closes it, so that jitter skips no period.
        let leeway = step.min(schedule.every) / 2.0;
        match value {
            Some(value) if now - leeway > self.period_ends - schedule.window => {
                self.open = Total { sum: self.open.sum + value, count: self.open.count + 1.0 };
            }
            _ => self.early = value.or(self.early),
        }
        if now + leeway < self.period_ends {
            return false;
        }
        self.period_ends = schedule.end_after(now + leeway);
        let ended = self.period_ends - schedule.every;
        let reach = (schedule.periods as f64 - 0.5) * schedule.every;
        self.closed.retain(|(end, _)| ended - end < reach);
        self.closed.push_back((ended, std::mem::take(&mut self.open)));
        let totals = || self.closed.iter().map(|(_, total)| total);
        let count: f64 = totals().map(|total| total.count).sum();
        let mean = (count > 0.0).then(|| totals().map(|total| total.sum).sum::<f64>() / count);
        self.mean = mean.or(self.early.take());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    fn mean(window: u64, every: u64) -> PeriodicMean {
        PeriodicMean::new("x").window(Duration::from_secs(window)).every(Duration::from_secs(every))
    }

    /// The index and the value of each output, for inputs of a period and a value.
    fn outputs(filter: PeriodicMean, inputs: impl Iterator<Item = (f64, f64)>) -> Vec<(i32, f64)> {
        let (mut node, web) = Node::with_filter(filter);
        let output = |(index, (period, x))| {
            Some((index, node.every(period).set(web, x).step().value(web, "out")?))
        };
        (0..).zip(inputs).filter_map(output).collect()
    }

    fn ramp(seconds: u32) -> impl Iterator<Item = (f64, f64)> {
        (0..=seconds).map(|second| (1.0, f64::from(second)))
    }

    #[test]
    fn a_short_window_sees_only_the_end_of_each_period() {
        assert_eq!(outputs(mean(10, 60), ramp(130)), [(60, 55.5), (120, 115.5)]);
    }

    #[test]
    fn a_long_window_spans_periods_and_can_be_repeated() {
        let means = [(2, 1.0), (3, 1.0), (4, 2.0), (5, 2.0), (6, 4.5)];
        assert_eq!(outputs(mean(4, 2).repeat(true), ramp(6)), means);
    }

    #[test]
    fn samples_a_period_apart_each_give_a_value_despite_jitter() {
        let inputs = [(60.0, 0.0), (59.9, 1.0), (60.2, 2.0), (59.8, 3.0)];
        assert_eq!(outputs(mean(10, 60), inputs.into_iter()), [(1, 1.0), (2, 2.0), (3, 3.0)]);
    }

    #[test]
    fn a_slow_signal_stands_in_once_and_an_empty_period_gives_nothing() {
        let inputs = ramp(130).map(|(period, x)| (period, if x == 20.0 { x } else { f64::NAN }));
        assert_eq!(outputs(mean(10, 60), inputs), [(60, 20.0)]);
    }
}
