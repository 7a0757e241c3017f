//! One executor's place on the ladder.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;

use super::settings::Ladder;
use crate::model::{Cpus, Time};
use crate::pipeline::{Contention, Frame, Plan, Subject};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rung {
    Free,
    /// On the way back, with so many throttles still to come.
    Easing {
        cap: Cpus,
        steps_left: u32,
    },
    Throttled(Cpus),
    Frozen,
}

/// Why an executor was last moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Why {
    Busy,
    Relapse,
    HarmRemains,
    ThrottleFailed,
    FreezeIsOver,
    Well,
    HoldIsOver,
    Inherited,
    Convicted,
}

#[derive(Debug)]
pub(super) struct Track {
    pub(super) target: Subject,
    pub(super) rung: Rung,
    pub(super) since: Time,
    why: Why,
    pub(super) cause: Option<Contention>,
    /// The CPUs that it used when it was last free.
    pub(super) demand: f64,
    pub(super) hold: Duration,
    pub(super) relapses: u32,
    pub(super) eased_at: Option<Time>,
    /// It took the latest step of a release, so harm before this time is put down to it.
    pub(super) trial_until: Option<Time>,
    /// Harm came during its trial. It counts as a relapse if holding it down again ends that harm.
    pub(super) is_accused: bool,
}

impl Track {
    pub(super) fn new(target: Subject, hold: Duration, now: Time) -> Self {
        Self {
            target,
            rung: Rung::Free,
            since: now,
            why: Why::Busy,
            cause: None,
            demand: 0.0,
            hold,
            relapses: 0,
            eased_at: None,
            trial_until: None,
            is_accused: false,
        }
    }

    pub(super) fn is_held_down(&self) -> bool {
        matches!(self.rung, Rung::Throttled(_) | Rung::Frozen)
    }

    /// Whether its limit really holds it, so that what follows says something about it.
    pub(super) fn is_in_force(&self, frame: &Frame<'_>, plan: &Plan) -> bool {
        frame.is_applied() && !plan.limit_failed(self.target)
    }

    pub(super) fn is_on_trial(&self, now: Time) -> bool {
        self.trial_until.is_some_and(|until| now <= until)
    }

    pub(super) fn move_to(&mut self, rung: Rung, why: Why, now: Time) {
        (self.rung, self.why, self.since, self.trial_until) = (rung, why, now, None);
    }

    pub(super) fn accuse(&mut self, max_hold: Duration) {
        self.is_accused = true;
        self.lengthen_hold(max_hold);
    }

    pub(super) fn lengthen_hold(&mut self, max_hold: Duration) {
        self.hold = self.hold.saturating_mul(2).min(max_hold);
    }

    /// One step towards free. A step that would not loosen the cap is skipped.
    pub(super) fn ease(&mut self, settings: &Ladder, is_well: bool, now: Time) {
        let above = |current: Cpus, steps: u32| {
            let step = |steps_left| (Cpus(self.demand / f64::from(2u32 << steps_left)), steps_left);
            let next = (0..steps).rev().map(step).find(|(cap, _)| *cap > current);
            next.map_or(Rung::Free, |(cap, steps_left)| Rung::Easing { cap, steps_left })
        };
        let rung = match self.rung {
            Rung::Frozen => Rung::Throttled(Cpus(settings.throttle.0)),
            Rung::Throttled(cap) => above(cap, settings.steps.0),
            Rung::Easing { cap, steps_left } => above(cap, steps_left),
            Rung::Free => Rung::Free,
        };
        self.move_to(rung, if is_well { Why::Well } else { Why::HoldIsOver }, now);
        self.eased_at = Some(now);
    }

    pub(super) fn ask(&self, plan: &mut Plan) {
        let answers_harm = !matches!(
            self.why,
            Why::FreezeIsOver | Why::Well | Why::HoldIsOver | Why::Inherited | Why::Convicted
        );
        let cause = self.cause.as_ref().filter(|_| answers_harm);
        match self.rung {
            Rung::Free => plan.release(self.target, format_args!("{self}")),
            Rung::Easing { cap, .. } | Rung::Throttled(cap) => {
                plan.throttle(self.target, cap, cause, format_args!("{self}"))
            }
            Rung::Frozen => plan.freeze(self.target, cause, format_args!("{self}")),
        }
    }
}

impl fmt::Display for Track {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hold = format_duration(self.hold);
        match self.why {
            Why::Busy => write!(
                f,
                "it is busy, using {}; held until production has been well for {hold}",
                Cpus(self.demand)
            ),
            Why::Relapse => {
                write!(f, "the harm came back when it was let go; the hold is now {hold}")
            }
            Why::HarmRemains => f.write_str("the harm goes on under the throttle"),
            Why::ThrottleFailed => {
                f.write_str("the harm goes on, and its throttle is not in force")
            }
            Why::HoldIsOver => f.write_str("it has been held for long enough"),
            Why::FreezeIsOver => f.write_str("the freeze has lasted as long as one may"),
            Why::Well if self.rung == Rung::Free => f.write_str("production has stayed well"),
            Why::Well => f.write_str("production is well, so it is let go by a step"),
            Why::Convicted => {
                f.write_str("before the restart, the harm came back when it was let go")
            }
            Why::Inherited => f.write_str("it was restrained when the config was reloaded"),
        }
    }
}
