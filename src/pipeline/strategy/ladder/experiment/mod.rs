//! A switchback experiment. Some jobs are paused for one slot and run for another, in random order,
//! and whatever a victim does by itself falls on both alike. That one test measures the slowdown,
//! finds the guilty and sizes their limit. Detectors only say when to look.

mod audit;
mod cap;
mod carryover;
mod control;
mod debt;
mod dispute;
mod effect;
mod exposure;
mod inquiry;
mod jobs;
mod noise;
mod pair;
mod search;
mod series;
mod slot;
mod slowdown;
#[cfg(test)]
mod tests;
mod victims;

use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::cap::Cap;
use self::debt::Debt;
use self::dispute::Disputes;
use self::effect::Effect;
use self::exposure::Lags;
use self::jobs::Jobs;
use self::pair::{Arm, Observation, Pair, Progress};
use self::search::{MATERIAL, Search};
use self::series::Phase;
use self::victims::{Budgets, Gauge, GaugeId, Victims};
use super::harm::Excuses;
use super::settings::Ladder;
use crate::model::{Cpus, Finding, Limit, Resource, Status, Time, Unmeasured};
use crate::pipeline::plan::{Accusation, Purpose};
use crate::pipeline::{Contention, Frame, Need, PerExecutor, Plan, Signal, Subject, Wiring};

/// A longer pause is made with a quota, since a frozen job answers nobody.
const LONGEST_FREEZE: Duration = Duration::from_millis(500);
/// The seconds of a slot in which a job is let go that makes production wait for a CPU.
const WAITING_SLOT: f64 = 0.04;
/// How long a detector may go on reporting the harm of a pair.
const AFTERMATH: Duration = Duration::from_millis(500);
const ROLL_CALL_EVERY: Duration = Duration::from_secs(1);
/// An attribution names at most this many.
const MOST_NAMED: usize = 10;

/// What a pair is to find out.
#[derive(Clone, Copy, PartialEq)]
enum Question {
    /// Do the free jobs cost anybody more than its budget?
    Audit,
    /// Is it these?
    Search,
    /// What do the guilty cost at their limit?
    Control,
    /// What does this limit on another resource do for its victim?
    Dispute(u64),
}

pub(super) struct Experiment {
    settings: Ladder,
    victims: Victims,
    jobs: Jobs,
    /// That of audits, and that of searches that convicted nobody.
    debt: Debt,
    waste: Debt,
    pair: Option<(Pair, Question)>,
    search: Option<Search>,
    caps: Vec<Cap>,
    disputes: Disputes,
    /// The hold of each job whose limit has ended, and when that was.
    holds: PerExecutor<(Duration, Time)>,
    /// Seeded from the first sample, so that a recording replays to the same decisions.
    coin: Option<Pcg64Mcg>,
    /// The seconds by which corrections land late.
    delay: f64,
    frozen_since: Option<Time>,
    /// The host has failed to freeze, so until then pauses are quotas.
    thawed_until: Time,
    /// When the last pair ended, until when its effect shows, and until when the harm that it did.
    paired_at: Time,
    disturbed_until: Time,
    harmed_until: Time,
    /// When the harm of its last slot will have faded, if the jobs are held.
    settled_at: Time,
    next_review: Time,
    next_roll_call: Time,
    /// The victims whose slowdown is to be published.
    changed: Vec<Subject>,
}

