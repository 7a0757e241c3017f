//! Reads one executor's cgroup files.

use super::Cgroup;
use crate::linux::{Controller, Dir, Host, HotFile, Ration, RunQueueMeter, parse};
use crate::model::{Bytes, Cpus, Nanos, Reading, Stall, Time};

/// With more of an interval stalled than this, a quota that is new since the sweep is looked for.
const STALL_WORTH_A_LOOK: f64 = 0.02;

/// What one sample asks of every probe.
pub(super) struct Round<'a> {
    pub(super) host: &'a Host,
    pub(super) ration: &'a Ration,
    pub(super) is_sweep: bool,
    pub(super) wants_run_queue: bool,
    pub(super) wants_stall: bool,
}

/// A cgroup whose quota can hold the executor back: itself, an ancestor or a descendant.
#[derive(Debug)]
struct QuotaHolder {
    stat: HotFile,
    /// Its throttled time and periods when it was last read.
    last: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Probe {
    /// The file, and whether it is v2's `cpu.stat`.
    cpu_time: Option<(HotFile, bool)>,
    pressure: Option<HotFile>,
    last_stall: Option<(Time, Nanos)>,
    holders: Vec<QuotaHolder>,
    quota_period: Option<Nanos>,
    throttled: (u64, u64),
    run_queue: RunQueueMeter,
    memory: Option<Bytes>,
    has_been_read: bool,
}

impl Probe {
    pub(super) fn new(host: &Host, cgroup: &Cgroup) -> Self {
        let v2 = cgroup.dir(host.v2());
        let v1_usage = cgroup
            .dir(host.v1(Controller::CpuAccounting))
            .map(|dir| (dir.path.join("cpuacct.usage"), false));
        let cpu_time = v2.map(|dir| (dir.path.join("cpu.stat"), true)).or(v1_usage);
        Self {
            cpu_time: cpu_time.map(|(path, is_v2)| (HotFile::new(path), is_v2)),
            pressure: v2
                .filter(|dir| dir.has("cpu.pressure"))
                .map(|dir| HotFile::new(dir.path.join("cpu.pressure"))),
            ..Self::default()
        }
    }

    pub(super) fn has_cpu_time(&self) -> bool {
        self.cpu_time.is_some()
    }

    /// CPU time is read every time, and so is what harms production. The rest waits for a sweep.
    pub(super) fn read(
        &mut self,
        round: &Round<'_>,
        cgroup: &Cgroup,
        is_production: bool,
        reading: &mut Reading,
    ) {
        let is_sweep = !std::mem::replace(&mut self.has_been_read, true) || round.is_sweep;
        let mut buffer = [0; 1024];
        if let Some((file, is_v2)) = &mut self.cpu_time {
            let text = file.read(round.ration, &mut buffer);
            let micros = |text| parse::field(text, "usage_usec").map(Nanos::from_micros);
            reading.cpu_time =
                text.and_then(
                    |text| if *is_v2 { micros(text) } else { parse::number(text).map(Nanos) },
                );
        }
        if is_production || is_sweep {
            reading.cpu_pressure = self
                .pressure
                .as_mut()
                .and_then(|file| parse::pressure(file.read(round.ration, &mut buffer)?));
            let full = reading.cpu_pressure.and_then(|pressure| pressure.full);
            if round.wants_run_queue || (round.wants_stall && is_production && full.is_none()) {
                let listing = cgroup.each(round.host).next();
                reading.run_queue =
                    listing.and_then(|(dir, is_v2)| self.run_queue.read(round.host, dir, is_v2));
            }
            let is_stalling =
                self.is_stalling(reading.time, full.or(reading.run_queue.map(|queue| queue.wait)));
            self.read_throttling(round, cgroup, is_sweep || is_stalling, reading);
        }
        if is_sweep {
            let memory = cgroup.holding(round.host, Controller::Memory);
            self.memory = memory.and_then(|(dir, is_v2)| memory_in_use(dir, is_v2));
            reading.memory_limit_hits =
                memory.and_then(|(dir, is_v2)| memory_limit_hits(dir, is_v2));
            reading.memory_pressure = cgroup.dir(round.host.v2()).and_then(memory_pressure);
        }
        reading.memory = self.memory;
    }

    fn is_stalling(&mut self, time: Option<Time>, total: Option<Nanos>) -> bool {
        let now = time.zip(total);
        let before = std::mem::replace(&mut self.last_stall, now);
        now.zip(before).is_some_and(|(now, before)| {
            now.1.as_secs() - before.1.as_secs() > STALL_WORTH_A_LOOK * now.0.secs_since(before.0)
        })
    }

