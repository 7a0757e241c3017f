//! Throttle, freeze, kill, and back down.

mod climb;
mod descend;
mod experiment;
mod harm;
#[cfg(test)]
mod tests;
mod track;
#[cfg(test)]
mod world;

use std::time::Duration;

use self::experiment::{Experiment, Referral};
use self::harm::{Episode, Excuses};
use self::track::{Rung, Track, Why};
use super::worst;
use crate::model::{Cpus, Limit, Time};
use crate::pipeline::{
    Blueprint, Contention, Count, Frame, NonNegative, PerExecutor, Plan, Positive, PositiveCount,
    Share, Signal, SignalName, Strategy, Subject, Unit, Wiring, choice, settings,
};

choice! {
    /// How the ladder decides whom to act on.
    #[non_exhaustive]
    pub enum Blame {
        /// Every revocable executor that is busy.
        Busy = "busy",
        /// Those whom probes show to be guilty.
        Experiment = "experiment",
    }
}

settings! {
    /// Takes the least action that ends the harm. It throttles the revocable executors that are busy,
    /// and freezes them if the harm remains. Once production is well it releases them in steps, after
    /// a hold that doubles with each relapse. It kills one whose release keeps bringing the harm back.
    /// Harm that goes on while they are frozen is not theirs: they are released, with a notice.
    /// A limit that fails convicts nobody. Where nothing is applied it goes no further than the
    /// throttle, since what would follow is not known. Memory contentions are ignored.
    pub struct Ladder() {
        /// With `experiment`, probes find the guilty first, and it acts on them alone.
        /// [Attribution](attribution.md) has the method.
        blame: Blame = Blame::Busy,
        /// The share of revocable work that may go on probes that convict nobody.
        probe_budget: Share = Share(0.01),
        /// The throttle, in CPUs.
        throttle: Positive = Positive(0.01),
        /// An executor that uses no CPU, or fewer CPUs than this, is left alone.
        min_usage: NonNegative = NonNegative(0.05),
        /// The CPU use to go by.
        usage: SignalName = SignalName::from("cpu_usage"),
        /// How long harm must go on under a throttle before a freeze, and under a freeze before a
        /// release. Make it longer than the lag of the slowest signal.
        patience: Duration = Duration::from_secs(2),
        /// A freeze becomes a throttle again on the first sample after this long.
        max_freeze: Duration = Duration::from_secs(10),
        /// How long production must be well before the first step of a release.
        hold: Duration = Duration::from_secs(5),
        /// The longest that relapses make the hold.
        max_hold: Duration = Duration::from_secs(300),
        /// Throttles between the first one and full release, at most 16. The last is half of what the
        /// executor used, the one before a quarter, and so on.
        steps: Count = Count(2),
        /// The time between two steps.
        step_every: Duration = Duration::from_secs(2),
        /// Harm this soon after a step is a relapse of those who took it.
        relapse_within: Duration = Duration::from_secs(30),
        /// The relapse on which an executor is killed. Beyond the first, a relapse counts only if the
        /// executor was let go alone, and holding it down again was seen to end the harm.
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
        let usage = wiring.executor_signal_in(Unit::Cpus, "usage", &self.usage);
        let experiment = (self.blame == Blame::Experiment).then(|| {
            let misses = wiring.optional(|wiring| wiring.executor_signal("blame", "cache_misses"));
            Experiment::new(self.clone(), usage, misses)
        });
        Box::new(Running {
            usage,
            experiment,
            harms: Vec::new(),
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
    experiment: Option<Experiment>,
    /// The contentions of this sample that are still to be answered.
    harms: Vec<Contention>,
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
        self.excuses.sift(found, now, forget_after, &mut self.harms);
        if let Some(experiment) = &mut self.experiment
            && let Some(referral) = experiment.run(frame, &mut self.harms, &mut self.excuses, plan)
        {
            self.take_over(referral, now);
        }
        match worst(&self.harms, Contention::share).copied() {
            _ if frame.is_paused() => self.episode = None,
            Some(harm) => self.answer(frame, found, &harm, plan),
            None => self.recover(frame, plan),
        }
        self.bound_freezes(now);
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

    /// The time that they were held for the probe counts as time on the first rung.
    fn take_over(&mut self, Referral { harm, held, since }: Referral, now: Time) {
        let floor = Rung::Throttled(Cpus(self.settings.throttle.0));
        for (target, demand) in held {
            let track = self.track(target, now);
            (track.demand, track.cause) = (demand.0, Some(harm));
            track.move_to(floor, Why::Busy, since);
        }
        self.episode = Some(Episode::after(
            Some(Episode::after(None, &harm, since)),
            &Contention { measured_from: None, ..harm },
            now,
        ));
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
}
