//! Notices when an executor's values stop coming.

use crate::model::{NoticeKind, Time};
use crate::pipeline::{Findings, Subject};

const LEAST_MISSES: u32 = 5;

/// Counts the reads that gave no value. A signal may well be slower than the samples, so a gap is
/// judged against the gap before it: in reads, and in time, since reads come faster during an audit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MissingValues {
    missed: u32,
    /// Reads from one value to the next; 0 until two have been seen.
    spacing: u32,
    /// When the last value came, and the seconds since the one before.
    last: Option<(Time, f64)>,
    is_said: bool,
}

impl MissingValues {
    /// Passes `value` through, and says so once when a gap has grown too long.
    #[inline]
    pub(super) fn check(
        &mut self,
        value: Option<f64>,
        now: Time,
        subject: Subject,
        out: &mut Findings,
    ) -> Option<f64> {
        self.missed = self.missed.saturating_add(1);
        if value.is_some() {
            self.spacing = if self.last.is_some() { self.missed } else { 0 };
            self.last = Some((now, self.last.map_or(0.0, |(then, _)| now.secs_since(then))));
            (self.is_said, self.missed) = (false, 0);
        } else if self.spacing > 0
            && self.missed >= self.spacing.saturating_mul(LEAST_MISSES)
            && self.last.is_some_and(|(then, gap)| now.secs_since(then) >= 2.0 * gap)
            && !std::mem::replace(&mut self.is_said, true)
        {
            let text =
                format_args!("not watched: its last {} reads gave no usable value", self.missed);
            out.notice(NoticeKind::BlindSpot, subject, text);
        }
        value
    }
}
