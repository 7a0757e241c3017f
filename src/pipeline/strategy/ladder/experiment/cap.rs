//! The limit on jobs that are guilty: the loosest that keeps each of their victims within its budget.

use std::time::Duration;

use super::super::settings::Ladder;
use super::effect::{Distribution, Effect, Prior, loss_of, size_of};
use super::jobs::Jobs;
use super::pair::Observation;
use super::search::{CONVICTION_ERROR, Conviction, MATERIAL, SEARCH_ERROR};
use super::victims::{Gauge, GaugeId, Victims};
use crate::model::{Cpus, Time};
use crate::pipeline::indicator::Kind;
use crate::pipeline::{Contention, Subject};

/// The chance with which a limit keeps the budget. Its pairs pause the jobs too, which adds a margin.
const ASSURANCE: f64 = 0.75;
/// A limit ends when its harm, or a miss of the victim's own target, has no more than this chance.
const ENDING_ERROR: f64 = 0.2;
/// It is not changed for less than this share of itself.
const LEAST_CHANGE: f64 = 0.08;
/// The guilty get at least this share of a budget, whatever the others take.
pub(super) const LEAST_PART: f64 = 0.2;
/// A limit that a victim's signal no longer speaks for ends after this many seconds, or values.
pub(super) const SILENCE: f64 = 30.0;

/// What the jobs do to one victim.
pub(super) struct Claim {
    pub(super) gauge: GaugeId,
    pub(super) effect: Effect,
    pub(super) distribution: Distribution,
    updated: Time,
    /// When a pair last showed the harm by itself.
    pub(super) shown: Time,
    /// How far the victim is within its own target while the jobs are paused.
    headroom: Option<f64>,
    /// Only a proven harm holds them back.
    is_proven: bool,
}

/// Why a limit is what it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ground {
    Budget,
    Waiting,
    Target,
    /// No victim needs it any more.
    None,
}

pub(super) struct Cap {
    pub(super) jobs: Vec<Subject>,
    pub(super) cause: Contention,
    /// The one that holds the jobs back the most comes first.
    pub(super) claims: Vec<Claim>,
    pub(super) ground: Ground,
    /// The share of their demand that they get, and that the evidence calls for.
    pub(super) share: f64,
    wanted: f64,
    pub(super) changed: Time,
    /// It has yet to be asked for.
    pub(super) is_new: bool,
    /// The least time before it is loosened.
    pub(super) hold: Duration,
    /// The share from which it was last loosened.
    loosened_from: Option<f64>,
    pub(super) next_pair: Time,
    /// The pairs that have had to let them go. Each doubles the wait for the next.
    pub(super) rechecks: u32,
    /// How many other limits have been considered in its place, and when the next may be.
    pub(super) offers: usize,
    pub(super) next_offer: Time,
    pub(super) starved_since: Option<Time>,
    /// Since when its pairs have shown nothing, as when the jobs no longer use what they are given.
    pub(super) blank_since: Option<Time>,
    /// Some harm, such as a held lock, goes on under any throttle. Such jobs are frozen while it does.
    pub(super) may_freeze: bool,
    pub(super) frozen_until: Option<Time>,
}

impl Claim {
    fn new(gauge: GaugeId, effect: Effect, victims: &Victims, now: Time) -> Self {
        // Nothing is gained by loosening a limit on waiting, so its curve is never learnt.
        let has_curve = victims.get(gauge).is_some_and(Gauge::may_lag);
        let effect = if has_curve { effect.with_curves() } else { effect };
        let mut claim = Self {
            gauge,
            distribution: effect.distribution(),
            effect,
            updated: now,
            shown: now,
            headroom: None,
            is_proven: false,
        };
        victims.get(gauge).inspect(|gauge| claim.review(gauge));
        claim
    }

    fn review(&mut self, gauge: &Gauge) {
        self.distribution = self.effect.distribution();
        self.is_proven |= self.effect.above(MATERIAL * gauge.threshold()) >= 1.0 - CONVICTION_ERROR;
    }