impl Experiment {
    pub(super) fn new(settings: Ladder, usage: Signal, wiring: &mut Wiring<'_>) -> Self {
        let misses = wiring.optional(|wiring| wiring.executor_signal("blame", "cache_misses"));
        wiring.need_footprints(Need::Placement);
        let budgets = settings
            .budget_for
            .iter()
            .flat_map(|it| &it.0)
            .map(|(glob, budget)| (glob.clone(), budget.0));
        let (indicators, metadata) = wiring.indicators();
        let lags = Lags::around(settings.patience.as_secs_f64());
        Self {
            victims: Victims::new(
                usage,
                Budgets(budgets.collect(), settings.budget.0),
                indicators,
                metadata,
            ),
            jobs: Jobs::new(usage, misses, settings.min_usage.0, lags),
            debt: Debt::new(settings.probe_budget.0),
            waste: Debt::new(settings.probe_budget.0),
            settings,
            pair: None,
            search: None,
            caps: Vec::new(),
            disputes: Disputes::default(),
            holds: PerExecutor::default(),
            coin: None,
            delay: 0.0,
            frozen_since: None,
            thawed_until: Time::default(),
            paired_at: Time::default(),
            disturbed_until: Time::default(),
            harmed_until: Time::default(),
            settled_at: Time::default(),
            next_review: Time::default(),
            next_roll_call: Time::default(),
            changed: Vec::new(),
        }
    }

    /// Takes the harms that it answers out of `harms`. Those that are left go to the ladder: the node's,
    /// and a missed target where pauses cannot be made.
    pub(super) fn run(
        &mut self,
        frame: &Frame<'_>,
        harms: &mut Vec<Contention>,
        excuses: &mut Excuses,
        plan: &mut Plan,
    ) {
        let now = frame.now();
        self.coin.get_or_insert_with(|| Pcg64Mcg::seed_from_u64(now.as_secs().to_bits()));
        let phase = match &self.pair {
            Some(_) => Phase::Pair,
            None if self.search.is_some() || now <= self.disturbed_until => Phase::Disturbed,
            None => Phase::Calm,
        };
        self.jobs.observe(frame, plan, phase == Phase::Calm);
        self.victims.observe(frame, phase, audit::CLEARED);
        let can_pause = frame.is_applied() && !frame.is_paused();
        if can_pause {
            self.follow_jobs(frame, plan);
        } else {
            self.abandon_pair(frame);
            self.search = None;
            self.caps.clear();
        }
        if frame.is_paused() {
            self.disputes.clear();
        }
        self.follow_disputes(frame, plan);

        harms.retain(|harm| {
            if harm.victim == Subject::NODE || frame.is_paused() {
                return true;
            }
            if harm.is_breach() && !plan.only_measures && self.dispute(harm, frame, plan) {
                return false;
            }
            let is_left = harm.is_breach() && (!can_pause || self.jobs.has_failure(frame));
            if harm.is_breach() && !is_left && !plan.only_measures {
                self.heed_breach(harm, frame, plan);
            } else if self.search.is_none() && now >= self.harmed_until {
                self.heed_alarm(harm, frame, plan);
            }
            is_left
        });
        if !can_pause {
            plan.unmeasured =
                (if frame.is_paused() { Unmeasured::Paused } else { Unmeasured::NotApplied }, true);
            return self.ask_for_disputes(frame, plan);
        }
        self.advance_pair(frame, plan);
        if self.pair.is_none() {
            self.begin_pair(frame, excuses, plan);
        }
        self.ask(frame, plan);
        plan.unmeasured = (Unmeasured::TooSoon, false);
        self.publish(frame, plan);
    }

    pub(super) fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Whether harm now may be that of a pair which lets jobs go.
    fn is_harming(&self, now: Time) -> bool {
        self.pair.as_ref().is_some_and(|(pair, _)| !pair.design.are_running)
            || now < self.harmed_until
    }

    fn uniform(&mut self) -> f64 {
        self.coin.as_mut().map_or(0.5, |coin| f64::from(coin.next_u32()) / 4_294_967_296.0)
    }

    /// The seconds of a slot for a pair that lets held jobs go, and so may do harm.
    fn releasing_slot(&self, gauge: &Gauge, effect: &Effect) -> f64 {
        match gauge.may_lag() {
            true => slot::most_telling(
                gauge,
                effect,
                &self.jobs.lags,
                MATERIAL * gauge.threshold(),
                1.0,
            ),
            false => WAITING_SLOT,
        }
    }

