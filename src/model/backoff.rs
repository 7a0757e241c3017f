//! Waits that double up to a cap.

use std::time::Duration;

use rand::{Rng, RngExt};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// The wait that follows one of `previous`, which is zero before the first.
    pub(crate) fn after(self, previous: Duration) -> Duration {
        previous.saturating_mul(2).max(self.first).min(self.longest)
    }

    /// The wait after `earlier` setbacks in a row. It lies in the upper half of its step, so that
    /// those who failed together do not return together.
    pub(crate) fn wait(self, earlier: u32, random: &mut impl Rng) -> Duration {
        let step = self.first.saturating_mul(2_u32.saturating_pow(earlier)).min(self.longest);
        step.mul_f64(random.random_range(0.5..=1.0))
    }
}
