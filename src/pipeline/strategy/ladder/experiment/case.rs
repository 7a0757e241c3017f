//! An inquiry seen from outside: what it costs, what cuts it short, and what follows from its end.

use super::super::harm::Excuses;
use super::budget::Budget;
use super::court::Court;
use super::inquiry::Inquiry;
use super::search::Ranked;
use super::witness::{Witness, is_breach, spacing};
use crate::model::{Cpus, Finding, Time};
use crate::pipeline::{Contention, Frame, Plan, Subject};

/// A bound that is missed on a signal this many times as fast does not wait for an inquiry to end.
const MUCH_FASTER: f64 = 4.0;
/// A longer time between two samples than this many values is a gap, and is not charged.
const MOST_CHARGED_VALUES: f64 = 3.0;

pub(super) enum Ending {
    /// Holding everybody, from `since`, helped none of these.
    Unhelped {
        witnesses: Vec<Witness>,
        since: Time,
    },
    /// A probe's throttle could not be put in force.
    Failed,
    /// The harm ended, and did not come back.
    NotRepeated,
    /// A missed bound needs an answer sooner than this inquiry can give one.
    Overtaken,
    Inconclusive(&'static str),
}

impl Ending {
    pub(super) const RESTLESS: Self = Self::Inconclusive("the signal moves too much by itself");
    const COSTLY: Self = Self::Inconclusive("the probes have cost as much as they may");
    pub(super) const LOST: Self = Self::Inconclusive("the signal stopped coming");
    const HALTED: Self = Self::Inconclusive("corrections are no longer made");
}

/// Suspects whom a probe has held in vain, for the ladder to go on with.
pub(in super::super) struct Referral {
    pub(in super::super) harm: Contention,
    /// With the CPUs that each used.
    pub(in super::super) held: Vec<(Subject, Cpus)>,
    pub(in super::super) since: Time,
}

pub(super) struct Case {
    inquiry: Inquiry,
    /// The worst harm, as it was first seen.
    first: Witness,
    /// All that it was opened for.
    known: Vec<Contention>,
    /// Seconds so far for which all suspects were held.
    cost: f64,
    at: Time,
}

impl Case {
    pub(super) fn open(
        witnesses: Vec<Witness>,
        suspects: Vec<Ranked>,
        court: &Court,
        now: Time,
    ) -> Option<Self> {
        let (first, known) =
            (*witnesses.first()?, witnesses.iter().map(|it| it.contention).collect());
        Some(Self {
            inquiry: Inquiry::open(witnesses, suspects, court, now)?,
            first,
            known,
            cost: 0.0,
            at: now,
        })
    }

    pub(super) fn witness(&self) -> &Witness {
        self.inquiry.witness().unwrap_or(&self.first)
    }

    pub(super) fn ask(&self, plan: &mut Plan, cap: Cpus) {
        self.inquiry.ask(plan, cap);
    }

    /// Whether another victim is harmed although all that this inquiry suspects are held.
    pub(super) fn cannot_answer(&self, harm: &Contention, now: Time) -> bool {
        !harm.is_same_as(&self.witness().contention)
            && self.inquiry.is_resting_since(harm.measured_from.unwrap_or(now))
    }

    fn is_overtaken_by(&self, harm: &Contention, now: Time) -> bool {
        let is_answered = match self.inquiry.witness() {
            Some(witness) => harm.is_same_as(&witness.contention),
            None => self.known.iter().any(|known| known.is_same_as(harm)),
        };
        is_breach(harm) && !is_answered && MUCH_FASTER * spacing(harm, now) < self.witness().spacing
    }

