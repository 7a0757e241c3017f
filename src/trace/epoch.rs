//! Times since the epoch, whose size shows their unit.

use std::ops::Range;

/// The years 2000 to 2100, in seconds since the epoch.
const THIS_CENTURY: Range<f64> = 946_684_800.0..4_102_444_800.0;
/// The year 5000, in seconds since the epoch.
pub(super) const END_OF_TIME: f64 = 1e11;

/// In seconds, if `number` is a time in this century in seconds or in one of their thousandths.
#[inline]
pub(super) fn seconds(number: f64) -> Option<f64> {
    let mut readings = [1.0, 1e3, 1e6, 1e9].into_iter().map(|per_second| number / per_second);
    readings.find(|seconds| THIS_CENTURY.contains(seconds))
}
