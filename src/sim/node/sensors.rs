//! What a controller gets to see: the kernel's counters, read as the live source reads them.

use std::sync::Arc;

use super::container::{Container, Counters};
use super::kernel::Kernel;
use super::{cores, memory};
use crate::config::HostSettings;
use crate::config::scenario::Scenario;
use crate::model::{
    ActionResult, Arrival, Bytes, Cpus, Disk, DiskTraffic, Executor, Figure, Footprint, Limit,
    Nanos, NodeReading, PerfWindow, Reading, Resource, Sample, Slot, Slots, Stall, Time,
};
use crate::sim::rng::Rng;

/// The one figure that simulated services report, if the config has a figure of this name.
const FIGURE: &str = "slowdown";
const QUOTA_PERIOD_SECS: f64 = 0.1;
/// The IPC of nearly idle pods varies by 0.37. The effect fades as a task uses more than this.
const IDLE_CPUS: f64 = 0.02;
const IDLE_VARIATION: f64 = 0.37;

const CACHE_LINE: f64 = 64.0;

pub(super) struct Sensors {
    has_pmu: bool,
    has_resctrl: bool,
    has_told_hardware: bool,
    dropped: f64,
    /// The least time between sweeps, which read the node, memory and hardware counters.
    sweep_secs: f64,
    next_sweep: f64,
    figure: Option<Arc<str>>,
    slots: Slots,
    /// For the next sample.
    departures: Vec<Slot>,
    pub(super) results: Vec<ActionResult>,
    rng: Rng,
}

impl Sensors {
    pub(super) fn new(scenario: &Scenario, settings: &HostSettings, rng: Rng) -> Self {
        let slack = scenario.node.sample_period.0 / 2.0;
        Self {
            has_pmu: scenario.node.pmu,
            has_resctrl: scenario.node.resctrl,
            has_told_hardware: false,
            dropped: scenario.faults.dropped_samples.0,
            sweep_secs: settings.source.sweep_interval.as_secs_f64() - slack,
            next_sweep: 0.0,
            figure: settings.figures.iter().any(|it| it.0 == FIGURE).then(|| FIGURE.into()),
            slots: Slots::default(),
            departures: Vec::new(),
            results: Vec::new(),
            rng,
        }
    }

    pub(super) fn note_departure(&mut self, container: &Container) {
        self.departures.extend(container.slot);
    }

    /// Returns whether the sample was taken. `drops` decides that, so that it is the same under every
    /// policy.
    pub(super) fn read(
        &mut self,
        time: Time,
        kernel: &mut Kernel,
        drops: &mut Rng,
        sample: &mut Sample,
    ) -> bool {
        if drops.chance(self.dropped) {
            return false;
        }
        let now = time.as_secs();
        let is_sweep = now >= self.next_sweep;
        sample.clear();
        (sample.time, sample.applied) = (time, true);
        sample.results.append(&mut self.results);
        sample.departures.append(&mut self.departures);
        sample.departures.iter().for_each(|slot| self.slots.give_back(*slot));
        if !std::mem::replace(&mut self.has_told_hardware, true) {
            sample.hardware.clone_from(&kernel.hardware);
        }
        for at in 0..kernel.containers.len() {
            if !kernel.containers[at].is_alive(now) {
                continue;
            }
            let footprint = is_sweep.then(|| self.footprint(kernel, at, now)).flatten();
            let container = &mut kernel.containers[at];
            if container.slot.is_none() {
                container.slot = self.slots.take();
                sample.arrivals.extend(container.slot.map(|slot| arrival(slot, container, now)));
            }
            let Some(slot) = container.slot else { continue };
            if self.rng.chance(self.dropped / 4.0) {
                sample.readings.push(Reading::failed(slot));
                continue;
            }
            let mut reading = cgroup_files(Reading::new(slot, time), container, is_sweep);
            reading.footprint = footprint;
            if is_sweep && !container.is_revocable() {
                reading.io_pressure = Some(counted(container.counters.io_stall));
                reading.refaulted = Some(Bytes(container.counters.refaulted as u64));
            }
            if is_sweep
                && let Some((since, before)) = container.window.replace((now, container.counters))
            {
                let (secs, after) = (now - since, &container.counters);
                reading.perf = self.has_pmu.then(|| self.perf_window(time, secs, &before, after));
                if let Some(name) = self.figure.as_ref().filter(|_| !container.is_revocable()) {
                    let value = (after.slowness - before.slowness) / secs;
                    sample.figures.push(Figure::new(slot, Arc::clone(name), value));
                }
            }
            sample.readings.push(reading);
        }
        if is_sweep {
            self.next_sweep = now + self.sweep_secs;
            sample.node = Some(node_files(kernel));
        }
        true
    }

