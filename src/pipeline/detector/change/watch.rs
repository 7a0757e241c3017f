//! One executor's signal: at its baseline, or in a change that is harm or is harmless.

use super::baseline::{Baseline, Tolerance, WarmUp};
use super::shift::{Shift, Span, favours_shift};
use super::{Onset, Rules, Side};
use crate::model::Time;
use crate::pipeline::pace::{Moment, Pace};

/// A change becomes the baseline by itself only after this many values.
const SETTLING_VALUES: f64 = 8.0;
/// A harmless one also has to last this long. One that is over sooner was noise.
const SETTLING_SECS: f64 = 5.0;
/// For this many values after harm, one value is enough to show that it is back, if it has this
/// log-likelihood ratio.
const RELAPSE_VALUES: u32 = 32;
const PROOF_OF_RELAPSE: f64 = 6.0;

/// What one value comes to.
pub(super) enum Outcome {
    Quiet,
    Harm { baseline: f64, seconds: f64, level: f64 },
    Rebaselined { level: f64, why: &'static str },
}

#[derive(Clone, Copy)]
struct Change {
    shift: Shift,
    /// Whether it has ever been reported as harm.
    was_reported: bool,
    /// For how long it has been harmless.
    harmless: Span,
}

#[derive(Default)]
pub(super) struct Watch<E> {
    pace: Pace,
    warm_up: WarmUp,
    baseline: Option<Baseline>,
    evidence: E,
    previous: f64,
    change: Option<Change>,
    /// The latest harm, and the values for which it is still remembered.
    past_harm: Option<(Shift, u32)>,
}

impl<E: Default> Watch<E> {
    pub(super) fn last_value_at(&self) -> Option<Time> {
        self.pace.last()
    }

    /// Whether the latest value was reported as harm.
    pub(super) fn is_harmed(&self) -> bool {
        self.change.is_some_and(|change| change.was_reported && change.harmless.values == 0.0)
    }

    /// Makes the present change the baseline, and gives its level.
    pub(super) fn accept(&mut self) -> Option<f64> {
        let Shift { level, level_count, .. } = self.change.take()?.shift;
        self.baseline.as_mut()?.move_to(level, level_count);
        self.past_harm = None;
        Some(level)
    }

    #[inline]
    pub(super) fn take<T: Onset<Evidence = E>>(
        &mut self,
        rules: &Rules,
        test: &T,
        now: Moment,
        value: f64,
        has_suspects: bool,
    ) -> Outcome {
        let seconds = self.pace.advance(now);
        let previous = std::mem::replace(&mut self.previous, value);
        // Nearly every value is an ordinary one, which only has to be learnt.
        if let (Some(baseline), None, None) = (&mut self.baseline, &self.change, &self.past_harm)
            && T::is_at_rest(&self.evidence)
            && let tolerance = baseline.tolerance(rules.min_change)
            && tolerance.allows(value)
        {
            baseline.learn(&tolerance, value, seconds, may_be_harm(rules, has_suspects));
            return Outcome::Quiet;
        }
        self.examine(rules, test, [previous, value], seconds, has_suspects)
    }

    #[inline(never)]
    fn examine(
        &mut self,
        rules: &Rules,
        test: &impl Onset<Evidence = E>,
        [previous, value]: [f64; 2],
        seconds: f64,
        has_suspects: bool,
    ) -> Outcome {
        let Some(baseline) = &mut self.baseline else {
            self.baseline = self.warm_up.take(value);
            return Outcome::Quiet;
        };
        let tolerance = baseline.tolerance(rules.min_change);
        if let Some(change) = &mut self.change
            && change.shift.ends_with(&tolerance, value)
        {
            let Change { shift, was_reported, .. } = *change;
            if was_reported {
                self.past_harm = Some((shift, RELAPSE_VALUES));
            } else {
                baseline.learn_excursion(&tolerance, shift.mean_square, shift.length.values);
            }
            self.change = None;
        }
        let mut baseline = *baseline;
        if self.change.is_none() {
            let onset = self.onset(test, &tolerance, previous, value);
            self.change = onset.map(|(side, first)| Change {
                shift: Shift::new(side, baseline.level, first),
                was_reported: false,
                harmless: Span::default(),
            });
        }
        let Some(change) = &mut self.change else {
            baseline.learn(&tolerance, value, seconds, may_be_harm(rules, has_suspects));
            self.baseline = Some(baseline);
            return Outcome::Quiet;
        };
        // A newcomer is not to blame for what began before it, and what it does next is a new change.
        let is_worse = change.shift.side.is(rules.worse);
        if is_worse && has_suspects && !change.was_reported && change.harmless.values > 0.0 {
            return self.rebaseline("the change came before any revocable work");
        }
        change.shift.extend(&tolerance, baseline.level, value, seconds);
        if is_worse && has_suspects {
            (change.was_reported, change.harmless) = (true, Span::default());
            let Shift { level, length, .. } = change.shift;
            if has_settled(length, rules.rebaseline_after.as_secs_f64()) {
                return self.rebaseline("there has been no recovery");
            }
            return Outcome::Harm { baseline: baseline.level, seconds, level };
        }
        change.harmless.extend(seconds);
        match (has_settled(change.harmless, SETTLING_SECS), is_worse) {
            (false, _) => Outcome::Quiet,
            (true, true) => self.rebaseline("the change lasts with no revocable work present"),
            (true, false) => self.rebaseline("the change is for the better"),
        }
    }

    /// Gives the side of a change that begins, and its first value.
    fn onset(
        &mut self,
        test: &impl Onset<Evidence = E>,
        tolerance: &Tolerance,
        previous: f64,
        value: f64,
    ) -> Option<(Side, f64)> {
        let deviation = tolerance.measure(value);
        let is_beyond =
            |side: Side, value| side.sign() * tolerance.measure(value).size > deviation.allowance;
        self.past_harm = self.past_harm.and_then(|(harm, left)| Some((harm, left.checked_sub(1)?)));
        let relapse = self.past_harm.filter(|(harm, _)| {
            let shifted = tolerance.measure(harm.level).size;
            is_beyond(harm.side, value)
                && favours_shift(shifted, deviation.size) >= PROOF_OF_RELAPSE
        });
        // However far out it is, a lone value is not a change.
        let onset = relapse.map(|(harm, _)| (harm.side, value)).or_else(|| {
            let side = test.weigh(&mut self.evidence, deviation)?;
            (is_beyond(side, previous) && is_beyond(side, value)).then_some((side, previous))
        })?;
        self.evidence = E::default();
        Some(onset)
    }

    fn rebaseline(&mut self, why: &'static str) -> Outcome {
        self.accept().map_or(Outcome::Quiet, |level| Outcome::Rebaselined { level, why })
    }
}

/// Tells whether a drift of the level could be revocable work's doing.
fn may_be_harm(rules: &Rules, has_suspects: bool) -> impl Fn(f64) -> bool {
    let side_of = |drift: f64| if drift < 0.0 { Side::Below } else { Side::Above };
    move |drift| has_suspects && side_of(drift).is(rules.worse)
}

fn has_settled(span: Span, seconds: f64) -> bool {
    span.values >= SETTLING_VALUES && span.seconds >= seconds
}
