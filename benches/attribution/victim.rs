//! What a service's IPC does with no neighbour at all.

use fastrand::Rng;

/// Values in one run.
pub(crate) const LENGTH: usize = 900;

#[derive(Clone, Copy)]
pub(crate) enum Victim<'a> {
    /// Noise with this coefficient of variation.
    Steady(f64),
    /// One value in twenty is 30 to 70% low.
    Spiky,
    /// It is that low for 2 to 4 values, every 3 to 30.
    Dipping,
    /// Every other phase is 30 to 70% lower. Phases last from and to so many values.
    Phases(usize, usize),
    /// The same, like clockwork, with a period of 4 to 24 values.
    Periodic,
    /// Measured series, each played forwards and backwards until the run is over.
    Real(&'a [Vec<f64>]),
}

/// About normal, with a standard deviation of 1.
fn bell(rng: &mut Rng) -> f64 {
    (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0
}

fn depth(rng: &mut Rng) -> f64 {
    0.3 + 0.4 * rng.f64()
}

impl Victim<'_> {
    pub(crate) fn series(self, rng: &mut Rng) -> Vec<f64> {
        let (mut levels, mut noise) = (Vec::new(), 0.05);
        match self {
            Victim::Steady(variation) => (levels, noise) = (vec![1.0; LENGTH], variation),
            Victim::Spiky => {
                levels.resize_with(LENGTH, || if rng.f64() < 0.05 { depth(rng) } else { 1.0 });
            }
            Victim::Dipping => {
                while levels.len() < LENGTH {
                    levels.resize(levels.len() + rng.usize(3..=30), 1.0);
                    levels.resize(levels.len() + rng.usize(2..=4), depth(rng));
                }
            }
            Victim::Phases(least, most) => {
                while levels.len() < LENGTH {
                    for level in [1.0, depth(rng)] {
                        levels.resize(levels.len() + rng.usize(least..=most), level);
                    }
                }
            }
            Victim::Periodic => {
                let (high, low, level) = (rng.usize(2..=12), rng.usize(2..=12), depth(rng));
                let at = |index| if index % (high + low) < high { 1.0 } else { level };
                levels.extend((0..LENGTH).map(at));
            }
            Victim::Real(all) => {
                let series = &all[rng.usize(..all.len())];
                let played = series.iter().chain(series.iter().rev()).cycle();
                let mean = series.iter().sum::<f64>() / series.len() as f64;
                let start = rng.usize(..series.len());
                return played.skip(start).take(LENGTH).map(|value| value / mean).collect();
            }
        }
        levels[..LENGTH].iter().map(|level| level * (1.0 + noise * bell(rng)).max(0.05)).collect()
    }
}
