//! Switch sampling on every CPU, within a budget.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use tracing::warn;

use super::credit::{CORE_TYPES, CpuCredits, Credits};
use super::group::{Group, Recipe};
use super::{Event, SYS, online_cpus};
use crate::model::{CpuSet, Time};

/// The switches that are sampled in a second. Each costs its own CPU about a microsecond.
const RATE_OF_A_CPU: f64 = 3_000.0;
const RATE_OF_THE_HOST: f64 = 40_000.0;
/// Starting a burst interrupts its CPU, so the more there are, the less often each has one.
const BURST_GAP_A_CPU: Duration = Duration::from_millis(8);
/// The timer samples so many times in a window, within these periods.
const TIMER_SAMPLES: u32 = 25;
const TIMER_PERIODS: [Duration; 2] = [Duration::from_millis(4), Duration::from_millis(40)];
/// A group is also silent while other events hold the PMU, and a new one does not help then.
const REVIVAL_GAP: Duration = Duration::from_secs(10);
/// Half of what the kernel lets any user lock for each CPU.
const LARGEST_RING: usize = 256 << 10;

/// How often the sampler is called.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cadence {
    /// The time between two calls during an audit, and the longest at any time.
    pub(crate) interval: Duration,
    pub(crate) step: Duration,
    pub(crate) window: Duration,
}

/// What a call does for the CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Turn {
    /// Those that are still sampling go on.
    TopUp,
    /// The others start a burst as well.
    Burst,
    /// That burst stands for the whole window of an audit.
    AuditBurst,
}

impl Cadence {
    /// The turn at `now`, in a window that began at `start`, if the last was at `last`.
    ///
    /// A window begins before its sample's corrections land, and an audit's pause takes a moment
    /// more. So a burst waits for that, unless there will be no later call in the window.
    fn turn(self, [start, last, now]: [Time; 3], gap: Duration, is_probing: bool) -> Option<Turn> {
        let (next, settled) = match is_probing {
            true => (self.interval, start + self.window / 2),
            false => (self.step, start),
        };
        let is_last_call = now + next.mul_f64(1.25) >= start + self.window;
        let (may_burst, is_due) = (now > settled || is_last_call, now.since(last) >= gap);
        match (may_burst, last <= settled) {
            (true, true) if is_probing => Some(Turn::AuditBurst),
            (true, is_first) => (is_due || (is_first && is_last_call)).then_some(Turn::Burst),
            (false, _) => (is_due && now > start).then_some(Turn::TopUp),
        }
    }
}

/// How many switches each CPU may sample.
#[derive(Clone, Copy, Debug)]
struct Budget {
    per_second: f64,
    /// The least time between two grants.
    gap: Duration,
    /// The most that it may have in hand.
    most: f64,
}

impl Budget {
    fn new(cpus: usize, cadence: Cadence) -> Self {
        let per_second = RATE_OF_A_CPU.min(RATE_OF_THE_HOST / cpus.max(1) as f64);
        // Every window has a burst.
        let gap =
            (BURST_GAP_A_CPU * cpus as u32).clamp(cadence.window / 5, cadence.window.mul_f64(0.75));
        Self { per_second, gap, most: 1.25 * per_second * (gap + cadence.step).as_secs_f64() }
    }

    /// For a CPU that has `left`, and had its last grant `secs` ago.
    fn grant(&self, left: u64, secs: f64) -> Option<NonZeroU32> {
        let room = self.most - left as f64;
        // With less room it has enough until the next time.
        NonZeroU32::new((self.per_second * secs).min(room) as u32)
            .filter(|_| room > self.most / 5.0)
    }
}

struct Cpu {
    group: Group,
    core_type: usize,
    credits: CpuCredits,
    /// The leader's count at the last sample, and the switches that the kernel still allows.
    switches: u64,
    left: u64,
}

impl Cpu {
    fn drain(&mut self) {
        let before = self.switches;
        self.group.drain(|sample| {
            self.switches = sample.map_or(self.switches, |it| it.switches);
            self.credits.take(sample);
        });
        self.left = self.left.saturating_sub(self.switches.saturating_sub(before));
    }

    fn grant(&mut self, budget: &Budget, secs: f64) -> io::Result<()> {
        let Some(more) = budget.grant(self.left, secs) else { return Ok(()) };
        self.group.allow(more).map(|()| self.left += u64::from(more.get()))
    }
}

