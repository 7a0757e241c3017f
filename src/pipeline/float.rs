//! `f64::max` and `min` for per-executor loops. These are one instruction where those are six, since
//! only the first argument may be NaN.

#[inline]
pub(super) fn larger(value: f64, bound: f64) -> f64 {
    if value > bound { value } else { bound }
}

#[inline]
pub(super) fn smaller(value: f64, bound: f64) -> f64 {
    if value < bound { value } else { bound }
}
