//! How active a suspect is: lately, while all is well, and during harm.

use crate::model::Time;

/// The time constants of an activity's means.
const RECENT_SECS: f64 = 0.3;
const HARM_SECS: f64 = 5.0;
const WELL_SECS: f64 = 60.0;
/// However slow the samples, the mean when well is over this many.
const WELL_VALUES: f64 = 10.0;

#[inline]
fn well_weight(secs: f64) -> f64 {
    (secs / WELL_SECS).min(1.0 / WELL_VALUES)
}

/// One sample, and how far the means have faded over all those up to it that left somebody out.
#[derive(Clone, Copy, Default)]
pub(super) struct Fading {
    sample: u64,
    at: Time,
    /// The logarithms of the weights that each mean's past has kept.
    recent: f64,
    when_well: f64,
}

impl Fading {
    /// Moves on to the next sample. One that leaves somebody out is one without harm.
    pub(super) fn advance(&mut self, now: Time, takes_all: bool) {
        let secs = now.secs_since(std::mem::replace(&mut self.at, now));
        self.sample += 1;
        if !takes_all {
            self.recent -= libm::log1p(secs / RECENT_SECS);
            self.when_well += libm::log1p(-well_weight(secs));
        }
    }

    pub(super) fn is_same_sample(&self, other: &Fading) -> bool {
        self.sample == other.sample
    }
}

/// A suspect's CPU use or cache misses while it is free.
#[derive(Clone, Copy)]
pub(super) struct Activity {
    pub(super) recent: f64,
    pub(super) when_well: f64,
    in_harm: Option<f64>,
    at: Time,
    /// The value that it goes on learning in samples that bring no new one.
    standing: Option<f64>,
}

impl Activity {
    #[inline]
    pub(super) fn learn(known: &mut Option<Self>, value: Option<f64>, now: Time, is_harm: bool) {
        let Some(value) = value else {
            return known.iter_mut().for_each(|it| it.standing = None);
        };
        let it = known.get_or_insert(Self {
            recent: value,
            when_well: value,
            in_harm: None,
            at: now,
            standing: None,
        });
        it.standing = Some(value);
        let secs = now.secs_since(std::mem::replace(&mut it.at, now));
        it.recent += (value - it.recent) * secs / (secs + RECENT_SECS);
        if is_harm {
            let in_harm = it.in_harm.get_or_insert(value);
            *in_harm += (value - *in_harm) * secs / (secs + HARM_SECS);
        } else {
            it.when_well += (value - it.when_well) * well_weight(secs);
        }
    }

    /// Learns its standing value for every sample after `from`, up to `to`, in one step.
    pub(super) fn catch_up(&mut self, from: &Fading, to: &Fading) {
        let Some(value) = self.standing else { return };
        self.recent = value + (self.recent - value) * libm::exp(to.recent - from.recent);
        self.when_well =
            value + (self.when_well - value) * libm::exp(to.when_well - from.when_well);
        self.at = to.at;
    }

    /// How many times as active it is during harm. Over several bouts this is its correlation with
    /// the victim, and in the first it is the step that came with the harm.
    pub(super) fn correlation(&self) -> f64 {
        rise(self.in_harm.unwrap_or(self.recent), self.when_well)
    }
}

pub(super) fn rise(value: f64, usual: f64) -> f64 {
    if value > usual.max(0.0) { (value / usual.max(0.0)).min(100.0) } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn catching_up_comes_to_the_same_as_learning_from_every_sample() {
        let (mut eager, mut fading) = (None, Fading::default());
        for (secs, value) in [(0.0, 4.0), (0.04, 1.0)] {
            fading.advance(Time::from_secs(secs), true);
            Activity::learn(&mut eager, Some(value), fading.at, false);
        }
        let (mut lazy, seen) = (eager.unwrap(), fading);
        for secs in [0.08, 0.13, 0.13, 0.5, 9.0] {
            fading.advance(Time::from_secs(secs), false);
            Activity::learn(&mut eager, Some(1.0), fading.at, false);
        }
        lazy.catch_up(&seen, &fading);
        let eager = eager.unwrap();
        assert_relative_eq!(lazy.recent, eager.recent, epsilon = 1e-12);
        assert_relative_eq!(lazy.when_well, eager.when_well, epsilon = 1e-12);
        assert_eq!(lazy.at, eager.at);
    }
}
