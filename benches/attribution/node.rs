//! A closed loop that shares no code with the simulator's model of a node. Nothing but the probes
//! gives its antagonist away: it is as old and as busy as the others, and has no cache counters.

use std::collections::VecDeque;

use anyhow::Result;
use fastrand::Rng;
use slackwater::config::Config;
use slackwater::model::{
    Action, Arrival, Class, Event, Executor, ExecutorId, Nanos, PerfWindow, Reading, Sample, Slot,
    Time,
};

use crate::victim::{LENGTH, Victim};

const JOBS: usize = 6;
const SERVICE: Slot = Slot(JOBS as u16);

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub(crate) victim: Victim<'a>,
    pub(crate) antagonists: usize,
    /// Seconds between samples.
    pub(crate) period: f64,
    /// The time constant of harm and recovery, in values.
    pub(crate) lag: f64,
    /// The values by which a correction is late.
    pub(crate) delay: usize,
    /// The antagonists harm for this many values, pause for as many, and so on.
    pub(crate) bouts: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// Values with more than a tenth of the IPC lost.
    pub(crate) harm: usize,
    pub(crate) found: usize,
    pub(crate) innocents_blamed: usize,
    pub(crate) innocents_killed: usize,
    /// The share of their work that the innocent kept.
    pub(crate) kept: f64,
}

/// The share of a CPU that each job may use. `None` is one that was killed.
type Paces = [Option<f64>; JOBS];

impl Setting<'_> {
    pub(crate) fn run(&self, seed: u64) -> Result<Outcome> {
        let mut rng = Rng::with_seed(seed);
        let own = self.victim.series(&mut rng);
        let (onset, mut losses) = (rng.usize(200..400), [0.0; JOBS]);
        losses[..self.antagonists].fill_with(|| 0.2 + 0.24 * rng.f64());
        rng.shuffle(&mut losses);

        let mut pipeline = Config::preset("default")?.into_pipeline();
        let mut sample = first_sample();
        let mut paces: VecDeque<Paces> = vec![[Some(1.0); JOBS]; self.delay + 1].into();
        let (mut worked, mut held_late) = ([0.0; JOBS], [0; JOBS]);
        let (mut outcome, mut felt) = (Outcome::default(), 1.0);
        for (index, own) in own.into_iter().enumerate() {
            let (mut wanted, now) = (paces[self.delay], paces[0]);
            let is_bad =
                index >= onset && self.bouts.is_none_or(|it| (index - onset) / it % 2 == 0);
            let pace = |job: usize| now[job].unwrap_or(0.0);
            let left = |job: usize| 1.0 - if is_bad { losses[job] * pace(job) } else { 0.0 };
            let (target, fades) = ((0..JOBS).map(left).product::<f64>(), (-1.0 / self.lag).exp());
            let mean = target + (felt - target) * (1.0 - fades) * self.lag;
            felt = target + (felt - target) * fades;
            outcome.harm += usize::from(mean < 0.9);

            let secs = (index + 1) as f64 * self.period;
            sample.time = Time::from_secs(secs);
            sample.readings.push(self.service(secs, own * mean));
            for job in 0..JOBS {
                worked[job] += pace(job);
                held_late[job] += usize::from(index >= LENGTH - 100 && pace(job) < 1.0);
                if wanted[job].is_some() {
                    sample.readings.push(reading(
                        Slot(job as u16),
                        secs,
                        worked[job] * self.period,
                    ));
                }
            }
            let tick = pipeline.step(&sample)?;
            sample.clear();
            sample.applied = true;
            for event in tick.events() {
                let Event::Correction(correction) = event else { continue };
                let pace = &mut wanted[usize::from(correction.slot.0)];
                *pace = match correction.action {
                    Action::Throttle { cpus } => Some(cpus.0.min(1.0)),
                    Action::Freeze => Some(0.0),
                    Action::Release => Some(1.0),
                    Action::Kill => None,
                    _ => *pace,
                };
                sample.departures.extend(pace.is_none().then_some(correction.slot));
            }
            paces.pop_front();
            paces.push_back(wanted);
        }
        for job in 0..JOBS {
            let is_killed = paces[self.delay][job].is_none();
            let is_blamed = usize::from(is_killed || held_late[job] > 50);
            if losses[job] > 0.0 {
                outcome.found += is_blamed;
            } else {
                outcome.innocents_blamed += is_blamed;
                outcome.innocents_killed += usize::from(is_killed);
                outcome.kept += worked[job] / (LENGTH * (JOBS - self.antagonists)) as f64;
            }
        }
        Ok(outcome)
    }

    fn service(&self, secs: f64, ipc: f64) -> Reading {
        let mut window = PerfWindow::default();
        (window.time, window.duration) = (secs.into(), Some(Nanos::from_secs(self.period)));
        (window.cycles, window.instructions) = (Some(1_000_000_000), Some((1e9 * ipc) as u64));
        let mut reading = reading(SERVICE, secs, 2.0 * secs);
        reading.perf = Some(window);
        reading
    }
}

fn reading(slot: Slot, secs: f64, cpu_secs: f64) -> Reading {
    let mut reading = Reading::new(slot, secs.into());
    reading.cpu_time = Some(Nanos::from_secs(cpu_secs));
    reading
}

fn first_sample() -> Sample {
    let mut sample = Sample::default();
    sample.applied = true;
    for slot in (0..=SERVICE.0).map(Slot) {
        let class = if slot == SERVICE { Class::Production } else { Class::Revocable };
        let id = ExecutorId::new(None, &format!("executor-{}", slot.0));
        sample.arrivals.push(Arrival::new(slot, Executor::new(id, class)));
    }
    sample
}