    /// `None` on a node of which the scenario describes no more than CPU time and memory.
    fn footprint(&self, kernel: &Kernel, at: usize, now: f64) -> Option<Box<Footprint>> {
        let (container, has_storage) = (&kernel.containers[at], kernel.disk.is_some());
        let has = [kernel.hardware.is_some(), has_storage, has_storage, self.has_resctrl];
        let limits =
            Vec::from_iter(Resource::ALL.into_iter().zip(has).filter(|it| it.1).map(|it| it.0));
        let (since, before) = container.window.filter(|_| !limits.is_empty())?;
        let rate = |count: fn(&Counters) -> f64| {
            Bytes(((count(&container.counters) - count(&before)) / (now - since)) as u64)
        };
        let traffic = DiskTraffic {
            disk: Disk::SIMULATED,
            bytes_per_second: rate(|it| it.read),
            operations_per_second: 0,
        };
        Some(Box::new(Footprint {
            placement: kernel
                .hardware
                .as_ref()
                .map(|it| cores::placement(it, &kernel.containers, container)),
            disks: Vec::from_iter(Some(traffic).filter(|it| it.load() > 0.0)),
            page_cache: container.page_cache.map(|bytes| Bytes(bytes as u64)),
            memory_bandwidth: self.has_resctrl.then(|| rate(|it| it.hardware.misses * CACHE_LINE)),
            limits,
        }))
    }

    fn perf_window(
        &mut self,
        time: Time,
        secs: f64,
        before: &Counters,
        after: &Counters,
    ) -> PerfWindow {
        let window =
            PerfWindow { time, duration: Some(Nanos::from_secs(secs)), ..PerfWindow::default() };
        // The counters were multiplexed out for too long.
        if self.rng.chance(self.dropped / 4.0) {
            return window;
        }
        let variation = IDLE_VARIATION * (IDLE_CPUS * secs / (after.cpu - before.cpu)).min(1.0);
        let scatter = (1.0 + variation * self.rng.normal()).max(0.05);
        let (before, after) = (before.hardware, after.hardware);
        PerfWindow {
            cycles: Some((after.cycles - before.cycles) as u64),
            instructions: Some(((after.instructions - before.instructions) * scatter) as u64),
            cache_misses: Some(
                ((after.misses - before.misses) * (1.0 + 0.05 * self.rng.normal())) as u64,
            ),
            ..window
        }
    }
}

fn arrival(slot: Slot, container: &Container, now: f64) -> Arrival {
    let identity = &container.identity;
    let executor = Executor {
        container_id: Some(identity.container.as_str().into()),
        ..Executor::new(identity.executor.clone(), identity.class)
    };
    Arrival { slot, executor, age: Nanos::from_secs(now - container.starts) }
}

/// The kernel gives these times in microseconds.
fn counted(secs: f64) -> Nanos {
    Nanos::from_micros((secs * 1e6) as u64)
}

fn pressure(secs: f64) -> Stall {
    Stall { some: counted(secs), full: Some(counted(secs)) }
}

fn cgroup_files(mut reading: Reading, container: &Container, is_sweep: bool) -> Reading {
    let counters = &container.counters;
    reading.allocation = Some(container.allocation);
    reading.cpu_time = Some(counted(counters.cpu));
    reading.memory = Some(Bytes(counters.memory as u64));
    if is_sweep || !container.is_revocable() {
        let has_quota = matches!(container.state.limit, Limit::Throttled(_));
        reading.cpu_pressure = Some(pressure(counters.cpu_stall));
        reading.throttled_time = Some(counted(counters.throttled));
        reading.throttled_periods = Some((counters.at_quota / QUOTA_PERIOD_SECS) as u64);
        reading.quota_period = has_quota.then(|| counted(QUOTA_PERIOD_SECS));
    }
    if is_sweep {
        reading.memory_pressure = Some(pressure(counters.memory_stall));
        reading.memory_limit_hits = Some(0);
    }
    reading
}

fn node_files(kernel: &Kernel) -> NodeReading {
    // `/proc/stat` and `/proc/loadavg` count in hundredths.
    let hundredths = |amount: f64| (amount * 100.0) as u64;
    let ticks = |secs| Nanos::from_micros(hundredths(secs) * 10_000);
    let in_use = kernel.containers.iter().map(|container| container.counters.memory).sum();
    NodeReading {
        cpus: Some(Cpus(kernel.processor.cpus)),
        busy_time: Some(ticks(kernel.busy_secs)),
        idle_time: Some(ticks(kernel.idle_secs)),
        load: Some(kernel.load.map(|load| hundredths(load) as f64 / 100.0)),
        memory_total: Some(Bytes(kernel.memory as u64)),
        memory_available: Some(Bytes(memory::available(kernel.memory, in_use) as u64)),
        ..NodeReading::default()
    }
}