/// The PMU and the CPUs of each type of core, where there are several.
pub(super) fn core_types(sys: &Path) -> Vec<(u32, CpuSet)> {
    let pmus = fs::read_dir(sys.join("bus/event_source/devices")).into_iter().flatten().flatten();
    // Only the PMUs of cores have `cpus`. The others have `cpumask`.
    let read = |pmu: fs::DirEntry| {
        let text = |file| fs::read_to_string(pmu.path().join(file)).ok();
        Some((text("type")?.trim().parse().ok()?, text("cpus")?.parse().ok()?))
    };
    let mut types: Vec<(u32, CpuSet)> = pmus.filter_map(read).collect();
    types.sort_by_key(|(pmu, _)| *pmu);
    if types.len() > 1 { types } else { Vec::new() }
}

pub(crate) struct SwitchSampler {
    recipe: Recipe,
    budget: Budget,
    cadence: Cadence,
    cpus: BTreeMap<usize, Cpu>,
    window_start: Time,
    granted: Time,
    /// When silent groups were last opened anew.
    revived: Option<Time>,
    credits: Credits,
}

impl SwitchSampler {
    /// It fails unless every CPU can be sampled, with at most so many `descriptors`. If it
    /// `counts_clock`, the cycles are nanoseconds and there is no other count.
    pub(crate) fn start(
        events: &[Event],
        counts_clock: bool,
        cadence: Cadence,
        descriptors: usize,
        now: Time,
    ) -> io::Result<Self> {
        let online = online_cpus()?;
        let mut budget = Budget::new(online.len(), cadence);
        let timer = (cadence.window / TIMER_SAMPLES).clamp(TIMER_PERIODS[0], TIMER_PERIODS[1]);
        let size = Recipe::sample_bytes(events.len()) as f64;
        let timed = 2.0 * (budget.gap + cadence.step).div_duration_f64(timer);
        let ring_bytes = (((budget.most + timed) * size) as usize).min(LARGEST_RING);
        budget.most = budget.most.min(0.9 * LARGEST_RING as f64 / size);
        let recipe = Recipe { events: events.into(), counts_clock, timer, ring_bytes };
        let needed = recipe.descriptors() * online.len();
        if needed > descriptors {
            let fault = format!("it needs {needed} descriptors, and {descriptors} are allowed");
            return Err(io::Error::other(fault));
        }
        let mut credits = Credits::default();
        credits.events = if counts_clock { vec![Event::Cycles] } else { events.into() };
        let mut sampler = Self {
            recipe,
            budget,
            cadence,
            cpus: BTreeMap::new(),
            window_start: now,
            granted: now,
            revived: None,
            credits,
        };
        sampler.open(online).map(|()| sampler)
    }

    /// Opens a group on each of `cpus` that has none. One that fails keeps no other from it.
    fn open(&mut self, cpus: CpuSet) -> io::Result<()> {
        let new = cpus - self.cpus.keys().copied().collect();
        let types = if new.is_empty() { Vec::new() } else { core_types(Path::new(SYS)) };
        let open = |number| {
            let own = types.iter().position(|(_, cpus)| cpus.contains(number));
            let mut cpu = Cpu {
                group: Group::open(number, own.map(|own| types[own].0), &self.recipe)?,
                core_type: own.unwrap_or(0).min(CORE_TYPES - 1),
                credits: CpuCredits::default(),
                switches: 0,
                left: 0,
            };
            cpu.grant(&self.budget, f64::INFINITY)?;
            self.cpus.insert(number, cpu);
            Ok(())
        };
        new.iter().map(open).fold(Ok(()), Result::and)
    }

    /// Empties the rings, and lets the CPUs sample on. One that has used up its budget starts a burst.
    pub(crate) fn tend(&mut self, now: Time, is_probing: bool) {
        let times = [self.window_start, self.granted, now];
        let Some(turn) = self.cadence.turn(times, self.budget.gap, is_probing) else { return };
        let secs = now.secs_since(std::mem::replace(&mut self.granted, now));
        let half = self.cadence.window.as_secs_f64() / 2.0;
        self.cpus.retain(|_, cpu| {
            cpu.drain();
            match (cpu.left, turn) {
                (0, Turn::TopUp) => true,
                (0, Turn::AuditBurst) => cpu.grant(&self.budget, secs.max(half)).is_ok(),
                _ => cpu.grant(&self.budget, secs).is_ok(),
            }
        });
    }

