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
    /// Only a fall during a probe has a lateness.
    Recovering {
        lateness: Option<f64>,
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
    /// The harm came back with that group, and went when it was held again.
    Harmful { lateness: f64 },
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
    /// How long the last fall took, if the harm is known to be slow to return.
    slow_fall: Duration,
}

impl Trial {
    /// Begins with a rest, in which a slow recovery can finish.
    pub(super) fn new(witness: Witness, held_since: Time, lag: Duration, now: Time) -> Self {
        let phase = Phase::Resting { until: now + lag.max(witness.beats(1.0)) };
        Self {
            witness,
            phase,
            gauge: witness.fall(held_since),
            well: Mean::default(),
            lag,
            slow_fall: Duration::ZERO,
        }
    }

    /// Begins by letting go those whose hold seemed not to help. If the victim falls further, it did.
    pub(super) fn after_no_recovery(mut witness: Witness, now: Time) -> Self {
        witness.settle_at(witness.bad);
        let well = Mean { level: witness.good, weight: 1.0 };
        Self {
            witness,
            phase: Phase::Trying,
            gauge: witness.fall(now),
            well,
            lag: Duration::ZERO,
            slow_fall: Duration::ZERO,
        }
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

    pub(super) fn is_resting_since(&self, time: Time) -> bool {
        matches!(self.phase, Phase::Resting { .. })
            && self.gauge.switched() + self.lag + self.witness.beats(1.0) <= time
    }

    /// The harm gets `slowness` times the usual wait to return.
    pub(super) fn advance(
        &mut self,
        frame: &Frame<'_>,
        patience: Duration,
        slowness: u32,
    ) -> Option<Sign> {
        let glimpse = self.witness.glimpse(frame)?;
        let wait = patience.max(self.lag.saturating_mul(LAG_MARGIN));
        match self.phase {
            Phase::Resting { until } => self.watch_rest(glimpse, until),
            Phase::Trying => {
                let wait = wait.max(self.witness.values(2.0)).saturating_mul(slowness);
                if self.gauge.take(glimpse, wait)? {
                    let lateness = self.lateness(slowness);
                    self.slow_fall = self.gauge.lag() * u32::from(slowness > 1);
                    return self.hold_again(glimpse, Some(lateness));
                }
                Some(if self.learn_well() { Sign::Void } else { Sign::Harmless })
            }
            Phase::Recovering { lateness } => {
                Some(match self.gauge.take(glimpse, wait.saturating_add(patience / 2))? {
                    true => lateness.map_or(Sign::Fluke, |lateness| Sign::Harmful { lateness }),
                    false => {
                        self.witness.bad = self.gauge.settled.level;
                        Sign::Unexplained
                    }
                })
            }
        }
    }

    /// How much likelier chance was to bring this fall than one on the first value. A guilty
    /// neighbour's harm comes about as soon as it went, and ever more rarely after that.
    fn lateness(&self, slowness: u32) -> f64 {
        let values = |span: Duration| span.div_duration_f64(self.witness.beats(1.0));
        let expected = values(self.lag.max(self.slow_fall)).max(f64::from(slowness));
        let taken = values(self.gauge.lag()).max(expected);
        taken * taken / expected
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

    fn hold_again(&mut self, glimpse: Glimpse, lateness: Option<f64>) -> Option<Sign> {
        self.phase = Phase::Recovering { lateness };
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
