//! The quota policy of Koordinator's koordlet, as a baseline.

use crate::model::Cpus;
use crate::pipeline::{
    Blueprint, Contention, Frame, PerExecutor, Plan, Share, Signal, Strategy, Subject, Wiring,
    settings,
};

const LEAST_BUDGET: f64 = 0.02;
/// As shares of the node's CPUs: the least change that is written, and the most growth in a round.
const LEAST_CHANGE: f64 = 0.01;
const MOST_GROWTH: f64 = 0.1;

settings! {
    /// koordlet's CPU suppression. Contention or not, it caps all revocable work together at
    /// `threshold` of the node's CPUs, less what everything else uses, and at no less than 0.02 CPUs.
    /// The cap shrinks at once and grows by at most a tenth of the node on each reading of the node.
    /// koordlet sets one quota on the parent; here it is split among the executors, and what one does
    /// not use goes to the others.
    pub struct CpuSuppress() {
        /// The share of the node's CPUs that all work together may use.
        threshold: Share = Share(0.65),
    }
}

impl Blueprint<dyn Strategy> for CpuSuppress {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        Box::new(Running {
            usage: wiring.executor_signal("type", "cpu_usage"),
            node_usage: wiring.node_signal("type", "node_cpu_usage"),
            node_cpus: wiring.node_signal("type", "node_cpus"),
            threshold: self.threshold.0,
            budget: None,
            caps: PerExecutor::default(),
            by_demand: Vec::new(),
        })
    }
}

struct Running {
    usage: Signal,
    node_usage: Signal,
    node_cpus: Signal,
    threshold: f64,
    /// The cap on all together, and what everything else used when it was set.
    budget: Option<(f64, f64)>,
    caps: PerExecutor<f64>,
    by_demand: Vec<(Subject, f64)>,
}

impl Running {
    /// `None` when the node or a capped executor was not measured, which leaves the old caps.
    fn rebudget(&mut self, frame: &Frame<'_>) -> Option<()> {
        frame.updated(self.node_usage).first()?;
        let (cpus, node_usage) = (frame.node(self.node_cpus)?, frame.node(self.node_usage)?);
        // One whose counter gives no rate has not gone idle, and its use would pass for others'.
        let is_unknown = |it| self.caps.get(it).is_some() && frame.value(self.usage, it).is_none();
        if frame.targets().any(is_unknown) {
            return None;
        }
        let revocable: f64 =
            frame.targets().filter_map(|target| frame.value(self.usage, target)).sum();
        let others = (node_usage - revocable).max(0.0);
        let wanted = (self.threshold * cpus - others).max(LEAST_BUDGET);
        let budget = match self.budget {
            Some((old, _))
                if (wanted - old).abs() <= LEAST_CHANGE * cpus && wanted > LEAST_BUDGET =>
            {
                old
            }
            Some((old, _)) => wanted.min(old + MOST_GROWTH * cpus),
            None => wanted,
        };
        self.budget = Some((budget, others));
        self.split(frame, budget);
        Some(())
    }

    /// Max-min fair shares. One that is near its cap is taken to want more.
    fn split(&mut self, frame: &Frame<'_>, budget: f64) {
        let demand = |target| match (frame.value(self.usage, target), self.caps.get(target)) {
            (Some(used), Some(&cap)) if used < 0.5 * cap => 2.0 * used + LEAST_BUDGET,
            _ => f64::INFINITY,
        };
        self.by_demand.clear();
        self.by_demand.extend(frame.targets().map(|target| (target, demand(target))));
        self.by_demand
            .sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then(a.0.index().cmp(&b.0.index())));
        let mut left = budget;
        for (position, &(target, demand)) in self.by_demand.iter().enumerate() {
            let sharers = self.by_demand.len() - position;
            let cap = if sharers == 1 { left } else { demand.min(left / sharers as f64) };
            *self.caps.entry(target, || cap) = cap;
            left -= cap;
        }
    }
}

impl Strategy for Running {
    fn run(&mut self, frame: &Frame<'_>, _: &[Contention], plan: &mut Plan) {
        self.rebudget(frame);
        let Some((budget, others)) = self.budget else { return };
        let (budget, others) = (Cpus(budget), Cpus(others));
        let why =
            format_args!("other work uses {others}, which leaves {budget} for all revocable work");
        for &target in &frame.roster.targets {
            if let Some(&cap) = self.caps.get(target) {
                plan.throttle(target, Cpus(cap), None, why);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Limit, Slot};
    use crate::pipeline::Trigger;
    use crate::pipeline::testing::{Node, Step};

    fn node() -> Node {
        Node::new(|stages| {
            stages.strategy("suppress", Trigger::new(), CpuSuppress::new().threshold(Share(0.5)))
        })
    }

    fn cap(step: &Step, job: Slot) -> Option<f64> {
        match step.state(job).limit {
            Limit::Throttled(cpus) => Some(cpus.0),
            _ => None,
        }
    }

    #[test]
    fn the_cap_shrinks_at_once_grows_slowly_and_ignores_small_changes() {
        let mut node = node();
        let job = node.revocable("job");
        node.uses(job, 1.0);
        let caps = [2.0, 2.0, 2.05, 8.0, 2.0, 2.0].map(|busy| cap(&node.busy(busy).step(), job));
        assert_eq!(caps, [None, Some(3.0), Some(3.0), Some(0.02), Some(0.82), Some(1.62)]);
    }

    #[test]
    fn what_an_idle_executor_does_not_use_goes_to_a_busy_one() {
        let mut node = node();
        let (idle, busy) = (node.revocable("idle"), node.revocable("busy"));
        node.uses(busy, 2.0);
        let [_, even, last] = [2.0; 3].map(|used| node.busy(used).step());
        assert_eq!([cap(&even, idle), cap(&even, busy)], [Some(2.0), Some(2.0)]);
        assert_eq!([cap(&last, idle), cap(&last, busy)], [Some(0.02), Some(3.98)]);
    }
}
