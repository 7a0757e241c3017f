//! The one sequential test: what the pairs so far say of how much some jobs slow one victim.
//!
//! It is a posterior on a grid, so it may be looked at after every pair. The size of an effect is
//! the logarithm of the victim's speed alone over its speed beside the jobs.

use std::sync::LazyLock;

use super::exposure::{LAG_PRIOR, LAGS};
use super::pair::Observation;

/// Cell 0 is no effect at all. Cell n is `SMALLEST` · e^(`STEP` · (n − 1)), up to a loss of 99%.
const SIZES: usize = 70;
const SMALLEST: f64 = 0.005;
const STEP: f64 = 0.1;
/// How much an effect varies from pair to pair, as a share of itself.
const VARIATION: f64 = 0.2;

/// How harm depends on a limit. At a share of its demand, a job does that share of its harm raised to
/// a power: a cache is spoilt by the first part of a job's work, and a bus is filled by the last.
struct Curve {
    power: f64,
    /// The chance that it does no harm in any one pair, because its harm comes in bouts.
    resting: f64,
    prior: f64,
}

const fn curve(power: f64, resting: f64, prior: f64) -> Curve {
    Curve { power, resting, prior }
}

#[rustfmt::skip]
const CURVES: [Curve; 12] = [
    curve(0.55, 0.03, 0.05), curve(0.65, 0.03, 0.09), curve(0.75, 0.03, 0.12), curve(0.85, 0.03, 0.13),
    curve(0.95, 0.03, 0.13), curve(1.02, 0.03, 0.12), curve(1.1, 0.03, 0.11), curve(1.2, 0.03, 0.06),
    curve(1.45, 0.03, 0.03), curve(0.7, 0.6, 0.05), curve(0.9, 0.6, 0.06), curve(1.1, 0.6, 0.05),
];
const STRAIGHT: [Curve; 1] = [curve(1.0, 0.0, 1.0)];

type Row = [f64; SIZES];

static SIZE: LazyLock<Row> = LazyLock::new(|| {
    std::array::from_fn(|cell| {
        f64::from(cell > 0) * SMALLEST * libm::exp(STEP * (cell as f64 - 1.0))
    })
});

/// The size of the effect that costs this share of speed.
pub(super) fn size_of(loss: f64) -> f64 {
    -libm::log1p(-loss.min(0.999))
}

pub(super) fn loss_of(size: f64) -> f64 {
    -libm::expm1(-size)
}

/// A belief about a size before any pair.
#[derive(Clone, Copy)]
pub(super) struct Prior(Row);

impl Prior {
    /// Often none, and otherwise any order of magnitude, though few effects halve a speed.
    pub(super) fn open() -> Self {
        Self::between(0.0, f64::INFINITY).or_none(0.35)
    }

    pub(super) fn between(least: f64, most: f64) -> Self {
        let (least, most) = (least.min(SIZE[SIZES - 2]), most.max(1.2 * least).max(SMALLEST));
        let weight = |size: f64| {
            f64::from(size > 0.0 && (least..=most).contains(&size)) / (1.0 + 2.0 * size * size)
        };
        let weights = SIZE.map(weight);
        let total: f64 = weights.iter().sum();
        Self(weights.map(|weight| weight / total))
    }

    pub(super) fn or_none(self, chance: f64) -> Self {
        let mut weights = self.0.map(|weight| weight * (1.0 - chance));
        weights[0] += chance;
        Self(weights)
    }
}

/// The chance of each size, for each curve and each lag.
#[derive(Clone)]
pub(super) struct Effect {
    rows: Vec<Row>,
    curves: &'static [Curve],
}

impl Effect {
    /// Unless it `may_lag`, the harm comes and goes at once.
    pub(super) fn new(prior: Prior, may_lag: bool) -> Self {
        let chances = &LAG_PRIOR[..if may_lag { LAGS } else { 1 }];
        let rows = chances.iter().map(|chance| prior.0.map(|weight| weight * chance)).collect();
        Self { rows, curves: &STRAIGHT }.normalised()
    }

    fn lags(&self) -> usize {
        self.rows.len() / self.curves.len()
    }

    fn normalised(mut self) -> Self {
        self.normalise();
        self
    }

    fn normalise(&mut self) {
        let total: f64 = self.rows.as_flattened().iter().sum();
        // Nothing becomes impossible, or too small to compute with.
        self.rows.as_flattened_mut().iter_mut().for_each(|it| *it = (*it / total).max(1e-30));
    }

    /// The same, for jobs that will be measured under a limit too.
    pub(super) fn with_curves(&self) -> Self {
        let scaled = |chance: f64| self.rows.iter().map(move |row| row.map(|it| it * chance));
        Self { rows: CURVES.iter().flat_map(|it| scaled(it.prior)).collect(), curves: &CURVES }
    }

    /// What to expect of some of these jobs: with this `chance` much of the whole, and otherwise nothing.
    pub(super) fn of_part(&self, chance: f64) -> Self {
        let spread = |row: &Row| -> Row {
            // From 0.67 to 1.35 times the whole. Less would shrink a lone antagonist with each split.
            let wholes = |cell: usize| &row[cell.saturating_sub(3).max(1)..(cell + 5).min(SIZES)];
            std::array::from_fn(|cell| f64::from(cell > 0) * wholes(cell).iter().sum::<f64>())
        };
        let mut part = Self { rows: self.rows.iter().map(spread).collect(), ..*self }.normalised();
        part.mix(0.1, Prior::between(0.0, f64::INFINITY));
        part.mix(1.0 - chance, Prior::open().or_none(1.0));
        part
    }

