//! A node's hardware and kernel, one step at a time. This is where the ground truth is known.

use std::sync::Arc;

use super::container::{Container, Losses};
use super::cpu::{Claim, Processor};
use super::{cores, memory, storage};
use crate::cluster::agent::container::Ending;
use crate::config::scenario::{Layout, Scenario};
use crate::model::{Hardware, Limit};
use crate::scoring::TOLERATED;
use crate::sim::Scores;
use crate::sim::program::Shared;
use crate::sim::tasks::LAST_SECS;

const HERTZ: f64 = 2.6e9;
/// The share of the CPUs that the kernel and daemons use, where there is room.
const SYSTEM_USE: f64 = 0.005;
const LOAD_SECS: [f64; 3] = [60.0, 300.0, 900.0];

pub(super) struct Kernel {
    pub(super) processor: Processor,
    pub(super) memory: f64,
    pub(super) hardware: Option<Arc<Hardware>>,
    /// The disk's speed, if any task reads or has files.
    pub(super) disk: Option<f64>,
    layout: Layout,
    /// The length of a step, and the time from which restraint counts as blame, in seconds.
    step: f64,
    last_stretch: f64,
    pub(super) containers: Vec<Container>,
    pub(super) busy_secs: f64,
    pub(super) idle_secs: f64,
    pub(super) load: [f64; 3],
    load_decay: [f64; 3],
    /// How much of the second that is being judged has passed.
    judged_secs: f64,
    pub(super) scores: Scores,
    claims: Vec<Claim>,
    /// The same moment without revocable work.
    claims_alone: Vec<Claim>,
    pressures: Vec<Shared>,
}

impl Kernel {
    pub(super) fn new(scenario: &Scenario, step: f64) -> Self {
        let mut behaviours = scenario.workloads.iter().map(|it| &it.behaviour);
        let has_storage = behaviours.any(|it| it.reads.is_some() || it.files.is_some());
        Self {
            hardware: cores::describe(&scenario.node),
            disk: has_storage.then_some(scenario.node.disk.0),
            processor: Processor::new(scenario.node.cpus.0),
            memory: scenario.node.memory.0,
            layout: scenario.node.layout,
            step,
            last_stretch: scenario.run.duration.0 - LAST_SECS,
            containers: Vec::new(),
            busy_secs: 0.0,
            idle_secs: 0.0,
            load: [0.0; 3],
            load_decay: LOAD_SECS.map(|secs| libm::exp(-step / secs)),
            judged_secs: 0.0,
            scores: Scores { nodes: 1, ..Scores::default() },
            claims: Vec::new(),
            claims_alone: Vec::new(),
            pressures: Vec::new(),
        }
    }

