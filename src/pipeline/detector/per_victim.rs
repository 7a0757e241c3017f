//! Runs one of Serenity's analyzers for each production executor.

use std::time::Duration;

use super::missing::MissingValues;
use crate::model::{Approx, ContentionKind, NoticeKind, Time};
use crate::pipeline::{Contention, Detector, PerExecutor, Signal, detector_fn};

/// A fall that an analyzer reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fall {
    pub(super) baseline: f64,
    pub(super) severity: Option<f64>,
}

/// The settings of an algorithm that looks for a fall in one executor's values.
pub(super) trait Analyzer: Send + 'static {
    type History: Send;
    const KIND: ContentionKind = ContentionKind::Drop;

    fn start(&self) -> Self::History;

    fn analyze(&self, history: &mut Self::History, value: f64) -> Option<Fall>;

    /// Whether it is still waiting for a recovery from an earlier fall.
    fn is_tracking(_history: &Self::History) -> bool {
        false
    }

    /// How long to wait for a recovery.
    fn rebaseline_after(&self) -> Duration {
        Duration::MAX
    }

    /// Stops waiting, and takes `value` as normal.
    fn accept(&self, _history: &mut Self::History, _value: f64) {}

    /// Called for a fall that no revocable executor can have caused. Returns whether to report it.
    fn blameless(&self, _history: &mut Self::History, _value: f64) -> bool {
        true
    }
}

struct Victim<H> {
    history: H,
    missing: MissingValues,
    last_value_at: Time,
    tracking_since: Option<Time>,
}

pub(super) fn per_victim<A: Analyzer>(input: Signal, analyzer: A) -> Box<dyn Detector> {
    let (mut victims, timeout) = (PerExecutor::default(), analyzer.rebaseline_after());
    detector_fn(move |frame, out| {
        let now = frame.now();
        let values = frame.values(input);
        for &subject in frame.updated_protected(input) {
            let victim = victims.entry(subject, || Victim {
                history: analyzer.start(),
                missing: MissingValues::default(),
                last_value_at: now,
                tracking_since: None,
            });
            let Some(value) = victim.missing.check(values.get(subject), now, subject, out) else {
                if victim.tracking_since.is_some_and(|since| now.since(since) < timeout) {
                    out.still_unresolved();
                }
                continue;
            };
            let measured_from = Some(std::mem::replace(&mut victim.last_value_at, now));
            let mut fall = analyzer.analyze(&mut victim.history, value);
            if fall.is_some()
                && !frame.has_revocable()
                && !analyzer.blameless(&mut victim.history, value)
            {
                fall = None;
            }
            if !A::is_tracking(&victim.history) {
                victim.tracking_since = None;
            } else if now.since(*victim.tracking_since.get_or_insert(now)) < timeout {
                out.still_unresolved();
            } else {
                analyzer.accept(&mut victim.history, value);
                (victim.tracking_since, fall) = (None, None);
                let (waited, level) = (humantime::format_duration(timeout), Approx(value));
                let text = format_args!("no recovery in {waited}, so {level} is the new baseline");
                out.notice(NoticeKind::Rebaselined, subject, text);
            }
            if let Some(Fall { baseline, severity }) = fall {
                let contention = Contention::new(A::KIND, subject, input, baseline, value);
                out.report(Contention { severity, measured_from, ..contention });
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use crate::model::{NoticeKind, Slot};
    use crate::pipeline::Window;
    use crate::pipeline::detector::RollingFractional;
    use crate::pipeline::testing::Node;

    fn node() -> (Node, Slot) {
        Node::with_detector(RollingFractional::new("x").window(Window(2)))
    }

    #[test]
    fn revocable_work_is_never_a_victim() {
        let (mut node, web) = node();
        let job = node.revocable("job");
        assert_eq!(node.reports_at(job, [10.0, 1.0]), [0; 0]);
        assert_eq!(node.reports_at(web, [10.0, 1.0]), [1]);
    }

    #[test]
    fn losing_sight_of_a_victim_is_said_once() {
        let (mut node, web) = node();
        node.reports_at(web, [10.0, 10.0]);
        let said: Vec<_> =
            (1..=30).filter(|_| node.step().has_notice(NoticeKind::BlindSpot)).collect();
        assert_eq!(said, [5]);
    }

    #[test]
    fn a_signal_that_is_slower_than_the_samples_is_no_blind_spot() {
        let (mut node, web) = node();
        for index in 0..300 {
            let step = node.set(web, (index % 60 == 0).then_some(10.0)).step();
            assert!(!step.has_notice(NoticeKind::BlindSpot), "at {index}");
        }
    }
}
