//! From each CPU's samples to each executor's counts.

use std::collections::HashMap;

use super::group::Snapshot;
use super::{Event, window};
use crate::model::{Nanos, PerfWindow, Time};

/// A CPU that was sampled for less than this share of a window leaves room for anybody to have run.
const WHOLE: f64 = 0.9;
/// Counts over fewer nanoseconds than this are too noisy to stand for a longer time.
const LEAST_SEEN: f64 = 2_000_000.0;
/// The kernel's two times are not read at one instant. They may differ by so many nanoseconds.
const SKEW: u64 = 10_000;
/// Hosts have up to three types of core. Any more share the last place.
pub(super) const CORE_TYPES: usize = 4;
/// The weight that a window keeps, after each later one, in where an executor is at home.
const HOME_MEMORY: f64 = 0.98;

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    /// The nanoseconds in which it was seen to run, and what those stand for in the whole window.
    seen: f64,
    time: f64,
    counts: [f64; Event::ALL.len()],
}

impl Tally {
    fn add(&mut self, other: &Tally, scale: f64) {
        (self.seen, self.time) = (self.seen + other.seen, self.time + other.time * scale);
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum += count * scale);
    }
}

/// What one CPU has sampled in the present window.
#[derive(Debug)]
pub(super) struct CpuCredits {
    /// `None` after a loss, since nobody knows who ran meanwhile.
    last: Option<Snapshot>,
    by_cgroup: HashMap<u64, Tally>,
    enabled: u64,
    running: u64,
}

impl Default for CpuCredits {
    fn default() -> Self {
        Self { last: Some(Snapshot::default()), by_cgroup: HashMap::new(), enabled: 0, running: 0 }
    }
}

impl CpuCredits {
    /// Credits the growth since the last sample to the cgroup of this one.
    pub(super) fn take(&mut self, sample: Option<Snapshot>) {
        let Some((now, last)) = sample.zip(std::mem::replace(&mut self.last, sample)) else {
            return;
        };
        let (enabled, running) =
            (now.enabled.saturating_sub(last.enabled), now.running.saturating_sub(last.running));
        self.enabled = self.enabled.saturating_add(enabled);
        self.running = self.running.saturating_add(running);
        let tally = self.by_cgroup.entry(now.cgroup).or_default();
        // While other events have the PMU no switch is sampled either.
        if enabled <= running.saturating_add(SKEW) || now.cgroup == last.cgroup {
            let grown = |index: usize| now.counts[index].saturating_sub(last.counts[index]) as f64;
            let time = running as f64;
            tally.add(&Tally { seen: time, time, counts: std::array::from_fn(grown) }, 1.0);
        }
    }

    pub(super) fn is_silent(&self) -> bool {
        self.by_cgroup.is_empty()
    }

