//! Going up the ladder, on a sample with harm in it.

use super::Running;
use super::harm::Episode;
use super::track::{Rung, Track, Why};
use crate::model::{ContentionKind, Cpus, NoticeKind, Time};
use crate::pipeline::{Contention, Frame, Plan};

/// So many fresh bouts of harm, while nobody revocable runs above the throttle, clear them all.
const BOUTS_TO_CLEAR: u32 = 3;

impl Running {
    pub(super) fn answer(
        &mut self,
        frame: &Frame<'_>,
        found: &[Contention],
        harm: &Contention,
        plan: &mut Plan,
    ) {
        let (now, patience) = (frame.now(), self.settings.patience);
        let is_new = self.episode.is_none_or(|episode| episode.is_over);
        let episode = Episode::after(self.episode.filter(|_| !is_new), harm, now);
        self.episode = Some(episode);
        let outlasts = |track: &Track| episode.has_outlasted(track.since, patience);

        if is_new {
            // Harm that starts while an executor is held down has another cause, which may also
            // have been behind its relapses.
            let bystanders = self
                .tracks
                .iter_mut()
                .filter(|track| track.is_held_down() && !track.is_on_trial(now));
            bystanders.for_each(|track| track.relapses = track.relapses.min(1));
        }
        if self.throttle_suspects(frame, harm, episode, plan) {
            self.idle_bouts = 0;
        } else if is_new && self.tracks.iter().any(Track::is_held_down) {
            self.idle_bouts += 1;
        }
        for track in &mut self.tracks {
            if matches!(track.rung, Rung::Throttled(_))
                && frame.is_applied()
                && outlasts(track)
                && frame.is_measured(track.target)
            {
                let has_failed = plan.limit_failed(track.target);
                if track.is_on_trial(now) && !has_failed {
                    track.accuse(self.settings.max_hold);
                }
                track.cause = Some(*harm);
                let why = if has_failed { Why::ThrottleFailed } else { Why::HarmRemains };
                track.move_to(Rung::Frozen, why, now);
                self.idle_bouts = 0;
            }
        }

        if self.is_not_their_doing(frame, episode, plan) {
            self.clear_everybody(found, harm, now, plan);
        }
    }

    fn is_not_their_doing(&self, frame: &Frame<'_>, episode: Episode, plan: &Plan) -> bool {
        let held = || {
            self.tracks
                .iter()
                .filter(|track| track.is_held_down() && !plan.state(track.target).killed)
        };
        let frozen_in_vain = |track: &Track, span| {
            track.rung == Rung::Frozen && episode.has_outlasted(track.since, span)
        };
        let (patience, max_freeze) = (self.settings.patience, self.settings.max_freeze);
        let is_shown = self.idle_bouts >= BOUTS_TO_CLEAR
            || held().all(|track| frozen_in_vain(track, patience))
            // With a stream of newcomers there is always one that has not been frozen yet.
            || held().any(|track| frozen_in_vain(track, (patience + max_freeze) / 2));
        is_shown && held().next().is_some() && held().all(|track| track.is_in_force(frame, plan))
    }

    /// Returns whether it throttled anybody.
    fn throttle_suspects(
        &mut self,
        frame: &Frame<'_>,
        harm: &Contention,
        episode: Episode,
        plan: &Plan,
    ) -> bool {
        let (now, min_usage) = (frame.now(), self.settings.min_usage.0);
        let (floor, max_hold) = (Cpus(self.settings.throttle.0), self.settings.max_hold);
        let usage = self.usage;
        let busy = |target, least: f64| {
            frame.value(usage, target).filter(|used| *used >= least && *used > 0.0)
        };
        let is_running = |track: &Track| match track.rung {
            Rung::Free => busy(track.target, min_usage).is_some(),
            Rung::Easing { cap, .. } => busy(track.target, min_usage.min(cap.0 / 2.0)).is_some(),
            Rung::Throttled(_) | Rung::Frozen => false,
        };
        // Those just let go, and newcomers, are throttled first. The others keep their place
        // unless that fails.
        let has_prime_suspect = self
            .tracks
            .iter()
            .any(|track| track.is_accused || (track.is_on_trial(now) && is_running(track)));
        let spares_others =
            has_prime_suspect && !episode.has_outlasted(episode.began, self.settings.patience);
        let (mut throttled_any, mut widened) = (false, false);
        for target in frame.targets().filter(|&target| !plan.state(target).killed) {
            let known = self.places.get(target).map(|&place| &self.tracks[place]);
            let (is_known, on_trial) =
                (known.is_some(), known.is_some_and(|track| track.is_on_trial(now)));
            let is_newcomer =
                frame.roster.member(target).map(|member| member.arrived) > self.last_step;
            let is_spared = spares_others && !on_trial && !is_newcomer;
            if is_spared || !known.map_or(busy(target, min_usage).is_some(), is_running) {
                continue;
            }
            let track = self.track(target, now);
            if track.rung == Rung::Free {
                track.demand = frame.value(usage, target).unwrap_or(min_usage);
            }
            if on_trial {
                track.accuse(max_hold);
            } else if is_known {
                track.lengthen_hold(max_hold);
            }
            track.cause = Some(*harm);
            track.move_to(
                Rung::Throttled(floor),
                if on_trial { Why::Relapse } else { Why::Busy },
                now,
            );
            (throttled_any, widened) = (true, widened || !on_trial);
        }
        if widened {
            // The cure may now be somebody else's throttle, so it proves nothing against the accused.
            self.tracks.iter_mut().for_each(|track| track.is_accused = false);
        }
        throttled_any
    }

    fn clear_everybody(
        &mut self,
        found: &[Contention],
        harm: &Contention,
        now: Time,
        plan: &mut Plan,
    ) {
        for track in self.tracks.iter().filter(|track| track.rung != Rung::Free) {
            plan.release(
                track.target,
                format_args!("holding it back did not end the harm, so it is not the cause"),
            );
        }
        let text =
            format_args!("the harm goes on without revocable work, so harm of this size is let be");
        plan.notice(NoticeKind::Rebaselined, harm.victim, text);
        for harm in found.iter().filter(|harm| harm.kind != ContentionKind::Memory) {
            plan.acquit(harm);
        }
        self.excuses.excuse(found, now);
        self.keep_tracks(|_| false);
        (self.episode, self.idle_bouts) = (None, 0);
    }
}