    /// Runs the step that ends at `end`.
    pub(super) fn run(&mut self, end: f64) {
        let (now, cpus) = (end - self.step / 2.0, self.processor.cpus);
        self.claims.clear();
        self.claims.extend(self.containers.iter_mut().map(|it| it.claim(now, self.layout, cpus)));
        cores::share(self.processor, &self.containers, &mut self.claims);
        self.share_without_revocable_work();
        let (memory_stall, memory_stall_alone) = self.share_memory(now, end);
        if let Some(speed) = self.disk {
            let in_use = self.containers.iter().map(|it| it.counters.memory).sum();
            storage::share_disk(&mut self.containers, speed, now);
            storage::share_page_cache(
                &mut self.containers,
                memory::available(self.memory, in_use),
                self.step,
                now,
            );
        }
        let pressure = |(it, claim): (&Container, &Claim)| {
            cores::felt(
                it.program.pressure(claim.used),
                self.hardware.as_deref(),
                &self.containers,
                it,
            )
        };
        self.pressures.clear();
        self.pressures.extend(self.containers.iter().zip(&self.claims).map(pressure));
        let all = self.pressures.iter().fold(Shared::default(), |sum, one| sum + *one);

        let (step, mut busy, mut runnable) = (self.step, 0.0, 0.0);
        for (at, container) in self.containers.iter_mut().enumerate() {
            let claim = &self.claims[at];
            let held_back = container.demand - claim.wanted;
            container.withheld += held_back * step;
            let is_held_back = held_back > 0.0 || !container.state.confinements.is_empty();
            if is_held_back && now > self.last_stretch {
                container.restrained_last_secs += step;
            }
            if !container.is_alive(now) || container.state.limit == Limit::Frozen {
                continue;
            }
            let progress = container.program.run(step, all - self.pressures[at]);
            let used = claim.used * (1.0 - memory_stall);
            busy += used;
            runnable += claim.wanted.max(claim.used + claim.stall * claim.width);

            let counters = &mut container.counters;
            counters.cpu += used * step;
            counters.throttled += held_back * step;
            counters.at_quota += if held_back > 0.0 { step } else { 0.0 };
            // Pressure files count the wait for a quota too.
            counters.cpu_stall += (claim.stall + held_back / claim.width).min(1.0) * step;
            counters.memory_stall += (memory_stall + container.cache_wait.all) * step;
            counters.io_stall += container.disk_wait.all * step;
            counters.read += container.reading * step;
            let waiting = 1.0 + claim.stall * claim.width / claim.used.max(1e-9);
            counters.slowness += progress.slowness * waiting / (1.0 - memory_stall) * step;
            let cycles = used * step * HERTZ;
            counters.hardware.cycles += cycles;
            counters.hardware.instructions += cycles * progress.ipc;
            counters.hardware.misses += cycles * progress.ipc * progress.misses_per_instruction;

            if !container.is_revocable() {
                let alone = self.claims_alone.get(at).map_or(0.0, |alone| alone.stall);
                let stall = (claim.stall - alone).max(0.0) + memory_stall - memory_stall_alone
                    + container.disk_wait.by_batch
                    + container.cache_wait.by_batch;
                for losses in [&mut container.this_second, &mut container.since_sample] {
                    losses.ipc += progress.ipc_lost * step;
                    losses.stall += stall * step;
                }
            } else if container.counters.cpu >= container.program.work {
                container.end(end, Ending::Exited(0));
            }
        }
        let busy = (busy + SYSTEM_USE * cpus).min(cpus);
        self.busy_secs += busy * step;
        self.idle_secs += (cpus - busy) * step;
        for (load, decay) in self.load.iter_mut().zip(self.load_decay) {
            *load = *load * decay + (runnable + SYSTEM_USE * cpus) * (1.0 - decay);
        }
        self.judge_second();
    }

    /// Left empty where one service has the node to itself, and so never waits.
    fn share_without_revocable_work(&mut self) {
        self.claims_alone.clear();
        if self.containers.iter().filter(|it| !it.is_revocable()).count() > 1 {
            let alone = |(it, claim): (&Container, &Claim)| Claim {
                wanted: if it.is_revocable() { 0.0 } else { claim.wanted },
                ..*claim
            };
            self.claims_alone.extend(self.containers.iter().zip(&self.claims).map(alone));
            self.processor.share(&mut self.claims_alone);
        }
    }

    /// Gives the stall, and what it would be without revocable work.
    fn share_memory(&mut self, now: f64, end: f64) -> (f64, f64) {
        let (mut all, mut production) = (0.0, 0.0);
        for container in &mut self.containers {
            let bytes = if container.is_alive(now) { container.program.memory() } else { 0.0 };
            // A frozen program cannot grow.
            if container.state.limit != Limit::Frozen || bytes == 0.0 {
                container.counters.memory = bytes;
            }
            all += container.counters.memory;
            production += if container.is_revocable() { 0.0 } else { container.counters.memory };
        }
        if memory::available(self.memory, all) < 0.0
            && let Some(largest) = (self.containers.iter_mut())
                .max_by(|a, b| a.counters.memory.total_cmp(&b.counters.memory))
        {
            largest.end(end, Ending::OutOfMemory);
        }
        (memory::stall(self.memory, all), memory::stall(self.memory, production))
    }

    fn judge_second(&mut self) {
        self.judged_secs += self.step;
        if self.judged_secs < 1.0 - self.step / 2.0 {
            return;
        }
        let (secs, mut worst) = (std::mem::take(&mut self.judged_secs), Losses::default());
        for container in &mut self.containers {
            let Losses { ipc, stall } = std::mem::take(&mut container.this_second);
            worst = Losses { ipc: worst.ipc.max(ipc), stall: worst.stall.max(stall) };
        }
        if worst.ipc > TOLERATED * secs {
            self.scores.harm_secs += secs;
            self.scores.ipc_lost_secs += worst.ipc;
        }
        if worst.stall > TOLERATED * secs {
            self.scores.stalled_secs += secs;
        }
    }
}
