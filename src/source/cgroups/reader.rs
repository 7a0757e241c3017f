//! Reads one executor's cgroup files.

use std::path::Path;
use std::sync::Arc;

use super::memory::MemoryFiles;
use super::pressure::{PressureGate, StallRate};
use super::waiting::{SidecarUse, Waiting};
use crate::linux::{Cgroup, Controller, DescriptorBudget, Host, HotFile, parse};
use crate::model::{Bytes, CpuWait, Cpus, Nanos, Reading, RunQueue, Stall, Time};

const CPU: usize = 0;
const MEMORY: usize = 1;
const IO: usize = 2;

/// What one sample asks of every reader.
pub(super) struct Round<'a> {
    pub(super) host: &'a Host,
    pub(super) budget: &'a DescriptorBudget,
    pub(super) is_sweep: bool,
    pub(super) spares_pressure: bool,
    pub(super) own: SidecarUse,
    pub(super) online_cpus: usize,
    pub(super) wants_run_queue: bool,
    pub(super) wants_stall: bool,
    pub(super) wants_pressure: bool,
    pub(super) wants_io_pressure: bool,
    pub(super) wants_refaults: bool,
}

/// The counters that show whether an executor runs, and whether it waits.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CpuCounters {
    pub(super) time: Time,
    pub(super) cpu_time: Option<Nanos>,
    pub(super) pressure: Option<Stall>,
    pub(super) run_queue: Option<RunQueue>,
    /// The share that it has waited since the poll before, where those counters do not tell.
    pub(super) waiting: f64,
    /// Its pressure is read on every poll, whatever that erases.
    pub(super) is_pressure_polled: bool,
}

impl CpuCounters {
    /// The CPUs that it has used since `earlier`.
    pub(super) fn usage_since(&self, earlier: &CpuCounters) -> Option<f64> {
        self.rate(earlier, self.cpu_time?, earlier.cpu_time?)
    }

    /// Whether it has waited for more than `share` of the time since `earlier`, by any measure that
    /// a stage reads. A counter that has gone, come back or gone back leaves that open, and counts.
    pub(super) fn has_waited(&self, earlier: &CpuCounters, share: f64, round: &Round<'_>) -> bool {
        let totals = |it: &CpuCounters| {
            let pressure = it.pressure.filter(|_| it.is_pressure_polled);
            let some = pressure.filter(|_| round.wants_pressure).map(|it| it.some);
            [pressure.and_then(|it| it.full), some, it.run_queue.map(|it| it.wait)]
        };
        self.waiting > share
            || totals(self).into_iter().zip(totals(earlier)).any(|totals| match totals {
                (Some(now), Some(before)) => {
                    now != before && self.rate(earlier, now, before).is_none_or(|rate| rate > share)
                }
                (now, before) => now != before,
            })
    }

    fn rate(&self, earlier: &CpuCounters, now: Nanos, before: Nanos) -> Option<f64> {
        let secs = self.time.secs_since(earlier.time);
        (secs > 0.0).then_some(Nanos(now.0.checked_sub(before.0)?).as_secs() / secs)
    }
}

/// The file with the CPU time of a cgroup and all below it.
#[derive(Debug)]
pub(super) struct UsageFile {
    file: HotFile,
    pub(super) is_v2: bool,
}

impl UsageFile {
    pub(super) fn new(cgroup: Arc<Path>, is_v2: bool) -> Self {
        let name = if is_v2 { "cpu.stat" } else { "cpuacct.usage" };
        Self { file: HotFile::new(cgroup, name), is_v2 }
    }

    pub(super) fn cgroup(&self) -> &Arc<Path> {
        self.file.dir()
    }

    pub(super) fn read(&mut self, budget: &DescriptorBudget) -> Option<Nanos> {
        let mut buffer = [0; 1024];
        let text = self.file.read(budget, &mut buffer)?;
        match self.is_v2 {
            true => parse::field(text, "usage_usec").map(Nanos::from_micros),
            false => parse::number(text).map(Nanos),
        }
    }
}

