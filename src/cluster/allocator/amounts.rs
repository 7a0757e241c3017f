//! Sums of scalars over many agents.

use std::sync::Arc;

use crate::mesos::{Key, Milli, Quantities, Resources};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    Add,
    Subtract,
}

/// Thousandths by name, sorted, with no zero. They are wider than [`Milli`] because a sum that
/// saturated would not come back to where it started.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Amounts(Vec<(Arc<str>, u128)>);

impl Amounts {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, name: &str) -> u128 {
        self.position(name).map_or(0, |at| self.0[at].1)
    }

    pub(super) fn apply(&mut self, change: Change, name: &Arc<str>, amount: Milli) {
        let amount = u128::from(amount.0);
        match (change, self.position(name)) {
            (Change::Add, Ok(at)) => self.0[at].1 += amount,
            (Change::Add, Err(at)) if amount > 0 => self.0.insert(at, (name.clone(), amount)),
            (Change::Subtract, Ok(at)) if self.0[at].1 > amount => self.0[at].1 -= amount,
            (Change::Subtract, Ok(at)) => drop(self.0.remove(at)),
            (_, Err(_)) => {}
        }
    }

    /// The largest fraction that these are of any one name in `total`.
    pub(super) fn dominant_share(&self, total: &Self) -> f64 {
        let shares = self.0.iter().map(|(name, held)| match total.get(name) {
            0 => 0.0,
            all => *held as f64 / all as f64,
        });
        shares.fold(0.0, f64::max)
    }

    pub(super) fn quantities(&self) -> Quantities {
        self.0.iter().map(|(name, amount)| (name.clone(), narrow(*amount))).collect()
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        // Most clusters have three or four names, and unequal lengths spare most comparisons.
        let early = self.0.iter().take(4).position(|(held, _)| **held == *name);
        early.map_or_else(|| self.0.binary_search_by(|(held, _)| (**held).cmp(name)), Ok)
    }
}

pub(super) fn narrow(thousandths: u128) -> Milli {
    Milli(u64::try_from(thousandths).unwrap_or(u64::MAX))
}

pub(super) fn scalars(resources: &Resources) -> impl Iterator<Item = (&Key, Milli)> + Clone {
    resources.iter().filter_map(|entry| Some((&entry.key, entry.value.as_scalar()?)))
}

/// Neither reserved nor revocable. Quota cuts only scalars of this kind.
pub(super) fn is_plain(key: &Key) -> bool {
    !key.revocable && key.reservations.is_empty()
}
