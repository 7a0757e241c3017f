//! Blame by experiment. It holds the suspects back and sees whether the victim recovers, lets them
//! go by groups to find those with whom the harm returns, and repeats that before it blames one.

mod activity;
mod budget;
mod case;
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
use self::case::Case;
pub(super) use self::case::Referral;
use self::court::Court;
use self::suspects::Suspects;
use self::witness::{Witness, is_breach};
use super::Ladder;
use super::harm::Excuses;
use crate::model::{Cpus, Finding, Time};
use crate::pipeline::{Contention, Frame, Plan, Signal, Subject};

/// One that arrived within so many seconds of the harm is a newcomer.
fn newcomer_secs(witness: &Witness) -> f64 {
    (5.0 * witness.spacing).max(15.0)
}

pub(super) struct Experiment {
    court: Court,
    budget: Budget,
    case: Option<Case>,
    /// What the last inquiry was about, and until when the signals still show its probes.
    aftermath: Option<(Contention, Time)>,
}

impl Experiment {
    pub(super) fn new(settings: Ladder, usage: Signal, misses: Signal) -> Self {
        Self {
            budget: Budget::new(settings.probe_budget.0, settings.patience),
            court: Court::new(settings, Suspects::new(usage, misses)),
            case: None,
            aftermath: None,
        }
    }

    /// Takes the harms that it answers out of `harms`. Those that are left go to the ladder as they
    /// are: the node's, and a missed bound that has one suspect at most or that cannot be probed now.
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
        ours.retain(|harm| !self.is_aftermath(harm, now));
        if self.case.is_none() && !ours.is_empty() && !frame.is_paused() {
            self.consider(frame, &ours, plan);
        }
        // Where nothing is applied there is no case, and the ladder's throttle shows the first probe.
        let is_left =
            |harm: &&Contention| self.case.as_ref().is_none_or(|it| it.cannot_answer(harm, now));
        harms.extend(ours.iter().filter(|harm| is_breach(harm)).filter(is_left));
        if let Some(case) = &self.case {
            case.ask(plan, Cpus(self.court.settings.throttle.0));
        }
        let is_quiet = self.case.is_none() && !self.court.habits.is_any_in_bout(now);
        self.court.hold_convicts(frame, plan, is_quiet);
        referral
    }

    pub(super) fn is_probing(&self) -> bool {
        self.case.is_some()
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
            let habit = court.habits.of(&witness.contention, now);
            let prospect = match habit.knows_phase(witness) && !habit.is_stubborn() {
                _ if witness.is_shallow => Prospect::Faint,
                _ if ranking.has_record => Prospect::Strong,
                _ if ranking.has_lead => Prospect::Good,
                true => Prospect::Poor,
                false => Prospect::Fair,
            };
            busy.is_empty() || self.budget.allows(prospect, witness.spacing, now)
        });
        if frame.is_applied() && is_affordable {
            if !busy.is_empty() {
                let why = "the suspects are held back, to see whether the harm ends";
                court.announce(Finding::Probing, &first, &ranking.suspects, why, frame, plan);
            }
            self.case = Case::open(witnesses, ranking.suspects, court, now);
            return;
        }
        let why = if frame.is_applied() {
            "the budget for probes is spent for now"
        } else {
            "corrections are not applied here, so nothing can be tested"
        };
        for witness in &witnesses {
            if !std::mem::replace(&mut court.habits.of(&witness.contention, now).is_told, true) {
                court.announce(Finding::Unverified, witness, &ranking.suspects, why, frame, plan);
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
        let ending =
            self.case.as_mut()?.advance(frame, harms, &self.budget, &mut self.court, plan)?;
        let (now, case) = (frame.now(), self.case.take()?);
        let aftermath = (case.witness().contention, now + case.witness().values(1.5));
        let referral =
            case.close(ending, frame, (&mut self.court, &mut self.budget), excuses, plan);
        self.aftermath = referral.is_none().then_some(aftermath);
        referral
    }

    /// Whether a contention may only show the probes that have just ended.
    fn is_aftermath(&self, harm: &Contention, now: Time) -> bool {
        self.aftermath.is_some_and(|(last, until)| {
            now < until && (!is_breach(harm) || harm.is_same_as(&last))
        })
    }
}
