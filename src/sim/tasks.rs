//! The tasks of one run: which job each belongs to, and what became of each.

use std::collections::BTreeMap;

use super::Scores;
use super::grid::Grid;
use super::program::Program;
use super::rng::{Rng, Stream};
use crate::cluster::agent::container::Launch;
use crate::cluster::framework::jobs::Job;
use crate::config::scenario::{Scenario, Workload};
use crate::mesos::Milli;

/// A task that is restrained for more than half of this, at the end of a run, is blamed.
pub(super) const LAST_SECS: f64 = 100.0;

/// One job, with a task for each node.
pub(super) struct JobSpec<'a> {
    pub(super) name: String,
    pub(super) workload: &'a Workload,
    /// When it is submitted, in seconds.
    pub(super) start: f64,
}

/// What happened to one task, over all of its attempts. Work is in CPU seconds.
#[derive(Clone, Default)]
pub(super) struct Record {
    attempts: u32,
    /// Two attempts can overlap, when one was given up for lost.
    pub(super) running: u32,
    /// Since when no attempt has been running, once one has.
    pub(super) away_since: Option<f64>,
    pub(super) has_finished: bool,
    /// That of the attempt which finished, or which still ran at the end.
    pub(super) work: f64,
    /// What limits held back, what ended attempts threw away, and what it missed between them.
    pub(super) work_lost: f64,
    pub(super) restrained_last_secs: f64,
    pub(super) kills_while_innocent: u32,
    pub(super) kills_while_guilty: u32,
}

pub(super) struct Tasks<'a> {
    seed: u64,
    nodes: usize,
    lead_in: f64,
    step: f64,
    pub(super) jobs: Vec<JobSpec<'a>>,
    by_name: BTreeMap<String, usize>,
    /// By job, and then by instance.
    pub(super) records: Vec<Record>,
    never_started: usize,
}

impl<'a> Tasks<'a> {
    pub(super) fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let mut rng = Rng::new(seed, Stream::Jobs, 0);
        let lead_in = rng.draw(scenario.run.lead_in);
        let copies = |it: &'a Workload| std::iter::repeat_n(it, it.behaviour.count.0 as usize);
        let mut workloads: Vec<_> = scenario.workloads.iter().flat_map(copies).collect();
        // Names and the order of submission must say nothing of who is guilty.
        rng.shuffle(&mut workloads);
        let (mut services, mut batches) = (1.., 1..);
        let job = |workload: &'a Workload| {
            let (kind, numbers, start) = match workload.batch() {
                None => ("service", &mut services, 0.0),
                Some(batch) => {
                    let start = match (batch.start, workload.behaviour.onset) {
                        (Some(start), _) => rng.draw(start),
                        (None, Some(onset)) => lead_in + rng.draw(onset),
                        (None, None) => 0.0,
                    };
                    ("batch", &mut batches, start)
                }
            };
            JobSpec { name: format!("{kind}-{}", numbers.next().unwrap_or(0u32)), workload, start }
        };
        let jobs: Vec<_> = workloads.into_iter().map(job).collect();
        let by_name = jobs.iter().enumerate().map(|(at, job)| (job.name.clone(), at)).collect();
        let nodes = scenario.run.nodes.0 as usize;
        let tasks = jobs.len() * nodes;
        let records = vec![Record::default(); tasks];
        let step = Grid::of(scenario).step;
        Self { seed, nodes, lead_in, step, jobs, by_name, records, never_started: tasks }
    }

    pub(super) fn job(&self, index: usize) -> Job {
        let JobSpec { name, workload, .. } = &self.jobs[index];
        let make = if workload.batch().is_some() { Job::batch } else { Job::service };
        let (cpus, memory) = (workload.behaviour.cpus.0, workload.behaviour.memory.0);
        let job = make(name, "simulated", thousandths(cpus), mebibytes(memory));
        Job { count: self.nodes as u32, ..job }
    }

    pub(super) fn has_all_started(&self) -> bool {
        self.never_started == 0
    }

    /// The task that a launch is an attempt at, and its program. `None` for one that is not ours.
    pub(super) fn begin(&mut self, launch: &Launch, now: f64) -> Option<(usize, Program)> {
        let variable = |name| launch.environment.iter().find(|it| it.0 == name).map(|it| &it.1);
        let job = *self.by_name.get(variable("SLACKWATER_JOB")?)?;
        let instance =
            variable("SLACKWATER_INSTANCE")?.parse::<usize>().ok().filter(|n| *n < self.nodes)?;
        let task = job * self.nodes + instance;
        let program = self.program(task);
        let record = &mut self.records[task];
        self.never_started -= usize::from(record.attempts == 0);
        record.attempts += 1;
        record.running += 1;
        if let Some(since) = record.away_since.take() {
            record.work_lost += program.usage * (now - since).max(0.0);
        }
        Some((task, program))
    }

    /// Every attempt has the same parameters and the same episodes, and noise of its own.
    fn program(&self, task: usize) -> Program {
        let JobSpec { workload, start, .. } = self.jobs[task / self.nodes];
        let mut rng = Rng::new(self.seed, Stream::Parameters, task as u64);
        let onset = match workload.behaviour.onset {
            None => 0.0,
            Some(_) if workload.batch().is_some_and(|batch| batch.start.is_none()) => start,
            Some(onset) => self.lead_in + rng.draw(onset),
        };
        let attempt = (task as u64) << 32 | u64::from(self.records[task].attempts);
        Program::new(workload, onset, self.step, rng, Rng::new(self.seed, Stream::Noise, attempt))
    }

    /// Adds the blame and the work of a run that has ended after `end` seconds.
    pub(super) fn judge(&self, end: f64, scores: &mut Scores) {
        for (task, record) in self.records.iter().enumerate() {
            let job = &self.jobs[task / self.nodes];
            scores.never_started += u32::from(record.attempts == 0 && job.start < end);
            if job.workload.batch().is_none() {
                scores.service_restarts += record.attempts.saturating_sub(1);
                continue;
            }
            let program = self.program(task);
            let is_antagonist = program.is_guilty(end) && job.start < end;
            let is_held = record.restrained_last_secs > LAST_SECS.min(end) / 2.0;
            let was_wronged = record.kills_while_innocent > 0;
            scores.antagonists += u32::from(is_antagonist);
            scores.found += u32::from(is_antagonist && (is_held || record.kills_while_guilty > 0));
            scores.innocents_blamed += u32::from(was_wronged || (is_held && !is_antagonist));
            scores.innocents_killed += u32::from(was_wronged);
            scores.kills += record.kills_while_innocent + record.kills_while_guilty;
            scores.finished += u32::from(record.has_finished);
            scores.batch_cpu_secs += record.work;
            if !is_antagonist {
                let away_since = record.away_since.or((record.attempts == 0).then_some(job.start));
                let away = away_since.filter(|_| !record.has_finished).map_or(0.0, |at| end - at);
                scores.innocent_cpu_secs += record.work;
                scores.innocent_cpu_secs_lost += record.work_lost + program.usage * away.max(0.0);
            }
        }
    }
}

pub(super) fn thousandths(amount: f64) -> Milli {
    Milli((amount * 1000.0).round() as u64)
}

pub(super) fn mebibytes(bytes: f64) -> Milli {
    thousandths(bytes / f64::from(1 << 20))
}
