//! The rule of Mesos's load-based QoS controller.

use crate::model::ContentionKind;
use crate::pipeline::{
    Blueprint, Contention, Detector, NonNegative, Subject, Wiring, detector_fn, settings,
};

settings! {
    /// Reports the node while its 5- or 15-minute load average is above a threshold and revocable work
    /// is present. With `kill_all` this is Mesos's load rule. Severity is the load above the threshold.
    pub struct LoadAverage() {
        /// The highest 5-minute load average that is tolerated. Give this, the next, or both.
        five_minutes: Option<NonNegative> = None,
        /// The highest 15-minute load average that is tolerated.
        fifteen_minutes: Option<NonNegative> = None,
        /// Multiply the thresholds by the node's CPUs. Mesos does not.
        per_cpu: bool = false,
    }
}

impl Blueprint<dyn Detector> for LoadAverage {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        let rules = [("load_5m", self.five_minutes), ("load_15m", self.fifteen_minutes)];
        let wire = |(name, threshold): (&str, Option<NonNegative>)| {
            threshold.map(|most| (wiring.node_signal("type", name), most.0))
        };
        let rules: Vec<_> = rules.into_iter().filter_map(wire).collect();
        if rules.is_empty() {
            wiring.reject("type", format_args!("give `five_minutes`, `fifteen_minutes` or both"));
        }
        let node_cpus = self.per_cpu.then(|| wiring.node_signal("per_cpu", "node_cpus"));
        detector_fn(move |frame, out| {
            let broken = rules.iter().find_map(|&(signal, threshold)| {
                let tolerated = threshold * node_cpus.map_or(Some(1.0), |cpus| frame.node(cpus))?;
                let load = frame.node(signal).filter(|load| *load > tolerated)?;
                let contention =
                    Contention::new(ContentionKind::Load, Subject::NODE, signal, tolerated, load);
                Some(contention.with_severity(load - tolerated))
            });
            match broken {
                Some(contention) if frame.has_revocable() => out.report(contention),
                Some(_) => out.still_unresolved(),
                None => {}
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::Node;

    fn severities(detector: LoadAverage, loads: &[[f64; 3]]) -> Vec<Option<f64>> {
        let mut node = Node::new(|stages| stages.detector("load", detector));
        node.revocable("job");
        let severity = |&load: &[f64; 3]| {
            node.node().load = Some(load);
            node.step().report()?.severity
        };
        loads.iter().map(severity).collect()
    }

    #[test]
    fn either_average_above_its_threshold_is_enough() {
        let detector =
            LoadAverage::new().five_minutes(NonNegative(6.0)).fifteen_minutes(NonNegative(4.0));
        let loads = [[99.0, 6.0, 4.0], [0.0, 7.0, 0.0], [0.0, 0.0, 4.5]];
        assert_eq!(severities(detector, &loads), [None, Some(1.0), Some(0.5)]);
    }

    #[test]
    fn thresholds_can_scale_with_the_node() {
        let detector = LoadAverage::new().five_minutes(NonNegative(1.5)).per_cpu(true);
        assert_eq!(severities(detector, &[[12.0; 3], [13.0; 3]]), [None, Some(1.0)]);
    }
}
