//! The values of one signal of one production executor.

use std::collections::VecDeque;

use super::noise::{LEAST_VALUES, Noise};
use crate::model::Time;
use crate::pipeline::indicator::{Indicator, Kind};

/// The undisturbed values that are kept.
const HISTORY: usize = 256;
/// The time constant of the present level, in values.
const RECENT_VALUES: f64 = 10.0;
/// A signal has stopped when it has missed this many values, and been silent for this many seconds.
const MISSED_VALUES: f64 = 4.0;
const SHORTEST_SILENCE: f64 = 1.0;

/// One value, and the time that it describes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Value {
    pub(super) value: f64,
    pub(super) end: Time,
    pub(super) secs: f64,
}

/// What the experiment is doing to production.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Calm,
    /// Between pairs, or just after one.
    Disturbed,
    Pair,
}

pub(super) struct Series {
    /// Values and their seconds, from calm times.
    history: VecDeque<(f32, f32)>,
    /// Those of the present pair.
    pub(super) paired: Vec<Value>,
    /// When the last value came.
    pub(super) last: Time,
    /// The seconds between values: lately, and in the last pair, when a live source reads more often.
    spacing: f64,
    paired_spacing: Option<f64>,
    /// How long a value is kept back before it comes.
    pub(super) lateness: f64,
    /// The mean of the latest calm values.
    pub(super) recent: Option<f64>,
    refresh: Refresh,
}

/// A figure may be read more often than its application works it out, and a repeat is then no news.
#[derive(Default)]
struct Refresh {
    read: Time,
    changed: Option<(f64, Time)>,
    /// The seconds between its latest changes.
    gaps: [f64; 4],
}

impl Refresh {
    /// The seconds for which a repeat is stale.
    fn note(&mut self, value: f64, now: Time) -> f64 {
        let reading_gap = now.secs_since(std::mem::replace(&mut self.read, now));
        match self.changed {
            Some((last, _)) if last == value => {
                let [shortest, longest] =
                    [f64::min, f64::max].map(|pick| self.gaps.into_iter().fold(self.gaps[0], pick));
                // A figure that only happens to stay the same changes at no fixed rate.
                let is_regular =
                    longest <= shortest + 1.5 * reading_gap && shortest > 0.5 * reading_gap;
                return if is_regular && longest > 1.5 * reading_gap {
                    longest + reading_gap
                } else {
                    0.0
                };
            }
            Some((_, at)) => {
                self.gaps.rotate_left(1);
                self.gaps[3] = now.secs_since(at);
            }
            None => {}
        }
        self.changed = Some((value, now));
        0.0
    }
}

impl Series {
    pub(super) fn starting(now: Time) -> Self {
        Self {
            history: VecDeque::new(),
            paired: Vec::new(),
            last: now,
            spacing: 0.0,
            paired_spacing: None,
            lateness: 0.0,
            recent: None,
            refresh: Refresh::default(),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, value: f64, now: Time, phase: Phase, indicator: &Indicator) {
        let secs = now.secs_since(self.last);
        if secs == 0.0 {
            return;
        }
        if indicator.kind == Kind::Figure && secs < self.refresh.note(value, now) {
            return;
        }
        // One gap is not the new period.
        self.spacing = if self.spacing > 0.0 { secs.min(2.0 * self.spacing) } else { secs };
        self.last = now;
        match phase {
            Phase::Pair => {
                let end = Time::from_secs(now.as_secs() - self.lateness);
                self.paired.push(Value { value, end, secs });
            }
            Phase::Disturbed => {}
            Phase::Calm => {
                if self.history.len() == HISTORY {
                    self.history.pop_front();
                }
                // Only now, since an idle executor never has a calm value.
                self.history.reserve_exact(HISTORY - self.history.len());
                self.history.push_back((value.clamp(-1e30, 1e30) as f32, self.spacing as f32));
                let recent = self.recent.get_or_insert(value);
                *recent += (value - *recent) / RECENT_VALUES;
            }
        }
    }

    pub(super) fn end_pair(&mut self) {
        self.paired.sort_unstable_by(|a, b| a.secs.total_cmp(&b.secs));
        let median = self.paired.get(self.paired.len().saturating_sub(1) / 2);
        self.paired_spacing = median.map(|it| it.secs).or(self.paired_spacing);
        self.paired.clear();
    }

    /// The seconds between values to expect in a pair.
    pub(super) fn period(&self) -> f64 {
        self.paired_spacing.map_or(self.spacing, |paired| paired.min(self.spacing))
    }

    pub(super) fn is_flowing(&self, now: Time) -> bool {
        self.spacing > 0.0 && !self.is_overdue(now.secs_since(self.last))
    }

    pub(super) fn is_overdue(&self, silent_secs: f64) -> bool {
        silent_secs > (MISSED_VALUES * self.spacing).max(SHORTEST_SILENCE) + self.lateness
    }

    pub(super) fn knows_noise(&self) -> bool {
        self.history.len() >= LEAST_VALUES
    }

    pub(super) fn noise(&self, indicator: &Indicator, windows: (f64, f64)) -> Noise {
        let history = self.history.iter().map(|&(value, secs)| (value.into(), secs.into()));
        Noise::fit(history, indicator, windows)
    }
}
