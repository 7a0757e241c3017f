//! Blame by experiment. It holds the suspects back and sees whether the victim recovers, lets them
//! go by groups to find those with whom the harm returns, and repeats that before it blames one.

mod budget;
mod court;
mod gauge;
mod habits;
mod inquiry;
mod opening;
mod search;
mod suspects;
#[cfg(test)]
mod tests;
mod trial;
mod witness;

use self::budget::{Budget, Prospect};
use self::court::Court;
use self::inquiry::Inquiry;
use self::suspects::Suspects;
use self::witness::{Witness, is_breach, spacing};
use super::Ladder;
use super::harm::Excuses;
use crate::model::{Cpus, Finding, Time};
use crate::pipeline::{Contention, Frame, Plan, Signal, Subject};

/// A bound that is missed on a signal this many times as fast does not wait for an inquiry to end.
const MUCH_FASTER: f64 = 4.0;

/// One that arrived within so many seconds of the harm is a newcomer.
fn newcomer_secs(witness: &Witness) -> f64 {
    (5.0 * witness.spacing).max(15.0)
}

enum Ending {
    /// Holding everybody, from `since`, helped none of these.
    Unhelped {
        witnesses: Vec<Witness>,
        since: Time,
    },
    /// A probe's throttle could not be put in force.
    Failed,
    Inconclusive(&'static str),
}

impl Ending {
    const NOT_REPEATED: Self =
        Self::Inconclusive("the harm ended, and letting the suspects go did not bring it back");
    const RESTLESS: Self = Self::Inconclusive("the signal moves too much by itself");
    const COSTLY: Self = Self::Inconclusive("the probes have cost as much as they may");
    const LOST: Self = Self::Inconclusive("the signal stopped coming");
    const OVERTAKEN: Self = Self::Inconclusive("a more urgent contention came");
    const HALTED: Self = Self::Inconclusive("corrections are no longer made");
}

/// Suspects whom a probe has held in vain, for the ladder to go on with.
pub(super) struct Referral {
    pub(super) harm: Contention,
    /// With the CPUs that each used.
    pub(super) held: Vec<(Subject, Cpus)>,
    pub(super) since: Time,
}

struct Case {
    inquiry: Inquiry,
    /// The harm as it was first seen.
    first: Witness,
    /// Seconds so far for which all suspects were held.
    cost: f64,
    at: Time,
}

pub(super) struct Experiment {
    court: Court,
    budget: Budget,
    case: Option<Case>,
    /// Until then the signals still show the last inquiry.
    quiet_until: Time,
}

impl Experiment {
    pub(super) fn new(settings: Ladder, usage: Signal, misses: Signal) -> Self {
        Self {
            budget: Budget::new(settings.probe_budget.0),
            court: Court::new(settings, Suspects::new(usage, misses)),
            case: None,
            quiet_until: Time::default(),
        }
    }

    /// Takes the harms that it answers out of `harms`. Those that are left go to the ladder as they
    /// are: the node's, and a missed bound that has one suspect at most or cannot be probed now.
    pub(super) fn run(
        &mut self,
        frame: &Frame<'_>,
        harms: &mut Vec<Contention>,
        excuses: &mut Excuses,
        plan: &mut Plan,
    ) -> Option<Referral> {
        let now = frame.now();
        let mut ours: Vec<_> = harms.extract_if(.., |harm| harm.victim != Subject::NODE).collect();
        ours.sort_by(|a, b| b.share().unwrap_or(0.0).total_cmp(&a.share().unwrap_or(0.0)));
        let court = &mut self.court;
        court.habits.watch(frame, &ours);
        court.suspects.watch(frame, plan, self.case.is_some() || court.habits.is_any_in_bout(now));

        let referral = self.pursue(frame, &ours, excuses, plan);
        if self.case.is_none() && !ours.is_empty() && now >= self.quiet_until && !frame.is_paused()
        {
            self.consider(frame, &ours, plan);
            // Where nothing is applied, the ladder shows only what it would do without a probe.
            let is_left = self.case.is_none()
                && (frame.is_applied() || self.court.busy(frame, plan).nth(1).is_none());
            harms.extend(ours.iter().filter(|harm| is_left && is_breach(harm)));
        }
        if let Some(case) = &self.case {
            case.inquiry.ask(plan, Cpus(self.court.settings.throttle.0));
        }
        let is_quiet = self.case.is_none() && !self.court.habits.is_any_in_bout(now);
        self.court.hold_convicts(frame, plan, is_quiet);
        referral
    }

