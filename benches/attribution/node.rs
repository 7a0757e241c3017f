//! A closed loop that shares no code with the simulator's model of a node. Nothing but the probes
//! gives its antagonist away: it is as old and as busy as the others, and has no cache counters.

use std::collections::VecDeque;

use anyhow::Result;
use fastrand::Rng;
use slackwater::model::{
    Action, Arrival, Class, Event, Executor, ExecutorId, Finding, Nanos, PerfWindow, Reading,
    Sample, Slot, Time,
};
use slackwater::pipeline::Pipeline;

use crate::victim::{BEATS, Victim};

const SERVICE: Slot = Slot(0);
const BUDGET: f64 = 0.05;
/// The beats at the end of a run that count as settled, and those that show who is held.
const SETTLED: usize = 300;
const LAST: usize = 100;

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub(crate) victim: Victim<'a>,
    pub(crate) jobs: usize,
    pub(crate) antagonists: usize,
    /// The least and the most of the IPC that each costs.
    pub(crate) losses: (f64, f64),
    /// At a share of its pace, an antagonist does that share of its harm raised to this power.
    pub(crate) curve: f64,
    /// Seconds between samples.
    pub(crate) period: f64,
    /// The time constant of harm and recovery, in seconds.
    pub(crate) lag: f64,
    /// The seconds by which a correction is late.
    pub(crate) delay: f64,
    /// The antagonists harm for this many beats, pause for as many, and so on.
    pub(crate) bouts: Option<usize>,
    pub(crate) is_from_start: bool,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// Beats with more than a tenth of the IPC lost.
    pub(crate) harm: f64,
    /// Antagonists that were killed, or were held for most of the last beats.
    pub(crate) found: usize,
    /// Innocents of whom the same is true, or who were ever called guilty.
    pub(crate) innocents_blamed: usize,
    pub(crate) innocents_killed: usize,
    /// The share of their work that the innocent kept.
    pub(crate) kept: f64,
    /// The mean share of IPC lost once settled.
    pub(crate) slowdown: f64,
    /// The antagonists' work meanwhile, against the most that the budget allows.
    pub(crate) guilty_work: f64,
    /// For each reported slowdown, its distance from the truth, and whether its interval held that.
    pub(crate) reports: Vec<(f64, bool)>,
}

/// One job's part in a run.
#[derive(Clone, Copy, Default)]
struct Job {
    loss: f64,
    worked: f64,
    settled_work: f64,
    held_late: usize,
    is_called_guilty: bool,
}

