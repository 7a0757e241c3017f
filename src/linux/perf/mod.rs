//! Hardware counters. All use of `perf-event` and `perf-event2` is here.
//!
//! [`SwitchSampler`] counts every cgroup with one group of events on each CPU. [`Counters`] count
//! one cgroup or one tree of threads, where that is not to be had.

mod counters;
mod credit;
mod group;
mod known_loop;
mod self_test;
mod switches;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::Duration;

pub(crate) use self::counters::{Counters, try_event, try_event_on_self};
pub(crate) use self::credit::HomeCores;
pub(crate) use self::self_test::self_test;
pub(crate) use self::switches::{Cadence, SwitchSampler};
use super::topology;
use crate::model::{CpuSet, Nanos, PerfWindow, Time};
use crate::pipeline::Need;

/// Events are opened on the real machine, whatever `source.proc` shows.
const SYS: &str = "/sys";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Cycles,
    Instructions,
    CacheMisses,
}

impl Event {
    pub(crate) const ALL: [Event; 3] = [Event::Cycles, Event::Instructions, Event::CacheMisses];

    /// Those that give what a pipeline `needs`.
    pub(crate) fn meeting(needs: &BTreeSet<Need>) -> impl Iterator<Item = Event> {
        Self::ALL.into_iter().filter(|event| {
            needs.contains(&match event {
                Event::Cycles => Need::Cycles,
                Event::Instructions => Need::Instructions,
                Event::CacheMisses => Need::CacheMisses,
            })
        })
    }
}

/// The CPUs to count on.
pub(crate) fn online_cpus() -> io::Result<CpuSet> {
    topology::online(Path::new(SYS))
        .ok_or_else(|| io::Error::other("/sys/devices/system/cpu/online cannot be read"))
}

/// How executors are counted here, for an event that can be.
pub(crate) fn method(event: Event) -> String {
    let cadence =
        Cadence { interval: Duration::ZERO, step: Duration::ZERO, window: Duration::from_secs(1) };
    match SwitchSampler::start(&[event], false, cadence, usize::MAX, Time::default()) {
        Ok(_) => "switch sampling, with one group of counters on each CPU".into(),
        Err(error) => {
            format!("counters for each executor and CPU, since switches cannot be sampled: {error}")
        }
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

    #[test]
    fn instructions_without_cycles_are_no_sample() {
        let counts = [(Event::Cycles, Some(0)), (Event::Instructions, Some(5))];
        let window = window(Time::default(), Nanos(1), counts.into_iter());
        assert_eq!((window.cycles, window.instructions), (None, None));
    }
}