    /// Drops the jobs that have left, and those that the host does not pause.
    fn follow_jobs(&mut self, frame: &Frame<'_>, plan: &mut Plan) {
        let (now, mut has_failed) = (frame.now(), false);
        let paired = self.pair.iter().flat_map(|(pair, _)| pair.design.jobs.iter().copied());
        let held: Vec<_> = paired
            .chain(self.search.iter().flat_map(Search::held))
            .filter(|&it| plan.limit_failed(it))
            .collect();
        for &job in &held {
            match (plan.state(job).limit, plan.limit_status(job)) {
                (Limit::Free, _) => continue,
                (Limit::Frozen, Some(Status::Failed)) => {
                    self.thawed_until = now + self.settings.forget_after
                }
                (_, status) => {
                    has_failed |= status == Some(Status::Failed);
                    self.jobs.exempt(job, status == Some(Status::Failed), now);
                    self.search.iter_mut().for_each(|search| search.retain(|it| it != job));
                }
            }
            self.abandon_pair(frame);
        }
        if has_failed {
            self.close_search(
                Some((
                    Finding::Unverified,
                    "a suspect could not be held, so nothing can be tested",
                )),
                frame,
                plan,
            );
        }
        if frame.roster.has_changed {
            let is_present = |job| frame.roster.is_target(job);
            self.search.iter_mut().for_each(|search| search.retain(is_present));
            self.caps.retain_mut(|cap| {
                cap.claims.retain(|it| frame.executor(it.gauge.victim).is_some());
                let jobs = cap.jobs.len();
                cap.jobs.retain(|&job| is_present(job));
                self.changed.extend(
                    cap.claims.iter().map(|it| it.gauge.victim).filter(|_| cap.jobs.len() < jobs),
                );
                !cap.jobs.is_empty()
            });
            // One job more or less changes little in an audit, but a test is about those very jobs.
            let is_void = |(pair, question): &(Pair, Question)| {
                let mut jobs = pair.design.jobs.iter();
                if *question == Question::Audit {
                    !jobs.any(|&it| is_present(it))
                } else {
                    !jobs.all(|&it| is_present(it))
                }
            };
            if self.pair.as_ref().is_some_and(is_void) {
                self.abandon_pair(frame);
            }
        }
        if !self.caps.is_empty() && self.pair.is_none() && now >= self.next_review {
            self.retune(frame, plan);
        }
    }

    fn begin_pair(&mut self, frame: &Frame<'_>, excuses: &mut Excuses, plan: &mut Plan) {
        let now = frame.now();
        let next = match self.search {
            Some(_) => self.next_probe(frame, excuses, plan),
            None => (self.next_dispute(frame, plan).or_else(|| self.next_control(now)))
                .or_else(|| self.next_audit(frame, plan)),
        };
        if let Some((design, question)) = next {
            let first = if self.uniform() < 0.5 { Arm::Paused } else { Arm::Running };
            self.jobs.follow(frame);
            self.pair = Some((Pair::begin(design, first, &self.jobs, self.delay, now), question));
        }
    }

