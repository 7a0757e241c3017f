//! How much revocable work may be lost to pauses that convict nobody.

use crate::model::Time;

/// The debt that a certainty of harm is worth, in seconds and in the victim's shortest slots besides.
const MOST_SECS: f64 = 14.0;
const MOST_SLOTS: f64 = 25.0;
const CLASSES: usize = 6;

/// The seconds for which all jobs were paused, and that time has yet to pay off. Slow signals have
/// accounts of their own, or one of their long pauses would leave the fast ones without audits.
pub(super) struct Debt {
    share: f64,
    secs: [f64; CLASSES],
    at: Time,
}

/// Slots that are within a factor of about four share an account.
fn class_of(shortest_slot: f64) -> usize {
    (libm::log2(shortest_slot / 0.125) as usize / 2).min(CLASSES - 1)
}

/// The seconds of pause that a `suspicion` is worth.
pub(super) fn worth(suspicion: f64, shortest_slot: f64) -> f64 {
    suspicion * (MOST_SECS + MOST_SLOTS * shortest_slot)
}

impl Debt {
    /// `share` is that of the time which pauses may take in the long run.
    pub(super) fn new(share: f64) -> Self {
        Self { share, secs: [0.0; CLASSES], at: Time::default() }
    }

    fn owed(&self, now: Time) -> [f64; CLASSES] {
        let accounts = self.secs.iter().filter(|secs| **secs > 0.0).count().max(1);
        let paid = self.share * now.secs_since(self.at) / accounts as f64;
        self.secs.map(|secs| (secs - paid).max(0.0))
    }

    pub(super) fn charge(&mut self, secs: f64, shortest_slot: f64, now: Time) {
        (self.secs, self.at) = (self.owed(now), now);
        self.secs[class_of(shortest_slot)] += secs;
    }

    /// Pauses that have led to a conviction were worth their cost.
    pub(super) fn forgive(&mut self, shortest_slot: f64) {
        self.secs[class_of(shortest_slot)] = 0.0;
    }

    /// Whether this `suspicion` is worth more pauses. The likelier the harm, the deeper the debt.
    pub(super) fn allows(&self, suspicion: f64, shortest_slot: f64, now: Time) -> bool {
        worth(suspicion, shortest_slot) > self.owed(now)[class_of(shortest_slot)]
    }
}
