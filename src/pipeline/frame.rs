//! What a stage sees of the current sample.

use super::column::{Scope, Values};
use super::pace::Moment;
use super::roster::Roster;
use super::{Column, Signal, Subject};
use crate::model::{Class, Command, Executor, Reading, Sample, Time};

/// The executors and the signals computed so far.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub(super) sample: &'a Sample,
    pub(super) roster: &'a Roster,
    pub(super) columns: &'a [Column],
    pub(super) switches: &'a Switches,
    pub(super) moment: Moment,
}

/// The operator's switches.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Switches {
    pub(crate) paused: bool,
    /// Valves that the operator has set, and whether each is open.
    pub(crate) valves: std::collections::BTreeMap<String, bool>,
}

impl Switches {
    pub(super) fn is_open(&self, valve: &str, starts_open: bool) -> bool {
        self.valves.get(valve).copied().unwrap_or(starts_open)
    }
}

impl<'a> Frame<'a> {
    pub(super) fn new(
        sample: &'a Sample,
        roster: &'a Roster,
        columns: &'a [Column],
        switches: &'a Switches,
        moment: Moment,
    ) -> Self {
        Self { sample, roster, columns, switches, moment }
    }

    /// The time to measure spans with. It follows the samples' times, but never goes back, and
    /// takes a sudden gap in them, as from a suspend, for one ordinary step.
    pub fn now(&self) -> Time {
        self.moment.time
    }

    /// Whether corrections take effect, so that what follows one says something about it.
    pub fn is_applied(&self) -> bool {
        self.sample.applied
    }

    /// Whether all corrections are off: by the operator's pause, or for one sample after a stall.
    pub fn is_paused(&self) -> bool {
        self.switches.paused || self.sample.commands.contains(&Command::Lapse)
    }

    /// Every executor, in order of arrival.
    pub fn executors(&self) -> &'a [Subject] {
        &self.roster.present
    }

    /// The executors that a strategy may choose from, in order of arrival: the revocable ones
    /// that hold no protected work and whose latest read succeeded.
    pub fn targets(&self) -> impl Iterator<Item = Subject> + use<'a> {
        let frame = *self;
        self.roster.targets.iter().copied().filter(move |&target| frame.is_measured(target))
    }

    /// The subjects whose value of `signal` comes from this sample. The others keep an older one.
    pub fn updated(&self, signal: Signal) -> &'a [Subject] {
        match signal.scope {
            Scope::Executor => &self.roster.updated,
            Scope::Node if self.sample.node.is_some() => &[Subject::NODE],
            Scope::Node => &[],
        }
    }

    /// Those of [`Frame::updated`] that are not revocable.
    pub(super) fn updated_protected(&self, signal: Signal) -> &'a [Subject] {
        match signal.scope {
            Scope::Executor => &self.roster.updated_protected,
            Scope::Node => self.updated(signal),
        }
    }

    /// Every executor in order of arrival, and whether it is revocable.
    pub(super) fn classed(&self) -> impl Iterator<Item = (Subject, bool)> + use<'a> {
        self.roster.present.iter().copied().zip(self.roster.are_revocable.iter().copied())
    }

    /// A signal's latest values, for a loop that should look it up only once.
    #[inline]
    pub(super) fn values(&self, signal: Signal) -> Values<'a> {
        self.columns.get(signal.column).map(Column::values).unwrap_or_default()
    }

    /// The subject's latest value of a signal.
    #[inline]
    pub fn value(&self, signal: Signal, subject: Subject) -> Option<f64> {
        self.columns.get(signal.column)?.get(subject)
    }

    /// The same, if it comes from this sample.
    pub(super) fn new_value(&self, signal: Signal, subject: Subject) -> Option<f64> {
        self.value(signal, subject).filter(|_| self.updated(signal).contains(&subject))
    }

    /// The latest value of a signal of the node.
    pub fn node(&self, signal: Signal) -> Option<f64> {
        self.value(signal, Subject::NODE)
    }

    /// Who a subject is. `None` for the node, and for an executor that has left.
    pub fn executor(&self, subject: Subject) -> Option<&'a Executor> {
        self.roster.executor(subject)
    }

    /// Whether the subject is a revocable executor.
    #[inline]
    pub fn is_revocable(&self, subject: Subject) -> bool {
        self.class(subject) == Some(Class::Revocable)
    }

    #[inline]
    pub(super) fn class(&self, subject: Subject) -> Option<Class> {
        Some(self.roster.member(subject)?.class)
    }

    /// Whether any executor could be corrected, measured or not.
    pub(super) fn has_revocable(&self) -> bool {
        !self.roster.targets.is_empty()
    }

    /// Whether the executor's latest read succeeded.
    #[inline]
    pub(super) fn is_measured(&self, subject: Subject) -> bool {
        self.roster.member(subject).is_some_and(|member| member.is_measured)
    }

    /// Seconds since the executor started, as far as the samples tell.
    #[inline]
    pub(super) fn age(&self, subject: Subject) -> Option<f64> {
        let member = self.roster.member(subject)?;
        let micros =
            self.now().micros_since(member.arrived) + (member.age_on_arrival.0 / 1000) as f64;
        Some(micros / 1e6)
    }

    /// The raw readings of this sample.
    pub(super) fn readings(&self) -> impl Iterator<Item = (Subject, &'a Reading)> + use<'a> {
        self.roster.updated.iter().copied().zip(&self.sample.readings)
    }

    /// Makes `out` a copy of `signal` if `open`, and empties it if not.
    pub(super) fn gate(&self, signal: Signal, open: bool, out: &mut Column) {
        match self.columns.get(signal.column) {
            Some(column) if open => out.copy_from(column),
            _ => out.clear(),
        }
    }
}
