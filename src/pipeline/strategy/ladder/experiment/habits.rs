//! What each victim's signal does by itself: how often it drops, and to which levels.

use super::witness::{PROBE_VALUES, Witness, spacing};
use crate::model::Time;
use crate::pipeline::{Contention, Frame};

/// Habits are judged over this many seconds or values, whichever is longer, and over no fewer
/// than the second number.
const MEMORY: f64 = 600.0;
const LEAST_MEMORY: f64 = 100.0;
/// A bout is over when this many values have gone by without a report.
const QUIET_VALUES: f64 = 2.5;
/// Bounds on the chance of a fall during a probe: one that makes a signal restless, and the most.
const RESTLESS: f64 = 0.06;
const MOST_CHANCE: f64 = 0.3;
/// A bout that has lasted this many values is no mere dip.
const LASTING_VALUES: f64 = 12.0;
/// One that has lasted this many is tested again, even at the level of a known phase.
const STUBBORN_VALUES: f64 = 120.0;
/// Harm this many values after a release may be a late answer to it.
const LATE_VALUES: f64 = 8.0;
const FEW_FALLS: f64 = 4.0;
const MOST_SLOWNESS: u32 = 4;
const MOST_PHASES: usize = 8;

pub(super) struct Habit {
    about: Contention,
    first_seen: Time,
    bout_began: Time,
    last_seen: Time,
    /// The seconds between values, and at least 1.
    beat: f64,
    /// Falls that nobody was convicted of. The count fades.
    falls: f64,
    /// Levels that were shown to be its own.
    phases: Vec<f64>,
    /// How many times the usual wait a probe gives the harm to return.
    pub(super) slowness: u32,
    /// When the last inquiry ended because the harm had not come back.
    pub(super) gave_up_at: Option<Time>,
    /// Whether the operator has been told why the present bout is not probed.
    pub(super) is_told: bool,
}

impl Habit {
    /// The chance that it falls by itself while a group is let go.
    pub(super) fn chance(&self, witness: &Witness) -> f64 {
        let values = self.last_seen.secs_since(self.first_seen) / self.beat;
        let rate = (self.falls - 1.0).max(0.0) / values.clamp(LEAST_MEMORY, MEMORY);
        (witness.chance() + PROBE_VALUES * rate).min(MOST_CHANCE)
    }

    pub(super) fn is_restless(&self, witness: &Witness) -> bool {
        self.chance(witness) >= RESTLESS
    }

    pub(super) fn has_lasted(&self) -> bool {
        self.last_seen.secs_since(self.bout_began) >= LASTING_VALUES * self.beat
    }

    pub(super) fn is_stubborn(&self) -> bool {
        self.last_seen.secs_since(self.bout_began) >= STUBBORN_VALUES * self.beat
    }

    /// The harm came after a probe had given up on it, as when a cache takes long to fill.
    pub(super) fn note_late_harm(&mut self) {
        // A victim that keeps falling is more likely to have done so again by itself.
        self.slowness =
            if self.falls <= FEW_FALLS { (2 * self.slowness).min(MOST_SLOWNESS) } else { 1 };
    }

    pub(super) fn count_falls(&mut self, count: f64) {
        self.falls = (self.falls + count).max(0.0);
    }

    pub(super) fn knows_phase(&self, witness: &Witness) -> bool {
        self.phases.iter().any(|&level| witness.is_near(level))
    }

    pub(super) fn learn_phase(&mut self, witness: &Witness) {
        self.phases.retain(|&level| !witness.is_near(level));
        self.phases.insert(0, witness.bad);
        self.phases.truncate(MOST_PHASES);
    }

    fn is_in_bout(&self, now: Time) -> bool {
        now.secs_since(self.last_seen) <= QUIET_VALUES * self.beat
    }

    /// The bout goes on.
    pub(super) fn prolong(&mut self, now: Time) {
        self.falls *= libm::exp(-now.secs_since(self.last_seen) / (MEMORY * self.beat));
        self.last_seen = now;
    }
}

/// Only victims that have lately had a contention have an entry.
#[derive(Default)]
pub(super) struct Habits(Vec<Habit>);

impl Habits {
    pub(super) fn watch(&mut self, frame: &Frame<'_>, harms: &[Contention]) {
        let now = frame.now();
        self.0.retain(|habit| {
            now.secs_since(habit.last_seen) < 4.0 * MEMORY * habit.beat
                && frame.executor(habit.about.victim).is_some()
        });
        for harm in harms {
            let habit = self.of(harm, now);
            let is_new = !habit.is_in_bout(now);
            habit.prolong(now);
            let is_soon = |gave_up| now.secs_since(gave_up) <= LATE_VALUES * habit.beat;
            if habit.gave_up_at.take().is_some_and(is_soon) {
                habit.note_late_harm();
            }
            if is_new {
                habit.count_falls(1.0);
                (habit.bout_began, habit.is_told) = (now, false);
            }
            habit.beat = spacing(harm, now).max(1.0);
        }
    }

    pub(super) fn is_any_in_bout(&self, now: Time) -> bool {
        self.0.iter().any(|habit| habit.is_in_bout(now))
    }

    pub(super) fn of(&mut self, harm: &Contention, now: Time) -> &mut Habit {
        let known = self.0.iter().position(|habit| habit.about.is_same_as(harm));
        let place = known.unwrap_or_else(|| {
            self.0.push(Habit {
                about: *harm,
                first_seen: now,
                bout_began: now,
                last_seen: now,
                beat: spacing(harm, now).max(1.0),
                falls: 1.0,
                phases: Vec::new(),
                slowness: 1,
                gave_up_at: None,
                is_told: false,
            });
            self.0.len() - 1
        });
        &mut self.0[place]
    }
}
