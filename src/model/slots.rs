//! Handing out slots.

use std::collections::BTreeSet;

use super::Slot;

/// Gives each arrival the lowest free slot, which keeps a pipeline's columns short.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    freed: BTreeSet<Slot>,
    unused_from: u32,
}

impl Slots {
    /// `None` when every slot is taken.
    pub(crate) fn take(&mut self) -> Option<Slot> {
        self.freed.pop_first().or_else(|| {
            let slot = Slot(u16::try_from(self.unused_from).ok()?);
            self.unused_from += 1;
            Some(slot)
        })
    }

    pub(crate) fn give_back(&mut self, slot: Slot) {
        self.freed.insert(slot);
    }
}
