//! Sums of scalars over many agents.

use std::sync::Arc;

use crate::mesos::{Milli, Quantities};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    Add,
    Subtract,
}

/// Names shorter than this are told apart by their tags alone.
const TAG_BYTES: usize = size_of::<u64>();

/// A name's length and first bytes as one number. A round looks names up more than it does
/// anything else, and this spares it a string comparison for `cpus`, `mem` and the like.
fn tag(name: &str) -> u64 {
    let length = name.len().min(TAG_BYTES) as u64;
    name.bytes().take(TAG_BYTES - 1).fold(0, |tag, byte| tag << 8 | u64::from(byte)) << 8 | length
}

#[derive(Clone, Debug, PartialEq)]
struct Amount {
    tag: u64,
    name: Arc<str>,
    /// Wider than [`Milli`], because a sum that saturated would not come back to where it started.
    thousandths: u128,
}

/// Sorted by tag and then by name, with no zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Amounts(Vec<Amount>);

impl Amounts {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In thousandths.
    pub(super) fn get(&self, name: &str) -> u128 {
        self.position(tag(name), name).map_or(0, |at| self.0[at].thousandths)
    }

    pub(super) fn apply(&mut self, change: Change, name: &Arc<str>, amount: Milli) {
        let (tag, thousandths) = (tag(name), u128::from(amount.0));
        match (change, self.position(tag, name)) {
            (Change::Add, Ok(at)) => self.0[at].thousandths += thousandths,
            (Change::Add, Err(at)) if thousandths > 0 => {
                self.0.insert(at, Amount { tag, name: name.clone(), thousandths });
            }
            (Change::Subtract, Ok(at)) if self.0[at].thousandths > thousandths => {
                self.0[at].thousandths -= thousandths;
            }
            (Change::Subtract, Ok(at)) => drop(self.0.remove(at)),
            (_, Err(_)) => {}
        }
    }

    /// The largest fraction that these are of any one name in `total`.
    pub(super) fn dominant_share(&self, total: &Self) -> f64 {
        let shares = self.0.iter().filter_map(|held| {
            let all = &total.0[total.position(held.tag, &held.name).ok()?];
            Some(held.thousandths as f64 / all.thousandths as f64)
        });
        shares.fold(0.0, f64::max)
    }

    pub(super) fn quantities(&self) -> Quantities {
        self.0.iter().map(|held| (held.name.clone(), narrow(held.thousandths))).collect()
    }

    fn position(&self, tag: u64, name: &str) -> Result<usize, usize> {
        if name.len() < TAG_BYTES {
            self.0.binary_search_by_key(&tag, |held| held.tag)
        } else {
            self.0.binary_search_by_key(&(tag, name), |held| (held.tag, &held.name))
        }
    }
}

pub(super) fn narrow(thousandths: u128) -> Milli {
    Milli(u64::try_from(thousandths).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_start_alike_are_kept_apart() {
        let names = ["network_out", "network", "network_", "network_in", "a", "\0a", "networl"];
        let mut amounts = Amounts::default();
        for (name, amount) in names.into_iter().zip(1..) {
            amounts.apply(Change::Add, &name.into(), Milli(amount));
        }
        assert_eq!(names.map(|name| amounts.get(name)), [1, 2, 3, 4, 5, 6, 7]);
    }
}
