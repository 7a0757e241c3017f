//! A change, from its onset until the signal is back.

use super::baseline::{Tolerance, square};
use super::{Deviation, Side};

/// The level of a change is a mean over about this many values.
const LEVEL_VALUES: f64 = 8.0;
/// A value this many standard deviations from that level starts the mean afresh.
const JUMP: f64 = 4.0;
/// The log-likelihood ratio for the baseline at which a change is over.
const PROOF_OF_RETURN: f64 = 3.0;
/// A change is also over once its level has sunk to this share of the allowance.
const HYSTERESIS: f64 = 0.75;

/// The log-likelihood ratio of one value, for a level `shifted` from the baseline against none.
pub(super) fn favours_shift(shifted: f64, value: f64) -> f64 {
    shifted * (value - shifted / 2.0)
}

/// A number of values, and the seconds that they stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub(super) values: f64,
    pub(super) seconds: f64,
}

impl Span {
    pub(super) fn extend(&mut self, seconds: f64) {
        (self.values, self.seconds) = (self.values + 1.0, self.seconds + seconds);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shift {
    pub(super) side: Side,
    /// Where the signal is now, and the values in that mean.
    pub(super) level: f64,
    pub(super) level_count: f64,
    pub(super) length: Span,
    /// The mean square distance of its values from the baseline.
    pub(super) mean_square: f64,
    evidence_of_return: f64,
}

impl Shift {
    /// A change whose first value was `first`.
    pub(super) fn new(side: Side, baseline: f64, first: f64) -> Self {
        Self {
            side,
            level: first,
            level_count: 1.0,
            length: Span { values: 1.0, seconds: 0.0 },
            mean_square: square(first - baseline),
            evidence_of_return: 0.0,
        }
    }

    /// Takes a value, and returns whether the signal is back. Half way back is not enough, since
    /// what is left may be a second neighbour's doing.
    pub(super) fn ends_with(&mut self, tolerance: &Tolerance, value: f64) -> bool {
        let Deviation { size, allowance } = tolerance.measure(value);
        let shifted = tolerance.measure(self.level).size;
        self.evidence_of_return = (self.evidence_of_return - favours_shift(shifted, size)).max(0.0);
        let sign = self.side.sign();
        let is_proven = self.evidence_of_return >= PROOF_OF_RETURN;
        sign * size < allowance && (is_proven || sign * shifted < HYSTERESIS * allowance)
    }

    /// Takes a value with which the change goes on.
    pub(super) fn extend(&mut self, tolerance: &Tolerance, baseline: f64, value: f64, secs: f64) {
        if (value - self.level).abs() > JUMP * tolerance.scale {
            (self.level_count, self.evidence_of_return) = (0.0, 0.0);
        }
        self.level_count = (self.level_count + 1.0).min(LEVEL_VALUES);
        self.level += (value - self.level) / self.level_count;
        self.length.extend(secs);
        self.mean_square += (square(value - baseline) - self.mean_square) / self.length.values;
    }
}
