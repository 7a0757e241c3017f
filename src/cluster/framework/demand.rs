//! When to suppress offers, and when to revive them.

use std::time::Duration;

use crate::mesos::scheduler::Call;
use crate::model::Time;

/// How long what a framework had no use for stays away. A filter lets a larger offer through and a
/// change of need clears it, so this delays no work.
pub(super) const REFUSAL: Duration = Duration::from_secs(5);
/// Each revival costs the master an allocation, so a burst of them becomes one.
const BETWEEN_REVIVALS: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct OfferDemand {
    is_suppressed: bool,
    /// What was declined before may be of use now.
    wants_revival: bool,
    quiet_until: Option<Time>,
}

impl OfferDemand {
    /// A subscription ends suppression, but a master may keep the filters of the one before.
    pub(super) fn resubscribed() -> Self {
        Self { wants_revival: true, ..Self::default() }
    }

    pub(super) fn revive_soon(&mut self) {
        self.wants_revival = true;
    }

    /// The call that brings the master up to date, if one is due.
    pub(super) fn update(&mut self, now: Time, has_work: bool) -> Option<Call> {
        if !has_work {
            self.wants_revival = false;
            let was_suppressed = std::mem::replace(&mut self.is_suppressed, true);
            return (!was_suppressed).then_some(Call::Suppress(None));
        }
        self.wants_revival |= self.is_suppressed;
        if !self.wants_revival || self.quiet_until.is_some_and(|until| now < until) {
            return None;
        }
        *self = Self { quiet_until: Some(now + BETWEEN_REVIVALS), ..Self::default() };
        Some(Call::Revive(None))
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.quiet_until.filter(|_| self.wants_revival)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::framework::testing::at;

    #[test]
    fn a_burst_of_changes_is_one_later_revival() {
        let mut demand = OfferDemand::default();
        assert_eq!(demand.update(at(0.0), false), Some(Call::Suppress(None)));
        assert_eq!(demand.update(at(0.0), false), None);
        assert_eq!(demand.update(at(1.0), true), Some(Call::Revive(None)));
        for now in [1.1, 1.2] {
            demand.revive_soon();
            assert_eq!(demand.update(at(now), true), None);
        }
        assert_eq!(demand.next_deadline(), Some(at(1.25)));
        assert_eq!(demand.update(at(1.25), true), Some(Call::Revive(None)));
        assert_eq!(demand.next_deadline(), None);
    }
}
