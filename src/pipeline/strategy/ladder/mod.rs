//! Throttle, freeze, kill, and back down.

mod harm;
#[cfg(test)]
mod tests;
mod track;

use std::time::Duration;

use self::harm::{Episode, Excuses};
use self::track::{Rung, Track, Why};
use crate::model::{Cpus, Limit, NoticeKind, Time};
use crate::pipeline::{
    Blueprint, Contention, Count, Frame, NonNegative, PerExecutor, Plan, Positive, PositiveCount,
    Signal, SignalName, Strategy, Subject, Wiring, settings,
};

/// So many fresh bouts of harm, while nobody revocable runs above the throttle, clear them all.
const BOUTS_TO_CLEAR: u32 = 3;

settings! {
    /// Takes the least action that ends the harm. It throttles the revocable executors that are busy,
    /// and freezes them if the harm remains. Once production is well it releases them in steps, after
    /// a hold that doubles with each relapse. It kills one whose release keeps bringing the harm back.
    /// Harm that goes on while they are frozen is not theirs: they are released, with a notice.
    /// Memory contentions are ignored.
    pub struct Ladder() {
        /// The throttle, in CPUs.
        throttle: Positive = Positive(0.01),
        /// An executor that uses fewer CPUs than this is left alone.
        min_usage: NonNegative = NonNegative(0.05),
        /// The CPU use to go by.
        usage: SignalName = SignalName::from("cpu_usage"),
        /// How long harm must go on under a throttle before a freeze, and under a freeze before a
        /// release. Make it longer than the lag of the slowest signal.
        patience: Duration = Duration::from_secs(2),
        /// A freeze becomes a throttle again on the first sample after this long. If it never took
        /// effect and the harm has gone on, the busiest executor is killed then.
        max_freeze: Duration = Duration::from_secs(10),
        /// How long production must be well before the first step of a release.
        hold: Duration = Duration::from_secs(5),
        /// The longest that relapses make the hold.
        max_hold: Duration = Duration::from_secs(300),
        /// Throttles between the first one and full release. The last is half of what the executor
        /// used, the one before a quarter, and so on.
        steps: Count = Count(2),
        /// The time between two steps.
        step_every: Duration = Duration::from_secs(2),
        /// Harm this soon after a step is a relapse of those who took it.
        relapse_within: Duration = Duration::from_secs(30),
        /// The relapse on which an executor is killed.
        kill_on_relapse: PositiveCount = PositiveCount(4),
        /// An executor that has been free this long has its relapses forgotten. Harm that a freeze did
        /// not cure is tested again after this long, or as soon as it doubles.
        forget_after: Duration = Duration::from_secs(600),
    }
}

impl Blueprint<dyn Strategy> for Ladder {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        if self.max_freeze <= self.patience {
            wiring
                .reject("max_freeze", format_args!("`max_freeze` must be longer than `patience`"));
        }
        if self.max_hold < self.hold {
            wiring.reject("max_hold", format_args!("`max_hold` must be at least `hold`"));
        }
        if self.steps.0 > 16 {
            wiring.reject("steps", format_args!("`steps` must be at most 16"));
        }
        Box::new(Running {
            usage: wiring.executor_signal("usage", &self.usage),
            settings: self,
            tracks: Vec::new(),
            places: PerExecutor::default(),
            episode: None,
            excuses: Excuses::default(),
            idle_bouts: 0,
            last_step: None,
            has_started: false,
        })
    }
}

struct Running {
    settings: Ladder,
    usage: Signal,
    /// Executors that are restrained, or were lately.
    tracks: Vec<Track>,
    /// Each one's index in `tracks`.
    places: PerExecutor<usize>,
    /// The latest bout of harm.
    episode: Option<Episode>,
    excuses: Excuses,
    idle_bouts: u32,
    last_step: Option<Time>,
    has_started: bool,
}

impl Strategy for Running {
    fn run(&mut self, frame: &Frame<'_>, found: &[Contention], plan: &mut Plan) {
        let now = frame.now();
        if !std::mem::replace(&mut self.has_started, true) {
            self.inherit(frame, plan);
        }
        let forget_after = self.settings.forget_after;
        self.keep_tracks(|track| {
            let is_forgiven = track.rung == Rung::Free && now.since(track.since) >= forget_after;
            frame.executor(track.target).is_some() && !is_forgiven && !frame.is_paused()
        });
        match self.excuses.worst_unexcused(found, now, forget_after) {
            _ if frame.is_paused() => self.episode = None,
            Some(harm) => self.answer(frame, found, &harm, plan),
            None => self.recover(frame, plan),
        }
        self.bound_freezes(frame, plan);
        self.tracks.iter().for_each(|track| track.ask(plan));
    }
}

impl Running {
    /// After a reload, limits in force are released by steps like any others.
    fn inherit(&mut self, frame: &Frame<'_>, plan: &Plan) {
        for &target in &frame.roster.targets {
            let cap = match plan.state(target).limit {
                Limit::Free => continue,
                Limit::Throttled(cap) => cap,
                Limit::Frozen => Cpus(self.settings.throttle.0),
            };
            let track = self.track(target, frame.now());
            track.demand = cap.0.max(1.0);
            track.move_to(Rung::Throttled(cap), Why::Inherited, frame.now());
        }
    }

    fn track(&mut self, target: Subject, now: Time) -> &mut Track {
        let place = *self.places.entry(target, || {
            self.tracks.push(Track::new(target, self.settings.hold, now));
            self.tracks.len() - 1
        });
        &mut self.tracks[place]
    }

