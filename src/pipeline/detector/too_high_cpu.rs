//! The node is overloaded.

use super::missing::MissingValues;
use crate::model::ContentionKind;
use crate::pipeline::{
    Blueprint, Contention, Detector, Findings, Frame, PerExecutor, Share, Signal, SignalName,
    Subject, Unit, Wiring, settings,
};

settings! {
    /// Reports the node on every sample in which the executors together use more than a share of its
    /// CPUs, and a revocable one is among those measured. Severity is the CPUs above the threshold.
    pub struct TooHighCpu() {
        /// The CPU use to add up.
        input: SignalName = SignalName::from("cpu_usage"),
        /// The share of the node's CPUs that is tolerated.
        threshold: Share = Share(0.85),
    }
}

impl Blueprint<dyn Detector> for TooHighCpu {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        Box::new(Running {
            input: wiring.executor_signal_in(Unit::Cpus, "input", self.input),
            node_cpus: wiring.node_signal("type", "node_cpus"),
            threshold: self.threshold.0,
            missing: PerExecutor::default(),
        })
    }
}

struct Running {
    input: Signal,
    node_cpus: Signal,
    threshold: f64,
    missing: PerExecutor<MissingValues>,
}

impl Running {
    fn used(&self, frame: &Frame<'_>) -> f64 {
        frame.executors().iter().filter_map(|&subject| frame.value(self.input, subject)).sum()
    }
}

impl Detector for Running {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        for &subject in frame.updated(self.input) {
            let missing = self.missing.entry(subject, MissingValues::default);
            missing.check(frame.value(self.input, subject), frame.now(), subject, out);
        }
        let Some(cpus) = frame.node(self.node_cpus) else { return };
        let used = self.used(frame);
        if used / cpus > self.threshold
            && frame.targets().any(|target| frame.value(self.input, target).is_some())
        {
            let tolerated = self.threshold * cpus;
            let contention =
                Contention::new(ContentionKind::Cpu, Subject::NODE, self.input, tolerated, used);
            out.report(contention.with_severity(used - tolerated));
        }
    }

    fn level(&self, frame: &Frame<'_>, _: &Contention) -> Option<f64> {
        let has_value = |&subject| frame.value(self.input, subject).is_some();
        frame.updated(self.input).iter().any(has_value).then(|| self.used(frame))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Class;
    use crate::pipeline::testing::Node;

    fn severities(class: Class, threshold: f64, usage: &[f64]) -> Vec<(usize, f64)> {
        let mut node = Node::new(|stages| {
            stages.detector("overload", TooHighCpu::new().threshold(Share(threshold)))
        });
        let only = node.arrive("only", class);
        let steps = usage.iter().map(|&cpus| node.uses(only, cpus).step());
        (0..)
            .zip(steps)
            .filter_map(|(index, step)| Some((index, step.report()?.severity?)))
            .collect()
    }

    #[test]
    fn five_of_eight_cpus_is_never_too_high_and_six_always_is() {
        assert_eq!(severities(Class::Revocable, 0.72, &[5.0; 50]), []);
        let found = severities(Class::Revocable, 0.72, &[&[5.0; 20][..], &[6.0; 30]].concat());
        assert!(found.iter().map(|found| found.0).eq(20..50), "{found:?}");
    }

    #[test]
    fn severity_rises_with_load_from_just_above_the_threshold() {
        assert_eq!(severities(Class::Revocable, 0.75, &[0.0, 6.0, 7.0, 8.0]), [(2, 1.0), (3, 2.0)]);
    }

    #[test]
    fn production_alone_may_fill_the_node() {
        assert_eq!(severities(Class::Production, 0.72, &[8.0; 5]), []);
    }
}
