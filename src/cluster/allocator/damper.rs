//! Steadies an agent's revocable total, because each change to it rescinds offers.

use std::collections::VecDeque;
use std::time::Duration;

use crate::mesos::Milli;
use crate::model::{Cpus, Time};

const STEP: Milli = Milli(100);
/// How long a rise must hold.
const HOLD: Duration = Duration::from_secs(2);
/// Sparse samples span the hold two at a time, and two high ones in a row are often chance.
const LEAST_SAMPLES: usize = 3;
/// Bounds the memory, however fast samples come.
const FINEST_SPACING: Duration = Duration::from_millis(10);
/// A rise must add two steps and a tenth of what is published, unless nothing is published.
const LEAST_RISE: Milli = Milli(2 * STEP.0);
const LEAST_RISE_DIVISOR: u64 = 10;
/// More than any machine has, and a valid scalar.
const MOST_CPUS: f64 = 1e6;

/// Publishes a fall at once, since offering slack that is gone does harm. A rise waits until it
/// has held, and counts only as the least value of that time.
#[derive(Debug, Default)]
pub(crate) struct Damper {
    published: Milli,
    /// The latest of the samples since the total was last no higher than what is published.
    rise: VecDeque<(Time, Milli)>,
}

impl Damper {
    /// Gives the new total if it should be published.
    pub(crate) fn update(&mut self, now: Time, total: Cpus) -> Option<Milli> {
        let total = round_down(total);
        if total <= self.published {
            self.rise.clear();
            return (total < self.published).then(|| self.publish(total));
        }
        self.remember(now, total);
        let (since, _) = *self.rise.front()?;
        let held = self.rise.iter().map(|(_, total)| *total).min()?;
        let least_rise = match self.published {
            Milli::ZERO => STEP,
            Milli(published) => LEAST_RISE.max(Milli(published / LEAST_RISE_DIVISOR)),
        };
        let has_held = now.since(since) >= HOLD && self.rise.len() >= LEAST_SAMPLES;
        (has_held && held - self.published >= least_rise).then(|| self.publish(held))
    }

    pub(crate) fn published(&self) -> Milli {
        self.published
    }

    fn remember(&mut self, now: Time, total: Milli) {
        if self.rise.back().is_some_and(|(last, _)| now < *last) {
            self.rise.clear();
        }
        match self.rise.back_mut() {
            Some((last, least)) if now.since(*last) < FINEST_SPACING => *least = total.min(*least),
            _ => self.rise.push_back((now, total)),
        }
        while self.rise.len() > LEAST_SAMPLES && now.since(self.rise[1].0) >= HOLD {
            self.rise.pop_front();
        }
    }

    /// The next rise starts afresh, so that a ramp is published once in each hold at most.
    fn publish(&mut self, total: Milli) -> Milli {
        self.rise.clear();
        self.published = total;
        total
    }
}

fn round_down(Cpus(cpus): Cpus) -> Milli {
    // Thousandths first, or 0.7 - 0.4 would count as 0.2. The cast makes NaN zero.
    let thousandths = (cpus.clamp(0.0, MOST_CPUS) * 1000.0).round() as u64;
    Milli(thousandths - thousandths % STEP.0)
}
