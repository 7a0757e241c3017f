//! The window and cooldown that Serenity's early detectors share.

use std::collections::VecDeque;

use crate::pipeline::{Count, Window};

pub(super) struct Lookback {
    values: VecDeque<f64>,
    size: usize,
    cooldown: u32,
    silent_for: u32,
}

impl Lookback {
    pub(super) fn new(window: Window, cooldown: Count) -> Self {
        let size = window.0 as usize;
        Self { values: VecDeque::with_capacity(size), size, cooldown: cooldown.0, silent_for: 0 }
    }

    /// Appends `value`, and once the window is full takes out the oldest. The window holds `value`
    /// too, so that base is one sample younger than the window's size suggests.
    pub(super) fn base_for(&mut self, value: f64) -> Option<f64> {
        self.values.push_back(value);
        if self.values.len() < self.size { None } else { self.values.pop_front() }
    }

    /// Whether this sample falls in a cooldown, which it shortens by one.
    pub(super) fn is_silent(&mut self) -> bool {
        let silent = self.silent_for > 0;
        self.silent_for = self.silent_for.saturating_sub(1);
        silent
    }

    pub(super) fn start_cooldown(&mut self) {
        self.silent_for = self.cooldown;
    }

    /// Forgets the levels from before a change that is now accepted.
    pub(super) fn level_at(&mut self, value: f64) {
        self.values.iter_mut().for_each(|old| *old = value);
    }
}

/// The fraction of `base` that `value` has lost. A base that is not positive has nothing to lose.
#[inline]
pub(super) fn fraction_lost(base: f64, value: f64) -> Option<f64> {
    (base > 0.0).then(|| 1.0 - value / base)
}
