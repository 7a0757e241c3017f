//! A node by chance: work comes and goes, some of it hurts, and now and then a figure is absurd.
//! Corrections take effect, so that strategies get beyond their first step.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::config::arbitrary::FIGURE;
use crate::model::{
    ActionResult, Arrival, Bytes, Class, Command, Cpus, Executor, ExecutorId, Figure, Nanos,
    NodeReading, PerfWindow, Reading, RunQueue, Sample, Slot, Stall, State, Status, Time,
};
use crate::pipeline::Tick;

/// With the class that each mostly has. Some lie within others, and two may have one name.
const EXECUTORS: [(&str, Class); 8] = [
    ("prod/web", Class::Production),
    ("batch/a", Class::Revocable),
    ("batch/b", Class::Revocable),
    ("job", Class::Revocable),
    ("prod/db", Class::Production),
    ("batch", Class::Revocable),
    ("batch/b/log", Class::Unmarked),
    ("prod/web", Class::Revocable),
];
const ABSURD: [f64; 8] = [0.0, -1.0, 5e-324, 1e-9, 1e19, 1e150, -1e150, 1.7e308];
const GIB: f64 = (1 << 30) as f64;

struct Tenant {
    class: Class,
    state: State,
    demand: f64,
    is_antagonist: bool,
    cpu_secs: f64,
    stalled_secs: f64,
}

impl Tenant {
    fn usage(&self) -> f64 {
        self.state.limit.cpus().map_or(self.demand, |cap| self.demand.min(cap.0))
    }
}

pub(super) struct Node {
    random: Rng,
    /// The chance that any one figure is absurd or missing.
    fault_rate: f64,
    is_applied: bool,
    period: f64,
    now: f64,
    busy_secs: f64,
    is_harmful: bool,
    tenants: BTreeMap<Slot, Tenant>,
    results: Vec<ActionResult>,
}

impl Node {
    pub(super) fn new(mut random: Rng) -> Self {
        Self {
            fault_rate: random.choice([0.0, 0.005, 0.05]).unwrap(),
            is_applied: random.u8(..4) > 0,
            period: random.choice([0.04, 0.2, 1.0, 1.0, 10.0, 60.0]).unwrap(),
            random,
            now: 1.7e9,
            busy_secs: 0.0,
            is_harmful: false,
            tenants: BTreeMap::new(),
            results: Vec::new(),
        }
    }

    pub(super) fn sample(&mut self) -> Sample {
        let is_first = self.busy_secs == 0.0;
        let mut step = self.period * self.near(1.0);
        if self.chance(self.fault_rate) {
            step = self.random.choice([0.0, 1e-6, -30.0, 1e7]).unwrap();
        }
        self.now += step;
        self.is_harmful ^= self.chance(0.04);
        let mut sample = Sample { time: Time::from_secs(self.now), ..Sample::default() };
        (sample.applied, sample.results) = (self.is_applied, std::mem::take(&mut self.results));
        self.churn(&mut sample, is_first);
        self.command(&mut sample);

        let hurts = |it: &Tenant| it.is_antagonist && it.usage() > 0.2;
        let is_hurt = self.is_harmful && self.tenants.values().any(hurts);
        let usage: f64 = self.tenants.values().map(Tenant::usage).sum();
        self.busy_secs += (usage + 0.1) * step.abs().max(1e-6);
        for slot in Vec::from_iter(self.tenants.keys().copied()) {
            self.read(slot, step.abs(), is_hurt, &mut sample);
        }
        sample.node = self.chance(0.9).then(|| NodeReading {
            cpus: self.figure(8.0).map(Cpus),
            busy_time: self.figure(self.busy_secs).map(Nanos::from_secs),
            idle_time: self.figure((self.now - 1.6e9) * 2.0).map(Nanos::from_secs),
            load: self.figure(usage).map(|load| [load; 3]),
            memory_total: self.bytes(16.0 * GIB),
            memory_available: self.bytes(if is_hurt { 0.3 * GIB } else { 8.0 * GIB }),
            ..NodeReading::default()
        });
        sample
    }

    /// Carries out a tick's corrections, and fails at a few.
    pub(super) fn obey(&mut self, tick: &Tick<'_>) {
        if !self.is_applied {
            return;
        }
        for correction in tick.corrections() {
            let status = if self.chance(0.1) { Status::Failed } else { Status::Done };
            self.results.push(ActionResult::new(correction.slot, correction.action, status, ""));
        }
        for view in tick.executors() {
            self.tenants.entry(view.slot()).and_modify(|tenant| tenant.state = view.state());
        }
    }