    /// Scales what it has seen to the whole window, adds that to `all`, and starts the next.
    pub(super) fn close(&mut self, core_type: usize, min_coverage: f64, all: &mut Credits) {
        let seen: f64 = self.by_cgroup.values().map(|tally| tally.seen).sum();
        let (enabled, running) =
            (std::mem::take(&mut self.enabled), std::mem::take(&mut self.running));
        let is_usable = seen > 0.0 && running as f64 + SKEW as f64 >= min_coverage * enabled as f64;
        let length = all.length.0 as f64;
        all.has_gaps |= !is_usable || seen < WHOLE * length;
        for (cgroup, tally) in self.by_cgroup.drain() {
            let credit = all.by_cgroup.entry(cgroup).or_default();
            match is_usable {
                true => credit.by_core_type[core_type].add(&tally, length / seen),
                false => credit.is_multiplexed = true,
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Credit {
    by_core_type: [Tally; CORE_TYPES],
    /// It ran on a CPU whose counters hardly did.
    is_multiplexed: bool,
}

/// What every cgroup ran in one window, apart from its descendants.
#[derive(Debug, Default)]
pub(crate) struct Credits {
    /// In the order of the counts.
    pub(super) events: Vec<Event>,
    end: Time,
    length: Nanos,
    by_cgroup: HashMap<u64, Credit>,
    /// Some CPU was sampled in bursts, or not at all.
    pub(super) has_gaps: bool,
}

/// The time that an executor has lately run on each type of core.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HomeCores([f64; CORE_TYPES]);

impl Credits {
    pub(super) fn begin(&mut self, start: Time, end: Time) {
        self.by_cgroup.clear();
        (self.end, self.length, self.has_gaps) =
            (end, Nanos::from_secs(end.secs_since(start)), false);
    }

    /// The counts of some `cgroups` together. `ran` is their CPU time in the window by `cpu.stat`,
    /// which is exact where the samples have gaps.
    pub(crate) fn of(
        &self,
        cgroups: &[u64],
        ran: Option<Nanos>,
        home: &mut HomeCores,
    ) -> PerfWindow {
        let (mut sum, mut total) = (Credit::default(), Tally::default());
        for credit in cgroups.iter().filter_map(|cgroup| self.by_cgroup.get(cgroup)) {
            sum.is_multiplexed |= credit.is_multiplexed;
            for (own, tally) in sum.by_core_type.iter_mut().zip(&credit.by_core_type) {
                own.add(tally, 1.0);
                total.add(tally, 1.0);
            }
        }
        let scale = match ran.map(|ran| ran.0 as f64) {
            _ if sum.is_multiplexed => None,
            _ if !self.has_gaps => Some(1.0),
            Some(0.0) => Some(0.0),
            ran if total.seen < ran.map_or(LEAST_SEEN, |ran| LEAST_SEEN.min(ran / 2.0)) => None,
            ran => Some(ran.map_or(1.0, |ran| ran / total.time)),
        };
        let at_home = home.choose(&sum.by_core_type);
        let counts = self.events.iter().enumerate().map(|(index, &event)| {
            let count = match event {
                Event::Cycles => self.cycles(index, &total, at_home),
                Event::Instructions | Event::CacheMisses => Some(total.counts[index]),
            };
            (event, count.zip(scale).map(|(count, scale)| (count * scale).round() as u64))
        });
        let counted = self.has_gaps.then_some(Nanos(total.seen as u64));
        PerfWindow { counted, ..window(self.end, self.length, counts) }
    }

    /// Types of core differ in IPC by more than any neighbour costs. So the cycles are those that all
    /// its instructions would have taken on the type where it usually runs.
    fn cycles(&self, index: usize, total: &Tally, at_home: &Tally) -> Option<f64> {
        let instructions = self.events.iter().position(|event| *event == Event::Instructions);
        match instructions.filter(|_| at_home.seen < total.seen) {
            None => Some(total.counts[index]),
            Some(work) => (at_home.seen >= LEAST_SEEN.min(total.seen / 2.0)
                && at_home.counts[work] > 0.0)
                .then(|| at_home.counts[index] * total.counts[work] / at_home.counts[work]),
        }
    }
}

impl HomeCores {
    fn choose<'a>(&mut self, tallies: &'a [Tally; CORE_TYPES]) -> &'a Tally {
        for (time, tally) in self.0.iter_mut().zip(tallies) {
            *time = (*time * HOME_MEMORY).floor() + tally.time;
        }
        &tallies[(0..CORE_TYPES).max_by(|&a, &b| self.0[a].total_cmp(&self.0[b])).unwrap_or(0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: u64 = 1_000_000;
    const IDLE: u64 = 1;

    #[derive(Default)]
    struct Cpu {
        totals: Snapshot,
        credits: CpuCredits,
    }

    impl Cpu {
        /// A cycle lasts a nanosecond. Only `running` of the `millis` have the PMU.
        fn count(&mut self, millis: u64, running: u64, ipc: u64) {
            let totals = &mut self.totals;
            totals.enabled += millis * MILLI;
            totals.running += running * MILLI;
            totals.counts[0] += running * MILLI;
            totals.counts[1] += running * MILLI * ipc;
        }

        fn sample(&mut self, cgroup: u64) -> &mut Self {
            self.credits.take(Some(Snapshot { cgroup, ..self.totals }));
            self
        }

        fn run(&mut self, cgroup: u64, millis: u64, ipc: u64) -> &mut Self {
            self.count(millis, millis, ipc);
            self.sample(cgroup)
        }
    }

    /// A window of a second. Each CPU comes with its type.
    fn close<const N: usize>(cpus: [(&mut Cpu, usize); N], min_coverage: f64) -> Credits {
        let events = vec![Event::Cycles, Event::Instructions];
        let mut all = Credits { events, ..Credits::default() };
        all.begin(0.0.into(), 1.0.into());
        for (cpu, core_type) in cpus {
            cpu.credits.close(core_type, min_coverage, &mut all);
        }
        all
    }

    /// Millions of cycles and of instructions.
    fn millions(
        all: &Credits,
        cgroups: &[u64],
        ran: u64,
        home: &mut HomeCores,
    ) -> [Option<u64>; 2] {
        let window = all.of(cgroups, Some(Nanos(ran * MILLI)), home);
        [window.cycles, window.instructions].map(|count| Some(count? / MILLI))
    }

    fn plain(all: &Credits, cgroups: &[u64], ran: u64) -> [Option<u64>; 2] {
        millions(all, cgroups, ran, &mut HomeCores::default())
    }

    #[test]
    fn an_executor_has_what_it_and_its_descendants_ran_on_every_cpu() {
        let (mut first, mut second) = (Cpu::default(), Cpu::default());
        first.run(10, 100, 2).run(IDLE, 600, 0).run(20, 300, 1);
        second.run(11, 200, 3).run(IDLE, 800, 0);
        let all = close([(&mut first, 0), (&mut second, 0)], 0.9);
        assert_eq!(plain(&all, &[10, 11], 300), [Some(300), Some(800)]);
        assert_eq!(plain(&all, &[20], 300), [Some(300), Some(300)]);
        assert_eq!(plain(&all, &[30], 0), [Some(0), Some(0)]);
    }

    #[test]
    fn what_ran_while_records_were_lost_is_credited_to_nobody() {
        let mut cpu = Cpu::default();
        cpu.run(10, 100, 2).count(700, 700, 9);
        cpu.credits.take(None);
        cpu.run(10, 100, 2).run(20, 100, 1);
        assert_eq!(plain(&close([(&mut cpu, 0)], 0.9), &[10], 200), [Some(200), Some(400)]);
    }

    #[test]
    fn a_burst_stands_for_the_cpu_time_of_those_whom_it_saw_and_for_nobody_else() {
        let mut cpu = Cpu::default();
        cpu.run(10, 2, 2).run(20, 1, 1);
        let all = close([(&mut cpu, 0)], 0.9);
        assert_eq!(plain(&all, &[10], 500), [Some(500), Some(1000)]);
        assert_eq!([20, 30].map(|it| plain(&all, &[it], 50)), [[None, None]; 2]);
        assert_eq!(plain(&all, &[40], 0), [Some(0), Some(0)]);
    }

    #[test]
    fn a_cpu_in_a_storm_weighs_as_much_as_a_calm_one() {
        let (mut stormy, mut calm) = (Cpu::default(), Cpu::default());
        stormy.run(10, 5, 1);
        calm.run(10, 1000, 3);
        let all = close([(&mut stormy, 0), (&mut calm, 0)], 0.9);
        assert_eq!(plain(&all, &[10], 2000), [Some(2000), Some(4000)]);
    }

    #[test]
    fn multiplexed_counts_need_their_coverage_and_no_unseen_switch() {
        let window = |min_coverage| {
            let mut cpu = Cpu::default();
            cpu.run(10, 100, 2).count(400, 200, 2);
            cpu.sample(10).count(400, 200, 2);
            cpu.sample(20).run(20, 100, 1);
            close([(&mut cpu, 0)], min_coverage)
        };
        assert_eq!(plain(&window(0.9), &[10], 800), [None, None]);
        assert_eq!(plain(&window(0.5), &[10], 800), [Some(800), Some(1600)]);
        assert_eq!(plain(&window(0.5), &[20], 200), [Some(200), Some(200)]);
    }

    #[test]
    fn a_move_to_slower_cores_is_no_fall_in_ipc() {
        let (mut fast, mut slow, mut home) = (Cpu::default(), Cpu::default(), HomeCores::default());
        let mut second = |on_fast| {
            fast.run(10, on_fast, 4).run(IDLE, 1000 - on_fast, 0);
            slow.run(10, 1000 - on_fast, 1).run(IDLE, on_fast, 0);
            millions(&close([(&mut fast, 0), (&mut slow, 1)], 0.9), &[10], 1000, &mut home)
        };
        assert_eq!([(); 5].map(|()| second(1000))[4], [Some(1000), Some(4000)]);
        assert_eq!(second(200), [Some(400), Some(1600)]);
        assert_eq!(second(0), [None, Some(1000)]);
    }
}
