//! The report in a real browser.

pub(crate) const CASES: &[crate::case::Case] = &[];
