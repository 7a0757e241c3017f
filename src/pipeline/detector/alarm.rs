//! A threshold with hysteresis, in time rather than samples, so that it suits any sample period.

use std::time::Duration;

use crate::model::Time;
use crate::pipeline::float::{larger, smaller};
use crate::pipeline::pace::Moment;

/// How long the usual level remembers.
const USUAL_SECS: f64 = 60.0;
/// How fast the usual time between values can grow.
const SPACING_GROWTH: f64 = 1.5;

/// When an alarm goes on and off. High values are the bad ones.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    pub(super) on_above: f64,
    pub(super) off_at: f64,
    pub(super) sustain: Duration,
    /// How much bad time each second of good time cancels. `None` cancels all of it.
    pub(super) leak: Option<f64>,
    pub(super) smoothing: Duration,
    pub(super) max_age: Duration,
}

/// An alarm that is on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Firing {
    pub(super) level: f64,
    /// The level while all was well, or the threshold if all never was.
    pub(super) usual: f64,
    pub(super) measured_from: Time,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Alarm {
    last_value_at: Option<Time>,
    /// The usual seconds between values; 0 until there have been two.
    spacing: f64,
    usual: Option<f64>,
    /// The bad time so far in seconds, and the mean of its values.
    run: (f64, f64),
    firing: Option<Firing>,
}

/// A weight that is near 1 for a step much longer than `memory`, and needs no `exp`.
#[inline]
fn weight(step: f64, memory: f64) -> f64 {
    if memory > 0.0 { step / (step + memory) } else { 1.0 }
}

impl Alarm {
    pub(super) fn spacing(&self) -> f64 {
        self.spacing
    }

    /// Takes a new value, if there is one. A value describes the time since the one before.
    #[inline(always)]
    pub(super) fn update(
        &mut self,
        rule: &Rule,
        moment: Moment,
        value: Option<f64>,
    ) -> Option<Firing> {
        let now = moment.time;
        let Some(value) = value else {
            let is_troubled = self.firing.is_some() || self.run.0 > 0.0;
            if is_troubled && self.last_value_at.is_some_and(|last| now.since(last) > rule.max_age)
            {
                (self.firing, self.run) = (None, (0.0, 0.0));
            }
            return self.firing;
        };
        let measured_from = self.last_value_at.replace(now).unwrap_or(now);
        let step = moment.secs_since(measured_from);
        // After a gap, one value must not stand for all the time in which there was none.
        self.spacing = if self.spacing > 0.0 && step > 0.0 {
            smaller(step, SPACING_GROWTH * self.spacing)
        } else {
            larger(step, self.spacing)
        };
        if let Some(firing) = &mut self.firing {
            firing.level += (value - firing.level) * weight(step, rule.smoothing.as_secs_f64());
            firing.measured_from = measured_from;
            // A signal whose usual level is within the margin would never get clear of it.
            let clear = self.usual.map_or(rule.off_at, |usual| larger(usual, rule.off_at));
            self.firing = self.firing.filter(|firing| firing.level > clear);
        } else if value > rule.on_above {
            let covered = step.min(self.spacing);
            let length = self.run.0 + covered;
            let mean = if length > 0.0 {
                (self.run.0 * self.run.1 + covered * value) / length
            } else {
                value
            };
            self.run = (length, mean);
            if length >= rule.sustain.as_secs_f64() {
                let usual = self.usual.unwrap_or(rule.on_above);
                (self.firing, self.run) =
                    (Some(Firing { level: mean, usual, measured_from }), (0.0, 0.0));
            }
        } else {
            self.run.0 = rule.leak.map_or(0.0, |leak| (self.run.0 - leak * step).max(0.0));
            let usual = self.usual.get_or_insert(value);
            *usual += (value - *usual) * weight(step, USUAL_SECS);
        }
        self.firing
    }
}
