//! Lines that wait to be written, in batches.

use std::collections::VecDeque;

use crate::model::Bytes;

/// A few thousand points.
const LARGEST_BATCH: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) lines: String,
    pub(super) points: u64,
}

#[derive(Default)]
pub(super) struct Backlog {
    batches: VecDeque<Batch>,
    size: usize,
}

impl Backlog {
    /// Returns how many points had to be dropped to stay within `limit`.
    pub(super) fn push(&mut self, line: &str, limit: Bytes) -> u64 {
        let limit = usize::try_from(limit.0).unwrap_or(usize::MAX);
        // Whole batches are dropped, so each is a small part of the limit.
        let largest = LARGEST_BATCH.min(limit / 4);
        match self.batches.back_mut() {
            Some(batch) if batch.lines.len() + line.len() <= largest => {
                batch.lines.push_str(line);
                batch.points += 1;
            }
            full => {
                full.into_iter().for_each(|batch| batch.lines.shrink_to_fit());
                self.batches.push_back(Batch { lines: line.into(), points: 1 });
            }
        }
        self.size += line.len();
        let mut lost = 0;
        while self.size > limit
            && let Some(oldest) = self.take_oldest()
        {
            lost += oldest.points;
        }
        lost
    }

    pub(super) fn take_oldest(&mut self) -> Option<Batch> {
        self.batches.pop_front().inspect(|batch| self.size -= batch.lines.len())
    }

    pub(super) fn put_back(&mut self, batch: Batch) {
        self.size += batch.lines.len();
        self.batches.push_front(batch);
    }
}
