//! How CPI2 picks and caps an antagonist, as a baseline.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{Approx, Cpus, Time};
use crate::pipeline::{
    Blueprint, Contention, Fraction, Frame, PerExecutor, Plan, Positive, Signal, SignalName,
    Strategy, Subject, Unit, Wiring, settings,
};

const ANALYSIS_TAKES: Duration = Duration::from_secs(1);

settings! {
    /// CPI2's choice of an antagonist. Each revocable executor's CPU use over `window` is scaled to sum
    /// to 1. Use u adds u·(1 − t/c) to its score while the victim's CPI c is above the threshold t, and
    /// u·(c/t − 1) while it is below. The top suspect is capped if its score reaches `threshold`. A
    /// victim that is reported again is analysed again, among the others. It makes at most one analysis
    /// a second, and never checks its choice.
    pub struct Correlation(
        /// The IPC that the detector watches. Contentions in any other signal are ignored.
        input: SignalName,
    ) {
        /// The CPU use to go by, sampled like `input`.
        usage: SignalName = SignalName::from("cpu_usage"),
        /// How far back it looks.
        window: Duration = Duration::from_secs(600),
        /// The least score on which it acts.
        threshold: Fraction = Fraction(0.35),
        /// The cap, in CPUs.
        throttle: Positive = Positive(0.01),
        /// How long a cap lasts.
        hold: Duration = Duration::from_secs(300),
    }
}

impl Blueprint<dyn Strategy> for Correlation {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        wiring.reject_zero("window", self.window);
        wiring.reject_zero("hold", self.hold);
        Box::new(Running {
            ipc: wiring.executor_signal_in(Unit::PerCycle, "input", &self.input),
            usage: wiring.executor_signal_in(Unit::Cpus, "usage", &self.usage),
            settings: self,
            series: PerExecutor::default(),
            waiting: VecDeque::new(),
            busy_until: None,
            caps: Vec::new(),
        })
    }
}

/// A window of values, oldest first.
#[derive(Default)]
struct Series(VecDeque<(Time, f64)>);

impl Series {
    fn push(&mut self, now: Time, value: f64, window: Duration) {
        while self.0.front().is_some_and(|&(time, _)| now.since(time) >= window) {
            self.0.pop_front();
        }
        self.0.push_back((now, value));
    }

    /// The value nearest to `time`, since executors need not be read in the same samples. There is
    /// none from before the series began.
    fn near(&self, time: Time) -> Option<f64> {
        let later = self.0.partition_point(|&(at, _)| at <= time);
        let &(before, value) = self.0.get(later.checked_sub(1)?)?;
        let nearer = self.0.get(later).filter(|(after, _)| after.since(time) < time.since(before));
        Some(nearer.map_or(value, |&(_, value)| value))
    }
}

struct Cap {
    target: Subject,
    since: Time,
    score: f64,
    cause: Contention,
}

struct Running {
    settings: Correlation,
    ipc: Signal,
    usage: Signal,
    /// The CPU use of each revocable executor, and the IPC of every other.
    series: PerExecutor<Series>,
    /// Victims that await an analysis, and when each was reported.
    waiting: VecDeque<(Contention, Time)>,
    busy_until: Option<Time>,
    caps: Vec<Cap>,
}

impl Running {
    fn record(&mut self, frame: &Frame<'_>) {
        for &subject in frame.updated(self.ipc) {
            let signal = if frame.is_revocable(subject) { self.usage } else { self.ipc };
            if let Some(value) = frame.value(signal, subject).filter(|value| *value >= 0.0) {
                let series = self.series.entry(subject, Series::default);
                series.push(frame.now(), value, self.settings.window);
            }
        }
    }

    /// From −1 to 1. `None` for a suspect that used no CPU.
    fn score(&self, harm: &Contention, suspect: Subject) -> Option<f64> {
        let (ipcs, usage) = (self.series.get(harm.victim)?, self.series.get(suspect)?);
        let (mut score, mut total) = (0.0, 0.0);
        for &(time, ipc) in &ipcs.0 {
            let Some(used) = usage.near(time) else { continue };
            // CPI is the inverse of IPC, so this is t/c.
            let ratio = ipc / harm.baseline;
            score += used * if ratio < 1.0 { 1.0 - ratio } else { 1.0 / ratio - 1.0 };
            total += used;
        }
        Some(score / total).filter(|score| score.is_finite())
    }

    fn analyse(&mut self, frame: &Frame<'_>, harm: Contention, reported: Time) {
        let capped_at = |target| Some(self.caps.iter().find(|cap| cap.target == target)?.since);
        // A cap that came after the report has not had its chance, so its holder stays a suspect.
        let suspects =
            frame.targets().filter(|&target| capped_at(target).is_none_or(|at| at >= reported));
        let scored = suspects.filter_map(|target| Some((target, self.score(&harm, target)?)));
        if let Some((target, score)) = scored.min_by(|a, b| b.1.total_cmp(&a.1))
            && score >= self.settings.threshold.0
            && capped_at(target).is_none()
        {
            self.caps.push(Cap { target, since: frame.now(), score, cause: harm });
        }
    }
}

