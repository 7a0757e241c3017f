//! What has happened since the start. No count is kept for an executor, so none outlives one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Action, Event, Finding, NoticeKind, Status};
use crate::pipeline::Tick;
use crate::sink::Sink;
use crate::sink::json::json_name;

/// Upper bounds, in seconds.
const BUCKETS: [f64; 9] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0];

#[derive(Clone, Debug)]
pub(crate) struct Totals {
    pub(super) samples: u64,
    pub(super) busy: Duration,
    /// Each bound, and the samples that took longer than the one before but not than it.
    pub(super) buckets: [(f64, u64); BUCKETS.len()],
    /// By detector.
    pub(super) contentions: BTreeMap<Arc<str>, u64>,
    /// By finding.
    pub(super) attributions: BTreeMap<String, u64>,
    /// By action.
    pub(super) corrections: BTreeMap<&'static str, u64>,
    /// By action and status.
    pub(super) outcomes: BTreeMap<(&'static str, String), u64>,
    /// The same for probes, which none of the other counts include.
    pub(super) probes: BTreeMap<(&'static str, String), u64>,
    /// By whether the correction helped.
    pub(super) verdicts: BTreeMap<&'static str, u64>,
    /// By kind.
    pub(super) notices: BTreeMap<String, u64>,
}

fn helped(verdict: Option<bool>) -> &'static str {
    match verdict {
        Some(true) => "true",
        Some(false) => "false",
        None => "unknown",
    }
}

/// Counts start at zero, since Prometheus sees no increase in a series whose first value is 1.
impl Default for Totals {
    fn default() -> Self {
        use Finding::{Guilty, Inconclusive, Nobody, Probing, Unverified};
        let actions = Action::KINDS;
        let statuses = [Status::Done, Status::Failed, Status::Reapplied, Status::Skipped];
        let outcomes =
            |action: Action| statuses.map(|status| ((action.verb(), json_name(status)), 0));
        Self {
            samples: 0,
            busy: Duration::ZERO,
            buckets: BUCKETS.map(|bound| (bound, 0)),
            contentions: BTreeMap::new(),
            attributions: [Unverified, Probing, Guilty, Nobody, Inconclusive]
                .map(|it| (json_name(it), 0))
                .into(),
            corrections: actions.map(|action| (action.verb(), 0)).into(),
            outcomes: actions.into_iter().flat_map(outcomes).collect(),
            probes: actions
                .into_iter()
                .filter(|it| it.is_limit() || *it == Action::Release)
                .flat_map(outcomes)
                .collect(),
            verdicts: [Some(true), Some(false), None].map(|verdict| (helped(verdict), 0)).into(),
            notices: NoticeKind::ALL.iter().map(|kind| (json_name(kind), 0)).collect(),
        }
    }
}

impl Totals {
    /// Counts a sample that took this long to read, decide and act on.
    pub(crate) fn add_sample(&mut self, took: Duration) {
        self.samples += 1;
        self.busy += took;
        if let Some((_, count)) = self.buckets.iter_mut().find(|it| took.as_secs_f64() <= it.0) {
            *count += 1;
        }
    }
}

impl Sink for Totals {
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        for event in tick.events() {
            let count = match event {
                Event::Contention(it) => {
                    self.contentions.entry(it.evidence.detector.clone()).or_default()
                }
                Event::Attribution(it) => {
                    self.attributions.entry(json_name(it.finding)).or_default()
                }
                Event::Correction(it) if !it.repeat && !it.probe => {
                    self.corrections.entry(it.action.verb()).or_default()
                }
                Event::Outcome(it) => {
                    let counts = if it.probe { &mut self.probes } else { &mut self.outcomes };
                    counts.entry((it.action.verb(), json_name(it.status))).or_default()
                }
                Event::Verdict(it) => self.verdicts.entry(helped(it.helped)).or_default(),
                Event::Notice(it) => self.notices.entry(json_name(it.kind)).or_default(),
                _ => continue,
            };
            *count += 1;
        }
        Ok(())
    }
}
