//! How much CPU can be offered to further revocable work.

mod headroom;

use std::time::Duration;

pub(super) use self::headroom::Estimator;
use super::{Builder, Fraction, PerExecutor, Share, SignalName, Unit, Wiring, settings};

settings! {
    /// Offers the node's headroom: `max_utilization` of its CPUs, less what is in use, with revocable
    /// work counted at no less than its allocation. An executor whose use is not known counts as its
    /// allocation or its last use, whichever is more, and missing values never raise the offer. The offer
    /// is never negative. It is zero during a contention, while anybody is throttled or frozen, during a
    /// pause, and while nothing at all tells what some executor uses.
    pub struct Slack() {
        /// The CPU use of the production executors whose unused `cpu_limit` may be lent out. The offer
        /// is then also at most the sum of that, less revocable allocations. Without it, only the
        /// headroom counts.
        input: Option<SignalName> = None,
        /// The share of the node's CPUs that all work together may use.
        max_utilization: Share = Share(0.8),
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
            min_rise: settings.min_rise.0,
            offers_while_limited: settings.offer_while_limited,
            hold: settings.hold,
            held_at: None,
            known: PerExecutor::default(),
            offer: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ContentionKind, Cpus, Limit, Slot};
    use crate::pipeline::NonNegative;
    use crate::pipeline::filter::{PeakSigma, ProtectedUsage};
    use crate::pipeline::testing::{Node, severity_x};

    /// 8 CPUs, of which 6 may be used, and a service that is granted 4 and uses 1.
    fn node(slack: Slack) -> (Node, Slot) {
        let slack = slack.max_utilization(Share(0.75));
        let mut node = Node::new(|stages| {
            stages.detector("harm", severity_x(ContentionKind::Drop)).estimator(slack)
        });
        let web = node.production("web");
        node.reading(web).allocation = Some(Cpus(4.0));
        assert_eq!(node.uses(web, 1.0).step().estimate, Some(0.0), "a first sample offers nothing");
        (node, web)
    }

    fn lending() -> Slack {
        Slack::new().input(SignalName::from("cpu_usage"))
    }

    #[test]
    fn it_offers_unused_allocation_less_what_revocable_work_holds() {
        let (mut node, _) = node(lending());
        assert_eq!(node.step().estimate, Some(3.0));
        let job = node.revocable("job");
        node.reading(job).allocation = Some(Cpus(1.0));
        assert_eq!(node.step().estimate, Some(2.0));
    }

    #[test]
    fn an_overloaded_node_offers_zero_and_not_less() {
        let (mut node, web) = node(lending());
        assert_eq!(node.uses(web, 7.0).step().estimate, Some(0.0));
    }

    #[test]
    fn headroom_counts_work_outside_any_executor() {
        let (mut node, _) = node(Slack::new());
        let offers = [4.0; 2].map(|cpus| node.busy(cpus).step().estimate);
        assert_eq!(offers, [Some(0.0), Some(2.0)], "counters with no rate are not an idle node");
        assert_eq!(node.step().estimate, Some(2.0), "nor are counters that stand still");
    }

    #[test]
    fn a_missing_value_never_raises_the_offer() {
        let (mut node, web) = node(Slack::new());
        node.production("idle");
        assert_eq!(node.step().estimate, Some(0.0), "a newcomer is not known to be idle");
        assert_eq!(node.uses(web, 5.5).step().estimate, Some(0.5));
        assert_eq!(node.uses(web, f64::NAN).step().estimate, Some(0.5));
        node.node().cpus = None;
        assert_eq!(node.step().estimate, Some(0.0));
    }

    #[test]
    fn production_that_loses_its_reading_counts_as_it_last_was() {
        let (mut node, web) = node(Slack::new());
        let db = node.production("db");
        node.uses(db, 3.0).step();
        assert_eq!(node.step().estimate, Some(2.0));
        assert_eq!(node.uses(db, f64::NAN).uses(web, 2.5).step().estimate, Some(0.5));
    }

    #[test]
    fn nothing_is_offered_beside_production_of_which_nothing_is_known() {
        let (mut node, web) = node(Slack::new());
        assert_eq!(node.uses(web, 2.0).step().estimate, Some(4.0));
        let db = node.production("db");
        node.uses(web, 1.0);
        let offers = [f64::NAN, f64::NAN, 3.0, 3.0].map(|used| node.uses(db, used).step().estimate);
        assert_eq!(offers, [4.0, 0.0, 0.0, 2.0].map(Some));
    }

    #[test]
    fn an_allocation_that_goes_missing_still_counts() {
        let (mut node, _) = node(Slack::new());
        let job = node.revocable("job");
        let offers = [Some(Cpus(2.0)), None].map(|allocation| {
            node.reading(job).allocation = allocation;
            node.step().estimate
        });
        assert_eq!(offers, [Some(3.0); 2]);
    }

    #[test]
    fn the_offer_falls_at_once_and_rises_only_by_a_step() {
        let (mut node, web) = node(Slack::new().min_rise(Fraction(0.1)));
        let offers = [2.0, 1.5, 2.1, 1.4, 1.2, 7.0, 5.9];
        let offers = offers.map(|used| node.uses(web, used).step().estimate);
        assert_eq!(offers, [4.0, 4.0, 3.9, 3.9, 4.8, 0.0, 0.1].map(Some));
    }

    #[test]
    fn room_is_kept_for_a_predicted_peak_or_for_present_use_if_that_is_more() {
        let mut node = Node::new(|stages| {
            let mean = PeakSigma::new("protected").sigmas(NonNegative(0.0));
            stages.filter("protected", ProtectedUsage::new());
            stages.filter("peak", mean.warm_up(Duration::from_secs(2)));
            stages
                .estimator(Slack::new().max_utilization(Share(1.0)).peak(SignalName::from("peak")))
        });
        let web = node.production("web");
        let offers = [0.0, 1.0, 5.0, 1.0, 6.0].map(|used| node.uses(web, used).step().estimate);
        assert_eq!(offers, [0.0, 7.0, 3.0, 5.0, 2.0].map(Some));
    }

    #[test]
    fn koordlets_formula_offers_60_percent_less_a_mean_although_it_always_throttles() {
        let mut node = Node::new(|stages| stages);
        node.pipeline = crate::config::Config::preset("koordlet").unwrap().into_pipeline();
        let (web, job) = (node.production("web"), node.revocable("job"));
        node.reading(job).allocation = Some(Cpus(1.0));
        // The node's use is steady, and all of it is the service's.
        let steps = (0..=300).map(|_| node.busy(2.0).uses(web, 2.0).step());
        let last = steps.last().unwrap();
        assert_ne!(last.state(job).limit, Limit::Free);
        assert_eq!(last.estimate, Some(1.8));
    }

    #[test]
    fn a_contention_holds_it_at_zero_until_the_hold_is_over() {
        let (mut node, web) = node(lending().hold(Duration::from_secs(2)));
        let offers = [None, Some(1.0), None, None].map(|harm| node.set(web, harm).step().estimate);
        assert_eq!(offers, [3.0, 0.0, 0.0, 3.0].map(Some));
    }
}
