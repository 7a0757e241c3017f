//! What there can be of a resource: an amount, ranges of numbers, or a set of names.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Add, AddAssign, RangeInclusive, Sub, SubAssign};

use derive_more::{Display, Sum};

use crate::model::Text;

/// An amount in thousandths. Subtraction stops at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Sum)]
#[display("{}", self.as_f64())]
pub(crate) struct Milli(pub(crate) u64);

impl Milli {
    pub(crate) const ZERO: Self = Self(0);
    /// Every amount up to this survives a trip through `f64`.
    const LARGEST: f64 = 1e12;

    /// Rounds half away from zero, as Mesos does.
    pub(crate) fn new(amount: f64) -> Result<Self, String> {
        if !(0.0..=Self::LARGEST).contains(&amount) {
            return Err(format!("{amount} is not between 0 and {:e}", Self::LARGEST));
        }
        match (amount * 1000.0).round() as u64 {
            0 if amount != 0.0 => Err(format!("{amount} is too small: the least amount is 0.001")),
            thousandths => Ok(Self(thousandths)),
        }
    }

    pub(crate) fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl Add for Milli {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Milli {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Milli {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Milli {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<RangeInclusive<u64>>);

impl Ranges {
    pub(crate) fn iter(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.0.iter().cloned()
    }

    fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|wanted| {
            let index = self.0.partition_point(|held| held.end() < wanted.end());
            self.0.get(index).is_some_and(|held| held.start() <= wanted.start())
        })
    }

    fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for held in &self.0 {
            let first = other.0.partition_point(|hole| hole.end() < held.start());
            let mut from = Some(*held.start());
            for hole in other.0[first..].iter().take_while(|hole| hole.start() <= held.end()) {
                let before = from.filter(|from| from < hole.start());
                left.extend(before.map(|from| from..=hole.start() - 1));
                from = hole.end().checked_add(1);
            }
            left.extend(from.filter(|from| from <= held.end()).map(|from| from..=*held.end()));
        }
        Self(left)
    }
}

impl FromIterator<RangeInclusive<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let touches = *next.start() <= kept.end().saturating_add(1);
            if touches {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            touches
        });
        Self(ranges)
    }
}

/// Values of different kinds never combine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Scalar(Milli),
    Ranges(Ranges),
    Set(BTreeSet<String>),
}

impl Value {
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Scalar(_) => 0,
            Self::Ranges(_) => 1,
            Self::Set(_) => 2,
        }
    }

    pub(crate) fn as_scalar(&self) -> Option<Milli> {
        if let Self::Scalar(amount) = self { Some(*amount) } else { None }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Scalar(amount) => *amount == Milli::ZERO,
            Self::Ranges(ranges) => ranges.0.is_empty(),
            Self::Set(items) => items.is_empty(),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        match (self, other) {
            (Self::Scalar(held), Self::Scalar(more)) => *held += *more,
            (Self::Ranges(held), Self::Ranges(more)) => {
                *held = held.iter().chain(more.iter()).collect();
            }
            (Self::Set(held), Self::Set(more)) => held.extend(more.iter().cloned()),
            _ => {}
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        match (self, other) {
            (Self::Scalar(held), Self::Scalar(less)) => *held -= *less,
            (Self::Ranges(held), Self::Ranges(less)) => *held = held.without(less),
            (Self::Set(held), Self::Set(less)) => held.retain(|item| !less.contains(item)),
            _ => {}
        }
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scalar(held), Self::Scalar(wanted)) => held >= wanted,
            (Self::Ranges(held), Self::Ranges(wanted)) => held.contains(wanted),
            (Self::Set(held), Self::Set(wanted)) => held.is_superset(wanted),
            _ => false,
        }
    }
}

/// As in the text syntax. The alternate form has the spaces of the v0 endpoints.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = if f.alternate() { ", " } else { "," };
        match self {
            Self::Scalar(amount) => write!(f, "{amount}"),
            Self::Ranges(ranges) => {
                let each = ranges.iter().map(|range| format!("{}-{}", range.start(), range.end()));
                write!(f, "[{}]", each.collect::<Vec<_>>().join(comma))
            }
            Self::Set(items) => {
                let each = items.iter().map(|item| Text(item).to_string());
                write!(f, "{{{}}}", each.collect::<Vec<_>>().join(comma))
            }
        }
    }
}
