//! Coming down the ladder: after the harm, and when a freeze has lasted as long as one may.

use std::time::Duration;

use super::Running;
use super::track::{Rung, Track, Why};
use crate::model::{Cpus, Time};
use crate::pipeline::{Frame, Plan};

impl Running {
    pub(super) fn recover(&mut self, frame: &Frame<'_>, plan: &mut Plan) {
        let now = frame.now();
        let (mut well_for, mut step_every) = (Duration::MAX, self.settings.step_every);
        if let Some(episode) = &mut self.episode {
            (well_for, step_every) = (episode.well_for(now), step_every.max(episode.lag));
            episode.look_for_recovery(frame);
            if !episode.is_over && well_for > (self.settings.patience / 4).min(self.settings.hold) {
                episode.is_over = true;
                let is_cured = episode.has_recovered;
                self.convict(frame, is_cured, plan);
            }
        }
        let is_over = self.episode.is_none_or(|episode| episode.is_over);
        if is_over && self.last_step.is_none_or(|last| now.since(last) >= step_every) {
            self.ease(frame, well_for, step_every, plan);
        }
    }

    /// A relapse is confirmed if the victim was seen to recover once the accused were held down
    /// again. One that several share says only that each must be tried alone.
    fn convict(&mut self, frame: &Frame<'_>, is_cured: bool, plan: &mut Plan) {
        let is_alone = self.tracks.iter().filter(|track| track.is_accused).count() == 1;
        // Whoever runs free under a failed limit may be behind both the relapse and the cure.
        let is_proof = is_cured && self.tracks.iter().all(|track| track.is_in_force(frame, plan));
        for track in &mut self.tracks {
            if !(std::mem::take(&mut track.is_accused) && is_proof) {
                continue;
            }
            track.relapses = if is_alone { track.relapses + 1 } else { track.relapses.max(1) };
            if is_alone && track.relapses >= self.settings.kill_on_relapse.0 {
                let why =
                    format_args!("the harm came back {} times when it was let go", track.relapses);
                plan.kill(track.target, track.cause.as_ref(), why);
            }
        }
    }

    /// Those with a clean record take a step together. The others take turns, so that a
    /// relapse points at one executor.
    fn ease(&mut self, frame: &Frame<'_>, well_for: Duration, step_every: Duration, plan: &Plan) {
        let (now, max_freeze) = (frame.now(), self.settings.max_freeze);
        let is_due = |track: &Track| {
            let waited = well_for.min(now.since(track.since));
            let wait = match track.rung {
                // Early enough for some to thaw alone, before the bound thaws the rest together.
                Rung::Frozen => track.hold.min(max_freeze / 2),
                Rung::Throttled(_) => track.hold,
                Rung::Easing { .. } | Rung::Free => step_every,
            };
            track.rung != Rung::Free && waited >= wait && !plan.state(track.target).killed
        };
        let first = self.tracks.iter().filter(|track| is_due(track)).min_by(|a, b| {
            let rank = |track: &Track| (track.relapses > 0, track.is_held_down(), track.eased_at);
            rank(a).cmp(&rank(b)).then(a.demand.total_cmp(&b.demand))
        });
        let Some((target, is_clean)) = first.map(|track| (track.target, track.relapses == 0))
        else {
            return;
        };
        let trial = self.settings.relapse_within.max(2 * step_every);
        // Harm that is excused, or under inquiry, does not reach the ladder.
        let is_well = self.excuses.is_empty()
            && self.experiment.as_ref().is_none_or(|experiment| !experiment.is_searching());
        for track in &mut self.tracks {
            track.trial_until = None;
            if is_due(track) && (track.target == target || (is_clean && track.relapses == 0)) {
                track.ease(&self.settings, is_well, now);
                track.trial_until = track.is_in_force(frame, plan).then(|| now + trial);
            }
        }
        (self.last_step, self.idle_bouts) = (Some(now), 0);
    }

    pub(super) fn bound_freezes(&mut self, now: Time) {
        let settings = &self.settings;
        let is_due = |track: &Track| {
            track.rung == Rung::Frozen && now.since(track.since) >= settings.max_freeze
        };
        if !self.tracks.iter().any(is_due) {
            return;
        }
        for track in &mut self.tracks {
            track.trial_until = None;
            if is_due(track) {
                track.move_to(Rung::Throttled(Cpus(settings.throttle.0)), Why::FreezeIsOver, now);
                track.trial_until = Some(now + settings.relapse_within);
            }
        }
        self.last_step = Some(now);
    }
}
