//! Works out the offer on each sample.

use std::time::Duration;

use super::demand::Demand;
use super::memory::MemorySlack;
use super::predictor::{Predictor, SlackHistory};
use super::probes::Probes;
use crate::model::{Bytes, ContentionKind, Cpus, Limit, Time};
use crate::pipeline::{Findings, Frame, PerExecutor, Plan, Signal, Subject};

/// Mesos counts CPUs in thousandths.
const LEAST_OFFER: f64 = 0.001;

pub(in crate::pipeline) struct Estimator {
    pub(super) lenders: Option<(Signal, Signal)>,
    pub(super) usage: Signal,
    pub(super) allocation: Signal,
    pub(super) node_usage: Signal,
    /// The built-in signal, which no filter holds back.
    pub(super) raw_node_usage: Signal,
    pub(super) node_cpus: Signal,
    pub(super) peak: Option<Signal>,
    pub(super) max_utilization: f64,
    pub(super) sibling_worth: f64,
    /// The CPUs that work is steered off, probes apart.
    pub(super) reserved: f64,
    pub(super) predictor: Option<Predictor>,
    /// It runs only for a predictor.
    pub(super) demand: Demand,
    pub(super) probes: Probes,
    pub(super) memory: MemorySlack,
    pub(super) min_rise: f64,
    pub(super) offers_while_limited: bool,
    pub(super) hold: Duration,
    pub(super) held_at: Option<Time>,
    pub(super) is_contended: bool,
    pub(super) estimated_at: Time,
    pub(super) known: PerExecutor<LastKnown>,
    pub(super) offer: Option<f64>,
    /// That of an inherited history, until there is one of its own above zero.
    pub(super) inherited_offer: Option<f64>,
}

/// The last values that a subject had. With one, its absence is a gap and not a first sample.
#[derive(Clone, Copy, Default)]
pub(super) struct LastKnown {
    used: Option<f64>,
    allocation: Option<f64>,
    /// The estimates in which it has had a part.
    estimates: u8,
}

#[derive(Default)]
struct Totals {
    protected: f64,
    revocable_used: f64,
    revocable_claimed: f64,
    revocable_allocated: f64,
    /// The executors' latest rates.
    latest: f64,
    has_value: bool,
    has_gap: bool,
    is_blind: bool,
}

impl Estimator {
    /// What its predictor has learned, if it has one.
    pub(in crate::pipeline) fn history(&self) -> Option<SlackHistory> {
        let mut history = self.predictor.as_ref()?.history.clone();
        history.offer = self.inherited_offer.or(self.offer).unwrap_or(0.0);
        Some(history)
    }

    /// Has its predictor go on from `history`, if that is sound.
    pub(in crate::pipeline) fn inherit(&mut self, history: SlackHistory) {
        if let Some(predictor) = self.predictor.as_mut().filter(|_| history.is_sound()) {
            self.inherited_offer = Some(history.offer);
            predictor.history = history;
        }
    }

    pub(in crate::pipeline) fn memory_offer(&self) -> Option<Bytes> {
        self.memory.offer
    }

    /// Gives an estimate on each reading of the node, and as soon as the offer falls to zero.
    pub(in crate::pipeline) fn run(
        &mut self,
        frame: &Frame<'_>,
        findings: &Findings,
        plan: &Plan,
        is_unprotected: bool,
    ) -> Option<Cpus> {
        if let Some(predictor) = &mut self.predictor
            && let Some(window) = self.demand.run(frame, self.usage, self.node_usage)
            && let Some(cpus) = frame.node(self.node_cpus)
        {
            predictor.learn(window, frame.sample.time, cpus);
        }
        // A rate tells of all the time since the estimate before.
        let is_probed = self.probes.show_since(self.estimated_at);
        self.probes.run(frame, self.usage, plan.is_probing);
        let hold_now = self.is_harmed(findings, plan, is_probed) || is_unprotected;
        if hold_now {
            self.held_at = Some(frame.now());
        }
        let is_held =
            hold_now || self.held_at.is_some_and(|held| frame.now().since(held) < self.hold);
        self.memory.run(frame, is_held);
        let must_withdraw = is_held && self.offer.is_some_and(|offer| offer > 0.0);
        if frame.updated(self.node_cpus).is_empty() && !must_withdraw {
            return None;
        }
        let offer = match frame.node(self.node_cpus) {
            Some(_) if is_held => 0.0,
            Some(cpus) => self.compute(frame, plan, cpus, is_probed),
            None => self.offer.map(|_| 0.0)?,
        };
        (self.offer, self.estimated_at) = (Some(offer), frame.now());
        self.inherited_offer.take_if(|_| offer > 0.0 || is_held);
        Some(Cpus(offer))
    }

    /// Whether there is harm that is not under control.
    fn is_harmed(&mut self, findings: &Findings, plan: &Plan, is_probed: bool) -> bool {
        let is_protecting = plan.is_protecting();
        // The loosest limit that meets a target leaves its victim close to that target.
        let is_at_limit =
            || !is_protecting && plan.active.iter().any(|&it| plan.state(it).limit != Limit::Free);
        let is_reported = findings.unresolved || (findings.has_waning && !is_at_limit());
        // A probe that lets the guilty run brings their harm back for a moment.
        let may_be_a_probes = is_probed
            && !self.is_contended
            && findings.contentions.iter().all(|it| it.kind != ContentionKind::Memory);
        self.is_contended = is_reported && !may_be_a_probes;
        self.is_contended || (is_protecting && !self.offers_while_limited)
    }