impl Strategy for Running {
    fn run(&mut self, frame: &Frame<'_>, found: &[Contention], plan: &mut Plan) {
        let (now, hold) = (frame.now(), self.settings.hold);
        self.record(frame);
        self.caps.retain(|cap| {
            let is_over = now.since(cap.since) >= hold;
            if is_over {
                plan.release(cap.target, format_args!("its cap has run its time"));
            }
            !is_over && frame.executor(cap.target).is_some() && !frame.is_paused()
        });
        for harm in found.iter().filter(|harm| harm.signal == self.ipc && !frame.is_paused()) {
            match self.waiting.iter_mut().find(|(other, _)| other.victim == harm.victim) {
                Some(place) => *place = (*harm, now),
                None => self.waiting.push_back((*harm, now)),
            }
        }
        while let Some(&(harm, reported)) = self.waiting.front() {
            let start = self.busy_until.map_or(reported, |free| free.max(reported));
            if start > now {
                break;
            }
            self.waiting.pop_front();
            self.busy_until = Some(start + ANALYSIS_TAKES);
            self.analyse(frame, harm, reported);
        }
        for cap in &self.caps {
            let why = format_args!(
                "its CPU use goes with the harm, scoring {}; capped for {}",
                Approx(cap.score),
                humantime::format_duration(hold)
            );
            plan.throttle(cap.target, Cpus(self.settings.throttle.0), Some(&cap.cause), why);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Event, Slot};
    use crate::pipeline::detector::CpiOutlier;
    use crate::pipeline::testing::{Node, Step};
    use crate::pipeline::{Trigger, Window};

    const CAP: Action = Action::Throttle { cpus: Cpus(0.01) };

    /// Two victims whose threshold is a CPI of 1, a steady bystander and two idle jobs.
    struct World {
        node: Node,
        victims: [Slot; 2],
        jobs: [Slot; 2],
    }

    impl World {
        fn new() -> Self {
            let mut node = Node::new(|stages| {
                stages.detector("cpi", CpiOutlier::new("x").min_samples(Window(10)));
                stages.strategy("cap", Trigger::new(), Correlation::new("x"))
            });
            let victims = ["web", "db"].map(|name| node.production(name));
            let steady = node.revocable("steady");
            let jobs = ["first", "second"].map(|name| node.revocable(name));
            node.every(60.0).uses(steady, 4.0);
            let mut world = Self { node, victims, jobs };
            (0..12).for_each(|_| assert_eq!(world.minute(1.0, [0.0; 2]).actions(), []));
            world
        }

        fn minute(&mut self, ipc: f64, usage: [f64; 2]) -> Step {
            for ((victim, job), used) in self.victims.into_iter().zip(self.jobs).zip(usage) {
                self.node.set(victim, ipc).uses(job, used);
            }
            self.node.step()
        }
    }

    #[test]
    fn the_one_whose_use_goes_with_the_harm_is_capped_for_five_minutes() {
        let mut world = World::new();
        let [.., third] = [0.5; 3].map(|ipc| world.minute(ipc, [1.0, 0.0]));
        assert_eq!(third.actions(), [("first", CAP)]);
        let names_score = |event: &Event| matches!(event, Event::Correction(cap) if cap.reason.contains("scoring 0.5;"));
        assert!(third.events.iter().any(names_score));
        (0..4).for_each(|_| assert_eq!(world.minute(1.0, [0.01, 0.0]).actions(), []));
        assert_eq!(world.minute(1.0, [0.01, 0.0]).actions(), [("first", Action::Release)]);
    }

    #[test]
    fn a_score_below_the_threshold_caps_nobody() {
        let mut world = World::new();
        let steps = [0.66; 20].map(|ipc| world.minute(ipc, [1.0, 0.0]));
        assert!(steps[19].report().is_some());
        assert!(steps.iter().all(|step| step.actions().is_empty()));
    }

    #[test]
    fn use_while_the_victim_is_well_counts_against_a_suspect() {
        let mut world = World::new();
        world.minute(4.0, [1.0, 0.0]);
        let [.., third] = [0.5; 3].map(|ipc| world.minute(ipc, [1.0, 0.1]));
        assert_eq!(third.actions(), [("second", CAP)]);
    }

    #[test]
    fn a_second_suspect_is_capped_only_if_the_harm_outlasts_the_first_cap() {
        for (ipc, expected) in [(1.0, vec![]), (0.5, vec![("second", CAP)])] {
            let mut world = World::new();
            let [.., third] = [0.5; 3].map(|ipc| world.minute(ipc, [1.0, 1.0]));
            assert_eq!(third.actions(), [("first", CAP)]);
            assert_eq!(world.minute(ipc, [0.01, 1.0]).actions(), expected);
        }
    }
}
