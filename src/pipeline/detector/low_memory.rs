//! The node is running out of memory.

use std::time::Duration;

use super::alarm::{Alarm, Rule};
use crate::model::ContentionKind;
use crate::pipeline::{
    Blueprint, Contention, Detector, Findings, Fraction, Frame, PerExecutor, Share, Signal,
    Subject, Wiring, settings,
};

settings! {
    /// Reports the node when little memory is available, and a production executor that stalls on
    /// memory while it is tight. Clean page cache counts as available. Severity is the bytes to free.
    pub struct LowMemory() {
        /// The share of memory available below which the node is reported at once.
        min_available: Fraction = Fraction(0.05),
        /// The share of memory to free beyond that, and to free for a stall.
        headroom: Share = Share(0.02),
        /// The highest `memory_stall` that is tolerated.
        max_stall: Fraction = Fraction(0.1),
        /// How long a stall must last.
        sustain: Duration = Duration::from_secs(3),
        /// A stall counts only while less than this share of memory is available. With more, freeing
        /// memory would not cure it.
        tight_below: Fraction = Fraction(0.25),
    }
}

impl Blueprint<dyn Detector> for LowMemory {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        Box::new(Running {
            available: wiring.node_signal("type", "memory_available"),
            total: wiring.node_signal("type", "node_memory"),
            stall: wiring.executor_signal("type", "memory_stall"),
            rule: Rule {
                on_above: self.max_stall.0,
                off_at: self.max_stall.0,
                sustain: self.sustain,
                leak: None,
                smoothing: Duration::ZERO,
                max_age: self.sustain,
            },
            alarms: PerExecutor::default(),
            settings: self,
        })
    }
}

struct Running {
    settings: LowMemory,
    available: Signal,
    total: Signal,
    stall: Signal,
    rule: Rule,
    alarms: PerExecutor<Alarm>,
}

impl Detector for Running {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        let (Some(available), Some(total)) = (frame.node(self.available), frame.node(self.total))
        else {
            return;
        };
        let (least, headroom) = (self.settings.min_available.0, self.settings.headroom.0);
        if available < least && frame.updated(self.available).is_empty() {
            out.still_unresolved();
        } else if available < least {
            let contention = Contention::new(
                ContentionKind::Memory,
                Subject::NODE,
                self.available,
                least,
                available,
            );
            out.report(contention.with_severity((least + headroom - available) * total));
        }
        let stalls = frame.values(self.stall);
        for &victim in frame.updated_protected(self.stall) {
            let Some(stall) = stalls.get(victim) else { continue };
            let ringing = self.alarms.entry(victim, Alarm::default).update(
                &self.rule,
                frame.moment,
                Some(stall),
            );
            if let Some(ringing) = ringing.filter(|_| available < self.settings.tight_below.0) {
                let contention = Contention::new(
                    ContentionKind::Memory,
                    victim,
                    self.stall,
                    ringing.usual,
                    ringing.level,
                );
                out.report(contention.with_severity(headroom * total));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::model::{Bytes, Nanos, Stall};
    use crate::pipeline::testing::Node;

    fn node(available: u64) -> Node {
        let mut node = Node::new(|stages| stages.detector("short", LowMemory::new()));
        node.node().memory_total = Some(Bytes(1000));
        node.node().memory_available = Some(Bytes(available));
        node
    }

    #[test]
    fn a_node_short_of_memory_is_reported_with_the_bytes_to_free() {
        assert!(node(50).step().report().is_none());
        assert_relative_eq!(
            node(30).step().report().unwrap().severity.unwrap(),
            40.0,
            epsilon = 1e-9
        );
    }

    #[test]
    fn a_lasting_stall_counts_only_while_memory_is_tight() {
        let reports = |available| {
            let mut node = node(available);
            let web = node.production("web");
            let reported = |&second: &u32| {
                let some = Nanos::from_secs(0.5 * f64::from(second));
                node.reading(web).memory_pressure = Some(Stall { some, full: None });
                node.step().report().is_some()
            };
            (0..6).filter(reported).collect::<Vec<_>>()
        };
        assert_eq!(reports(200), [4, 5]);
        assert_eq!(reports(600), [0; 0]);
    }
}
