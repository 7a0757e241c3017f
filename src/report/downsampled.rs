//! A list that stays short by keeping an even spread of what it is offered.

pub(super) struct Downsampled<T> {
    pub(super) kept: Vec<T>,
    room: usize,
    offered: u64,
    /// One in this many is kept.
    stride: u64,
}

impl<T> Downsampled<T> {
    pub(super) fn new(room: usize) -> Self {
        Self { kept: Vec::new(), room, offered: 0, stride: 1 }
    }

    /// Returns whether the item was made.
    pub(super) fn offer(&mut self, make: impl FnOnce() -> T) -> bool {
        let is_due = self.offered.is_multiple_of(self.stride);
        self.offered += 1;
        if is_due {
            self.kept.push(make());
            self.shrink_to(self.room);
        }
        is_due
    }

    pub(super) fn shrink_to(&mut self, room: usize) {
        while self.kept.len() > room.max(1) {
            self.kept = self.kept.drain(..).step_by(2).collect();
            self.stride *= 2;
        }
    }

    /// What was left out, if anything, in a sentence about `things`.
    pub(super) fn omission(&self, things: &str) -> Option<String> {
        let (kept, offered, stride) = (self.kept.len(), self.offered, self.stride);
        (stride > 1).then(|| format!("Of {offered} {things}, {kept} are listed: one in {stride}."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_is_spread_over_the_whole() {
        let mut list = Downsampled::new(4);
        for number in 0..30 {
            list.offer(|| number);
        }
        assert_eq!(list.kept, [0, 8, 16, 24]);
        assert_eq!(list.omission("kills").unwrap(), "Of 30 kills, 4 are listed: one in 8.");
    }
}
