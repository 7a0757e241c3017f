//! Notices when an executor's values stop coming.

use crate::model::NoticeKind;
use crate::pipeline::{Findings, Subject};

const LEAST_MISSES: u32 = 5;

/// Counts the reads that gave no value. A signal may well be slower than the samples, so a gap is
/// judged against the gap before it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MissingValues {
    missed: u32,
    /// Reads from one value to the next; 0 until two have been seen.
    spacing: u32,
    seen: bool,
}

impl MissingValues {
    /// Passes `value` through, and says so once when a gap has grown too long.
    #[inline]
    pub(super) fn check(
        &mut self,
        value: Option<f64>,
        subject: Subject,
        out: &mut Findings,
    ) -> Option<f64> {
        self.missed = self.missed.saturating_add(1);
        if value.is_some() {
            self.spacing = if self.seen { self.missed } else { 0 };
            (self.seen, self.missed) = (true, 0);
        } else if self.spacing > 0 && self.missed == self.spacing.saturating_mul(LEAST_MISSES) {
            let text =
                format_args!("not watched: its last {} reads gave no usable value", self.missed);
            out.notice(NoticeKind::BlindSpot, subject, text);
        }
        value
    }
}