    fn keep_tracks(&mut self, keep: impl Fn(&Track) -> bool) {
        if self.tracks.iter().all(&keep) {
            return;
        }
        self.tracks.iter().for_each(|track| self.places.remove(track.target));
        self.tracks.retain(keep);
        for (place, track) in self.tracks.iter().enumerate() {
            self.places.entry(track.target, || place);
        }
    }

    /// A sample with harm in it.
    fn answer(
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

        if self.throttle_suspects(frame, harm, episode, plan) {
            self.idle_bouts = 0;
        } else if is_new && self.tracks.iter().any(Track::is_held_down) {
            self.idle_bouts += 1;
        }
        for track in &mut self.tracks {
            if matches!(track.rung, Rung::Throttled(_))
                && outlasts(track)
                && frame.is_measured(track.target)
            {
                if track.is_on_trial(now) {
                    track.accuse(self.settings.max_hold);
                }
                track.cause = Some(*harm);
                track.move_to(Rung::Frozen, Why::HarmRemains, now);
                self.idle_bouts = 0;
            }
        }

        let in_force = |track: &Track| frame.is_applied() && !plan.limit_failed(track.target);
        let mut held = self
            .tracks
            .iter()
            .filter(|track| track.is_held_down() && !plan.state(track.target).killed)
            .peekable();
        let is_proven = |track: &Track| {
            in_force(track)
                && (self.idle_bouts >= BOUTS_TO_CLEAR
                    || (track.rung == Rung::Frozen && outlasts(track)))
        };
        if held.peek().is_some() && held.all(is_proven) {
            self.clear_everybody(found, harm, now, plan);
        }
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
        // Those just let go, and newcomers, are throttled first. The others keep their place unless that fails.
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
            let is_newcomer = frame.roster.seat(target).map(|seat| seat.arrived) > self.last_step;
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
        self.excuses.excuse(found, now);
        self.keep_tracks(|_| false);
        (self.episode, self.idle_bouts) = (None, 0);
    }

    /// A sample without harm.
    fn recover(&mut self, frame: &Frame<'_>, plan: &mut Plan) {
        let now = frame.now();
        let (mut well_for, mut step_every) = (Duration::MAX, self.settings.step_every);
        if let Some(episode) = &mut self.episode {
            (well_for, step_every) = (episode.well_for(now), step_every.max(episode.lag));
            if !episode.is_over && well_for > self.settings.patience / 4 {
                episode.is_over = true;
                self.convict(plan);
            }
        }
        let is_over = self.episode.is_none_or(|episode| episode.is_over);
        if is_over && self.last_step.is_none_or(|last| now.since(last) >= step_every) {
            self.ease(now, well_for, step_every, plan);
        }
    }

    /// The harm ended once the accused were held down again, which confirms their relapse.
    fn convict(&mut self, plan: &mut Plan) {
        let mut worst: Option<&Track> = None;
        for track in self.tracks.iter_mut().filter(|track| track.is_accused) {
            (track.is_accused, track.relapses) = (false, track.relapses + 1);
            if track.relapses >= self.settings.kill_on_relapse.0
                && worst.is_none_or(|worst| track.demand > worst.demand)
            {
                worst = Some(track);
            }
        }
        if let Some(track) = worst {
            let why = format_args!(
                "the harm came back each of the {} times that it was let go",
                track.relapses
            );
            plan.kill(track.target, track.cause.as_ref(), why);
        }
    }

    /// Those with a clean record take a step together. The others go one at a time, so that a
    /// relapse points at one executor.
    fn ease(&mut self, now: Time, well_for: Duration, step_every: Duration, plan: &Plan) {
        let is_due = |track: &Track| {
            let waited = well_for.min(now.since(track.since));
            let wait = if track.is_held_down() { track.hold } else { step_every };
            track.rung != Rung::Free && waited >= wait && !plan.state(track.target).killed
        };
        let first = self.tracks.iter().filter(|track| is_due(track)).min_by(|a, b| {
            let rank = |track: &Track| (track.relapses, track.is_held_down());
            rank(a).cmp(&rank(b)).then(a.demand.total_cmp(&b.demand))
        });
        let Some((target, is_clean)) = first.map(|track| (track.target, track.relapses == 0))
        else {
            return;
        };
        let trial = self.settings.relapse_within.max(2 * step_every);
        for track in &mut self.tracks {
            track.trial_until = None;
            if is_due(track) && (track.target == target || (is_clean && track.relapses == 0)) {
                track.ease(&self.settings, now);
                track.trial_until = Some(now + trial);
            }
        }
        (self.last_step, self.idle_bouts) = (Some(now), 0);
    }

    fn bound_freezes(&mut self, frame: &Frame<'_>, plan: &mut Plan) {
        let (now, settings) = (frame.now(), &self.settings);
        let is_due = |track: &Track| {
            track.rung == Rung::Frozen && now.since(track.since) >= settings.max_freeze
        };
        let harm_goes_on =
            self.episode.is_some_and(|episode| !episode.is_over && episode.well_for(now).is_zero());
        let never_froze = |track: &&Track| {
            is_due(track)
                && !plan.state(track.target).killed
                && (!frame.is_applied() || plan.limit_failed(track.target))
        };
        let busiest =
            self.tracks.iter().filter(never_froze).min_by(|a, b| b.demand.total_cmp(&a.demand));
        if let Some(track) = busiest.filter(|_| harm_goes_on) {
            let why = format_args!(
                "the harm persists, no freeze took effect, and it is the busiest suspect"
            );
            plan.kill(track.target, track.cause.as_ref(), why);
        }
        for track in self.tracks.iter_mut().filter(|track| is_due(track)) {
            track.move_to(Rung::Throttled(Cpus(settings.throttle.0)), Why::FreezeIsOver, now);
            track.trial_until = Some(now + settings.relapse_within);
        }
    }
}