    fn advance_pair(&mut self, frame: &Frame<'_>, plan: &mut Plan) {
        let (now, patience) = (frame.now(), self.settings.patience.as_secs_f64());
        let Some((pair, _)) = &mut self.pair else { return };
        let gauge = self.victims.get(pair.design.gauge);
        let progress =
            gauge.map_or(Progress::Lost, |it| pair.advance(now, &self.jobs, &it.series, patience));
        if matches!(progress, Progress::Going) {
            return;
        }
        let (lead, paused_secs, jobs) =
            (pair.design.gauge, pair.paused_secs(now), pair.design.jobs.clone());
        self.delay = pair.delay;
        let seen =
            if matches!(progress, Progress::Complete) { self.observe(frame) } else { Vec::new() };
        match self.end_pair(frame) {
            Some(Question::Audit) => self.conclude_audit(lead, paused_secs, &seen, frame, plan),
            Some(Question::Search) => return self.conclude_probe(paused_secs, &seen, frame, plan),
            Some(Question::Dispute(serial)) => {
                return self.conclude_dispute(serial, seen.first().map(|it| &it.1), frame, plan);
            }
            Some(Question::Control) | None => {
                let Some(place) = self.caps.iter().position(|cap| cap.jobs == jobs) else { return };
                let is_alone = self.free_jobs(frame, plan).next().is_none();
                for (id, pair) in &seen {
                    self.caps[place].learn(*id, pair, &self.victims, now);
                    if is_alone {
                        self.close_alarm(*id, false, frame, plan);
                    }
                }
                self.caps[place].note_pair(seen.iter().all(|it| it.0 != lead), now);
                self.changed.push(lead.victim);
                self.schedule(place, paused_secs, now);
            }
        }
        self.changed.extend(seen.iter().map(|(id, _)| id.victim));
        self.retune(frame, plan);
    }

    /// One pause serves all victims: each on its best signal, and the one that it was for on that too.
    fn observe(&self, frame: &Frame<'_>) -> Vec<(GaugeId, Observation)> {
        let Some((pair, question)) = &self.pair else { return Vec::new() };
        let is_shared = matches!(question, Question::Audit | Question::Control)
            || self.search.as_ref().is_some_and(Search::is_confirming);
        let victims = frame.classed().filter(|(_, is_revocable)| is_shared && !is_revocable);
        let others = victims.filter_map(|(victim, _)| self.victims.best(victim, frame.now()));
        let ids =
            [pair.design.gauge].into_iter().chain(others.filter(|id| *id != pair.design.gauge));
        let observe = |id| {
            let gauge = self
                .victims
                .get(id)
                .filter(|it| it.series.knows_noise() || id == pair.design.gauge)?;
            Some((id, pair.observe(&gauge.series, &gauge.indicator, gauge.may_lag())?))
        };
        ids.filter_map(observe).collect()
    }

    fn end_pair(&mut self, frame: &Frame<'_>) -> Option<Question> {
        let ((pair, question), now) = (self.pair.take()?, frame.now());
        let settling = Duration::from_secs_f64((pair.paused_secs(now) + pair.delay).min(1e9));
        (self.paired_at, self.disturbed_until) = (now, now + settling);
        self.settled_at = if pair.ends_running() { self.disturbed_until } else { now };
        if !pair.design.are_running {
            self.harmed_until = now + settling.max(AFTERMATH);
        }
        self.victims.end_pair(frame);
        Some(question)
    }

    /// An audit that is cut short has still cost its pause.
    fn abandon_pair(&mut self, frame: &Frame<'_>) {
        if let Some((pair, Question::Audit)) = &self.pair
            && let Some(gauge) = self.victims.get(pair.design.gauge)
        {
            self.debt.charge(pair.paused_secs(frame.now()), gauge.shortest_slot(), frame.now());
        }
        self.end_pair(frame);
    }

