//! A limit on the guilty, as it goes from one run to the next.

use std::time::Duration;

use super::super::record::{Record, find};
use super::Experiment;
use super::cap::{Cap, Claim};
use super::effect::{Effect, Prior};
use super::search;
use super::victims::WARM_UP;
use crate::model::{ContentionKind, Conviction, Proof, ProvenHarm, Time};
use crate::pipeline::findings::AUDIT;
use crate::pipeline::names::Names;
use crate::pipeline::{Contention, Frame, Scope, Signal, Subject};

impl Experiment {
    pub(in super::super) fn convictions(
        &self,
        frame: &Frame<'_>,
        record: &Record,
    ) -> Vec<Conviction> {
        let conviction = |cap: &Cap| {
            let harm = |claim: &Claim| {
                let (victim, cause) = (claim.gauge.victim, &cap.cause);
                let signal = self.victims.get(claim.gauge)?.indicator.signal;
                Some(ProvenHarm {
                    victim: frame.executor(victim)?.clone(),
                    signal: record.names.signals.get(signal.column)?.clone(),
                    size: [0.1, 0.9].map(|chance| claim.distribution.quantile(chance, 1.0)),
                    levels: ((victim, signal) == (cause.victim, cause.signal))
                        .then_some([cause.baseline, cause.value]),
                })
            };
            let proven = cap.claims.iter().filter(|claim| cap.harms(claim.gauge));
            let harms =
                Some(Vec::from_iter(proven.filter_map(harm))).filter(|it| !it.is_empty())?;
            let proof = Proof::Experiment {
                share: cap.share,
                starved_for: cap.starved_since.map(|since| frame.now().since(since)),
                detector: record.names.detectors.get(cap.cause.detector).cloned(),
                is_breach: cap.cause.is_breach(),
                harms,
            };
            Some(record.conviction(frame, &cap.jobs, cap.hold, proof))
        };
        self.caps.iter().filter_map(conviction).collect()
    }

    /// Limits the jobs as they were, without a search. Pairs go on testing that limit like any other.
    /// Returns false until they are seen to run, or none of their victims is there.
    pub(in super::super) fn resume(
        &mut self,
        (mut jobs, hold, proof): (Vec<Subject>, Duration, &Proof),
        names: &Names,
        frame: &Frame<'_>,
    ) -> bool {
        jobs.retain(|job| self.caps.iter().all(|cap| !cap.jobs.contains(job)));
        let Proof::Experiment { share, starved_for, detector, is_breach, harms } = proof else {
            return true;
        };
        if jobs.iter().all(|&job| self.jobs.recent_use(frame, job) <= 0.0) {
            return jobs.is_empty();
        }
        let detector = names.detectors.iter().position(|it| Some(it) == detector.as_ref());
        let kind = if *is_breach { ContentionKind::Target } else { ContentionKind::Drop };
        let (mut effects, mut cause) = (Vec::new(), None);
        for harm in harms {
            let column = names.signals.iter().position(|it| *it == harm.signal);
            let Some((victim, column)) = find(frame, &harm.victim).zip(column) else { continue };
            let (signal, [baseline, value]) =
                (Signal { column, scope: Scope::Executor }, harm.levels.unwrap_or_default());
            let contention = Contention {
                detector: detector.unwrap_or(AUDIT),
                ..Contention::new(kind, victim, signal, baseline, value)
            };
            if cause.is_none() || harm.levels.is_some() {
                cause = Some(contention);
            }
            let id = self.victims.named_by(&contention, frame);
            let (prior, gauge) = (Prior::between(harm.size[0], harm.size[1]), self.victims.get(id));
            effects.extend(gauge.map(|gauge| (id, Effect::new(prior, gauge.may_lag()))));
        }
        let Some(cause) = cause else { return false };
        self.abandon_pair(frame);
        self.search.iter_mut().for_each(|search| search.retain(|job| !jobs.contains(&job)));
        let (now, timing) = (frame.now(), (hold, self.settings.patience));
        let conviction = search::Conviction { jobs, pairs: 0, took_a_freeze: false, effects };
        let mut cap = Cap::new(conviction, cause, timing, &self.victims, now);
        cap.resume_at(share.clamp(0.0, 1.0));
        cap.starved_since = starved_for.map(|it| Time::from_secs(now.as_secs() - it.as_secs_f64()));
        // A pair says little until the victim's noise is known again.
        (cap.next_pair, cap.next_offer) = (now + WARM_UP, now + WARM_UP);
        self.next_review = now + WARM_UP;
        self.caps.push(cap);
        true
    }
}
