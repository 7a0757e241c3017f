//! How much revocable work may be lost to probes that convict nobody.

use std::time::Duration;

use crate::model::Time;

/// The unit of debts: this many times the patience, or the signal's period if that is longer.
const UNIT_WAITS: f64 = 5.0;
/// In units: what an inquiry may cost, and as much again for each of its first relapses.
const PER_INQUIRY: f64 = 2.0;
const PAID_RELAPSES: u32 = 3;

/// How likely an inquiry is to find somebody. The unlikely ones leave a reserve for the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Prospect {
    /// The drop is shallow.
    Faint,
    /// It is to a level that has been shown to be a phase of the victim's own.
    Poor,
    Fair,
    /// A suspect is new, or has just changed.
    Good,
    /// Earlier probes point at a suspect.
    Strong,
}

/// A debt, in seconds for which all suspects were held.
pub(super) struct Budget {
    share: f64,
    patience: Duration,
    debt: f64,
    at: Time,
}

impl Budget {
    pub(super) fn new(share: f64, patience: Duration) -> Self {
        Self { share, patience, debt: 0.0, at: Time::default() }
    }

    fn debt(&self, now: Time) -> f64 {
        (self.debt - self.share * now.secs_since(self.at)).max(0.0)
    }

    pub(super) fn charge(&mut self, secs: f64, now: Time) {
        (self.debt, self.at) = (self.debt(now) + secs, now);
    }

    fn unit(&self, spacing: f64) -> f64 {
        UNIT_WAITS * spacing.max(self.patience.as_secs_f64()).max(1.0)
    }

    /// What one inquiry may cost. One that has made the harm come and go is worth finishing.
    pub(super) fn for_inquiry(&self, relapses: u32, spacing: f64) -> f64 {
        PER_INQUIRY * self.unit(spacing) * f64::from(1 + relapses.min(PAID_RELAPSES))
    }

    pub(super) fn allows(&self, prospect: Prospect, spacing: f64, now: Time) -> bool {
        let units = match prospect {
            Prospect::Faint => 0.0,
            Prospect::Poor => 0.4,
            Prospect::Fair => 2.0,
            Prospect::Good => 3.0,
            Prospect::Strong => 6.0,
        };
        self.debt(now) <= units * self.unit(spacing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlikely_inquiries_stop_first_and_time_pays_the_debt() {
        let mut budget = Budget::new(0.01, Duration::from_secs(2));
        budget.charge(25.0, 0.0.into());
        let allowed = |at: f64| {
            [Prospect::Poor, Prospect::Fair, Prospect::Good]
                .map(|prospect| budget.allows(prospect, 1.0, at.into()))
        };
        assert_eq!(allowed(0.0), [false, false, true]);
        assert_eq!(allowed(600.0), [false, true, true]);
        assert_eq!(allowed(2600.0), [true; 3]);
    }
}
