//! What the change-point detectors share: each executor's baseline, and the life of a change.
//! They differ only in the [`Onset`] test that says when one has begun.

mod baseline;
mod habits;
mod onset;
mod shift;
#[cfg(test)]
mod tests;
mod watch;

use self::habits::Hour;
pub use self::onset::Worse;
pub(super) use self::onset::{Deviation, Onset, Rules, Side};
use self::watch::{Circumstances, Outcome, Watch};
use super::missing::MissingValues;
use crate::model::{Approx, ContentionKind, NoticeKind};
use crate::pipeline::{
    Contention, Detector, Findings, Frame, PerExecutor, Signal, SignalName, Subject, Wiring,
};

/// Values are held within this, so that their squares stay finite.
const LARGEST: f64 = 1e100;

struct ChangePoints<T: Onset> {
    input: Signal,
    rules: Rules,
    test: T,
    victims: PerExecutor<Victim<T::Evidence>>,
}

/// A watch is large, and most executors are idle and never have a value.
type Victim<E> = (Option<Box<Watch<E>>>, MissingValues);

pub(super) fn change_points(
    wiring: &mut Wiring<'_>,
    input: &SignalName,
    rules: Rules,
    test: impl Onset,
) -> Box<dyn Detector> {
    let input = super::wire_with_timeout(wiring, input, rules.rebaseline_after);
    if rules.worse != Worse::Either {
        wiring.indicate(input, rules.worse == Worse::Higher, None);
    }
    Box::new(ChangePoints { input, rules, test, victims: PerExecutor::default() })
}

impl<T: Onset> Detector for ChangePoints<T> {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        let now = frame.now();
        let circumstances = Circumstances {
            now: frame.moment,
            hour: Hour::of(frame.sample.time),
            has_suspects: frame.has_revocable(),
            is_applied: frame.is_applied(),
        };
        let values = frame.values(self.input);
        for &victim in frame.updated_protected(self.input) {
            let (watch, missing) = self.victims.entry(victim, Default::default);
            let measured_from = watch.as_deref().and_then(Watch::last_value_at);
            let Some(value) = missing.check(values.get(victim), frame.now(), victim, out) else {
                let is_recent = |last| now.since(last) < self.rules.rebaseline_after;
                if watch.as_deref().is_some_and(Watch::is_harmed)
                    && measured_from.is_some_and(is_recent)
                {
                    out.still_unresolved();
                }
                continue;
            };
            let value = value.clamp(-LARGEST, LARGEST);
            match watch.get_or_insert_default().take(&self.rules, &self.test, &circumstances, value)
            {
                Outcome::Quiet => {}
                Outcome::Rebaselined { level, why } => announce(victim, level, why, out),
                Outcome::Harm { baseline, seconds, level } => {
                    let (kind, severity) = severity(baseline, level);
                    out.report(Contention {
                        severity: Some(severity),
                        measured_from,
                        spacing: Some(seconds),
                        lasting: Some(level),
                        heeds_acquittal: true,
                        ..Contention::new(kind, victim, self.input, baseline, value)
                    });
                }
            }
        }
    }

    fn acquit(&mut self, contention: &Contention, out: &mut Findings) {
        let watch = self.victims.get_mut(contention.victim).and_then(|it| it.0.as_deref_mut());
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
