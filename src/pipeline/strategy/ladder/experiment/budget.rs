//! How much revocable work may be lost to probes that convict nobody.

use crate::model::Time;

/// The most that may be owed: so many seconds, or so many values of a slower signal.
const MOST_SECS: f64 = 30.0;
const MOST_VALUES: f64 = 15.0;
const FAIR_REACH: f64 = 2.0 / 3.0;
const MOST_OVERDRAFT: f64 = 4.0;

fn most(spacing: f64) -> f64 {
    MOST_SECS.max(MOST_VALUES * spacing)
}

/// How likely an inquiry is to find somebody. The unlikely ones leave a reserve for the others.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Prospect {
    /// The drop is shallow, or to a level that has been shown to be a phase of the victim's own.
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
    debt: f64,
    at: Time,
}

impl Budget {
    pub(super) fn new(share: f64) -> Self {
        Self { share, debt: 0.0, at: Time::default() }
    }

    fn debt(&self, now: Time) -> f64 {
        (self.debt - self.share * now.secs_since(self.at)).max(0.0)
    }

    pub(super) fn charge(&mut self, secs: f64, now: Time) {
        (self.debt, self.at) = (self.debt(now) + secs, now);
    }

    /// What one inquiry may cost. One that has made the harm come and go is worth finishing.
    pub(super) fn for_inquiry(relapses: u32, spacing: f64) -> f64 {
        most(spacing) * f64::from(relapses.saturating_add(1)).min(MOST_OVERDRAFT) * FAIR_REACH
    }

    pub(super) fn allows(&self, prospect: Prospect, spacing: f64, now: Time) -> bool {
        let reach = match prospect {
            Prospect::Poor => 0.0,
            Prospect::Fair => FAIR_REACH,
            Prospect::Good => 1.0,
            Prospect::Strong => 2.0,
        };
        self.debt(now) <= reach * most(spacing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlikely_inquiries_stop_first_and_time_pays_the_debt() {
        let mut budget = Budget::new(0.01);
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
