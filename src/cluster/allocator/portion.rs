//! A possible offer, judged in place: most are turned down, so none is built until it is granted.

use crate::mesos::{Entry, Milli, Quantities, Resources, Value};

/// One of an agent's free entries, or less of it if it is a scalar.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) entry: &'a Entry,
    /// An amount, or how many numbers or items there are.
    pub(super) size: Milli,
}

impl<'a> Part<'a> {
    pub(super) fn whole(entry: &'a Entry) -> Self {
        let count = |count: u64| Milli(count.saturating_mul(1000));
        let size = match &entry.value {
            Value::Scalar(amount) => *amount,
            Value::Ranges(ranges) => {
                ranges.iter().map(|range| count(range.end() - range.start()) + count(1)).sum()
            }
            Value::Set(items) => count(items.len() as u64),
        };
        Self { entry, size }
    }

    pub(super) fn is_scalar(self) -> bool {
        matches!(self.entry.value, Value::Scalar(_))
    }

    pub(super) fn is_within(self, resources: &Resources) -> bool {
        match &self.entry.value {
            Value::Scalar(_) => resources.holds(&self.entry.key, &Value::Scalar(self.size)),
            whole => resources.holds(&self.entry.key, whole),
        }
    }

    pub(super) fn to_entry(self) -> Entry {
        let value =
            if self.is_scalar() { Value::Scalar(self.size) } else { self.entry.value.clone() };
        Entry { key: self.entry.key.clone(), value }
    }
}

/// Whether `size_of` gives enough for one of `least_offers`. With none, anything is enough.
pub(super) fn reaches(least_offers: &[Quantities], size_of: impl Fn(&str) -> Milli) -> bool {
    least_offers.is_empty()
        || least_offers.iter().any(|least| least.iter().all(|(name, size)| size_of(name) >= size))
}

pub(super) fn is_enough<'a>(
    parts: impl Iterator<Item = Part<'a>> + Clone,
    least_offers: &[Quantities],
) -> bool {
    let size_of = |name: &str| {
        parts.clone().filter(|part| *part.entry.key.name == *name).map(|part| part.size).sum()
    };
    parts.clone().next().is_some() && reaches(least_offers, size_of)
}