impl Setting<'_> {
    fn speed(&self, jobs: &[Job], paces: &[Option<f64>]) -> f64 {
        let harmful = jobs.iter().zip(paces).filter(|(job, _)| job.loss > 0.0);
        harmful.map(|(job, pace)| 1.0 - job.loss * pace.unwrap_or(0.0).powf(self.curve)).product()
    }

    /// The most work that the antagonists can do within the budget: the least harmful get it first.
    fn most_work(&self, jobs: &[Job]) -> f64 {
        let mut losses: Vec<_> = jobs.iter().map(|it| it.loss).filter(|loss| *loss > 0.0).collect();
        losses.sort_by(f64::total_cmp);
        let mut left = if self.bouts.is_some() { 1.0 - 2.0 * BUDGET } else { 1.0 - BUDGET };
        let pace = |loss: f64| {
            let spent = (1.0 - left).clamp(0.0, loss);
            left /= 1.0 - spent;
            (spent / loss).powf(1.0 / self.curve)
        };
        losses.into_iter().map(pace).sum()
    }

    pub(crate) fn run(&self, seed: u64, mut pipeline: Pipeline) -> Result<Outcome> {
        let (mut rng, per_beat) =
            (Rng::with_seed(seed), (1.0 / self.period).round().max(1.0) as usize);
        let own = self.victim.series(per_beat, &mut rng);
        let onset = per_beat * rng.usize(200..400) * usize::from(!self.is_from_start);
        let mut jobs = vec![Job::default(); self.jobs];
        let (least, most) = self.losses;
        jobs[..self.antagonists]
            .iter_mut()
            .for_each(|job| job.loss = least + (most - least) * rng.f64());
        rng.shuffle(&mut jobs);

        // The share of a CPU that each job may use, for each sample until an order lands. `None` is killed.
        let delay = (self.delay / self.period).round() as usize;
        let mut paces: VecDeque<_> = vec![vec![Some(1.0); self.jobs]; delay + 1].into();
        let (mut sample, mut outcome, mut felt) =
            (first_sample(self.jobs), Outcome::default(), 1.0);
        let (lag, settled) = (self.lag / self.period, (BEATS - SETTLED) * per_beat);
        let (mut reported, mut limits) = (None, paces[0].clone());
        for (index, own) in own.into_iter().enumerate() {
            let mut wanted = paces[delay].clone();
            let now = paces.pop_front().unwrap_or_default();
            let is_bad = index >= onset
                && self.bouts.is_none_or(|it| (index - onset) / (it * per_beat) % 2 == 0);
            let (target, fades) =
                (if is_bad { self.speed(&jobs, &now) } else { 1.0 }, (-1.0 / lag).exp());
            let mean = target + (felt - target) * (1.0 - fades) * lag;
            felt = target + (felt - target) * fades;
            outcome.harm += f64::from(mean < 0.9) / per_beat as f64;
            outcome.slowdown +=
                f64::from(index >= settled) * (1.0 - mean) / (SETTLED * per_beat) as f64;

            let secs = (index + 1) as f64 * self.period;
            // Each run starts at a time of its own, which seeds the policy's coin.
            sample.time = Time::from_secs(seed as f64 + secs);
            sample.readings.push(self.service(sample.time, secs, own * mean));
            for (place, job) in jobs.iter_mut().enumerate() {
                let pace = now[place].unwrap_or(0.0);
                job.worked += pace;
                job.settled_work +=
                    f64::from(index >= settled) * pace / (SETTLED * per_beat) as f64;
                job.held_late += usize::from(index >= (BEATS - LAST) * per_beat && pace < 1.0);
                if wanted[place].is_some() {
                    sample.readings.push(reading(
                        Slot(place as u16 + 1),
                        sample.time,
                        job.worked * self.period,
                    ));
                }
            }
            let tick = pipeline.step(&sample)?;
            sample.clear();
            sample.applied = true;
            for correction in tick.corrections() {
                let pace = &mut wanted[usize::from(correction.slot.0) - 1];
                *pace = match correction.action {
                    Action::Throttle { cpus } => Some(cpus.0.min(1.0)),
                    Action::Freeze => Some(0.0),
                    Action::Release => Some(1.0),
                    Action::Kill => None,
                    _ => *pace,
                };
                sample.departures.extend(pace.is_none().then_some(correction.slot));
            }
            for event in tick.events() {
                match event {
                    Event::Attribution(it) if it.finding == Finding::Guilty => {
                        for suspect in &it.suspects {
                            jobs[suspect.executor.executor_id().parse::<usize>()? - 1]
                                .is_called_guilty = true;
                        }
                    }
                    Event::Slowdown(it) => reported = Some(it.loss),
                    _ => {}
                }
            }
            for correction in tick.corrections().filter(|it| !it.probe) {
                let place = usize::from(correction.slot.0) - 1;
                limits[place] = wanted[place];
            }
            // What an operator would read now, however old it is, against the limits apart from pauses.
            if let Some(loss) = reported.filter(|_| index % per_beat == 0) {
                let truth = if is_bad { 1.0 - self.speed(&jobs, &limits) } else { 0.0 };
                let is_held = (loss.low - 1e-4..=loss.high + 1e-4).contains(&truth);
                outcome.reports.push(((loss.value - truth).abs(), is_held));
            }
            paces.push_back(wanted);
        }
        let most_work = self.most_work(&jobs);
        for (job, pace) in jobs.iter().zip(&paces[delay]) {
            let is_held = pace.is_none() || job.held_late > LAST * per_beat / 2;
            if job.loss > 0.0 {
                outcome.found += usize::from(is_held);
                outcome.guilty_work += job.settled_work / most_work;
            } else {
                outcome.innocents_blamed += usize::from(is_held || job.is_called_guilty);
                outcome.innocents_killed += usize::from(pace.is_none());
                outcome.kept +=
                    job.worked / (BEATS * per_beat * (self.jobs - self.antagonists)) as f64;
            }
        }
        Ok(outcome)
    }

    fn service(&self, time: Time, secs: f64, ipc: f64) -> Reading {
        let mut window = PerfWindow::default();
        (window.time, window.duration) = (time, Some(Nanos::from_secs(self.period)));
        (window.cycles, window.instructions) = (Some(1_000_000_000), Some((1e9 * ipc) as u64));
        let mut reading = reading(SERVICE, time, 2.0 * secs);
        reading.perf = Some(window);
        reading
    }
}

fn reading(slot: Slot, time: Time, cpu_secs: f64) -> Reading {
    let mut reading = Reading::new(slot, time);
    reading.cpu_time = Some(Nanos::from_secs(cpu_secs));
    reading
}

/// Each executor's name is the number of its slot.
fn first_sample(jobs: usize) -> Sample {
    let mut sample = Sample::default();
    sample.applied = true;
    for slot in (0..=jobs as u16).map(Slot) {
        let class = if slot == SERVICE { Class::Production } else { Class::Revocable };
        let id = ExecutorId::new(None, &slot.0.to_string());
        sample.arrivals.push(Arrival::new(slot, Executor::new(id, class)));
    }
    sample
}