    fn compute(&mut self, frame: &Frame<'_>, plan: &Plan, cpus: f64, is_probed: bool) -> f64 {
        let mut totals = Totals::default();
        let (usage, allocations) = (frame.values(self.usage), frame.values(self.allocation));
        let node_usage = self.demand.mean(Subject::NODE, frame.node(self.node_usage));
        let node = self.note(Subject::NODE, (node_usage, None), &mut totals);
        // Work outside any executor is not idle just because the node's counters give no rate.
        totals.has_gap |= frame.node(self.raw_node_usage).is_none()
            && frame.sample.node.is_some_and(|node| node.busy_time.is_some());
        for (subject, is_revocable) in frame.classed() {
            let latest = usage.get(subject);
            totals.latest += latest.unwrap_or(0.0);
            let used = self.demand.mean(subject, latest);
            let known = self.note(subject, (used, allocations.get(subject)), &mut totals);
            if known.used.or(known.allocation).or(node_usage).is_none() {
                // It takes two readings to have a rate, so a newcomer only keeps the offer from rising.
                totals.has_gap = true;
                totals.is_blind |= known.estimates > 1;
            }
            let allocation = known.allocation.unwrap_or(0.0);
            let most = known.used.unwrap_or(0.0).max(allocation);
            if is_revocable {
                totals.revocable_used += used.unwrap_or(0.0);
                let own_use = is_probed.then(|| self.probes.own_use(subject)).flatten();
                totals.revocable_claimed += own_use.map_or(most, |used| used.max(allocation));
                totals.revocable_allocated += allocation;
            } else {
                totals.protected += used.unwrap_or(most);
            }
        }
        let not_revocable = totals.protected.max(node.used.unwrap_or(0.0) - totals.revocable_used);
        let peak = self.peak.and_then(|peak| frame.node(peak)).unwrap_or(0.0);
        // The node and the jobs are not read at one instant, so a pause can look like other work.
        let present = if is_probed { totals.protected } else { not_revocable };
        let bound = self.predictor.as_ref().map_or(not_revocable, |it| it.bound(present, cpus));
        let taken = self.with_siblings(bound.max(peak), cpus, frame);
        if !(is_probed || plan.is_probing) {
            self.reserved = plan.reserved_cpus().len() as f64;
        }
        let taken = taken.max(self.reserved);
        let mut offer = self.max_utilization * cpus - taken - totals.revocable_claimed;
        if let Some((shared, beyond)) = self.shared_pool(frame, cpus, present - totals.protected) {
            let taken = (taken - beyond).max(0.0);
            offer = offer.min(self.max_utilization * shared - taken - totals.revocable_claimed);
        }
        if self.predictor.is_some() {
            // Means lag, and this may not be rounded up.
            let idle = cpus - frame.node(self.raw_node_usage).unwrap_or(totals.latest);
            offer = offer.min(libm::floor(idle * 1000.0) / 1000.0);
        }
        if let Some((input, limit)) = self.lenders {
            let unused = |&lender: &Subject| {
                Some(-frame.value(input, lender)? + frame.value(limit, lender)?)
            };
            let lenders = frame.executors().iter().filter(|&&subject| !frame.is_revocable(subject));
            offer = offer.min(lenders.filter_map(unused).sum::<f64>() - totals.revocable_allocated);
        }
        if totals.has_gap {
            offer = offer.min(self.offer.unwrap_or(0.0));
        }
        if let Some(last) = self.inherited_offer.or(self.offer).filter(|last| *last > 0.0)
            && offer < last + self.min_rise * cpus
        {
            offer = offer.min(last);
        }
        let is_sound =
            totals.has_value && !totals.is_blind && offer.is_finite() && offer >= LEAST_OFFER;
        if is_sound { (offer * 1000.0).round() / 1000.0 } else { 0.0 }
    }

    /// The CPUs that an orchestrator's workloads share, and those in use beyond them: exclusive cores, and
    /// as much of the use `outside` any executor as the system's reserve has room for.
    fn shared_pool(&self, frame: &Frame<'_>, cpus: f64, outside: f64) -> Option<(f64, f64)> {
        let allocatable = frame.sample.allocatable.as_ref()?;
        let mut shared = allocatable.cpus.map_or(cpus, |it| it.0.min(cpus));
        let mut beyond = outside.min(cpus - shared).max(0.0);
        for &(slot, Cpus(own)) in &allocatable.exclusive {
            let used = frame.roster.holder(slot).and_then(|it| self.known.get(it)?.used);
            (shared, beyond) = (shared - own, beyond + used.unwrap_or(0.0).min(own));
        }
        Some((shared, beyond))
    }

    /// The scheduler gives each busy thread a core of its own while there are enough.
    fn with_siblings(&self, used: f64, cpus: f64, frame: &Frame<'_>) -> f64 {
        let hardware = &frame.roster.footprints.hardware;
        let threads = hardware.cpus().len() as f64 / hardware.cores.len().max(1) as f64;
        let siblings = (used * (threads - 1.0)).min(cpus - used).max(0.0);
        used + (1.0 - self.sibling_worth) * siblings
    }

    #[inline]
    fn note(
        &mut self,
        subject: Subject,
        (used, allocation): (Option<f64>, Option<f64>),
        totals: &mut Totals,
    ) -> LastKnown {
        let known = self.known.entry(subject, LastKnown::default);
        totals.has_value |= used.is_some();
        totals.has_gap |= used.is_none() && known.used.is_some();
        *known = LastKnown {
            used: used.or(known.used),
            allocation: allocation.or(known.allocation),
            estimates: known.estimates.saturating_add(1),
        };
        *known
    }
}
