//! Hardware counters for a cgroup, or for threads and their offspring. All use of `perf-event` is here.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::Path;

use perf_event::Builder;
use perf_event::events::Hardware;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{descriptors, parse};
use crate::model::{Nanos, PerfWindow, Time};
use crate::pipeline::Need;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Cycles,
    Instructions,
    CacheMisses,
}

impl Event {
    /// Those that give what a pipeline `needs`.
    pub(crate) fn meeting(needs: &BTreeSet<Need>) -> impl Iterator<Item = Event> {
        let all = [
            (Need::Cycles, Event::Cycles),
            (Need::Instructions, Event::Instructions),
            (Need::CacheMisses, Event::CacheMisses),
        ];
        all.into_iter().filter(|(need, _)| needs.contains(need)).map(|(_, event)| event)
    }
}

/// The CPUs to count on. A cgroup's counter has to name one.
pub(crate) fn online_cpus() -> io::Result<Vec<usize>> {
    let text = fs::read_to_string("/sys/devices/system/cpu/online")?;
    parse::cpu_list(&text)
        .ok_or_else(|| io::Error::other(format!("{text:?} is not a list of CPUs")))
}

/// Whether `event` can be counted for cgroups of the hierarchy at `mount`.
pub(crate) fn try_event(event: Event, mount: &Path) -> io::Result<()> {
    let cpus = online_cpus()?;
    Counters::start(mount, &[event], cpus.get(..1).unwrap_or_default(), Time::default()).map(drop)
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
        cpus: &[usize],
        now: Time,
    ) -> io::Result<Self> {
        let cgroup = File::open(cgroup)?;
        Self::open(cpus, events, now, |cpu, event| {
            Counter::open(Builder::new().observe_cgroup(&cgroup).one_cpu(cpu), event)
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

fn window(
    time: Time,
    duration: Nanos,
    counts: impl Iterator<Item = (Event, Option<u64>)>,
) -> PerfWindow {
    let empty = PerfWindow { time, duration: Some(duration), ..PerfWindow::default() };
    let mut window = empty;
    for (event, count) in counts {
        match event {
            Event::Cycles => window.cycles = count,
            Event::Instructions => window.instructions = count,
            Event::CacheMisses => window.cache_misses = count,
        }
    }
    // Nothing runs on no cycles, or for cycles without an instruction: one counter is dead.
    let is_half =
        matches!((window.cycles, window.instructions), (Some(0), Some(1..)) | (Some(1..), Some(0)));
    if is_half { empty } else { window }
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

    #[test]
    fn instructions_without_cycles_are_no_sample() {
        let counts = [(Event::Cycles, Some(0)), (Event::Instructions, Some(5))];
        let window = window(Time::default(), Nanos(1), counts.into_iter());
        assert_eq!((window.cycles, window.instructions), (None, None));
    }
}
