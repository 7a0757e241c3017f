//! Time that an executor lost to others, with what it does to itself left out.

use std::collections::VecDeque;

use super::cumulative::Meter;
use crate::model::{CpuWait, Nanos, Reading, RunQueue, Time};
use crate::pipeline::{Filter, PerExecutor, filter_fn};

/// The kernel's longest quota period.
const LONGEST_PERIOD_SECS: f64 = 1.0;
/// A container that no reading has had for this long has gone.
const FORGOTTEN_SECS: f64 = 60.0;
/// No pod has more, and a damaged recording must not cost their square.
const MOST_CONTAINERS: usize = 256;

/// Keeps values back until it is known that no quota caused them.
#[derive(Default)]
struct Unconfirmed<T> {
    throttled: (Option<Nanos>, Option<u64>),
    /// With the ends of their intervals.
    values: VecDeque<(Time, T)>,
}

impl<T> Unconfirmed<T> {
    /// `throttles` is a container's own counter, if it has one.
    fn next(&mut self, reading: &Reading, throttles: Option<u64>, value: Option<T>) -> Option<T> {
        let time = reading.time?;
        let throttled = match throttles {
            Some(_) => (None, throttles),
            None => (reading.throttled_time, reading.throttled_periods),
        };
        if std::mem::replace(&mut self.throttled, throttled) != throttled {
            self.values.clear();
            return None;
        }
        // The kernel counts a throttle at the end of the period, well after its stall shows.
        let Some(period @ Nanos(1..)) = reading.quota_period else {
            self.values.clear();
            return value;
        };
        let period = period.as_secs().min(LONGEST_PERIOD_SECS);
        reading.throttled_time?;
        if self.values.back().is_some_and(|&(end, _)| end > time) {
            self.values.clear();
        }
        self.values.extend(value.map(|value| (time, value)));
        let is_confirmed = |(end, _): &mut (Time, T)| time.secs_since(*end) >= period;
        std::iter::from_fn(|| self.values.pop_front_if(is_confirmed)).last().map(|(_, value)| value)
    }
}

#[derive(Default)]
struct ContainerHistory {
    container: u64,
    seen: Time,
    run: Meter,
    denied: Meter,
    unconfirmed: Unconfirmed<(f64, f64)>,
}

#[derive(Default)]
struct CpuHistory {
    containers: Vec<ContainerHistory>,
    full: Meter,
    run: Meter,
    wait: Meter,
    unconfirmed: Unconfirmed<f64>,
}

impl CpuHistory {
    fn next(&mut self, reading: &Reading) -> Option<f64> {
        let time = reading.time?;
        if !reading.cpu_waits.is_empty() {
            return self.share_of_demand(time, reading);
        }
        // `full` counts only time in which none of the group's tasks ran on that CPU, so threads
        // that queue behind each other do not show in it.
        let full = reading.cpu_pressure.and_then(|pressure| pressure.full);
        let pressure = self.full.rate(Some(time), full);
        let queueing = reading.run_queue.and_then(|queue| self.queueing(time, queue));
        // A source that tells of demand leaves it out only when it has no news.
        let stall =
            if full.is_some() { pressure } else { queueing.filter(|_| self.containers.is_empty()) };
        self.unconfirmed.next(reading, None, stall.map(|stall| stall.min(1.0)))
    }

    /// Over the containers that no quota has held back.
    fn share_of_demand(&mut self, time: Time, reading: &Reading) -> Option<f64> {
        self.containers.retain(|it| time.secs_since(it.seen) < FORGOTTEN_SECS);
        let (mut run, mut denied, mut is_whole) = (0.0, 0.0, true);
        for wait in reading.cpu_waits.iter().take(MOST_CONTAINERS) {
            let known = self.containers.iter().position(|it| it.container == wait.container);
            let index = known.unwrap_or_else(|| {
                // Most have one.
                self.containers.reserve_exact(1);
                self.containers
                    .push(ContainerHistory { container: wait.container, ..Default::default() });
                self.containers.len() - 1
            });
            let own = &mut self.containers[index];
            own.seen = time;
            let rates = (own.run.rate(Some(time), Some(wait.run)))
                .zip(own.denied.rate(Some(time), Some(wait.denied)));
            match own.unconfirmed.next(reading, wait.throttles, rates) {
                Some(rates) => (run, denied) = (run + rates.0, denied + rates.1),
                None => is_whole = false,
            }
        }
        // Those that rest say nothing of one that is at its quota.
        (is_whole || run + denied > 0.0).then(|| CpuWait::share(run, denied))
    }

