//! Proves the counters on this machine: a loop of known length runs in a cgroup of its own, and is
//! counted as an executor would be.

use std::error::Error;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::thread::gettid;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use super::switches::core_types;
use super::{
    Cadence, Counters, Event, HomeCores, SYS, SwitchSampler, known_loop, online_cpus, try_event,
};
use crate::linux::{Controller, Dir, FileError, Host, SteadyClock, affinity};
use crate::model::{Nanos, PerfWindow};

const INSTRUCTIONS: u64 = 400_000_000;
/// The rings are emptied between so many pieces of the loop.
const PIECES: u64 = 20;
/// Interrupts add to a count, and so does a hypervisor's theft to the clock's.
const TOLERANCE: f64 = 0.05;
const CADENCE: Cadence = Cadence {
    interval: Duration::from_millis(500),
    step: Duration::from_millis(500),
    window: Duration::from_millis(100),
};

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Debug, Serialize)]
pub(crate) struct Check {
    pub(crate) name: &'static str,
    pub(crate) passed: bool,
    pub(crate) detail: String,
}

impl Check {
    fn new(name: &'static str, outcome: Outcome<(bool, String)>) -> Self {
        let (passed, detail) = outcome.unwrap_or_else(|error| (false, error.to_string()));
        Self { name, passed, detail }
    }
}

/// While it lives, this process is alone in a new cgroup beneath its own.
struct OwnCgroup {
    parent: Dir,
    dir: Dir,
}

impl OwnCgroup {
    fn enter(host: &Host) -> Outcome<Self> {
        let hierarchy = host
            .holding(Controller::PerfEvent)
            .ok_or("no hierarchy has the perf_event controller")?;
        let places = host.cgroups_of("self")?;
        let own = places.get(hierarchy).filter(|_| places.len() == host.hierarchies.len());
        let own = own.ok_or("this process's cgroup is not in sight")?;
        let parent = Dir::at(host.hierarchies[hierarchy].mount.join(own))?;
        let path = parent.path.join(format!("slackwater-self-test-{}", std::process::id()));
        fs::create_dir(&path)
            .map_err(|cause| format!("{}; run as root", FileError::new("make", &path, cause)))?;
        let entered = Self { parent, dir: Dir::at(path)? };
        entered.dir.write("cgroup.procs", "0")?;
        Ok(entered)
    }

    /// Counts the loop, and gives the method and the CPU time that it took.
    fn count(
        &self,
        events: &[Event],
        counts_clock: bool,
    ) -> Outcome<(&'static str, PerfWindow, Nanos)> {
        let clock = SteadyClock::start();
        let used =
            || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        // Leaving the CPU has all so far credited.
        let settled = || (sleep(Duration::from_millis(10)), clock.now()).1;
        let run = |between: &mut dyn FnMut()| -> Outcome<Nanos> {
            let before = used();
            for _ in 0..PIECES {
                known_loop::execute(INSTRUCTIONS / PIECES)
                    .then(&mut *between)
                    .ok_or("there is no known loop for this architecture")?;
            }
            Ok(Nanos::from_secs(used().saturating_sub(before).as_secs_f64()))
        };
        match SwitchSampler::start(events, counts_clock, CADENCE, usize::MAX, clock.now()) {
            Ok(mut sampler) => {
                sampler.close(settled(), 0.0);
                let ran = run(&mut || sampler.tend(clock.now(), false))?;
                // Given the CPU time, a window with gaps would be scaled to it, and prove nothing.
                let window = sampler.close(settled(), 0.9).of(
                    &[self.dir.inode],
                    None,
                    &mut HomeCores::default(),
                );
                Ok(("switch sampling", window, ran))
            }
            Err(error) if counts_clock => {
                Err(format!("switches cannot be sampled: {error}").into())
            }
            Err(_) => {
                let mut counters =
                    Counters::start(&self.dir.path, events, online_cpus()?, clock.now())?;
                let ran = run(&mut || {})?;
                Ok(("a cgroup's own counters", counters.read(settled(), 0.9), ran))
            }
        }
    }

    fn check_time(&self) -> Outcome<(bool, String)> {
        let (_, window, ran) = self.count(&[Event::Cycles], true)?;
        let [credited, ran] = [window.cycles.unwrap_or(0), ran.0].map(|nanos| nanos as f64 / 1e6);
        let detail =
            format!("switch sampling credited {credited:.1} ms to a loop that ran for {ran:.1}");
        Ok(((credited / ran - 1.0).abs() <= TOLERANCE, detail))
    }

    fn check_counts(&self, cpu: usize) -> Outcome<(bool, String)> {
        let events = Vec::from_iter(
            Event::ALL.into_iter().filter(|it| try_event(*it, &self.dir.path).is_ok()),
        );
        if !events.starts_with(&[Event::Cycles, Event::Instructions]) {
            return Err(
                "cycles and instructions cannot be counted; `slackwater doctor` says why".into()
            );
        }
        let (method, window, _) = self.count(&events, false)?;
        let (cycles, instructions) = (window.cycles.zip(window.instructions))
            .ok_or("the counters hardly ran, or one is dead; another program may hold the PMU")?;
        let detail = format!(
            "on CPU {cpu}, {method} counted {:.1} of {} million instructions, at {:.2} a cycle",
            instructions as f64 / 1e6,
            INSTRUCTIONS / 1_000_000,
            instructions as f64 / cycles as f64,
        );
        Ok(((instructions as f64 / INSTRUCTIONS as f64 - 1.0).abs() <= TOLERANCE, detail))
    }
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let _ = self.parent.write("cgroup.procs", "0");
        let _ = fs::remove_dir(&self.dir.path);
    }
}

/// The counts are checked on one CPU of each type. It leaves this thread on the last.
pub(crate) fn self_test(host: &Host) -> Outcome<Vec<Check>> {
    let (cgroup, thread) = (OwnCgroup::enter(host)?, gettid().as_raw_nonzero().get());
    let allowed = affinity::of(thread).ok_or("this thread's CPUs cannot be read")?;
    let mut types =
        Vec::from_iter(core_types(SYS.as_ref()).into_iter().map(|(_, cpus)| cpus & allowed));
    types.extend(types.is_empty().then_some(allowed));
    let mut checks = vec![Check::new("cpu_time", cgroup.check_time())];
    for cpu in types.into_iter().filter_map(|cpus| cpus.iter().next()) {
        affinity::set(thread, [cpu].into_iter().collect());
        checks.push(Check::new("counters", cgroup.check_counts(cpu)));
    }
    Ok(checks)
}