    /// The share of their demand that this victim can bear. `part` is what these jobs may take of its
    /// budget.
    fn bearable(&self, gauge: &Gauge, part: f64, settings: &Ladder) -> (f64, Ground) {
        let at_worst = self.distribution.quantile(1.0 - ENDING_ERROR, 1.0);
        if gauge.indicator.kind == Kind::CpuWait {
            // The margin keeps a wait that is near its bound from ending the limit every other time.
            return match at_worst > gauge.threshold() / 2.0 {
                true => (
                    self.distribution.share_within(size_of(settings.max_wait.0), ASSURANCE),
                    Ground::Waiting,
                ),
                false => (1.0, Ground::None),
            };
        }
        let (size, ground) = match self.headroom {
            Some(alone) if alone >= at_worst => return (1.0, Ground::None),
            // Where it misses the target even alone, no limit would mend that.
            Some(alone) if alone > 0.0 && alone < part => {
                (alone.max(LEAST_PART * part), Ground::Target)
            }
            _ => (part, Ground::Budget),
        };
        (self.distribution.share_within(size, ASSURANCE), ground)
    }
}

impl Cap {
    pub(super) fn new(
        conviction: Conviction,
        cause: Contention,
        (hold, patience): (Duration, Duration),
        victims: &Victims,
        now: Time,
    ) -> Self {
        let claim = |(gauge, effect)| Claim::new(gauge, effect, victims, now);
        Self {
            jobs: conviction.jobs,
            cause,
            claims: conviction.effects.into_iter().map(claim).collect(),
            ground: Ground::Budget,
            share: 1.0,
            wanted: 1.0,
            changed: now,
            is_new: true,
            hold,
            loosened_from: None,
            next_pair: now,
            rechecks: 0,
            offers: 0,
            next_offer: now + patience,
            starved_since: None,
            blank_since: None,
            may_freeze: conviction.took_a_freeze,
            frozen_until: None,
        }
    }

    /// Takes up the limit of an earlier run, whose claims were proven there.
    pub(super) fn resume_at(&mut self, share: f64) {
        // Its cause is not evidence of this run's.
        (self.share, self.wanted, self.is_new) = (share, share, false);
        self.claims.iter_mut().for_each(|claim| claim.is_proven = true);
    }

    pub(super) fn claim(&self, gauge: GaugeId) -> Option<&Claim> {
        self.claims.iter().find(|it| it.gauge == gauge)
    }

    pub(super) fn harms(&self, gauge: GaugeId) -> bool {
        self.claim(gauge).is_some_and(|it| it.is_proven)
    }

    pub(super) fn cpus(&self, job: Subject, share: f64, jobs: &Jobs, settings: &Ladder) -> Cpus {
        Cpus((share * jobs.demand(job)).max(settings.throttle.0))
    }

    fn share_of_demand(&self, jobs: &Jobs, cpus: impl Fn(Subject) -> f64) -> f64 {
        let demand: f64 = self.jobs.iter().map(|&job| jobs.demand(job)).sum();
        (self.jobs.iter().map(|&job| cpus(job)).sum::<f64>() / demand).min(1.0)
    }

    /// It is more than `share` where that is below the tightest throttle.
    pub(super) fn allowed_share(&self, jobs: &Jobs, settings: &Ladder) -> f64 {
        self.share_of_demand(jobs, |job| self.cpus(job, self.share, jobs, settings).0)
    }

    /// The share of their demand that they run at.
    pub(super) fn running_share(&self, jobs: &Jobs, settings: &Ladder, now: Time) -> f64 {
        let allowed = self.allowed_share(jobs, settings);
        let used = self.share_of_demand(jobs, |job| jobs.steady_use(job));
        if now.since(self.changed) >= settings.hold && used < allowed / 2.0 {
            used
        } else {
            allowed
        }
    }

    pub(super) fn learn(&mut self, id: GaugeId, pair: &Observation, victims: &Victims, now: Time) {
        let Some(gauge) = victims.get(id) else { return };
        let place = self.claims.iter().position(|it| it.gauge == id).unwrap_or_else(|| {
            self.claims.push(Claim::new(
                id,
                Effect::new(Prior::open(), gauge.may_lag()),
                victims,
                now,
            ));
            self.claims.len() - 1
        });
        let claim = &mut self.claims[place];
        claim
            .effect
            .age(gauge.lifetimes(now.secs_since(std::mem::replace(&mut claim.updated, now))));
        claim.effect.update(pair, 0.0);
        let mut by_itself = Effect::new(Prior::open(), gauge.may_lag());
        by_itself.update(pair, 0.0);
        if by_itself.above(gauge.threshold()) >= 1.0 - SEARCH_ERROR {
            claim.shown = now;
        }
        let headroom = gauge.headroom(pair.values[0]);
        claim.headroom = headroom.map(|now| claim.headroom.map_or(now, |it| it + (now - it) / 4.0));
        claim.review(gauge);
    }

