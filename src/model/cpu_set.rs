//! A set of logical CPUs, written as the kernel writes it: `0-3,8`.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const WORDS: usize = 16;

/// Logical CPUs, numbered from 0 to 1023.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CpuSet([u64; WORDS]);

impl CpuSet {
    pub(crate) const CAPACITY: usize = 64 * WORDS;
    pub(super) const EMPTY: Self = Self([0; WORDS]);

    /// The CPUs, in rising order.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        let words = self.0.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1);
        (0..64 * words).filter(move |cpu| self.contains(*cpu))
    }

    /// How many there are.
    pub fn len(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn contains(&self, cpu: usize) -> bool {
        self.0.get(cpu / 64).is_some_and(|word| word >> (cpu % 64) & 1 == 1)
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    fn combine(self, other: Self, word: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|at| word(self.0[at], other.0[at])))
    }
}

impl BitAnd for CpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.combine(other, |a, b| a & b)
    }
}

impl BitOr for CpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.combine(other, |a, b| a | b)
    }
}

impl Sub for CpuSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, |a, b| a & !b)
    }
}

/// A number that is too large is left out.
impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::default();
        for cpu in cpus.into_iter().filter(|cpu| *cpu < Self::CAPACITY) {
            set.0[cpu / 64] |= 1 << (cpu % 64);
        }
        set
    }
}

/// The union.
impl FromIterator<CpuSet> for CpuSet {
    fn from_iter<I: IntoIterator<Item = CpuSet>>(sets: I) -> Self {
        sets.into_iter().fold(Self::default(), BitOr::bitor)
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.parse::<usize>().ok()?, last.parse().ok()?);
            (first <= last && last < Self::CAPACITY).then(|| Self::from_iter(first..=last))
        };
        let parts = text.trim().split_terminator(',');
        parts.map(range).collect::<Option<Self>>().ok_or_else(|| {
            format!("expected a list of CPUs below {}, such as \"0-3,8\"", Self::CAPACITY)
        })
    }
}

impl TryFrom<String> for CpuSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<CpuSet> for String {
    fn from(set: CpuSet) -> Self {
        set.to_string()
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = Vec::from_iter(self.iter());
        let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&Vec::from_iter(ranges).join(","))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_written_as_the_kernel_writes_it() {
        for text in ["", "5", "0-1", "0-3,8,62-65,1023"] {
            assert_eq!(format!("{text}\n").parse::<CpuSet>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_list_that_cannot_be_held_is_refused_and_not_cut_short() {
        for text in ["0-1024", "3-1", "0,,1", "max", "0-99999999999999999999"] {
            assert!(text.parse::<CpuSet>().is_err(), "{text}");
        }
    }
}
