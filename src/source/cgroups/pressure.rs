//! Reads a cgroup's pressure without erasing it.
//!
//! Any read of one of them closes a period for all three, and for every reader. The kernel weighs each
//! CPU by the cgroup's non-idle time there, in whole clock ticks, so a period with less than a tick
//! on every CPU loses its pressure for good. Its own periods last 2 s.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_getres};

use crate::linux::{DescriptorBudget, HotFile, Queueing, parse};
use crate::model::{Nanos, Stall, Time};

/// Less waiting than this share needs no explanation.
pub(super) const NEGLIGIBLE: f64 = 0.02;
const KERNEL_PERIOD_SECS: f64 = 2.0;
/// A read that splits one of the kernel's periods can cost a tick, which is little among so many.
const TICKS_FOR_A_SPLIT: f64 = 10.0;
/// Between two of ours there must be a tick, with room for error.
const TICKS_FOR_A_READ: f64 = 2.0;
/// Whatever it costs, one in ten of the kernel's periods may be split, and so many such reads saved up.
const SPARE_EVERY: Duration = Duration::from_secs(20);
const MOST_SPARE: u32 = 3;

static TICK_SECS: LazyLock<f64> =
    LazyLock::new(|| clock_getres(ClockId::MonotonicCoarse).tv_nsec.max(1_000_000) as f64 / 1e9);

#[derive(Debug, Default)]
pub(super) struct PressureGate {
    last_read: Time,
    /// The seconds since then for which the mean CPU has been wanted.
    demand: f64,
    /// The share of the time that was stalled, as last read. That time was not idle either.
    pub(super) stalled: f64,
    /// Spare reads have been saved since then.
    saved_since: Time,
}

impl PressureGate {
    /// Takes nanoseconds of demand, which were spread over at most so many CPUs.
    pub(super) fn note(&mut self, demand: f64, cpus: usize) {
        self.demand += demand / 1e9 / cpus.max(1) as f64;
    }

    /// Whether to read now. If so, it gives the seconds since the last time.
    pub(super) fn pass(&mut self, now: Time, is_urgent: bool) -> Option<f64> {
        let secs = now.secs_since(self.last_read);
        let ticks = self.demand.max(self.stalled * secs) / *TICK_SECS;
        if ticks
            < (TICKS_FOR_A_SPLIT * secs / KERNEL_PERIOD_SECS)
                .clamp(TICKS_FOR_A_READ, TICKS_FOR_A_SPLIT)
        {
            let saved = now.since(self.saved_since).min(SPARE_EVERY * MOST_SPARE);
            let is_due =
                saved == SPARE_EVERY * MOST_SPARE && now.since(self.last_read) >= SPARE_EVERY;
            let rest = saved.checked_sub(SPARE_EVERY).filter(|_| is_urgent || is_due)?;
            self.saved_since = Time::from_secs(now.as_secs() - rest.as_secs_f64());
        }
        (self.last_read, self.demand) = (now, 0.0);
        Some(secs)
    }
}

/// What a cgroup's CPU pressure adds to what its threads tell.
#[derive(Debug, Default)]
pub(super) struct CpuPressure {
    file: Option<HotFile>,
    gate: PressureGate,
    last: Option<Stall>,
    /// The nanoseconds that the threads have waited since then.
    waited: f64,
    /// The rest is of the time between the last two reads. This is their wait for each second.
    wait_rate: f64,
    /// The share of the time in which it waited and none of its threads ran, as a mean over CPUs.
    pub(super) stalled: f64,
    /// That as a share of the time in which it waited at all. It stands while nothing waits.
    pub(super) by_others: Option<f64>,
}

impl CpuPressure {
    pub(super) fn of(cgroup: Option<PathBuf>) -> Self {
        const FILE: &str = "cpu.pressure";
        let cgroup = cgroup.filter(|path| path.join(FILE).exists());
        Self { file: cgroup.map(|path| HotFile::modest(path.into(), FILE)), ..Self::default() }
    }

    pub(super) fn note(&mut self, queueing: Queueing) {
        self.waited += queueing.wait;
        self.gate.note(queueing.demand(), queueing.cpus);
    }

    /// Whether so much waiting may have another cause than what was last read.
    pub(super) fn is_news(&self, wait_rate: f64) -> bool {
        self.by_others.is_none() || wait_rate > 1.5 * self.wait_rate
    }

    /// The share of the time stalled, if the threads have shown far less, though a mean over CPUs cannot
    /// exceed their sum. Those that wait are then short-lived, not followed, or still without a CPU.
    pub(super) fn unexplained(&self) -> Option<f64> {
        Some(self.stalled).filter(|stalled| *stalled > NEGLIGIBLE.max(2.0 * self.wait_rate))
    }

    /// If it has news, it gives the seconds that they cover.
    pub(super) fn read(
        &mut self,
        budget: &DescriptorBudget,
        now: Time,
        is_urgent: bool,
    ) -> Option<f64> {
        let (file, secs) = (self.file.as_mut()?, self.gate.pass(now, is_urgent)?);
        let stall = file.read(budget, &mut [0; 256]).and_then(parse::pressure);
        (self.wait_rate, self.stalled) = (std::mem::take(&mut self.waited) / 1e9 / secs, 0.0);
        let (stall, before) = stall.zip(std::mem::replace(&mut self.last, stall))?;
        let some = Nanos(stall.some.0.checked_sub(before.some.0)?).as_secs();
        let full = Nanos(stall.full?.0.checked_sub(before.full?.0)?).as_secs();
        (self.gate.stalled, self.stalled) = (some / secs, (full / secs).min(1.0));
        if some > 0.0 {
            self.by_others = Some(full / some);
        }
        Some(secs)
    }
}

/// The share of the time by which one total of a pressure file has grown.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StallRate {
    last: Option<(Time, Nanos)>,
    pub(super) share: f64,
}

impl StallRate {
    pub(super) fn take(&mut self, now: Time, total: Option<Nanos>) {
        let Some(total) = total else { return };
        if let Some((then, before)) = self.last.replace((now, total)).filter(|last| last.0 < now) {
            self.share = Nanos(total.0.saturating_sub(before.0)).as_secs() / now.secs_since(then);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reads in 200 s of asking every 40 ms, with a demand of so many ticks a second on each CPU.
    fn reads(ticks: f64, stalled: f64, is_urgent: bool) -> usize {
        let mut gate = PressureGate::default();
        let mut passes = |step: u32| {
            gate.note(64.0 * 0.04 * ticks * *TICK_SECS * 1e9, 64);
            gate.stalled = stalled;
            gate.pass(Time::from_secs(1000.0 + f64::from(step) * 0.04), is_urgent).is_some()
        };
        (0..5000).filter(|&step| passes(step)).count()
    }

    #[test]
    fn a_busy_or_stalled_cgroup_is_read_at_will() {
        assert_eq!([reads(100.0, 0.0, false), reads(0.0, 0.9, false)], [5000; 2]);
    }

    #[test]
    fn a_light_one_is_read_once_in_ten_ticks_of_demand() {
        assert!((59..=61).contains(&reads(3.0, 0.0, false)));
    }

    #[test]
    fn a_tenth_of_the_kernels_periods_are_split_however_urgent_it_is() {
        assert_eq!([reads(0.0, 0.0, false), reads(0.0, 0.0, true)], [10, 12]);
    }
}
