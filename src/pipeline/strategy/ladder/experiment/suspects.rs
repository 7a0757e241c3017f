//! What is known of each revocable executor, and how suspicious that makes it.

use std::fmt::Write;
use std::time::Duration;

use super::activity::{Activity, Fading, rise};
use super::search::Ranked;
use crate::model::{Approx, Cpus, Limit, Time};
use crate::pipeline::{Frame, PerExecutor, Plan, Signal, Subject};

/// A rise by these factors is a lead.
const USE_RISE: f64 = 1.5;
const MISS_RISE: f64 = 2.0;
/// The odds in favour of a newcomer.
const NEWCOMER_ODDS: f64 = 3.0;
/// The evidence with which a suspect is held first, with which it is worth an overdraft, and beyond
/// which it counts for no more in a ranking.
const SOME_EVIDENCE: f64 = 0.5;
pub(super) const CLEAR_EVIDENCE: f64 = 2.0;
const MUCH_EVIDENCE: f64 = 4.0;

/// What probes have shown of a suspect. It outlasts an inquiry, so one that comes and goes is
/// caught over several bouts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Record {
    /// The log-likelihood ratio for its guilt.
    pub(super) evidence: f64,
    /// The times that the harm came and went with it alone.
    pub(super) relapses: u32,
    pub(super) convictions: u32,
    lapses: Time,
}

#[derive(Default)]
struct Profile {
    usage: Option<Activity>,
    misses: Option<Activity>,
    record: Record,
    /// The last sample that its activities have taken in.
    seen: Fading,
}

/// The busy revocable executors, the most suspicious first.
#[derive(Default)]
pub(super) struct Ranking {
    /// With each one's share of the suspicion.
    pub(super) suspects: Vec<Ranked>,
    /// Whether one of them is new or has just changed, and whether one has a record.
    pub(super) has_lead: bool,
    pub(super) has_record: bool,
}

pub(super) struct Suspects {
    usage: Signal,
    misses: Signal,
    profiles: PerExecutor<Profile>,
    fading: Fading,
    /// Those that may have been under a limit in the last sample.
    held: Vec<Subject>,
}

impl Suspects {
    pub(super) fn new(usage: Signal, misses: Signal) -> Self {
        Self {
            usage,
            misses,
            profiles: PerExecutor::default(),
            fading: Fading::default(),
            held: Vec::new(),
        }
    }

    /// While all is well nobody asks about activities, so one that has no new value is left to catch
    /// up when it gets one. During harm all are up to date.
    pub(super) fn watch(&mut self, frame: &Frame<'_>, plan: &Plan, is_harm: bool) {
        let (now, roster, before) = (frame.now(), frame.roster, self.fading);
        let takes_all =
            is_harm || roster.has_changed || roster.updated.len() == roster.present.len();
        self.fading.advance(now, takes_all);
        let mut learn = |target: Subject| {
            let profile = self.profiles.entry(target, Profile::default);
            let seen = std::mem::replace(&mut profile.seen, self.fading);
            if seen.is_same_sample(&self.fading) {
                return;
            }
            let is_free = !frame.is_applied() || plan.state(target).limit == Limit::Free;
            for (known, signal) in
                [(&mut profile.usage, self.usage), (&mut profile.misses, self.misses)]
            {
                if !seen.is_same_sample(&before) {
                    known.iter_mut().for_each(|known| known.catch_up(&seen, &before));
                }
                Activity::learn(
                    known,
                    frame.value(signal, target).filter(|_| is_free),
                    now,
                    is_harm,
                );
            }
        };
        if takes_all {
            roster.targets.iter().copied().for_each(learn);
        } else {
            let changed = roster.updated.iter().chain(&plan.active).chain(&self.held);
            changed.filter(|&&subject| roster.is_target(subject)).for_each(|&target| learn(target));
        }
        self.held.clone_from(&plan.active);
    }

    /// The CPUs that it used when it was last free.
    pub(super) fn demand(&self, suspect: Subject) -> Option<Cpus> {
        Some(Cpus(self.profiles.get(suspect)?.usage?.recent))
    }

    pub(super) fn record(&self, suspect: Subject, now: Time) -> Record {
        let record = self.profiles.get(suspect).map(|profile| profile.record);
        record.filter(|record| now < record.lapses).unwrap_or_default()
    }