    /// Another limit leaves only this `effect` of their harm to a victim.
    pub(super) fn reconsider(
        &mut self,
        id: GaugeId,
        effect: &Effect,
        victims: &Victims,
        now: Time,
    ) {
        for claim in self.claims.iter_mut().filter(|it| it.gauge == id) {
            *claim = Claim { is_proven: true, ..Claim::new(id, effect.clone(), victims, now) };
        }
    }

    /// Takes note of a pair that showed something, or nothing. A limit that cannot be measured ends.
    pub(super) fn note_pair(&mut self, is_blank: bool, now: Time) {
        self.blank_since = is_blank.then(|| self.blank_since.unwrap_or(now));
        if self.blank_since.is_some_and(|since| now.since(since) >= self.hold) {
            self.claims.iter_mut().for_each(|claim| claim.is_proven = false);
        }
    }

    /// Follows the evidence: at once if that is tighter, and by steps if it is looser. `sharers` counts
    /// the limits that share a victim's budget. Returns whether the limit has changed.
    pub(super) fn retune(
        &mut self,
        victims: &Victims,
        sharers: impl Fn(GaugeId) -> usize,
        settings: &Ladder,
        now: Time,
    ) -> bool {
        let bearable = |claim: &Claim| {
            let gauge = victims.get(claim.gauge).filter(|_| claim.is_proven)?;
            let is_silent =
                now.secs_since(gauge.series.last) > SILENCE * gauge.series.period().max(1.0);
            let taken = gauge
                .effect
                .as_ref()
                .map_or(0.0, |it| it.distribution().quantile(1.0 - ASSURANCE, 1.0));
            let left = (gauge.threshold() - taken).max(LEAST_PART * gauge.threshold());
            let part = left / sharers(claim.gauge).max(1) as f64;
            (!is_silent && !victims.is_overruled(claim.gauge, now))
                .then(|| claim.bearable(gauge, part, settings))
        };
        let demands =
            self.claims.iter().enumerate().filter_map(|(place, it)| Some((place, bearable(it)?)));
        let strictest = demands.min_by(|a, b| a.1.0.total_cmp(&b.1.0));
        let (place, (wanted, ground)) =
            strictest.filter(|it| it.1.0 < 1.0).unwrap_or((0, (1.0, Ground::None)));
        if !self.claims.is_empty() {
            self.claims.swap(0, place);
        }
        (self.wanted, self.ground) = (wanted, ground);
        self.frozen_until.take_if(|until| now.since(*until) > settings.patience);

        let share = if wanted < self.share * (1.0 - LEAST_CHANGE) {
            // It has to take back a step that it made.
            if self
                .loosened_from
                .take_if(|from| wanted < 1.2 * *from && wanted < self.share / 1.5)
                .is_some()
            {
                self.hold = self.hold.saturating_mul(2).min(settings.max_hold);
            }
            wanted
        } else if wanted >= (self.share * (1.0 + LEAST_CHANGE)).min(1.0)
            && now.since(self.changed) >= self.hold
        {
            self.loosened_from = Some(self.share);
            let first_step =
                if wanted < 1.0 { 0.0 } else { 1.0 / f64::from(1u32 << settings.steps.0) };
            wanted.min((2.0 * self.share).max(first_step))
        } else {
            return false;
        };
        (self.share, self.changed) = (share, now);
        true
    }

    /// Whether the evidence, and not just the slow way back from it, keeps them below this share.
    pub(super) fn must_stay_below(&self, share: f64) -> bool {
        self.wanted < share
    }

    /// The share of speed that they cost their worst victim with this share of their demand.
    pub(super) fn loss_at(&self, share: f64) -> f64 {
        self.claims.first().map_or(0.0, |claim| loss_of(claim.distribution.quantile(0.5, share)))
    }
}
