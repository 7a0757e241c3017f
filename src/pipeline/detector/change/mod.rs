//! What the change-point detectors share: each executor's baseline, and the life of a change.
//! They differ only in the [`Onset`] test that says when one has begun.

mod baseline;
mod shift;
#[cfg(test)]
mod tests;
mod watch;

use std::time::Duration;

use self::watch::{Outcome, Watch};
use super::sight::Sight;
use crate::model::{Approx, ContentionKind, NoticeKind};
use crate::pipeline::{
    Contention, Detector, Findings, Frame, PerExecutor, Signal, SignalName, Subject, Wiring, choice,
};

/// Values are held within this, so that their squares stay finite.
const LARGEST: f64 = 1e100;

choice! {
    /// The direction in which a change of a signal is harm.
    #[non_exhaustive]
    pub enum Worse {
        /// A fall, as of IPC or throughput.
        Lower = "lower",
        /// A rise, as of latency.
        Higher = "higher",
        /// Both.
        Either = "either",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Below,
    Above,
}

impl Side {
    pub(super) const BOTH: [Side; 2] = [Side::Below, Side::Above];

    /// Turns a deviation so that this side is positive.
    pub(super) fn sign(self) -> f64 {
        match self {
            Side::Below => -1.0,
            Side::Above => 1.0,
        }
    }

    fn is(self, worse: Worse) -> bool {
        !matches!((self, worse), (Side::Below, Worse::Higher) | (Side::Above, Worse::Lower))
    }
}

/// A value as a test sees it, in standard deviations of the noise.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deviation {
    /// How far it is above the baseline.
    pub(super) size: f64,
    /// How far the level may move without that being a change.
    pub(super) allowance: f64,
}

/// The settings of a sequential test for a change of level.
pub(super) trait Onset: Send + 'static {
    /// What it remembers of one executor. The default is a signal at its baseline.
    type Evidence: Default + Send;

    /// Takes a value, and gives the side to which the level has moved, if it is sure.
    fn weigh(&self, evidence: &mut Self::Evidence, deviation: Deviation) -> Option<Side>;

    /// Whether a value within the allowance would leave the evidence as it is, and find nothing.
    fn is_at_rest(_evidence: &Self::Evidence) -> bool {
        false
    }
}

/// The settings that do not depend on the test.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) worse: Worse,
    pub(super) min_change: f64,
    pub(super) rebaseline_after: Duration,
}

pub(super) struct ChangePoints<T: Onset> {
    input: Signal,
    rules: Rules,
    test: T,
    victims: PerExecutor<(Watch<T::Evidence>, Sight)>,
}

impl<T: Onset> ChangePoints<T> {
    pub(super) fn boxed(
        wiring: &mut Wiring<'_>,
        input: SignalName,
        rules: Rules,
        test: T,
    ) -> Box<dyn Detector> {
        let input = super::wire_patient(wiring, input, rules.rebaseline_after);
        Box::new(Self { input, rules, test, victims: PerExecutor::default() })
    }
}

impl<T: Onset> Detector for ChangePoints<T> {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        let (now, has_suspects) = (frame.now(), frame.has_revocable());
        let values = frame.values(self.input);
        for &victim in frame.updated_protected(self.input) {
            let (watch, sight) = self.victims.entry(victim, Default::default);
            let measured_from = watch.last_value_at();
            let Some(value) = sight.check(values.get(victim), victim, out) else {
                let is_recent = |last| now.since(last) < self.rules.rebaseline_after;
                if watch.is_harmed() && measured_from.is_some_and(is_recent) {
                    out.still_unresolved();
                }
                continue;
            };
            let value = value.clamp(-LARGEST, LARGEST);
            match watch.take(&self.rules, &self.test, frame.moment, value, has_suspects) {
                Outcome::Quiet => {}
                Outcome::Rebaselined { level, why } => announce(victim, level, why, out),
                Outcome::Harm { baseline, seconds, course } => {
                    let (kind, severity) = severity(baseline, course.level);
                    out.report(Contention {
                        severity: Some(severity),
                        measured_from,
                        spacing: Some(seconds),
                        course: Some(course),
                        heeds_acquittal: true,
                        ..Contention::new(kind, victim, self.input, baseline, value)
                    });
                }
            }
        }
    }

    fn acquit(&mut self, contention: &Contention, out: &mut Findings) {
        let watch = self.victims.get_mut(contention.victim).map(|(watch, _)| watch);
        if let Some(level) = watch.filter(|watch| watch.is_harmed()).and_then(Watch::accept) {
            announce(contention.victim, level, "revocable work is not the cause", out);
        }
    }
}

fn severity(baseline: f64, level: f64) -> (ContentionKind, f64) {
    if level > baseline {
        (ContentionKind::Target, level - baseline)
    } else if baseline > 0.0 {
        (ContentionKind::Drop, 1.0 - level / baseline)
    } else {
        (ContentionKind::AbsoluteDrop, baseline - level)
    }
}

fn announce(victim: Subject, level: f64, why: &str, out: &mut Findings) {
    let text = format_args!("{why}, so {} is the new baseline", Approx(level));
    out.notice(NoticeKind::Rebaselined, victim, text);
}