    /// With this chance the effect has been replaced by one from `prior`.
    pub(super) fn mix(&mut self, chance: f64, prior: Prior) {
        let lags = self.lags();
        for (index, row) in self.rows.iter_mut().enumerate() {
            let of_lag = if lags > 1 { LAG_PRIOR[index % lags] } else { 1.0 };
            let of_curve = self.curves[index / lags].prior;
            for (weight, fresh) in row.iter_mut().zip(prior.0) {
                *weight += chance * (of_lag * of_curve * fresh - *weight);
            }
        }
    }

    /// Lets `lifetimes` of an effect pass, in each of which it drifts by a third, and is likely to
    /// have been replaced by another.
    pub(super) fn age(&mut self, lifetimes: f64) {
        let moves = (5.0 * lifetimes).min(0.25);
        for row in &mut self.rows {
            let before = *row;
            for cell in 1..SIZES - 1 {
                let flow = moves * (before[cell] - before[cell + 1]);
                (row[cell], row[cell + 1]) = (row[cell] - flow, row[cell + 1] + flow);
            }
        }
        self.mix(-libm::expm1(-lifetimes), Prior::open());
    }

    /// Takes a pair. With the chance `is_resting`, jobs that do harm do none in any one pair.
    pub(super) fn update(&mut self, pair: &Observation, is_resting: f64) {
        let (lags, of_none) = (self.lags(), pair.noise.density(pair.difference, 0.0));
        for (rows, curve) in self.rows.chunks_mut(lags).zip(self.curves) {
            let is_resting = is_resting.max(curve.resting);
            for (row, contrast) in rows.iter_mut().zip(pair.contrasts(curve.power)) {
                for (weight, size) in row.iter_mut().zip(*SIZE) {
                    let expected = size * contrast;
                    let density =
                        pair.noise.density(pair.difference - expected, VARIATION * expected);
                    *weight *= (1.0 - is_resting) * density + is_resting * of_none;
                }
            }
        }
        self.normalise();
    }

    /// For each lag, the chance of an effect above `least`, and the typical size of such an effect.
    pub(super) fn by_lag(&self, least: f64) -> [(f64, f64); LAGS] {
        let first = SIZE.partition_point(|it| *it < least).clamp(1, SIZES - 1);
        let mut sums = [(0.0, 0.0); LAGS];
        for (index, row) in self.rows.iter().enumerate() {
            let (chance, cells) = &mut sums[index % self.lags()];
            for (cell, weight) in row.iter().enumerate().skip(first) {
                (*chance, *cells) = (*chance + weight, *cells + weight * cell as f64);
            }
        }
        sums.map(|(chance, cells)| {
            (chance, SIZE[((cells / chance).round() as usize).min(SIZES - 1)])
        })
    }

    pub(super) fn distribution(&self) -> Distribution {
        let cumulative = |(rows, curve): (&[Row], &Curve)| {
            let mut sum = 0.0;
            let add = |cell| {
                sum += rows.iter().map(|row: &Row| row[cell]).sum::<f64>();
                sum
            };
            (curve.power, std::array::from_fn(add))
        };
        Distribution(self.rows.chunks(self.lags()).zip(self.curves).map(cumulative).collect())
    }

    pub(super) fn median(&self) -> f64 {
        self.distribution().quantile(0.5, 1.0)
    }

    /// The chance that the jobs, left free, have an effect above `size`.
    pub(super) fn above(&self, size: f64) -> f64 {
        1.0 - self.distribution().at_most(size, 1.0)
    }
}

/// For each curve, the chance of a size up to each cell's.
pub(super) struct Distribution(Vec<(f64, Row)>);

/// The greatest number between two positive ones that `fits`, or the lesser of them.
fn greatest(mut low: f64, mut high: f64, fits: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..12 {
        let middle = (low * high).sqrt();
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    low
}

impl Distribution {
    /// The chance that the jobs have an effect of at most `size` with this `share` of their demand.
    fn at_most(&self, size: f64, share: f64) -> f64 {
        let (size, share) = (libm::log(size / SMALLEST), libm::log(share.max(1e-9)));
        let within = |(curve, sums): &(f64, Row)| {
            // A cell's chance is spread evenly over its width.
            let place = ((size - curve * share) / STEP + 0.5).clamp(0.0, (SIZES - 1) as f64);
            let cell = (place as usize).min(SIZES - 2);
            sums[cell] + (place - cell as f64) * (sums[cell + 1] - sums[cell])
        };
        self.0.iter().map(within).sum()
    }

    /// The size that their effect is below with this `chance`, at this `share` of their demand.
    pub(super) fn quantile(&self, chance: f64, share: f64) -> f64 {
        const LEAST: f64 = 1e-4;
        let size = greatest(LEAST, SIZE[SIZES - 1], |size| self.at_most(size, share) < chance);
        if size > LEAST { size } else { 0.0 }
    }

    /// The greatest share of their demand that keeps their effect within `size`, with this `chance`.
    pub(super) fn share_within(&self, size: f64, chance: f64) -> f64 {
        let fits = |share| self.at_most(size, share) >= chance;
        if fits(1.0) { 1.0 } else { greatest(1e-4, 1.0, fits) }
    }
}
