//! What revocable work uses when it is left alone, so that probes do not move the offer.

use std::time::Duration;

use crate::model::Time;
use crate::pipeline::{Frame, PerExecutor, Signal, Subject};

/// For so long after a probe, a job may be catching up and a detector may report what it caused.
const AFTERMATH: Duration = Duration::from_millis(500);
/// In seconds. A job under a quota runs in bursts, which a shorter mean would follow.
const SHORTEST_MEAN: f64 = 0.5;

/// Adds up the readings between probes, which may follow each other within a second.
#[derive(Default)]
struct OwnUse {
    read_at: Time,
    cpu_seconds: f64,
    seconds: f64,
    mean: Option<f64>,
}

#[derive(Default)]
pub(super) struct Probes {
    last_at: Option<Time>,
    jobs: PerExecutor<OwnUse>,
}

impl Probes {
    /// Takes every sample. A probe that it begins shows only in later ones.
    pub(super) fn run(&mut self, frame: &Frame<'_>, usage: Signal, is_probing: bool) {
        let (now, values) = (frame.now(), frame.values(usage));
        for &job in frame.updated(usage).iter().filter(|&&it| frame.is_revocable(it)) {
            let own = self.jobs.entry(job, || OwnUse { read_at: now, ..OwnUse::default() });
            let before = std::mem::replace(&mut own.read_at, now);
            let Some(used) = values.get(job).filter(|_| !shows(self.last_at, before)) else {
                continue;
            };
            let seconds = frame.moment.secs_since(before);
            own.cpu_seconds += used * seconds;
            own.seconds += seconds;
            if own.seconds >= SHORTEST_MEAN {
                let mean = Some(own.cpu_seconds / own.seconds);
                *own = OwnUse { read_at: now, mean, ..OwnUse::default() };
            }
        }
        if is_probing {
            self.last_at = Some(now);
        }
    }

    /// Whether a probe may show in what was measured from `time` on.
    pub(super) fn show_since(&self, time: Time) -> bool {
        shows(self.last_at, time)
    }

    pub(super) fn own_use(&self, job: Subject) -> Option<f64> {
        self.jobs.get(job)?.mean
    }
}

fn shows(probed_at: Option<Time>, since: Time) -> bool {
    probed_at.is_some_and(|probed_at| since.since(probed_at) < AFTERMATH)
}