    pub(super) fn advance(
        &mut self,
        frame: &Frame<'_>,
        harms: &[Contention],
        budget: &Budget,
        court: &mut Court,
        plan: &mut Plan,
    ) -> Option<Ending> {
        let (now, held) = (frame.now(), self.inquiry.held());
        let share = (held.len() as f64 / self.inquiry.suspects.len().max(1) as f64).min(1.0);
        let elapsed = now.since(std::mem::replace(&mut self.at, now));
        self.cost += share * elapsed.min(self.witness().beats(MOST_CHARGED_VALUES)).as_secs_f64();
        court.habits.of(&self.inquiry.cause, now).prolong(now);
        // A probe cites, and is judged against, the harm as it was last reported.
        let latest = harms.iter().find(|harm| harm.is_same_as(&self.inquiry.cause));
        self.inquiry.cause = *latest.unwrap_or(&self.inquiry.cause);
        if frame.is_paused() || !frame.is_applied() {
            Some(Ending::HALTED)
        } else if held.iter().any(|&suspect| plan.limit_failed(suspect)) {
            Some(Ending::Failed)
        } else if self.cost > budget.for_inquiry(self.inquiry.relapses, self.witness().spacing) {
            Some(Ending::COSTLY)
        } else if harms.iter().any(|harm| self.is_overtaken_by(harm, now)) {
            Some(Ending::Overtaken)
        } else {
            self.inquiry.advance(frame, plan, court)
        }
    }

    pub(super) fn close(
        mut self,
        ending: Ending,
        frame: &Frame<'_>,
        (court, budget): (&mut Court, &mut Budget),
        excuses: &mut Excuses,
        plan: &mut Plan,
    ) -> Option<Referral> {
        let (now, witness) = (frame.now(), *self.witness());
        if matches!(ending, Ending::Unhelped { .. }) {
            // What broke the last rest was a lasting change, and not the rhythm that it looks for.
            self.inquiry.convict(&witness, frame, plan, court);
        }
        if !self.inquiry.has_convicted {
            budget.charge(self.cost, now);
            court.habits.of(&witness.contention, now).count_falls(self.inquiry.relapses.into());
        }
        let why = match ending {
            Ending::Unhelped { witnesses, since } => {
                let why = self.acquit(&witnesses, frame, court, excuses, plan);
                // A missed bound is worth a freeze too, before everybody is cleared.
                if let Some(breach) = witnesses.iter().find(|it| is_breach(&it.contention)) {
                    return Some(self.refer(breach.contention, since, court));
                }
                why
            }
            Ending::Failed => {
                let why = "a probe's throttle could not be put in force";
                court.announce(
                    Finding::Unverified,
                    &witness,
                    &self.inquiry.suspects,
                    why,
                    frame,
                    plan,
                );
                if is_breach(&witness.contention) {
                    return Some(self.refer(witness.contention, now, court));
                }
                excuses.grant(&witness.contention, now);
                why
            }
            _ if self.inquiry.has_convicted => "the guilty have been found",
            Ending::NotRepeated => {
                court.habits.of(&witness.contention, now).gave_up_at = Some(now);
                self.give_up(
                    "the harm ended, and letting the suspects go did not bring it back",
                    frame,
                    court,
                    plan,
                )
            }
            Ending::Overtaken => self.give_up("a more urgent contention came", frame, court, plan),
            Ending::Inconclusive(why) => self.give_up(why, frame, court, plan),
        };
        for suspect in self.inquiry.held() {
            plan.release(suspect, format_args!("the probes are over: {why}"));
        }
        None
    }

    fn acquit(
        &self,
        witnesses: &[Witness],
        frame: &Frame<'_>,
        court: &mut Court,
        excuses: &mut Excuses,
        plan: &mut Plan,
    ) -> &'static str {
        let why = if self.inquiry.suspects.is_empty() {
            "no revocable work is running"
        } else {
            "holding every suspect back did not end the harm"
        };
        for change in witnesses.iter().filter(|it| !is_breach(&it.contention)) {
            court.habits.of(&change.contention, frame.now()).learn_phase(change);
            court.announce(Finding::Nobody, change, &[], why, frame, plan);
            plan.acquit(&change.contention);
            excuses.excuse(&[change.contention], frame.now());
        }
        why
    }

    fn give_up(
        &self,
        why: &'static str,
        frame: &Frame<'_>,
        court: &Court,
        plan: &mut Plan,
    ) -> &'static str {
        if !self.inquiry.suspects.is_empty() {
            court.announce(Finding::Inconclusive, self.witness(), &[], why, frame, plan);
        }
        why
    }

    fn refer(&self, harm: Contention, since: Time, court: &Court) -> Referral {
        let demand = |suspect| (suspect, court.suspects.demand(suspect).unwrap_or_default());
        Referral { harm, held: self.inquiry.held().into_iter().map(demand).collect(), since }
    }
}
