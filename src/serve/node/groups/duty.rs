//! A throttle made of stopping and continuing.

use std::time::{Duration, Instant};

use crate::model::{Cpus, Nanos};

pub(super) const PERIOD: Duration = Duration::from_millis(100);
/// As under a cgroup's least quota, so that signals are still handled.
const LEAST_CAP: f64 = 0.01;
/// An overrun is paid back for at most this long.
const LONGEST_DEBT_SECS: f64 = 2.0;
/// How much of the highest recent demand is remembered a period later.
const DEMAND_MEMORY: f64 = 0.7;

/// In each period the processes run for as long as their credit of CPU time should last. What they
/// really used is charged afterwards, so the mean holds however many threads they have.
#[derive(Debug)]
pub(super) struct DutyCycle {
    cap: f64,
    /// CPU seconds.
    credit: f64,
    /// The CPUs that they use while they run.
    demand: f64,
    period_start: Instant,
    used_at_start: Nanos,
    slice: Duration,
    stopped_at: Option<Instant>,
}

impl DutyCycle {
    /// It starts with the processes running. `used` is their CPU time so far.
    pub(super) fn new(cap: Cpus, now: Instant, used: Nanos) -> Self {
        let cap = cap.0.max(LEAST_CAP);
        let credit = cap * PERIOD.as_secs_f64();
        Self {
            cap,
            credit,
            demand: 1.0,
            period_start: now,
            used_at_start: used,
            slice: slice(credit, 1.0),
            stopped_at: None,
        }
    }

    pub(super) fn set_cap(&mut self, cap: Cpus) {
        self.cap = cap.0.max(LEAST_CAP);
    }

    pub(super) fn may_run(&self) -> bool {
        self.stopped_at.is_none()
    }

    pub(super) fn next_deadline(&self) -> Instant {
        self.period_start + if self.may_run() { self.slice } else { PERIOD }
    }

    /// Ends the slice or the period, whichever is due.
    pub(super) fn advance(&mut self, now: Instant, used: Nanos) {
        let elapsed = now.duration_since(self.period_start);
        if elapsed < PERIOD {
            self.stopped_at.get_or_insert(now);
            return;
        }
        let spent = Nanos(used.0.saturating_sub(self.used_at_start.0)).as_secs();
        let ran = self.stopped_at.unwrap_or(now).duration_since(self.period_start).as_secs_f64();
        if ran > 0.0 {
            self.demand = (spent / ran).max(self.demand * DEMAND_MEMORY);
        }
        let credit = self.credit + self.cap * elapsed.as_secs_f64() - spent;
        self.credit =
            credit.max(-self.cap * LONGEST_DEBT_SECS).min(self.cap * PERIOD.as_secs_f64());
        (self.period_start, self.used_at_start) = (now, used);
        self.slice = slice(self.credit, self.demand);
        self.stopped_at = self.slice.is_zero().then_some(now);
    }
}

/// How long a credit lasts at this demand, within one period.
fn slice(credit: f64, demand: f64) -> Duration {
    Duration::try_from_secs_f64(credit.max(0.0) / demand).unwrap_or(PERIOD).min(PERIOD)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean CPU use and the share of the time stopped, with a timer that is always 1 ms late.
    fn outcome(cap: f64, demand: f64) -> (f64, f64) {
        let start = Instant::now();
        let (mut now, mut ran) = (start, 0.0);
        let mut cycle = DutyCycle::new(Cpus(cap), now, Nanos(0));
        while now - start < Duration::from_secs(60) {
            let next = cycle.next_deadline().max(now) + Duration::from_millis(1);
            ran += if cycle.may_run() { (next - now).as_secs_f64() } else { 0.0 };
            now = next;
            cycle.advance(now, Nanos::from_secs(ran * demand));
        }
        let share = ran / (now - start).as_secs_f64();
        (share * demand, 1.0 - share)
    }

    #[test]
    fn the_mean_use_is_the_cap_however_many_threads_are_busy() {
        for (cap, demand) in [(0.5, 1.0), (0.5, 8.0), (0.01, 2.0), (3.0, 4.0)] {
            let (used, _) = outcome(cap, demand);
            assert!((used / cap - 1.0).abs() < 0.05, "{used} under a cap of {cap}");
        }
    }

    #[test]
    fn work_that_stays_under_its_cap_is_hardly_stopped() {
        assert!(outcome(0.5, 0.2).1 < 0.01);
        assert!(outcome(0.5, 0.0).1 < 0.01);
    }
}