    /// Opens an inquiry, or says why not.
    fn consider(&mut self, frame: &Frame<'_>, harms: &[Contention], plan: &mut Plan) {
        let (now, court) = (frame.now(), &mut self.court);
        let busy: Vec<_> = court.busy(frame, plan).collect();
        // With one suspect the ladder's own holds and releases are the experiment, and a quicker one.
        let is_ours =
            |harm: &&Contention| !is_breach(harm) || busy.len() > 1 || !frame.is_applied();
        let witnesses: Vec<_> =
            harms.iter().filter(is_ours).map(|harm| Witness::new(harm, now)).collect();
        let is_dip = |it: &Witness| {
            it.is_passing || (it.is_shallow && !court.habits.of(&it.contention, now).has_lasted())
        };
        if frame.is_applied() && witnesses.iter().all(is_dip) {
            return;
        }
        let Some(&first) = witnesses.first() else { return };
        let ranking = court.suspects.rank(frame, busy.iter().copied(), newcomer_secs(&first));
        let is_affordable = witnesses.iter().any(|witness| {
            let prospect = match court.habits.of(&witness.contention, now).knows_phase(witness) {
                _ if witness.is_shallow => Prospect::Poor,
                _ if ranking.has_record => Prospect::Strong,
                _ if ranking.has_lead => Prospect::Good,
                true => Prospect::Poor,
                false => Prospect::Fair,
            };
            busy.is_empty() || self.budget.allows(prospect, witness.spacing, now)
        });
        if frame.is_applied() && is_affordable {
            if !busy.is_empty() {
                let why = "the suspects are held back, to see whether the harm ends".into();
                court.announce(Finding::Probing, &first, &ranking.suspects, why, frame, plan);
            }
            let inquiry = Inquiry::open(witnesses, ranking.suspects, court, now);
            self.case = inquiry.map(|inquiry| Case { inquiry, first, cost: 0.0, at: now });
            return;
        }
        let why = if frame.is_applied() {
            "the budget for probes is spent for now"
        } else {
            "corrections are not applied here, so nothing can be tested"
        };
        for witness in &witnesses {
            if !std::mem::replace(&mut court.habits.of(&witness.contention, now).is_told, true) {
                court.announce(
                    Finding::Unverified,
                    witness,
                    &ranking.suspects,
                    why.into(),
                    frame,
                    plan,
                );
            }
        }
    }

    fn pursue(
        &mut self,
        frame: &Frame<'_>,
        harms: &[Contention],
        excuses: &mut Excuses,
        plan: &mut Plan,
    ) -> Option<Referral> {
        let (now, case) = (frame.now(), self.case.as_mut()?);
        let (held, inquiry) = (case.inquiry.held(), &mut case.inquiry);
        let share = held.len() as f64 / inquiry.suspects.len().max(1) as f64;
        case.cost += share * now.secs_since(std::mem::replace(&mut case.at, now));
        self.court.habits.of(&inquiry.cause, now).prolong(now);
        let is_urgent = |harm: &Contention| {
            is_breach(harm)
                && inquiry.witness().is_some_and(|it| {
                    MUCH_FASTER * spacing(harm, now) < it.spacing
                        && !harm.is_same_as(&it.contention)
                })
        };
        let ending = if frame.is_paused() || !frame.is_applied() {
            Ending::HALTED
        } else if held.iter().any(|&suspect| plan.limit_failed(suspect)) {
            Ending::Failed
        } else if case.cost > Budget::for_inquiry(inquiry.relapses, case.first.spacing) {
            Ending::COSTLY
        } else if harms.iter().any(is_urgent) {
            let case = self.case.take()?;
            return self.close(case, Ending::OVERTAKEN, frame, excuses, plan);
        } else {
            inquiry.advance(frame, plan, &mut self.court)?
        };
        let case = self.case.take()?;
        let quiet_until = now + case.first.values(1.5);
        let referral = self.close(case, ending, frame, excuses, plan);
        self.quiet_until = if referral.is_some() { now } else { quiet_until };
        referral
    }

    fn close(
        &mut self,
        case: Case,
        ending: Ending,
        frame: &Frame<'_>,
        excuses: &mut Excuses,
        plan: &mut Plan,
    ) -> Option<Referral> {
        let (now, court, Case { inquiry, first, cost, .. }) = (frame.now(), &mut self.court, case);
        let witness = *inquiry.witness().unwrap_or(&first);
        if !inquiry.has_convicted {
            self.budget.charge(cost, now);
        }
        let refer = |court: &Court, harm, since| {
            let demand = |suspect| (suspect, court.suspects.demand(suspect).unwrap_or_default());
            Referral { harm, held: inquiry.held().into_iter().map(demand).collect(), since }
        };
        let why = match ending {
            Ending::Unhelped { witnesses, since } => {
                let (breaches, changes): (Vec<_>, Vec<_>) =
                    witnesses.into_iter().partition(|it| is_breach(&it.contention));
                let why = if inquiry.suspects.is_empty() {
                    "no revocable work is running"
                } else {
                    "holding every suspect back did not end the harm"
                };
                for change in changes {
                    court.habits.of(&change.contention, now).learn_phase(&change);
                    court.announce(Finding::Nobody, &change, &[], why.into(), frame, plan);
                    plan.acquit(&change.contention);
                    excuses.excuse(&[change.contention], now);
                }
                // A missed bound is worth a freeze too, before everybody is cleared.
                if let Some(breach) = breaches.first() {
                    return Some(refer(court, breach.contention, since));
                }
                why
            }
            Ending::Failed => {
                let why = "a probe's throttle could not be put in force";
                court.announce(
                    Finding::Unverified,
                    &witness,
                    &inquiry.suspects,
                    why.into(),
                    frame,
                    plan,
                );
                if is_breach(&witness.contention) {
                    return Some(refer(court, witness.contention, now));
                }
                excuses.grant(&witness.contention, now);
                why
            }
            Ending::Inconclusive(_) if inquiry.has_convicted => "the guilty have been found",
            Ending::Inconclusive(why) => {
                if !inquiry.suspects.is_empty() {
                    court.announce(Finding::Inconclusive, &witness, &[], why.into(), frame, plan);
                }
                why
            }
        };
        for suspect in inquiry.held() {
            plan.release(suspect, format_args!("the probes are over: {why}"));
        }
        None
    }
}
