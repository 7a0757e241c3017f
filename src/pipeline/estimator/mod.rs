//! How much CPU can be offered to further revocable work.

mod demand;
mod headroom;
mod memory;
mod predictor;
mod probes;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(super) use self::headroom::Estimator;
use self::predictor::Predictor;
pub(crate) use self::predictor::SlackHistory;
use super::{Builder, Fraction, PerExecutor, Share, SignalName, Unit, Wiring, settings};

settings! {
    /// Offers the node's headroom: `max_utilization` of its CPUs, less what is in use, with revocable
    /// work counted at no less than its allocation. An executor whose use is not known counts as its
    /// allocation or its last use, whichever is more, and missing values never raise the offer. The offer
    /// is never negative. It is zero during a contention, while anybody is throttled or frozen for harm that
    /// is not within its budget yet, during a pause, and while nothing at all tells what some executor
    /// uses. CPUs that work is steered off count as in use. A probe does not move it: revocable work then counts as it was before.
    /// On Kubernetes it is also at most the headroom of the node's allocatable CPUs, less exclusive cores, and memory is offered too.
    pub struct Slack() {
        /// The CPU use of the production executors whose unused `cpu_limit` may be lent out. The offer
        /// is then also at most the sum of that, less revocable allocations. Without it, only the
        /// headroom counts.
        input: Option<SignalName> = None,
        /// The share of the node's CPUs that all work together may use.
        max_utilization: Share = Share(0.8),
        /// The share of offers that may be violated, in that all but revocable work needs some of the
        /// offer within the next hour. Room is then kept for a peak that is predicted from that work's
        /// history, and the offer is never more than is idle. Without it, no peak is predicted here.
        max_violated: Option<Share> = None,
        /// The share of a CPU that a hardware thread counts as, where its sibling runs anything but
        /// revocable work.
        sibling_worth: Fraction = Fraction(1.0),
        /// The CPU use of every executor.
        usage: SignalName = SignalName::from("cpu_usage"),
        /// The CPU use of the node, which also shows work outside any executor.
        node_usage: SignalName = SignalName::from("node_cpu_usage"),
        /// The peak to expect in the node's CPU use, revocable work apart. While it has a value, that
        /// use counts as no less.
        peak: Option<SignalName> = None,
        /// The offer rises only by this share of the node's CPUs or more, or from zero, since a change
        /// may rescind offers. It always falls at once.
        min_rise: Fraction = Fraction(0.0),
        /// Goes on offering while somebody is throttled or frozen, for a policy that always limits.
        offer_while_limited: bool = false,
        /// How long the offer stays at zero after a contention.
        hold: Duration = Duration::ZERO,
    }
}

impl Builder {
    /// Sets the slack estimator. Without one, nothing is estimated.
    pub fn estimator(&mut self, slack: Slack) -> &mut Self {
        let estimator = self.wire_as("estimator", |wiring| Estimator::new(slack, wiring));
        self.stages.estimator = Some(estimator);
        self
    }
}

impl Estimator {
    fn new(settings: Slack, wiring: &mut Wiring<'_>) -> Self {
        let optional = |wiring: &mut Wiring<'_>, key: &str, name: SignalName| {
            let signal = wiring.optional(|wiring| wiring.node_signal(key, name));
            wiring.expect_unit(Unit::Cpus, key, signal)
        };
        Self {
            lenders: settings.input.map(|input| {
                let input = wiring.executor_signal_in(Unit::Cpus, "input", input);
                (input, wiring.executor_signal("input", "cpu_limit"))
            }),
            usage: wiring.executor_signal_in(Unit::Cpus, "usage", settings.usage),
            allocation: wiring.executor_signal("type", "cpu_allocation"),
            node_usage: optional(wiring, "node_usage", settings.node_usage),
            raw_node_usage: wiring.optional(|wiring| wiring.node_signal("type", "node_cpu_usage")),
            node_cpus: wiring.node_signal("type", "node_cpus"),
            peak: settings.peak.map(|peak| optional(wiring, "peak", peak)),
            max_utilization: settings.max_utilization.0,
            reserved: 0.0,
            sibling_worth: settings.sibling_worth.0,
            predictor: settings.max_violated.map(|share| Predictor::new(share.0)),
            demand: Default::default(),
            probes: Default::default(),
            memory: Default::default(),
            min_rise: settings.min_rise.0,
            offers_while_limited: settings.offer_while_limited,
            hold: settings.hold,
            held_at: None,
            is_contended: false,
            estimated_at: Default::default(),
            known: PerExecutor::default(),
            offer: None,
            inherited_offer: None,
        }
    }
}
