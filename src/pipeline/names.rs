//! Turns the indices that stages work with back into names.

use std::sync::Arc;

use super::findings::{AUDIT, Note};
use super::plan::{Accusation, Measurement, Reason};
use super::roster::Roster;
use super::{Contention, Subject};
use crate::model::{
    Action, Attribution, Correction, Event, Evidence, ExecutorId, Notice, NoticeKind, Slowdown,
    Suspect, Text,
};

/// The names of a pipeline's signals and stages, by index.
#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    pub(super) signals: Vec<Arc<str>>,
    pub(super) detectors: Vec<Arc<str>>,
    pub(super) strategies: Vec<Arc<str>>,
}

impl Names {
    pub(super) fn slowdown(&self, victim: ExecutorId, measurement: Measurement) -> Slowdown {
        let Measurement { signal, loss, budget, meets_target } = measurement;
        Slowdown { victim, signal: name(&self.signals, signal.column), loss, budget, meets_target }
    }
}

/// Writes the events of one sample.
pub(super) struct EventWriter<'a> {
    pub(super) names: &'a Names,
    pub(super) roster: &'a Roster,
    pub(super) events: &'a mut Vec<Event>,
}

fn name(names: &[Arc<str>], index: usize) -> Arc<str> {
    names.get(index).cloned().unwrap_or_default()
}

impl EventWriter<'_> {
    pub(super) fn evidence(&self, contention: &Contention) -> Evidence {
        Evidence {
            detector: match contention.detector {
                AUDIT => "audit".into(),
                index => name(&self.names.detectors, index),
            },
            victim: self.roster.id(contention.victim),
            signal: name(&self.names.signals, contention.signal.column),
            baseline: contention.baseline,
            value: contention.value,
        }
    }

    pub(super) fn notice(&mut self, kind: NoticeKind, subject: Subject, message: String) {
        let executor = self.roster.id(subject);
        self.events.push(Event::Notice(Notice { kind, executor, message }));
    }

    pub(super) fn notes(&mut self, stages: &[Arc<str>], notes: &mut Vec<Note>) {
        for note in notes.drain(..) {
            let message = format!("{} [{}]", Text(&note.text), name(stages, note.stage));
            self.notice(note.kind, note.subject, message);
        }
    }

    pub(super) fn attribution(&mut self, strategy: usize, accusation: Accusation) {
        let Accusation { finding, cause, suspects, why } = accusation;
        let suspect = |(subject, suspicion, reason)| {
            Some(Suspect { executor: self.roster.id(subject)?, suspicion, reason })
        };
        self.events.push(Event::Attribution(Attribution {
            finding,
            suspects: suspects.into_iter().filter_map(suspect).collect(),
            reason: why,
            strategy: name(&self.names.strategies, strategy),
            evidence: self.evidence(&cause),
        }));
    }

    /// Orders a limit again, after a release for this `reason`.
    pub(super) fn restate(&mut self, subject: Subject, action: Action, reason: Option<&Reason>) {
        self.correction(subject, (action, true), None, "this limit outlasts the release");
        if let Some(Event::Correction(correction)) = self.events.last_mut() {
            correction.probe = reason.is_some_and(|reason| reason.purpose.is_probe());
        }
    }

    /// `fallback` is the reason when no strategy gave one.
    pub(super) fn correction(
        &mut self,
        subject: Subject,
        (action, repeat): (Action, bool),
        reason: Option<&Reason>,
        fallback: &str,
    ) {
        let Some(target) = self.roster.id(subject) else { return };
        let evidence =
            reason.and_then(|reason| reason.cause.as_ref()).map(|cause| self.evidence(cause));
        let probe = reason.is_some_and(|reason| reason.purpose.is_probe());
        let strategy = reason.map(|reason| name(&self.names.strategies, reason.strategy));
        let why = match (reason, &strategy) {
            (Some(reason), Some(strategy)) => format!("{} [{strategy}]", Text(&reason.why)),
            _ => fallback.to_owned(),
        };
        self.events.push(Event::Correction(Correction {
            action,
            target,
            slot: subject.slot(),
            reason: match &evidence {
                Some(evidence) => format!("{evidence}; {why}"),
                None => why,
            },
            strategy,
            evidence,
            repeat,
            probe,
        }));
    }
}
