//! A node in virtual time, whose jobs harm production and obey the corrections that they get.

use slackwater::config::Config;
use slackwater::model::{
    Action, Arrival, Bytes, Class, Correction, Cpus, Executor, ExecutorId, Nanos, NodeReading,
    PerfWindow, Reading, Sample, Slot, Stall, Time,
};
use slackwater::pipeline::{Pipeline, Tick};

const CPUS: f64 = 16.0;
const GIB: u64 = 1 << 30;

/// What an executor does to production.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Harm {
    None,
    /// It keeps production off its CPU, in proportion to what it uses.
    Cpu,
    /// The same, however little it uses. Only a freeze helps.
    Lock,
    /// It lowers production's IPC.
    Cache,
    /// It leaves the node short of memory.
    Memory,
}

pub(crate) struct Worker {
    pub(crate) class: Class,
    pub(crate) harm: Harm,
    /// The CPUs that its last correction lets it use.
    pub(crate) cap: Option<f64>,
    /// Whether only a probe holds it.
    pub(crate) is_probed: bool,
    pub(crate) is_killed: bool,
    cpu_secs: f64,
    stall_secs: f64,
}

impl Worker {
    fn usage(&self) -> f64 {
        self.cap.map_or(1.0, |cap| cap.min(1.0))
    }
}

pub(crate) struct World {
    pipeline: Pipeline,
    sample: Sample,
    /// By slot.
    pub(crate) workers: Vec<Option<Worker>>,
    pub(crate) arrivals: u64,
    /// What the samples are stamped with.
    pub(crate) clock: f64,
    busy_secs: f64,
    lived_secs: f64,
    /// The seconds lived since the last sample.
    window: f64,
}

impl World {
    pub(crate) fn under(config: Config) -> Self {
        Self {
            pipeline: config.into_pipeline(),
            sample: Sample::default(),
            workers: Vec::new(),
            arrivals: 0,
            clock: 1.7e9,
            busy_secs: 0.0,
            lived_secs: 0.0,
            window: 0.0,
        }
    }

    /// No name is used twice, and a slot is as soon as it is free.
    pub(crate) fn add(&mut self, class: Class, harm: Harm) -> usize {
        let slot = self.workers.iter().position(Option::is_none).unwrap_or_else(|| {
            self.workers.push(None);
            self.workers.len() - 1
        });
        self.workers[slot] = Some(Worker {
            class,
            harm,
            cap: None,
            is_probed: false,
            is_killed: false,
            cpu_secs: 0.0,
            stall_secs: 0.0,
        });
        self.arrivals += 1;
        let id = ExecutorId::new(Some("fw"), &format!("executor-{:07}", self.arrivals));
        self.sample.arrivals.push(Arrival::new(Slot(slot as u16), Executor::new(id, class)));
        slot
    }

    pub(crate) fn remove(&mut self, slot: usize) {
        self.workers[slot] = None;
        let slot = Slot(slot as u16);
        let was_never_seen = self.sample.arrivals.extract_if(.., |it| it.slot == slot).count() > 0;
        self.sample.departures.extend((!was_never_seen).then_some(slot));
    }

    fn usage_of(&self, harm: Harm) -> f64 {
        self.workers.iter().flatten().filter(|it| it.harm == harm).map(Worker::usage).sum()
    }

    /// The work goes on for so many seconds, and the clock with it.
    pub(crate) fn live(&mut self, seconds: f64) {
        let is_locked_out = self.usage_of(Harm::Lock) > 0.0;
        let share = if is_locked_out { 0.5 } else { (0.5 * self.usage_of(Harm::Cpu)).min(0.9) };
        self.stall(share * seconds);
        for worker in self.workers.iter_mut().flatten() {
            worker.cpu_secs += worker.usage() * seconds;
            self.busy_secs += worker.usage() * seconds;
        }
        self.clock += seconds;
        self.lived_secs += seconds;
        self.window += seconds;
    }

    /// Counts so many seconds in which everybody waited for a CPU.
    pub(crate) fn stall(&mut self, seconds: f64) {
        self.workers.iter_mut().flatten().for_each(|worker| worker.stall_secs += seconds);
    }

    fn measure(&mut self) {
        let (time, window) = (Time::from_secs(self.clock), std::mem::take(&mut self.window));
        let wobble = 0.01 * (self.lived_secs * 1.7).sin();
        let ipc = 1.5 * (1.0 + wobble - 0.4 * self.usage_of(Harm::Cache).min(1.0));
        for (slot, worker) in (0..).zip(&self.workers) {
            let Some(worker) = worker else { continue };
            let (mut reading, mut perf) = (Reading::new(Slot(slot), time), PerfWindow::default());
            let (cycles, stall) =
                (1e9 * window * worker.usage(), Nanos::from_secs(worker.stall_secs));
            (perf.time, perf.duration) = (time, Some(Nanos::from_secs(window)));
            (perf.cycles, perf.instructions) = (Some(cycles as u64), Some((cycles * ipc) as u64));
            (reading.perf, reading.allocation) = (Some(perf), Some(Cpus(2.0)));
            reading.cpu_time = Some(Nanos::from_secs(worker.cpu_secs));
            reading.cpu_pressure = Some(Stall { some: stall, full: Some(stall) });
            reading.memory =
                Some(Bytes(if worker.harm == Harm::Memory { 7 * GIB } else { GIB / 2 }));
            self.sample.readings.push(reading);
        }
        let is_short = self.workers.iter().flatten().any(|worker| worker.harm == Harm::Memory);
        let mut node = NodeReading::default();
        (node.cpus, node.load) = (Some(Cpus(CPUS)), Some([4.0; 3]));
        node.busy_time = Some(Nanos::from_secs(self.busy_secs));
        node.idle_time = Some(Nanos::from_secs(CPUS * self.lived_secs - self.busy_secs));
        node.memory_total = Some(Bytes(100 * GIB));
        node.memory_available = Some(Bytes(if is_short { GIB } else { 50 * GIB }));
        (self.sample.time, self.sample.node, self.sample.applied) = (time, Some(node), true);
    }

    /// Takes a sample, and carries out the corrections. The killed stay until they are removed.
    pub(crate) fn sample(&mut self) -> Tick<'_> {
        self.measure();
        let tick = self.pipeline.step(&self.sample).unwrap();
        self.sample.clear();
        for correction @ Correction { slot, action, .. } in tick.corrections() {
            let worker = self.workers[usize::from(slot.0)].as_mut().unwrap();
            assert_eq!(worker.class, Class::Revocable, "{correction:?}");
            worker.is_probed = correction.probe && (worker.is_probed || worker.cap.is_none());
            match action {
                Action::Throttle { cpus } => worker.cap = Some(cpus.0),
                Action::Freeze => worker.cap = Some(0.0),
                Action::Release => worker.cap = None,
                Action::Kill => worker.is_killed = true,
                _ => {}
            }
        }
        tick
    }
}
