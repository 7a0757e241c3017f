//! How far apart the two slots of a pair are by chance, learnt from times in which nothing was paused.
//!
//! Most pairs differ by a small scatter. A few are spoilt by a spike or a change of phase, and the
//! chance of that bounds what one pair can prove.

use crate::pipeline::indicator::Indicator;

/// With fewer values than this, nothing is known of the noise.
pub(super) const LEAST_VALUES: usize = 12;
/// No signal is taken to be steadier than this, as a log ratio.
const LEAST_SCATTER: f64 = 0.002;
/// A difference of this many scatters is a jump.
const LEAST_JUMP: f64 = 4.0;
/// The size of a jump before any has been seen.
const USUAL_JUMP: f64 = 0.4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Noise {
    scatter: f64,
    jump: f64,
    pub(super) jump_chance: f64,
}

impl Noise {
    const UNKNOWN: Self = Self { scatter: 0.05, jump: USUAL_JUMP, jump_chance: 0.15 };

    /// `history` has values and the seconds that each stands for. A pair's windows are `window`
    /// seconds long, and their starts are `apart`.
    pub(super) fn fit(
        history: impl ExactSizeIterator<Item = (f64, f64)>,
        indicator: &Indicator,
        (window, apart): (f64, f64),
    ) -> Self {
        let count = history.len();
        if count < LEAST_VALUES {
            return Self::UNKNOWN;
        }
        let mut sums = vec![(0.0, 0.0)];
        sums.extend(history.scan((0.0, 0.0), |sum, (value, secs)| {
            *sum = (sum.0 + value * secs, sum.1 + secs);
            Some(*sum)
        }));
        let period = sums[count].1 / count as f64;
        let width = ((window / period).round() as usize).clamp(1, count / LEAST_VALUES);
        let gap = ((apart / period).round() as usize).clamp(width, count / 4);
        let differences = |width: usize, gap: usize| -> Vec<_> {
            let mean_from = |first: usize| {
                let ((from, began), (to, ended)) = (sums[first], sums[first + width]);
                (indicator.level((to - from) / (ended - began)), ended - began)
            };
            let difference = |first| {
                let ((before, early), (after, late)) = (mean_from(first), mean_from(first + gap));
                // A calm executor is read seldom, and a long value is steadier than a short one.
                (after - before).abs() * (early.min(late) / window).max(1.0).sqrt()
            };
            (0..=count - width - gap).step_by(width.div_ceil(2)).map(difference).collect()
        };
        let scatter_of = |sizes: &mut [f64]| {
            let middle = sizes.len() / 2;
            *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 / 0.711
        };
        let mut sizes = differences(width, gap);
        // Few long windows fit into the history, and by chance they may be closer than values allow.
        let least = scatter_of(&mut differences(1, 1)) / (width as f64).sqrt();
        // A short history may be steady by chance, and has seen too little to rule much out.
        let doubt = 1.0 + (LEAST_VALUES + 2 * width) as f64 / count as f64;
        let scatter = (doubt * scatter_of(&mut sizes).max(least)).max(LEAST_SCATTER);
        let pairs = (sums[count].1 / apart.max(period)).min((count / width) as f64);
        let jumps = sizes.iter().filter(|size| **size > LEAST_JUMP * scatter);
        let weight = pairs / sizes.len() as f64;
        let (seen, sum) = (weight * jumps.clone().count() as f64, weight * jumps.sum::<f64>());
        let jump = ((sum + USUAL_JUMP) / (seen + 1.0)).max(LEAST_JUMP * scatter);
        Self { scatter, jump, jump_chance: (seen + 1.0) / (pairs + 2.0) }
    }

    /// The density of a pair that is `error` off, where the effect itself varies by `spread`. Scatter
    /// and jumps are Student's t, with 7 and 3 degrees of freedom.
    #[inline]
    pub(super) fn density(&self, error: f64, spread: f64) -> f64 {
        let variance = self.scatter * self.scatter + spread * spread;
        let near = 1.0 + error * error / (7.0 * variance);
        let far = 1.0 + error * error / (3.0 * self.jump * self.jump);
        (1.0 - self.jump_chance) * 0.385 / (variance.sqrt() * near * near * near * near)
            + self.jump_chance * 0.368 / (self.jump * far * far)
    }
}