    /// The wait of a mean thread, less the most that its own siblings could have caused: while one
    /// runs, at most all that have no CPU of their own wait.
    fn queueing(&mut self, time: Time, queue: RunQueue) -> Option<f64> {
        let run = self.run.rate(Some(time), Some(queue.run));
        let wait = self.wait.rate(Some(time), Some(queue.wait));
        let threads = f64::from(queue.active_threads.max(1));
        let crowding = (threads / f64::from(queue.cpus_allowed.max(1)) - 1.0).max(0.0);
        Some((wait? - run? * crowding).max(0.0) / threads)
    }
}

/// The built-in signal `cpu_stall`.
pub(in crate::pipeline) fn cpu_stall() -> Box<dyn Filter> {
    let mut histories = PerExecutor::default();
    filter_fn(move |frame, out| {
        for (subject, reading) in frame.readings() {
            out.set(subject, histories.entry(subject, CpuHistory::default).next(reading));
        }
    })
}

/// The rate of a counter of harm from a lack of memory, where that is not the executor's own limit's doing.
fn short_of_memory(
    count: impl Fn(&Reading) -> Option<Nanos> + Send + 'static,
    in_unit: impl Fn(f64) -> f64 + Send + 'static,
) -> Box<dyn Filter> {
    let mut histories: PerExecutor<(Meter, Option<u64>)> = PerExecutor::default();
    filter_fn(move |frame, out| {
        for (subject, reading) in frame.readings() {
            let rate = count(reading).and_then(|count| {
                let (meter, hits) = histories.entry(subject, Default::default);
                let at_own_limit =
                    std::mem::replace(hits, reading.memory_limit_hits) != reading.memory_limit_hits;
                meter.rate(reading.time, Some(count)).filter(|_| !at_own_limit)
            });
            out.set(subject, rate.map(&in_unit));
        }
    })
}

/// The built-in signal `memory_stall`.
pub(in crate::pipeline) fn memory_stall() -> Box<dyn Filter> {
    short_of_memory(|reading| Some(reading.memory_pressure?.some), |stall| stall.min(1.0))
}

/// The built-in signal `refaults`. A meter counts billionths.
pub(in crate::pipeline) fn refaults() -> Box<dyn Filter> {
    short_of_memory(|reading| Some(Nanos(reading.refaulted?.0)), |rate| rate * 1e9)
}