    /// States every limit that the pair, the search and the guilty call for.
    fn ask(&mut self, frame: &Frame<'_>, plan: &mut Plan) {
        let (now, floor) = (frame.now(), Limit::Throttled(Cpus(self.settings.throttle.0)));
        let frozen_since = self.frozen_since.take();
        let mut paired: &[Subject] = &[];
        if let Some((pair, question)) = &mut self.pair
            && let Some(arm) = pair.pausing_arm()
        {
            let period = self.victims.get(pair.design.gauge).map_or(0.0, |it| it.series.period());
            let left = (pair.design.slot.max(period) - pair.paused_secs(now))
                .max(self.jobs.step.min(period));
            let frozen_secs = now.secs_since(frozen_since.unwrap_or(now)) + left;
            let longest = LONGEST_FREEZE.min(self.settings.max_freeze).as_secs_f64() + 1e-6;
            pair.design.may_freeze &=
                arm == Arm::Running || (frozen_secs <= longest && now >= self.thawed_until);
            let freezes = arm == Arm::Paused && pair.design.may_freeze;
            self.frozen_since = freezes.then(|| frozen_since.unwrap_or(now));
            paired = &pair.design.jobs;
            for &job in paired {
                let limit = match arm {
                    Arm::Paused if freezes => Limit::Frozen,
                    Arm::Paused => floor,
                    Arm::Running if pair.design.share >= 1.0 => Limit::Free,
                    Arm::Running => {
                        Limit::Throttled(Cpus(pair.design.share * self.jobs.demand(job)))
                    }
                };
                let (purpose, why) = match (*question, arm) {
                    (Question::Search, Arm::Running) => (
                        Purpose::Search,
                        "it is let go for a moment, to see whether the harm returns",
                    ),
                    (Question::Search, Arm::Paused) => {
                        (Purpose::Search, "it is held, to compare with when it runs")
                    }
                    (_, Arm::Paused) => {
                        (Purpose::Probe, "a brief pause, to measure what it costs production")
                    }
                    (_, Arm::Running) => {
                        (Purpose::Probe, "it runs for a moment, to compare with a pause")
                    }
                };
                let cause = self.search.as_ref().filter(|_| arm == Arm::Paused).map(|it| &it.cause);
                plan.limit(job, (limit, purpose), cause, format_args!("{why}"));
            }
        }
        if let Some(search) = &mut self.search {
            let mut held = 0;
            for job in search.held().filter(|job| !paired.contains(job)) {
                let why = format_args!(
                    "it is busy, using {}, and is held until it has been tested",
                    Cpus(self.jobs.demand(job))
                );
                plan.limit(job, (floor, Purpose::Search), Some(&search.cause), why);
                held += 1;
            }
            search.cost += self.jobs.step * (f64::from(held) + paired.len() as f64 / 2.0)
                / search.suspects.max(1) as f64;
        }
        self.ask_for_caps(frame, plan);
        self.ask_for_disputes(frame, plan);
        plan.end_probes();
        // A disk's pair needs only sweeps, and frequent readings would erase the pressure that it measures.
        let needs_full_rate =
            |(pair, _): &(Pair, _)| pair.design.pauses || !pair.design.are_running;
        plan.is_probing = self.pair.as_ref().is_some_and(needs_full_rate) || self.search.is_some();
    }

    /// Each one's share of the suspicion for `cause`, the greatest first.
    fn rank(&self, cause: &Contention, jobs: &[Subject], frame: &Frame<'_>) -> Vec<(Subject, f64)> {
        let (footprints, lacking) =
            (&frame.roster.footprints, self.victims.lack_shown_by(cause.signal));
        let within_reach = footprints.placement(cause.victim).and_then(|it| match lacking {
            Some(Resource::Cores) => Some(footprints.hardware.whole_cores(it.used)),
            Some(Resource::Cache) | None => Some(footprints.hardware.whole_caches(it.used)),
            Some(Resource::Disk | Resource::Memory) => None,
        });
        let is_apart = |job| {
            let both = footprints.placement(job).zip(within_reach);
            both.is_some_and(|(job, victim)| !job.allowed.overlaps(victim))
        };
        self.jobs.rank(frame, jobs, is_apart)
    }

    fn announce(
        &self,
        finding: Finding,
        cause: &Contention,
        suspects: &[Subject],
        why: &str,
        frame: &Frame<'_>,
        plan: &mut Plan,
    ) {
        let name = |(suspect, share)| (suspect, share, self.jobs.describe(frame, suspect));
        let suspects =
            self.rank(cause, suspects, frame).into_iter().take(MOST_NAMED).map(name).collect();
        plan.attribute(Accusation { finding, cause: *cause, suspects, why: why.into() });
    }
}
