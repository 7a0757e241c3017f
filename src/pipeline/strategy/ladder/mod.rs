//! The default strategy: an experiment where one can be made, and otherwise throttle, freeze, kill.

mod climb;
mod descend;
mod experiment;
mod harm;
mod record;
mod settings;
#[cfg(test)]
mod tests;
mod track;
#[cfg(test)]
mod world;

use self::experiment::Experiment;
use self::harm::{Episode, Excuses};
use self::record::Record;
pub use self::settings::{Blame, BudgetsByGlob, Ladder};
use self::track::{Rung, Track, Why};
use super::worst;
use crate::model::{Carryover, Cpus, Limit, Time};
use crate::pipeline::{
    Blueprint, Contention, Frame, PerExecutor, Plan, Signal, Strategy, Subject, Unit, Wiring,
};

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
        let experiment =
            (self.blame == Blame::Experiment).then(|| Experiment::new(self.clone(), usage, wiring));
        Box::new(Running {
            usage,
            experiment,
            record: Record::new(wiring.names()),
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
    record: Record,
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
        self.reinstate(frame, frame.is_applied() && !plan.only_measures);
        self.excuses.sift(found, now, forget_after, &mut self.harms);
        if let Some(experiment) = &mut self.experiment {
            experiment.run(frame, &mut self.harms, &mut self.excuses, plan);
        }
        match worst(&self.harms, Contention::share).copied() {
            _ if frame.is_paused() => self.episode = None,
            Some(harm) => self.answer(frame, found, &harm, plan),
            None => self.recover(frame, plan),
        }
        self.bound_freezes(now);
        self.tracks.iter().for_each(|track| track.ask(plan));
    }

    fn hand_on(&self, frame: &Frame<'_>, carryover: &mut Carryover) {
        carryover.convictions.extend(self.convictions(frame));
    }
}

impl Running {
    /// After a reload, limits in force are released by steps like any others.
    fn inherit(&mut self, frame: &Frame<'_>, plan: &Plan) {
        for &target in &frame.roster.targets {
            let cap = match plan.state(target).limit {
                _ if plan.is_probed(target) => continue,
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
}