    fn read_throttling(
        &mut self,
        round: &Round<'_>,
        cgroup: &Cgroup,
        look_for_quotas: bool,
        reading: &mut Reading,
    ) {
        let Some((dir, is_v2)) = cgroup.holding(round.host, Controller::Cpu) else { return };
        if look_for_quotas && let Some(hierarchy) = round.host.holding(Controller::Cpu) {
            let family = dir
                .ancestors(&round.host.hierarchies[hierarchy].top)
                .chain(dir.subtree().unwrap_or_default());
            let mut old = std::mem::take(&mut self.holders);
            self.quota_period = None;
            for member in family {
                let Some(quota) = member.quota(is_v2).filter(|quota| quota.runtime.is_some())
                else {
                    continue;
                };
                self.quota_period = self.quota_period.max(Some(Nanos::from_micros(quota.period)));
                let path = member.path.join("cpu.stat");
                self.holders.push(match old.iter().position(|holder| holder.stat.path() == path) {
                    Some(index) => old.swap_remove(index),
                    None => QuotaHolder { stat: HotFile::new(path), last: None },
                });
            }
        }
        let (mut buffer, mut is_complete) = ([0; 1024], true);
        for holder in &mut self.holders {
            let now = holder.stat.read(round.ration, &mut buffer).and_then(|text| {
                let time = if is_v2 {
                    Nanos::from_micros(parse::field(text, "throttled_usec")?).0
                } else {
                    parse::field(text, "throttled_time")?
                };
                Some((time, parse::field(text, "nr_throttled")?))
            });
            is_complete &= now.is_some();
            if let Some((now, before)) = now.zip(std::mem::replace(&mut holder.last, now)) {
                self.throttled.0 = self.throttled.0.saturating_add(now.0.saturating_sub(before.0));
                self.throttled.1 = self.throttled.1.saturating_add(now.1.saturating_sub(before.1));
            }
        }
        reading.quota_period = self.quota_period;
        reading.throttled_time = is_complete.then_some(Nanos(self.throttled.0));
        reading.throttled_periods = is_complete.then_some(self.throttled.1);
    }
}

/// Clean page cache is given up on demand, so it is not use.
fn memory_in_use(dir: &Dir, is_v2: bool) -> Option<Bytes> {
    let (usage, keys) = match is_v2 {
        true => {
            ("memory.current", ["active_file", "inactive_file", "file_dirty", "file_writeback"])
        }
        false => (
            "memory.usage_in_bytes",
            ["total_active_file", "total_inactive_file", "total_dirty", "total_writeback"],
        ),
    };
    let (usage, stat) = (dir.number(usage)?, dir.read("memory.stat").ok()?);
    let [active, inactive, dirty, writeback] = keys.map(|key| parse::field(&stat, key));
    let unclean = dirty.unwrap_or(0).saturating_add(writeback.unwrap_or(0));
    Some(Bytes(usage.saturating_sub(active?.saturating_add(inactive?).saturating_sub(unclean))))
}

fn memory_limit_hits(dir: &Dir, is_v2: bool) -> Option<u64> {
    if !is_v2 {
        return dir.number("memory.failcnt");
    }
    let events = dir.read("memory.events").ok()?;
    Some(parse::field(&events, "high")?.saturating_add(parse::field(&events, "max")?))
}

fn memory_pressure(dir: &Dir) -> Option<Stall> {
    parse::pressure(&dir.read("memory.pressure").ok()?)
}

/// The CPUs that a cgroup's own settings grant. Mesos and Kubernetes give 1024 shares for each CPU
/// granted; v2's default weight of 100 stands for the same. A default weight says less than a quota.
pub(super) fn allocation(host: &Host, cgroup: &Cgroup) -> Option<Cpus> {
    let (dir, is_v2) = cgroup.holding(host, Controller::Cpu)?;
    let (file, per_cpu) = if is_v2 { ("cpu.weight", 100.0) } else { ("cpu.shares", 1024.0) };
    let by_weight = dir.number(file).map(|weight| weight as f64 / per_cpu);
    match (by_weight, dir.quota(is_v2).and_then(|quota| quota.cpus())) {
        (Some(weight), Some(quota)) if weight != 1.0 => Some(weight.min(quota)),
        (weight, quota) => quota.or(weight),
    }
    .map(Cpus)
}