    fn churn(&mut self, sample: &mut Sample, is_first: bool) {
        for (slot, (name, mut class)) in (0..).map(Slot).zip(EXECUTORS) {
            let leaves =
                self.tenants.get(&slot).map(|it| if it.state.killed { 0.5 } else { 0.005 });
            if leaves.is_some_and(|chance| self.chance(chance)) {
                self.tenants.remove(&slot);
                sample.departures.push(slot);
            }
            let arrives = match slot.0 {
                5.. => 0.01,
                _ if is_first => 0.9,
                _ => 0.1,
            };
            if self.tenants.contains_key(&slot) || !self.chance(arrives) {
                continue;
            }
            if self.chance(0.1) {
                class = self.random.choice(EXECUTORS).unwrap().1;
            }
            let tenant = Tenant {
                class,
                state: State::default(),
                demand: self.random.choice([0.0, 0.5, 1.0, 2.0, 3.0]).unwrap(),
                is_antagonist: class == Class::Revocable && self.chance(0.6),
                cpu_secs: 0.0,
                stalled_secs: 0.0,
            };
            self.tenants.insert(slot, tenant);
            let framework = self.chance(0.1).then_some("fw");
            let executor = Executor::new(ExecutorId::new(framework, name), class);
            let age = self.figure(600.0).map(Nanos::from_secs).unwrap_or_default();
            sample.arrivals.push(Arrival { age, ..Arrival::new(slot, executor) });
        }
    }

    fn command(&mut self, sample: &mut Sample) {
        sample.commands.extend(match self.random.u8(..200) {
            0 => Some(Command::Pause),
            1..20 => Some(Command::Resume),
            20..24 => Some(Command::Valve { name: "filter0".into(), open: self.random.bool() }),
            _ => None,
        });
    }

    fn read(&mut self, slot: Slot, step: f64, is_hurt: bool, sample: &mut Sample) {
        let noise = self.near(1.0);
        let tenant = self.tenants.get_mut(&slot).unwrap();
        let harm = if is_hurt && tenant.class != Class::Revocable { 0.6 } else { 0.0 };
        let (used, demand) = (tenant.usage() * step, tenant.demand);
        tenant.cpu_secs += used;
        tenant.stalled_secs += harm * step;
        let (cpu_secs, stalled_secs) = (tenant.cpu_secs, tenant.stalled_secs);
        if self.chance(self.fault_rate) {
            return sample.readings.extend(self.random.bool().then(|| Reading::failed(slot)));
        }
        let stalled = self.figure(stalled_secs).map(Nanos::from_secs);
        let pressure = stalled.map(|some| Stall { some, full: Some(some) });
        let count = |count: f64| count as u64;
        let perf = self.figure(self.now).map(|time| PerfWindow {
            time: Time::from_secs(time),
            duration: self.figure(step).map(Nanos::from_secs),
            cycles: self.figure(used * 2e9).map(count),
            instructions: self.figure(used * 3e9 * (1.0 - harm) * noise).map(count),
            cache_misses: self.figure(used * 1e7 * noise).map(count),
            counted: None,
        });
        let run_queue = self.figure(cpu_secs).zip(stalled).map(|(run, wait)| RunQueue {
            run: Nanos::from_secs(run),
            wait,
            active_threads: self.random.u32(..3),
            cpus_allowed: self.random.u32(..9),
        });
        sample.readings.push(Reading {
            time: self.figure(self.now).map(Time::from_secs),
            allocation: self.figure(2.0).map(Cpus),
            limit: self.figure(3.0).map(Cpus),
            cpu_time: self.figure(cpu_secs).map(Nanos::from_secs),
            perf,
            cache_occupancy: self.bytes(demand * 2e6),
            throttled_time: self.figure(0.0).map(Nanos::from_secs),
            throttled_periods: self.figure(0.0).map(count),
            quota_period: self.figure(0.1).map(Nanos::from_secs),
            cpu_pressure: pressure.filter(|_| slot.0 != 4),
            run_queue,
            memory: self.bytes(demand * GIB),
            memory_pressure: pressure,
            memory_limit_hits: self.figure(0.0).map(count),
            ..Reading::failed(slot)
        });
        let latency = self.figure(noise * (0.05 + harm));
        sample.figures.extend(latency.map(|value| Figure::new(slot, FIGURE, value)));
    }

    fn chance(&mut self, chance: f64) -> bool {
        self.random.f64() < chance
    }

    fn near(&mut self, value: f64) -> f64 {
        value * (0.97 + 0.06 * self.random.f64())
    }

    fn figure(&mut self, value: f64) -> Option<f64> {
        if !self.chance(self.fault_rate) {
            return Some(value);
        }
        self.random.choice(ABSURD).filter(|_| self.random.u8(..4) > 0)
    }

    fn bytes(&mut self, value: f64) -> Option<Bytes> {
        self.figure(value).map(|bytes| Bytes(bytes as u64))
    }
}