/// A cgroup whose quota can hold the executor back: itself, an ancestor or a descendant.
#[derive(Debug)]
struct QuotaHolder {
    stat: HotFile,
    /// Its throttled time and periods when it was last read.
    last: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct CgroupReader {
    pub(super) usage: Option<UsageFile>,
    pressure: Option<HotFile>,
    holders: Vec<QuotaHolder>,
    pub(super) quota_period: Option<Nanos>,
    throttled: (u64, u64),
    /// Whether every holder could be read the last time.
    is_throttling_known: bool,
    pub(super) waiting: Waiting,
    /// Its CPU time when its waiting was last read.
    polled: Option<Nanos>,
    pub(super) last_pressure: Option<Stall>,
    gate: PressureGate,
    /// The gate has opened since its memory and I/O pressure were read.
    may_read_pressure: bool,
    stalls: [StallRate; 3],
    pub(super) memory_files: Option<MemoryFiles>,
    memory_pressure: Option<HotFile>,
    /// What its death would free, as that was last read.
    pub(super) memory: Option<Bytes>,
    pub(super) page_cache: Option<Bytes>,
    refaulted: Option<Bytes>,
    io_pressure: Option<HotFile>,
}

impl CgroupReader {
    pub(super) fn new(host: &Host, cgroup: &Cgroup) -> Self {
        let v2 = cgroup.dir(host.v2());
        let v1 = cgroup.dir(host.v1(Controller::CpuAccounting));
        let of_v2 = |file| {
            v2.filter(|dir| dir.has(file)).map(|dir| HotFile::modest(dir.path.clone(), file))
        };
        Self {
            usage: v2.or(v1).map(|dir| UsageFile::new(dir.path.clone(), v2.is_some())),
            pressure: of_v2("cpu.pressure"),
            memory_files: cgroup.holding(host, Controller::Memory).map(MemoryFiles::new),
            memory_pressure: of_v2("memory.pressure"),
            io_pressure: of_v2("io.pressure"),
            ..Self::default()
        }
    }

    pub(super) fn cpu_time(&mut self, budget: &DescriptorBudget) -> Option<Nanos> {
        self.usage.as_mut()?.read(budget)
    }

    pub(super) fn pressure(&mut self, budget: &DescriptorBudget) -> Option<Stall> {
        self.last_pressure = parse::pressure(self.pressure.as_mut()?.read(budget, &mut [0; 256])?);
        self.last_pressure
    }

    /// Adds what shows waiting to a poll that has the CPU time.
    pub(super) fn add_waiting(
        &mut self,
        round: &Round<'_>,
        is_production: bool,
        before: &CpuCounters,
        now: &mut CpuCounters,
    ) {
        let since = std::mem::replace(&mut self.polled, now.cpu_time);
        let used = now.cpu_time.zip(since).map(|(now, then)| Nanos(now.0.saturating_sub(then.0)));
        let reads_threads = round.wants_run_queue || (round.wants_stall && is_production);
        let secs = now.time.secs_since(before.time).max(1e-6);
        let waited =
            reads_threads.then(|| self.waiting.poll(round, now.time, secs, used)).flatten();
        match waited {
            Some(waited) => {
                now.waiting = waited.share;
                now.run_queue = round.wants_run_queue.then_some(waited.run_queue);
                self.gate.note(waited.queueing.demand(), waited.queueing.cpus);
            }
            None => self.gate.note(used.unwrap_or_default().0 as f64, round.online_cpus),
        }
        let wants_pressure = round.wants_pressure || (round.wants_stall && waited.is_none());
        if !(wants_pressure || round.is_sweep) {
            return;
        }
        self.gate.stalled = self.stalls.iter().map(|rate| rate.share).fold(0.0, f64::max);
        // Where its threads are out of sight, as from another PID namespace, nothing else shows harm.
        now.is_pressure_polled =
            !round.spares_pressure || (is_production && round.wants_stall && waited.is_none());
        let may_read = now.is_pressure_polled || self.gate.pass(now.time, false).is_some();
        self.may_read_pressure |= may_read;
        if wants_pressure && may_read {
            now.pressure = self.pressure(round.budget);
            self.stalls[CPU].take(now.time, now.pressure.map(|it| it.some));
        }
        if wants_pressure && !now.is_pressure_polled {
            now.waiting = now.waiting.max(self.stalls[CPU].share);
        }
    }

    /// What others had kept from each of its containers at the latest poll, or so many before.
    pub(super) fn cpu_waits(&self, polls_ago: usize) -> Vec<CpuWait> {
        self.waiting.counters(polls_ago, |cgroup, with_descendants| {
            let holds = |holder: &&QuotaHolder| {
                let own = holder.stat.dir();
                cgroup.starts_with(own) || (with_descendants && own.starts_with(cgroup))
            };
            let counters = self.holders.iter().filter(holds).filter_map(|holder| holder.last);
            counters
                .fold(0, |sum: u64, (time, periods)| sum.wrapping_add(time).wrapping_add(periods))
        })
    }

    /// Finds the quotas on, above and below the cgroup.
    pub(super) fn find_quotas(&mut self, host: &Host, cgroup: &Cgroup) {
        self.find_holders(host, cgroup);
        let top = cgroup.holding(host, Controller::Cpu).map(|(dir, _)| &dir.path);
        let is_below = |holder: &QuotaHolder| {
            let parent = holder.stat.dir().parent();
            parent.zip(top).is_some_and(|(parent, top)| parent.starts_with(top))
        };
        self.waiting.find_containers(host, cgroup, self.holders.iter().any(is_below));
    }

