//! Amounts by name alone, as quota and fair shares count them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Milli, Scalar};
use crate::model::Text;

/// A name may be listed with zero, which as a limit differs from having none. On the wire it is
/// `{"cpus":{"value":2}}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<Arc<str>, Scalar>", into = "BTreeMap<Arc<str>, Scalar>")]
pub(crate) struct Quantities(BTreeMap<Arc<str>, Milli>);

impl Quantities {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Milli> {
        self.0.get(name).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, Milli)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        other.iter().all(|(name, wanted)| self.get(name).unwrap_or_default() >= wanted)
    }

    /// Whether none of these is above its entry in `limits`, where it has one.
    pub(crate) fn is_within(&self, limits: &Self) -> bool {
        limits.iter().all(|(name, limit)| self.get(name).unwrap_or_default() <= limit)
    }
}

impl FromIterator<(Arc<str>, Milli)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, Milli)>>(amounts: I) -> Self {
        let mut sums = BTreeMap::new();
        for (name, amount) in amounts {
            *sums.entry(name).or_default() += amount;
        }
        Self(sums)
    }
}

impl AddAssign<&Quantities> for Quantities {
    fn add_assign(&mut self, other: &Quantities) {
        for (name, amount) in other.iter() {
            *self.0.entry(name.clone()).or_default() += amount;
        }
    }
}

/// A name goes when nothing is left of it.
impl SubAssign<&Quantities> for Quantities {
    fn sub_assign(&mut self, other: &Quantities) {
        self.0.retain(|name, held| {
            *held -= other.get(name).unwrap_or_default();
            *held > Milli::ZERO
        });
    }
}

impl TryFrom<BTreeMap<Arc<str>, Scalar>> for Quantities {
    type Error = String;

    fn try_from(scalars: BTreeMap<Arc<str>, Scalar>) -> Result<Self, String> {
        let checked = scalars.into_iter().map(|(name, scalar)| match Milli::new(scalar.value) {
            Ok(amount) => Ok((name, amount)),
            Err(fault) => Err(format!("{}: {fault}", Text(&name))),
        });
        checked.collect()
    }
}

impl From<Quantities> for BTreeMap<Arc<str>, Scalar> {
    fn from(quantities: Quantities) -> Self {
        quantities.0.into_iter().map(|(name, amount)| (name, amount.into())).collect()
    }
}

impl fmt::Display for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each: Vec<_> =
            self.iter().map(|(name, amount)| format!("{}:{amount}", Text(name))).collect();
        f.write_str(if each.is_empty() { "nothing" } else { "" })?;
        f.write_str(&each.join(";"))
    }
}