    /// Closes the present window, and starts the next on the CPUs that are now online.
    pub(crate) fn close(&mut self, now: Time, min_coverage: f64) -> &Credits {
        let start = std::mem::replace(&mut self.window_start, now);
        self.credits.begin(start, now);
        let online = online_cpus().unwrap_or_else(|_| self.cpus.keys().copied().collect());
        self.credits.has_gaps = online != self.cpus.keys().copied().collect();
        let may_revive = now.since(start) > 4 * self.recipe.timer
            && self.revived.is_none_or(|then| now.since(then) >= REVIVAL_GAP);
        self.cpus.retain(|&number, cpu| {
            cpu.drain();
            // Events stay dead once their CPU has been offline, however briefly.
            let is_dead = may_revive && cpu.left > 0 && cpu.credits.is_silent();
            cpu.credits.close(cpu.core_type, min_coverage, &mut self.credits);
            if is_dead && self.revived.replace(now).is_none() {
                warn!("CPU {number} counts nothing: it has been offline, or another program holds its PMU");
            }
            !is_dead && online.contains(number)
        });
        // One that cannot be opened is a gap in the next window, and is then tried again.
        let _ = self.open(online);
        &self.credits
    }
}

#[cfg(test)]
mod tests {
    use super::super::group::Snapshot;
    use super::*;

    const CADENCE: Cadence = Cadence {
        interval: Duration::from_millis(40),
        step: Duration::from_millis(80),
        window: Duration::from_secs(1),
    };

    /// The switches that each of so many CPUs samples in ten seconds, if it makes `rate` a second.
    fn sampled(cpus: usize, rate: f64) -> f64 {
        let budget = Budget::new(cpus, CADENCE);
        let secs = (budget.gap.div_duration_f64(CADENCE.step)).ceil() * CADENCE.step.as_secs_f64();
        let (mut left, mut all) = (budget.most as u64, 0);
        for _ in 0..(10.0 / secs) as usize {
            let used = left.min((rate * secs) as u64);
            (left, all) = (left - used, all + used);
            left += budget.grant(left, secs).map_or(0, |more| more.get().into());
        }
        all as f64
    }

    #[test]
    fn a_calm_cpu_is_sampled_throughout_and_a_storm_within_the_budget() {
        assert_eq!(sampled(2, 1000.0), 41.0 * 240.0);
        assert!((0.9..1.05).contains(&(sampled(2, 1e6) / 10.0 / RATE_OF_A_CPU)));
        assert!((0.9..1.05).contains(&(128.0 * sampled(128, 1e6) / 10.0 / RATE_OF_THE_HOST)));
    }

    #[test]
    fn an_audits_burst_comes_once_its_pause_has_landed_however_few_samples_a_window_has() {
        let first_burst = |interval_ms: u32| {
            let interval = Duration::from_millis(interval_ms.into());
            let cadence = Cadence { interval, step: 2 * interval, ..CADENCE };
            let (start, last) = (Time::from_secs(9.0), Time::from_secs(8.0));
            let turn = |ms: &u32| {
                let now = start + Duration::from_millis((*ms).into());
                cadence.turn([start, last, now], CADENCE.window / 5, true) == Some(Turn::AuditBurst)
            };
            (0..1000).step_by(interval_ms as usize).find(turn)
        };
        assert_eq!([40, 300, 500, 1000].map(first_burst), [520, 600, 500, 0].map(Some));
    }

    #[test]
    fn a_sample_reads_the_same_across_the_rings_end_and_one_of_another_shape_is_refused() {
        let words: [u64; 8] = [4, 100, 90, 7, 11, 12, 99, 42];
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let expected =
            Snapshot { cgroup: 42, enabled: 100, running: 90, switches: 7, counts: [11, 12, 0] };
        assert_eq!(Snapshot::parse(&[&bytes[..24], &bytes[24..]], 2), Some(expected));
        assert_eq!(Snapshot::parse(&[&bytes], 3), None);
        assert_eq!(Snapshot::parse(&[&bytes[..16]], 2), None);
        assert_eq!(Snapshot::parse(&[&bytes, &bytes], 2), None);
    }

    #[test]
    fn core_types_are_told_apart_only_where_there_are_several() {
        let sys = tempfile::tempdir().unwrap();
        let add = |name: &str, number: &str, file: &str, cpus: &str| {
            let pmu = sys.path().join("bus/event_source/devices").join(name);
            fs::create_dir_all(&pmu).unwrap();
            fs::write(pmu.join("type"), number).unwrap();
            fs::write(pmu.join(file), cpus).unwrap();
        };
        add("uncore_imc", "12\n", "cpumask", "0\n");
        add("cpu_atom", "10\n", "cpus", "16-23\n");
        assert_eq!(core_types(sys.path()), []);
        add("cpu_core", "4\n", "cpus", "0-15\n");
        let expected = [(4, "0-15".parse().unwrap()), (10, "16-23".parse().unwrap())];
        assert_eq!(core_types(sys.path()), expected);
    }
}