    fn find_holders(&mut self, host: &Host, cgroup: &Cgroup) {
        let Some((dir, is_v2)) = cgroup.holding(host, Controller::Cpu) else { return };
        let Some(hierarchy) = host.holding(Controller::Cpu) else { return };
        let above = dir.ancestors(&host.hierarchies[hierarchy].top);
        let tree = above.chain(dir.subtree().unwrap_or_default());
        let mut old = std::mem::take(&mut self.holders);
        self.quota_period = None;
        for member in tree {
            let Some(quota) = member.quota(is_v2).filter(|quota| quota.runtime.is_some()) else {
                continue;
            };
            self.quota_period = self.quota_period.max(Some(Nanos::from_micros(quota.period)));
            self.holders.push(
                match old.iter().position(|holder| *holder.stat.dir() == member.path) {
                    Some(index) => old.swap_remove(index),
                    None => QuotaHolder { stat: HotFile::new(member.path, "cpu.stat"), last: None },
                },
            );
        }
    }

    pub(super) fn read_throttling(&mut self, round: &Round<'_>, cgroup: &Cgroup) {
        let Some((_, is_v2)) = cgroup.holding(round.host, Controller::Cpu) else { return };
        self.is_throttling_known = true;
        for holder in &mut self.holders {
            let mut buffer = [0; 1024];
            let now = holder.stat.read(round.budget, &mut buffer).and_then(|text| {
                let time = if is_v2 {
                    Nanos::from_micros(parse::field(text, "throttled_usec")?).0
                } else {
                    parse::field(text, "throttled_time")?
                };
                Some((time, parse::field(text, "nr_throttled")?))
            });
            self.is_throttling_known &= now.is_some();
            if let Some((now, before)) = now.zip(std::mem::replace(&mut holder.last, now)) {
                self.throttled.0 = self.throttled.0.saturating_add(now.0.saturating_sub(before.0));
                self.throttled.1 = self.throttled.1.saturating_add(now.1.saturating_sub(before.1));
            }
        }
    }

    /// Gives the throttling as it was last read.
    pub(super) fn add_throttling(&self, reading: &mut Reading) {
        reading.quota_period = self.quota_period;
        reading.throttled_time = self.is_throttling_known.then_some(Nanos(self.throttled.0));
        reading.throttled_periods = self.is_throttling_known.then_some(self.throttled.1);
    }

    pub(super) fn read_memory(&mut self, round: &Round<'_>, reading: &mut Reading) {
        let budget = round.budget;
        if let Some(files) = &mut self.memory_files {
            let usage = files.read(round.host, budget);
            // It has waited for those pages, so there is pressure to see.
            self.may_read_pressure |= usage.refaulted > self.refaulted;
            (self.memory, self.page_cache, self.refaulted) =
                (usage.freed_by_death, usage.page_cache, usage.refaulted);
            reading.memory_limit_hits = files.limit_hits(budget);
        }
        reading.memory = self.memory;
    }

    /// Adds what shows that it lacks memory, a disk or its page cache. The memory is read before.
    pub(super) fn read_shortages(
        &mut self,
        round: &Round<'_>,
        is_production: bool,
        is_urgent: bool,
        reading: &mut Reading,
    ) {
        reading.refaulted = self.refaulted.filter(|_| is_production && round.wants_refaults);
        if !(std::mem::take(&mut self.may_read_pressure) || is_urgent || !round.spares_pressure) {
            return;
        }
        let read =
            |file: Option<&mut HotFile>| parse::pressure(file?.read(round.budget, &mut [0; 256])?);
        let io_pressure =
            self.io_pressure.as_mut().filter(|_| is_production && round.wants_io_pressure);
        reading.memory_pressure = read(self.memory_pressure.as_mut());
        reading.io_pressure = read(io_pressure).map(|it| it.some);
        let now = reading.time.unwrap_or_default();
        self.stalls[MEMORY].take(now, reading.memory_pressure.map(|it| it.some));
        self.stalls[IO].take(now, reading.io_pressure);
    }
}

/// The CPUs that a cgroup's own settings grant. A weight only ranks work, and runtimes differ in how
/// they derive it, so it counts only where there is no quota. Mesos and Kubernetes give 1024 shares
/// for each CPU granted; v2's default weight of 100 stands for the same.
pub(super) fn allocation(host: &Host, cgroup: &Cgroup) -> Option<Cpus> {
    let (dir, is_v2) = cgroup.holding(host, Controller::Cpu)?;
    let (file, per_cpu) = if is_v2 { ("cpu.weight", 100.0) } else { ("cpu.shares", 1024.0) };
    let by_weight = || Some(dir.number(file)? as f64 / per_cpu);
    dir.quota(is_v2).and_then(|quota| quota.cpus()).or_else(by_weight).map(Cpus)
}
