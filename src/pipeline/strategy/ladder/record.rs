//! The convictions that the ladder hands on to the next run, and those that it has been handed.

use std::sync::Arc;
use std::time::Duration;

use super::Running;
use super::track::{Rung, Track, Why};
use crate::model::{Conviction, Cpus, Executor, Proof};
use crate::pipeline::names::Names;
use crate::pipeline::{Frame, Subject};

/// The seconds by which a job's age may be off.
const AGE_ERROR: f64 = 1.0;

pub(super) struct Record {
    strategy: Arc<str>,
    pub(super) names: Names,
    /// Those of the last run whose jobs have not been seen yet.
    pending: Vec<Conviction>,
}

/// The subject that is this executor. Its terms may have changed.
pub(super) fn find(frame: &Frame<'_>, wanted: &Executor) -> Option<Subject> {
    let is_it = |it: &Executor| {
        (&it.id, it.class, &it.container_id) == (&wanted.id, wanted.class, &wanted.container_id)
    };
    frame.executors().iter().copied().find(|&subject| frame.executor(subject).is_some_and(is_it))
}

/// The jobs of a conviction that are still there. A cgroup's path may be another job's by now.
fn convicts(frame: &Frame<'_>, conviction: &Conviction) -> Vec<Subject> {
    let least_age = frame.sample.time.secs_since(conviction.seen) - AGE_ERROR;
    let convict = |job: &Executor| {
        let subject = find(frame, job).filter(|&it| frame.roster.is_target(it))?;
        (job.container_id.is_some() || frame.age(subject) >= Some(least_age)).then_some(subject)
    };
    conviction.jobs.iter().filter_map(convict).collect()
}

impl Record {
    pub(super) fn new((strategy, names): (Arc<str>, Names)) -> Self {
        Self { strategy, names, pending: Vec::new() }
    }

    pub(super) fn conviction(
        &self,
        frame: &Frame<'_>,
        jobs: &[Subject],
        hold: Duration,
        proof: Proof,
    ) -> Conviction {
        let jobs = jobs.iter().filter_map(|&job| frame.executor(job).cloned()).collect();
        Conviction { strategy: self.strategy.clone(), jobs, seen: frame.sample.time, hold, proof }
    }
}

impl Running {
    pub(super) fn convictions(&self, frame: &Frame<'_>) -> Vec<Conviction> {
        let of_track = |track: &Track| {
            let (count, is_limited) = (track.relapses, track.rung != Rung::Free);
            let proof = Proof::Relapses { count, is_limited, demand: track.demand };
            self.record.conviction(frame, &[track.target], track.hold, proof)
        };
        // One that was only throttled for being busy has had nothing shown against it.
        let relapsed = self.tracks.iter().filter(|track| track.relapses > 0).map(of_track);
        let guilty = self.experiment.iter().flat_map(|it| it.convictions(frame, &self.record));
        relapsed.chain(guilty).chain(self.record.pending.iter().cloned()).collect()
    }

    /// Puts each conviction of the last run back in force, as soon as its jobs are seen.
    pub(super) fn reinstate(&mut self, frame: &Frame<'_>, may_limit: bool) {
        let handed = frame.sample.carryover.iter().flat_map(|it| &it.convictions);
        self.record
            .pending
            .extend(handed.filter(|it| it.strategy == self.record.strategy).cloned());
        if frame.is_paused() || !may_limit {
            return self.record.pending.clear();
        }
        let mut pending = std::mem::take(&mut self.record.pending);
        pending.retain(|it| {
            frame.sample.time.since(it.seen) < self.settings.forget_after && !self.resume(it, frame)
        });
        self.record.pending = pending;
    }

    /// Returns whether it is in force again.
    fn resume(&mut self, conviction: &Conviction, frame: &Frame<'_>) -> bool {
        let (jobs, now) = (convicts(frame, conviction), frame.now());
        let Some(&job) = jobs.first() else { return false };
        let hold = conviction
            .hold
            .clamp(self.settings.hold, self.settings.max_hold.max(self.settings.hold));
        let Proof::Relapses { count, is_limited, demand } = conviction.proof else {
            let (proof, names) = (&conviction.proof, &self.record.names);
            return self
                .experiment
                .as_mut()
                .is_none_or(|it| it.resume((jobs, hold, proof), names, frame));
        };
        let (floor, most) = (Cpus(self.settings.throttle.0), self.settings.kill_on_relapse.0);
        let track = self.track(job, now);
        (track.relapses, track.hold, track.demand) = (count.min(most), hold, demand);
        if is_limited {
            track.move_to(Rung::Throttled(floor), Why::Convicted, now);
        }
        true
    }
}