    /// The record, to change. It is kept for at least `span`.
    pub(super) fn amend(&mut self, suspect: Subject, now: Time, span: Duration) -> &mut Record {
        let known = self.record(suspect, now);
        let record = &mut self.profiles.entry(suspect, Profile::default).record;
        *record = Record { lapses: known.lapses.max(now + span), ..known };
        record
    }

    /// Those with the worst records, if any has one.
    pub(super) fn with_records(&self, suspects: &[Ranked], now: Time) -> Vec<Ranked> {
        let evidence = |suspect: &Ranked| self.record(suspect.0, now).evidence;
        let most = suspects.iter().map(evidence).fold(0.0, f64::max);
        let least = (most / 2.0).max(SOME_EVIDENCE);
        suspects.iter().filter(|suspect| evidence(suspect) >= least).copied().collect()
    }

    /// Ranks `candidates`. One that is younger than `new_secs` is a newcomer.
    pub(super) fn rank(
        &self,
        frame: &Frame<'_>,
        candidates: impl Iterator<Item = Subject>,
        new_secs: f64,
    ) -> Ranking {
        let known = |suspect| Some((suspect, self.profiles.get(suspect)?));
        let profiles: Vec<_> = candidates.filter_map(known).collect();
        let mean = |of: fn(&Profile) -> Option<Activity>| {
            let values = profiles.iter().filter_map(|(_, profile)| Some(of(profile)?.recent));
            values.clone().sum::<f64>() / values.count() as f64
        };
        let (mean_usage, mean_misses) = (mean(|it| it.usage), mean(|it| it.misses));
        let mut ranking = Ranking::default();
        for (suspect, profile) in profiles {
            let is_new = frame.age(suspect).is_some_and(|age| age < new_secs);
            let evidence = self.record(suspect, frame.now()).evidence;
            let odds = |activity: Option<Activity>, mean: f64| {
                let size = |it: Activity| if mean > 0.0 { it.recent / mean } else { 1.0 };
                activity.map_or(1.0, |it| size(it).clamp(0.1, 4.0) * it.correlation().min(4.0))
            };
            // Misses count for less: a heavy misser may be harmless, and an antagonist miss little.
            let weight = odds(profile.usage, mean_usage)
                * libm::sqrt(odds(profile.misses, mean_misses))
                * if is_new { NEWCOMER_ODDS } else { 1.0 }
                * libm::exp(evidence.min(MUCH_EVIDENCE));
            let has_risen = |activity: Option<Activity>, by| {
                activity.is_some_and(|it| rise(it.recent, it.when_well) >= by)
            };
            ranking.has_record |= evidence >= CLEAR_EVIDENCE;
            ranking.has_lead |= is_new
                || has_risen(profile.usage, USE_RISE)
                || has_risen(profile.misses, MISS_RISE);
            ranking.suspects.push((suspect, if weight.is_finite() { weight } else { 1.0 }));
        }
        let total: f64 = ranking.suspects.iter().map(|suspect| suspect.1).sum();
        ranking.suspects.iter_mut().for_each(|suspect| suspect.1 /= total);
        ranking.suspects.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranking
    }

    /// What speaks against a suspect, in words.
    pub(super) fn describe(&self, frame: &Frame<'_>, suspect: Subject, new_secs: f64) -> String {
        let mut text = format!("uses {}", self.demand(suspect).unwrap_or_default());
        let Some(profile) = self.profiles.get(suspect) else { return text };
        let add_rise = |text: &mut String, activity: Option<Activity>, least| {
            if let Some(times) = activity.map(|it| it.correlation()).filter(|it| *it >= least) {
                let _ = write!(text, " ({} times as much as when all is well)", Approx(times));
            }
        };
        add_rise(&mut text, profile.usage, USE_RISE);
        if let Some(misses) = profile.misses {
            let _ = write!(text, ", misses the cache {} times a second", Approx(misses.recent));
            add_rise(&mut text, profile.misses, MISS_RISE);
        }
        if let Some(age) = frame.age(suspect).filter(|age| *age < new_secs) {
            let _ = write!(text, ", arrived {} s ago", Approx(age));
        }
        if self.record(suspect, frame.now()).evidence >= SOME_EVIDENCE {
            text.push_str(", and earlier probes point at it");
        }
        text
    }
}
