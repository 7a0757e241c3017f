//! Signals and their values.

use crate::model::{Slot, plain_zero};

/// One life of an executor within a pipeline, or the node as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The node is at 0, and slot n at n + 1, so that one loop serves both kinds of signal.
    index: u32,
    /// Tells apart the executors that have held one slot.
    life: u32,
}

impl Subject {
    /// The node as a whole.
    pub const NODE: Subject = Subject { index: 0, life: 0 };

    pub(super) fn new(slot: Slot, life: u32) -> Self {
        Self { index: u32::from(slot.0) + 1, life }
    }

    pub(super) fn index(self) -> usize {
        self.index as usize
    }

    pub(super) fn slot(self) -> Slot {
        Slot(self.index.saturating_sub(1) as u16)
    }
}

/// Whose values a signal holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    #[default]
    Executor,
    Node,
}

/// A signal whose name has been resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    pub(super) column: usize,
    pub(super) scope: Scope,
}

impl Signal {
    /// Stands in for a name that did not resolve. It never has a value.
    pub(super) const UNKNOWN: Signal = Signal { column: usize::MAX, scope: Scope::Executor };
}

/// Nothing that is measured is larger, and sums and products of two such values stay finite.
const LARGEST: f64 = 1e150;

/// The latest values of one signal.
#[derive(Debug, Default)]
pub struct Column {
    /// Anything that is not finite stands for no value, which halves the size of a column.
    values: Vec<f64>,
}

impl Column {
    /// Stores a value. One that is not finite, or is beyond ±1e150, counts as no value.
    #[inline]
    pub fn set(&mut self, subject: Subject, value: Option<f64>) {
        if let Some(cell) = self.values.get_mut(subject.index()) {
            *cell = value.map_or(f64::NAN, plain_zero);
        }
    }

    /// Stores `value_of` each of `subjects`.
    #[inline]
    pub fn fill(&mut self, subjects: &[Subject], mut value_of: impl FnMut(Subject) -> Option<f64>) {
        for &subject in subjects {
            self.set(subject, value_of(subject));
        }
    }

    #[inline]
    pub(super) fn get(&self, subject: Subject) -> Option<f64> {
        self.values().get(subject)
    }

    #[inline]
    pub(super) fn values(&self) -> Values<'_> {
        Values(&self.values)
    }

    /// Whether the node or any of `executors` has a value.
    pub(super) fn has_any(&self, executors: &[Subject]) -> bool {
        self.get(Subject::NODE).is_some() || executors.iter().any(|&it| self.get(it).is_some())
    }

    pub(super) fn resize(&mut self, len: usize) {
        self.values.resize(len, f64::NAN);
    }

    pub(super) fn copy_from(&mut self, other: &Column) {
        self.values.clone_from(&other.values);
    }

    pub(super) fn clear(&mut self) {
        self.values.fill(f64::NAN);
    }
}

/// A column, to read.
#[derive(Clone, Copy, Default)]
pub(super) struct Values<'a>(&'a [f64]);

impl Values<'_> {
    #[inline]
    pub(super) fn get(self, subject: Subject) -> Option<f64> {
        let value = *self.0.get(subject.index())?;
        (value.abs() <= LARGEST).then_some(value)
    }
}

/// A stage's history, one `T` for each subject. An executor never sees the history of one that
/// held its slot or its name before, and the size is bounded by the most executors present at once.
#[derive(Debug)]
pub struct PerExecutor<T> {
    /// By index, each with the life that it belongs to.
    entries: Vec<Option<(u32, T)>>,
}

impl<T> Default for PerExecutor<T> {
    fn default() -> Self {
        Self { entries: Vec::new() }
    }
}

impl<T> PerExecutor<T> {
    /// The subject's history, started with `start` if it has none.
    #[inline]
    pub fn entry(&mut self, subject: Subject, start: impl FnOnce() -> T) -> &mut T {
        if self.entries.len() <= subject.index() {
            self.make_room(subject);
        }
        let entry = &mut self.entries[subject.index()];
        if matches!(entry, Some((life, _)) if *life != subject.life) {
            *entry = None;
        }
        &mut entry.get_or_insert_with(|| (subject.life, start())).1
    }

    /// The subject's history, if it has one.
    #[inline]
    pub fn get(&self, subject: Subject) -> Option<&T> {
        let (life, history) = self.entries.get(subject.index())?.as_ref()?;
        (*life == subject.life).then_some(history)
    }

    /// The subject's history, if it has one, to change.
    #[inline]
    pub fn get_mut(&mut self, subject: Subject) -> Option<&mut T> {
        let (life, history) = self.entries.get_mut(subject.index())?.as_mut()?;
        (*life == subject.life).then_some(history)
    }

    /// Forgets the subject's history.
    pub fn remove(&mut self, subject: Subject) {
        if self.get(subject).is_some() {
            self.entries[subject.index()] = None;
        }
    }

    #[cold]
    fn make_room(&mut self, subject: Subject) {
        self.entries.resize_with(subject.index() + 1, || None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_holder_of_a_slot_starts_with_no_history() {
        let (first, second) = (Subject::new(Slot(3), 1), Subject::new(Slot(3), 2));
        let mut history = PerExecutor::default();
        *history.entry(first, || 0) += 7;
        assert_eq!(history.get(second), None);
        assert_eq!(*history.entry(second, || 0), 0);
        assert_eq!(history.get(first), None);
    }

    #[test]
    fn infinity_is_no_value() {
        let mut column = Column::default();
        column.resize(1);
        column.set(Subject::NODE, Some(f64::INFINITY));
        assert_eq!(column.get(Subject::NODE), None);
    }
}
