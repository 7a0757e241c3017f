//! The CPU use of some jobs as a victim feels it: harm takes time to come and to fade.

/// The time constants that are considered, as multiples of the ladder's `patience`.
pub(super) const LAGS: usize = 6;
const MULTIPLES: [f64; LAGS] = [0.0, 0.0625, 0.125, 0.25, 0.5, 1.0];
pub(super) const LAG_PRIOR: [f64; LAGS] = [0.12, 0.16, 0.25, 0.27, 0.15, 0.05];

/// The time constants in seconds.
#[derive(Clone, Copy)]
pub(super) struct Lags(pub(super) [f64; LAGS]);

/// Of a gap between a use and how it is felt: what is left after one step, and its mean meanwhile.
pub(super) struct Decay([(f64, f64); LAGS]);

impl Lags {
    pub(super) fn around(patience_secs: f64) -> Self {
        Self(MULTIPLES.map(|multiple| multiple * patience_secs))
    }

    pub(super) fn longest_slot(&self) -> f64 {
        2.0 * self.0[LAGS - 1]
    }

    /// The share of an effect that shows in the last `window` of two slots, on average over both orders.
    pub(super) fn contrasts(&self, slot: f64, window: f64) -> [f64; LAGS] {
        let (whole, late) = (self.over(slot), self.over(window));
        std::array::from_fn(|lag| {
            let ((left, _), (left_late, mean)) = (whole.0[lag], late.0[lag]);
            let unfelt = if left_late > 0.0 { mean * left / left_late } else { 0.0 };
            1.0 - unfelt * (1.5 - left / 2.0)
        })
    }

    pub(super) fn over(&self, secs: f64) -> Decay {
        Decay(self.0.map(|lag| match lag > 0.0 && secs > 0.0 {
            true => (libm::exp(-secs / lag), -libm::expm1(-secs / lag) * lag / secs),
            false => (0.0, 0.0),
        }))
    }
}

/// CPUs, under each lag. The first has none, and so is the use itself.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Exposure(pub(super) [f64; LAGS]);

impl Exposure {
    /// Follows a use for one step, and gives the mean over that step.
    pub(super) fn follow(&mut self, used: f64, decay: &Decay) -> Self {
        Self(std::array::from_fn(|lag| {
            let (gap, (left, mean)) = (self.0[lag] - used, decay.0[lag]);
            // A gap that only ever shrinks would end among the subnormal numbers, which are slow.
            self.0[lag] = used + if gap.abs() > 1e-9 { gap * left } else { 0.0 };
            used + gap * mean
        }))
    }

    pub(super) fn plus(self, other: Self, times: f64) -> Self {
        Self(std::array::from_fn(|lag| self.0[lag] + times * other.0[lag]))
    }
}
