//! What detectors report.

use std::fmt;

use super::{Signal, Subject};
use crate::model::{ContentionKind, NoticeKind, Time};

/// Stands for the detector of a contention that an audit has found.
pub(super) const AUDIT: usize = usize::MAX;

/// Harm that a detector sees in one sample.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Contention {
    /// What it is about.
    pub kind: ContentionKind,
    /// Who is harmed, which may be [`Subject::NODE`].
    pub victim: Subject,
    /// The signal that shows it.
    pub signal: Signal,
    /// What the signal should be.
    pub baseline: f64,
    /// What it is.
    pub value: f64,
    /// How bad it is, in the unit that `kind` gives.
    pub severity: Option<f64>,
    /// Who causes it, if the detector knows.
    pub aggressor: Option<Subject>,
    /// The start of the interval that `value` describes, if that is before this sample. A
    /// measurement that began before an action says nothing about that action.
    pub measured_from: Option<Time>,
    /// The usual seconds between values, which a gap does not lengthen, if the detector knows.
    pub(super) spacing: Option<f64>,
    /// The mean of its latest values since a change point, if that is what it is about.
    pub(super) lasting: Option<f64>,
    /// Whether its detector takes the present level as the baseline once it is acquitted.
    pub(super) heeds_acquittal: bool,
    /// The signal meets its bound again, but is not clear of it. No strategy is asked to answer that.
    pub(super) is_waning: bool,
    /// Which of this sample's memory limits it is about, if the node is not where memory is short.
    pub(super) memory_limit: Option<usize>,
    pub(super) detector: usize,
}

impl Contention {
    /// `victim`'s `signal` is at `value`, and should be at `baseline`.
    pub fn new(
        kind: ContentionKind,
        victim: Subject,
        signal: Signal,
        baseline: f64,
        value: f64,
    ) -> Self {
        Self {
            kind,
            victim,
            signal,
            baseline,
            value,
            severity: None,
            aggressor: None,
            measured_from: None,
            spacing: None,
            lasting: None,
            heeds_acquittal: false,
            is_waning: false,
            memory_limit: None,
            detector: 0,
        }
    }

    /// The same contention with a severity.
    #[must_use]
    pub fn with_severity(mut self, severity: f64) -> Self {
        self.severity = Some(severity);
        self
    }

    /// The severity as a pure number, for strategies that read it as a share of the executors.
    /// One that has a unit is divided by the larger of baseline and value.
    pub fn share(&self) -> Option<f64> {
        let severity = self.severity?;
        let share = match self.kind {
            ContentionKind::Drop => severity,
            _ => severity / self.baseline.abs().max(self.value.abs()),
        };
        share.is_finite().then_some(share)
    }

    /// The severity, if it is in CPUs.
    pub fn cpus(&self) -> Option<f64> {
        self.severity.filter(|_| self.kind == ContentionKind::Cpu)
    }

    /// The same, as found by an audit and not by any detector.
    pub(super) fn of_audit(self) -> Self {
        Self { detector: AUDIT, ..self }
    }

    pub(super) fn level(&self) -> f64 {
        self.lasting.unwrap_or(self.value)
    }

    /// Whether an operator's own bound is missed. Anything else is a change from what was usual.
    pub(super) fn is_breach(&self) -> bool {
        self.lasting.is_none()
            && !matches!(self.kind, ContentionKind::Drop | ContentionKind::AbsoluteDrop)
    }

    /// Whether a later `level` is better than this one, and at least half way back to the baseline.
    pub(super) fn is_half_way_back(&self, level: f64) -> bool {
        // One value of a lasting change can lie on the good side of the baseline.
        let worse = (self.level() - self.baseline).signum();
        let half_way = self.value.midpoint(self.baseline);
        worse * level <= (worse * half_way).min(worse * self.value)
    }

    /// Whether both are the same detector's view of the same victim.
    pub(super) fn is_same_as(&self, other: &Contention) -> bool {
        (self.detector, self.victim) == (other.detector, other.victim)
    }
}

/// A notice that still lacks its names.
#[derive(Debug)]
pub(super) struct Note {
    pub(super) kind: NoticeKind,
    pub(super) subject: Subject,
    pub(super) stage: usize,
    pub(super) text: String,
}

/// Collects what the detectors find in one sample.
#[derive(Debug, Default)]
pub struct Findings {
    pub(super) contentions: Vec<Contention>,
    pub(super) notes: Vec<Note>,
    pub(super) unresolved: bool,
    /// Some contention is waning, which does not count as unresolved.
    pub(super) has_waning: bool,
    pub(super) detector: usize,
}

impl Findings {
    /// Reports a contention. One whose baseline or value is not finite is dropped.
    pub fn report(&mut self, mut contention: Contention) {
        if contention.baseline.is_finite() && contention.value.is_finite() {
            contention.detector = self.detector;
            contention.severity = contention.severity.filter(|severity| severity.is_finite());
            self.contentions.push(contention);
            self.unresolved |= !contention.is_waning;
            self.has_waning |= contention.is_waning;
        }
    }

    /// Says that a contention is not over, although none is reported now. No slack is offered.
    pub fn still_unresolved(&mut self) {
        self.unresolved = true;
    }

    /// Tells the operator of a change of state.
    pub fn notice(&mut self, kind: NoticeKind, subject: Subject, text: fmt::Arguments<'_>) {
        self.notes.push(Note { kind, subject, stage: self.detector, text: text.to_string() });
    }

    pub(super) fn clear(&mut self) {
        self.contentions.clear();
        self.notes.clear();
        (self.unresolved, self.has_waning) = (false, false);
    }
}