/// The built-in signal `io_stall`.
pub(in crate::pipeline) fn io_stall() -> Box<dyn Filter> {
    let mut meters: PerExecutor<Meter> = PerExecutor::default();
    filter_fn(move |frame, out| {
        for (subject, reading) in frame.readings() {
            let rate =
                |count| meters.entry(subject, Meter::default).rate(reading.time, Some(count));
            out.set(subject, reading.io_pressure.and_then(rate).map(|stall| stall.min(1.0)));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Slot, Stall};
    use crate::pipeline::filter::Valve;
    use crate::pipeline::testing::Node;

    fn millis(count: u64) -> Nanos {
        Nanos(count * 1_000_000)
    }

    /// Readings 50 ms apart, from totals of full stall and of throttled time in milliseconds.
    fn stalls(period: Option<u64>, totals: &[(u64, u64)]) -> Vec<Option<f64>> {
        let mut history = CpuHistory::default();
        let stall = |(step, &(full, throttled)): (usize, &(u64, u64))| {
            let mut reading = Reading::new(Slot(0), Time::from_secs(step as f64 * 0.05));
            reading.cpu_pressure =
                Some(Stall { some: millis(step as u64 * 50), full: Some(millis(full)) });
            reading.throttled_time = Some(millis(throttled));
            reading.quota_period = period.map(millis);
            history.next(&reading)
        };
        totals.iter().enumerate().map(stall).collect()
    }

    #[test]
    fn threads_waiting_for_each_other_are_not_a_stall() {
        assert_eq!(stalls(None, &[(0, 0), (0, 0), (10, 0)]), [None, Some(0.0), Some(0.2)]);
    }

    #[test]
    fn a_throttle_that_the_kernel_has_not_counted_yet_is_not_a_stall() {
        let totals = [(0, 0), (40, 0), (90, 90), (130, 90), (180, 180)];
        assert_eq!(stalls(Some(100), &totals), [None; 5]);
    }

    #[test]
    fn under_a_quota_that_is_not_reached_the_stall_shows_one_period_late() {
        let totals = [(0, 0), (10, 0), (30, 0), (50, 0), (70, 0)];
        assert_eq!(stalls(Some(100), &totals), [None, None, None, Some(0.2), Some(0.4)]);
    }

    /// Readings 100 ms apart. Each container has its milliseconds run and denied in each, and whether it is throttled.
    fn shares(containers: &[(u64, u64, bool)]) -> Option<f64> {
        let mut history = CpuHistory::default();
        let share = |step: u64| {
            let mut reading = Reading::new(Slot(0), Time::from_secs(step as f64 / 10.0));
            (reading.throttled_time, reading.quota_period) = (Some(millis(step)), Some(millis(50)));
            let wait =
                |(container, &(run, denied, is_throttled)): (u64, &(u64, u64, bool))| CpuWait {
                    container,
                    run: millis(step * run),
                    denied: millis(step * denied),
                    throttles: Some(step * u64::from(is_throttled)),
                };
            reading.cpu_waits = (1..).zip(containers).map(wait).collect();
            history.next(&reading)
        };
        (0..5).map(share).last().flatten()
    }

    #[test]
    fn the_stall_is_a_share_of_the_demand_whatever_its_size_above_the_least() {
        let sizes = [(60, 20), (7500, 2500), (3, 1)];
        assert_eq!(
            sizes.map(|(run, denied)| shares(&[(run, denied, false)])),
            [0.25, 0.25, 0.02].map(Some)
        );
    }

    #[test]
    fn a_container_at_its_own_quota_hides_only_itself() {
        assert_eq!(shares(&[(20, 80, true), (50, 50, false)]), Some(0.5));
        assert_eq!(shares(&[(20, 80, true), (50, 0, false)]), Some(0.0));
        assert_eq!(shares(&[(20, 80, true), (0, 0, false)]), None);
    }

    fn queueing(threads: u32, run: u64, wait: u64) -> Option<f64> {
        let mut history = CpuHistory::default();
        let mut at = |second: f64, run, wait| {
            let mut reading = Reading::new(Slot(0), Time::from_secs(second));
            let (run, wait) = (millis(run), millis(wait));
            reading.run_queue =
                Some(RunQueue { run, wait, active_threads: threads, cpus_allowed: 1 });
            history.next(&reading)
        };
        at(0.0, 0, 0);
        at(1.0, run, wait)
    }

    #[test]
    fn without_pressure_files_run_queue_wait_stands_in_less_the_groups_own_crowding() {
        assert_eq!(queueing(1, 500, 500), Some(0.5));
        assert_eq!(queueing(4, 1000, 3000), Some(0.0));
        assert_eq!(queueing(4, 500, 3500), Some(0.5));
    }

    #[test]
    fn memory_stall_at_the_executors_own_limit_is_no_value() {
        let (mut node, web) = Node::with_filter(Valve::new("memory_stall"));
        let stalls = [(0, 0), (300, 0), (600, 9)].map(|(some, hits)| {
            node.reading(web).memory_pressure = Some(Stall { some: millis(some), full: None });
            node.reading(web).memory_limit_hits = Some(hits);
            node.step().value(web, "out")
        });
        assert_eq!(stalls, [None, Some(0.3), None]);
    }
}
