//! Counters of its own for a cgroup, or for threads and their offspring.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::Path;

use perf_event::Builder;
use perf_event::events::Hardware;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{Event, online_cpus, window};
use crate::linux::descriptors;
use crate::model::{CpuSet, Nanos, PerfWindow, Time};

/// Whether `event` can be counted for cgroups of the hierarchy at `mount`.
pub(crate) fn try_event(event: Event, mount: &Path) -> io::Result<()> {
    let first = online_cpus()?.iter().take(1).collect();
    Counters::start(mount, &[event], first, Time::default()).map(drop)
}

/// Whether `event` can be counted for this user's processes.
pub(crate) fn try_event_on_self(event: Event) -> io::Result<()> {
    Counter::open(Builder::new(), event).map(drop)
}

/// What one counter read as: its count, and the time that it was wanted and that it really ran.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Raw {
    count: u64,
    enabled: u64,
    running: u64,
}

impl Raw {
    fn since(self, earlier: Raw) -> Option<Raw> {
        Some(Raw {
            count: self.count.checked_sub(earlier.count)?,
            enabled: self.enabled.checked_sub(earlier.enabled)?,
            running: self.running.checked_sub(earlier.running)?,
        })
    }
}

#[derive(Debug)]
struct Counter {
    file: File,
    last: Option<Raw>,
}

impl Counter {
    fn open(target: Builder<'_>, event: Event) -> io::Result<Self> {
        let mut builder = target.kind(match event {
            Event::Cycles => Hardware::CPU_CYCLES,
            Event::Instructions => Hardware::INSTRUCTIONS,
            Event::CacheMisses => Hardware::CACHE_MISSES,
        });

        builder.enabled(true);
        // The crate leaves close-on-exec off, so no program may start until it is set.
        let _no_launch = descriptors::inheritance_lock();
        let descriptor = builder.build()?.into_raw_fd();
        #[allow(unsafe_code)]
        // SAFETY: `into_raw_fd` has just given up the only ownership of this open descriptor.
        let file = unsafe { File::from_raw_fd(descriptor) };
        fcntl_setfd(&file, FdFlags::CLOEXEC)?;
        Ok(Self { file, last: Some(Raw::default()) })
    }

    /// The crate's own read asserts that running time is at most enabled time, which is not always so.
    fn read_difference(&mut self) -> Option<Raw> {
        let mut words = [[0; 8]; 3];
        let is_whole = self.file.read(words.as_flattened_mut()).is_ok_and(|length| length == 24);
        let [count, enabled, running] = words.map(u64::from_ne_bytes);
        let now = is_whole.then_some(Raw { count, enabled, running });
        now?.since(std::mem::replace(&mut self.last, now)?)
    }
}

/// Scales each CPU's count for the time that it was multiplexed out, and adds them up. `None` if
/// one could not be read, or if together they ran for less than `min_coverage` of the time.
fn scaled_sum(cpus: &[Option<Raw>], min_coverage: f64) -> Option<u64> {
    let (mut count, mut enabled, mut running) = (0.0, 0.0, 0.0);
    for raw in cpus {
        let raw = (*raw)?;
        let ran = raw.running.min(raw.enabled) as f64;
        if ran > 0.0 {
            count += raw.count as f64 * (raw.enabled as f64 / ran);
        }
        (enabled, running) = (enabled + raw.enabled as f64, running + ran);
    }
    // Never enabled means that the cgroup never ran, which is a true zero.
    (running >= enabled * min_coverage && (running > 0.0 || enabled == 0.0))
        .then_some(count.round() as u64)
}

/// One counter for each event on each CPU or thread. Dropping it closes them.
#[derive(Debug)]
pub(crate) struct Counters {
    events: Vec<(Event, Vec<Counter>)>,
    window_start: Time,
}

impl Counters {
    /// Opens a counter for each event on each of `places`.
    fn open<T: Copy>(
        places: &[T],
        events: &[Event],
        now: Time,
        open: impl Fn(T, Event) -> io::Result<Counter>,
    ) -> io::Result<Self> {
        let mut all = Vec::new();
        for &event in events {
            let counters = places.iter().map(|&place| open(place, event));
            all.push((event, counters.collect::<io::Result<_>>()?));
        }
        Ok(Self { events: all, window_start: now })
    }

    pub(crate) fn start(
        cgroup: &Path,
        events: &[Event],
        cpus: CpuSet,
        now: Time,
    ) -> io::Result<Self> {
        let cgroup = File::open(cgroup)?;
        Self::open(&Vec::from_iter(cpus.iter()), events, now, |cpu, event| {
            let mut target = Builder::new().observe_cgroup(&cgroup).one_cpu(cpu);
            target.include_kernel().include_hv();
            Counter::open(target, event)
        })
    }

    /// Counts `threads`, and every thread and process that they start from now on.
    pub(crate) fn start_inherited(
        threads: &[i32],
        events: &[Event],
        now: Time,
    ) -> io::Result<Self> {
        Self::open(threads, events, now, |thread, event| {
            let mut target = Builder::new().observe_pid(thread);
            target.inherit(true);
            Counter::open(target, event)
        })
    }

    pub(crate) fn descriptors(&self) -> usize {
        self.events.iter().map(|(_, counters)| counters.len()).sum()
    }

    /// Has the current window start at `now`, for a cgroup that has not run since it began.
    pub(crate) fn postpone(&mut self, now: Time) {
        self.window_start = now;
    }

    /// Closes the current window and starts the next.
    pub(crate) fn read(&mut self, now: Time, min_coverage: f64) -> PerfWindow {
        let duration =
            Nanos::from_secs(now.secs_since(std::mem::replace(&mut self.window_start, now)));
        let counts = self.events.iter_mut().map(|(event, counters)| {
            let differences: Vec<_> = counters.iter_mut().map(Counter::read_difference).collect();
            (*event, scaled_sum(&differences, min_coverage))
        });
        window(now, duration, counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(count: u64, enabled: u64, running: u64) -> Option<Raw> {
        Some(Raw { count, enabled, running })
    }

    #[test]
    fn each_cpu_is_scaled_by_its_own_share_of_time() {
        assert_eq!(
            scaled_sum(&[raw(950, 100, 95), raw(500, 50, 50), raw(0, 0, 0)], 0.9),
            Some(1500)
        );
    }

    #[test]
    fn a_counter_that_hardly_ran_gives_no_value() {
        assert_eq!(scaled_sum(&[raw(0, 100, 0)], 0.9), None);
        assert_eq!(scaled_sum(&[raw(0, 100, 0)], 0.0), None);
        assert_eq!(scaled_sum(&[raw(70, 100, 5)], 0.9), None);
        assert_eq!(scaled_sum(&[raw(70, 100, 100), None], 0.9), None);
    }

    #[test]
    fn running_longer_than_enabled_is_not_scaled_down_and_idleness_is_zero() {
        assert_eq!(scaled_sum(&[raw(70, 100, 101)], 0.9), Some(70));
        assert_eq!(scaled_sum(&[raw(0, 0, 0)], 0.9), Some(0));
    }
}
