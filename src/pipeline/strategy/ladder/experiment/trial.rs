//! The probes that follow a recovery: rest, let a group go, and hold it again if the harm returns.

use std::time::Duration;

use super::gauge::{Gauge, Mean};
use super::witness::{Glimpse, Witness};
use crate::model::Time;
use crate::pipeline::Frame;

/// The level when well is a mean over about this many values.
const WELL_VALUES: f64 = 6.0;
/// The harm gets this many times as long to return as it took to go.
const LAG_MARGIN: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// All are held, and the victim must stay well. This is the control for the probes.
    Resting {
        until: Time,
    },
    Trying,
    /// After a probe it has the values that the fall took.
    Recovering {
        fell_after: Option<f64>,
    },
}

/// What a value has shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sign {
    /// The victim stayed well for the whole rest.
    Rested,
    /// It stayed well beside the group on trial.
    Harmless,
    /// It got far better by itself meanwhile, which may have hidden that group's harm.
    Void,
    /// The harm came back with that group after so many values, and went when it was held again.
    Harmful { after: f64 },
    /// It came and went while nothing changed.
    Fluke,
    /// It came back, and holding the suspects does not end it.
    Unexplained,
}

pub(super) struct Trial {
    pub(super) witness: Witness,
    phase: Phase,
    gauge: Gauge,
    well: Mean,
    /// How long the first recovery took to get half way.
    lag: Duration,
}

impl Trial {
    /// Begins with a rest, in which a slow recovery can finish.
    pub(super) fn new(witness: Witness, held_since: Time, lag: Duration, now: Time) -> Self {
        let phase = Phase::Resting { until: now + lag.max(witness.beats(1.0)) };
        Self { witness, phase, gauge: witness.fall(held_since), well: Mean::default(), lag }
    }

    /// Begins by letting go those whose hold seemed not to help. If the victim falls further, it did.
    pub(super) fn after_no_recovery(mut witness: Witness, now: Time) -> Self {
        witness.settle_at(witness.bad);
        let well = Mean { level: witness.good, weight: 1.0 };
        Self { witness, phase: Phase::Trying, gauge: witness.fall(now), well, lag: Duration::ZERO }
    }

    /// Whether the group on trial is let go.
    pub(super) fn is_trying(&self) -> bool {
        self.phase == Phase::Trying
    }

    pub(super) fn is_recovering(&self) -> bool {
        matches!(self.phase, Phase::Recovering { .. })
    }

    pub(super) fn rest(&mut self, now: Time, span: Duration) {
        self.phase = Phase::Resting { until: now + span };
        self.gauge = self.witness.fall(self.gauge.switched());
    }

    pub(super) fn try_group(&mut self, now: Time) {
        (self.phase, self.gauge) = (Phase::Trying, self.witness.fall(now));
    }

    pub(super) fn advance(&mut self, frame: &Frame<'_>, patience: Duration) -> Option<Sign> {
        let glimpse = self.witness.glimpse(frame)?;
        let wait = patience.max(self.lag.saturating_mul(LAG_MARGIN));
        match self.phase {
            Phase::Resting { until } => self.watch_rest(glimpse, until),
            Phase::Trying => {
                if self.gauge.take(glimpse, wait)? {
                    let values = self.gauge.lag().div_duration_f64(self.witness.beats(1.0));
                    return self.hold_again(glimpse, Some(values.max(1.0)));
                }
                Some(if self.learn_well() { Sign::Void } else { Sign::Harmless })
            }
            Phase::Recovering { fell_after } => {
                Some(match self.gauge.take(glimpse, wait.saturating_add(patience / 2))? {
                    true => fell_after.map_or(Sign::Fluke, |after| Sign::Harmful { after }),
                    false => {
                        self.witness.bad = self.gauge.settled.level;
                        Sign::Unexplained
                    }
                })
            }
        }
    }

    fn watch_rest(&mut self, glimpse: Glimpse, until: Time) -> Option<Sign> {
        let verdict = self.gauge.take(glimpse, Duration::ZERO);
        if verdict == Some(true) {
            return self.hold_again(glimpse, None);
        }
        let is_due = glimpse.ended + self.witness.beats(0.1) >= until;
        let is_calm = verdict.is_some() || !self.gauge.is_stirring();
        (is_due && is_calm && self.gauge.settled.weight > 0.0).then(|| {
            self.learn_well();
            Sign::Rested
        })
    }

    fn hold_again(&mut self, glimpse: Glimpse, fell_after: Option<f64>) -> Option<Sign> {
        self.phase = Phase::Recovering { fell_after };
        self.gauge = self.witness.recovery(glimpse.ended);
        None
    }

    /// Each step is measured from where the signal is now, since the victim's own level moves too.
    /// Returns whether that has leapt.
    fn learn_well(&mut self) -> bool {
        let (seen, witness) = (self.gauge.settled, &mut self.witness);
        if self.well.weight == 0.0 {
            witness.recovered_to(seen.level);
        }
        let has_leapt = seen.level - self.well.level > witness.step;
        self.well.weight = if has_leapt { 0.0 } else { self.well.weight.min(WELL_VALUES) };
        self.well.add(seen.level, seen.weight);
        witness.good = self.well.level;
        has_leapt
    }
}
