//! What a service's IPC does with no neighbour at all.

use fastrand::Rng;

/// The length of a run, in beats. A beat is a second, or one value if those are further apart.
pub(crate) const BEATS: usize = 900;

#[derive(Clone, Copy)]
pub(crate) enum Victim<'a> {
    /// Noise with this coefficient of variation in each value.
    Steady(f64),
    /// One value in twenty is 30 to 70% low.
    Spiky,
    /// It is that low for 2 to 4 beats, every 3 to 30.
    Dipping,
    /// Every other phase is 30 to 70% lower. Phases last from and to so many beats.
    Phases(usize, usize),
    /// The same, like clockwork. Each of its two phases has one length in this range.
    Periodic(usize, usize),
    /// Measured series, a value a beat, each played forwards and backwards until the run is over.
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
    /// A run with `per_beat` values in each beat.
    pub(crate) fn series(self, per_beat: usize, rng: &mut Rng) -> Vec<f64> {
        let (mut levels, mut noise, length) = (Vec::new(), 0.05, BEATS * per_beat);
        let span = |least: usize, most: usize, rng: &mut Rng| {
            rng.usize(least * per_beat..=most * per_beat)
        };
        match self {
            Victim::Steady(variation) => (levels, noise) = (vec![1.0; length], variation),
            Victim::Spiky => {
                levels.resize_with(length, || if rng.f64() < 0.05 { depth(rng) } else { 1.0 });
            }
            Victim::Dipping => {
                while levels.len() < length {
                    levels.resize(levels.len() + span(3, 30, rng), 1.0);
                    levels.resize(levels.len() + span(2, 4, rng), depth(rng));
                }
            }
            Victim::Phases(least, most) => {
                while levels.len() < length {
                    for level in [1.0, depth(rng)] {
                        levels.resize(levels.len() + span(least, most, rng), level);
                    }
                }
            }
            Victim::Periodic(least, most) => {
                let (high, low, level) =
                    (span(least, most, rng), span(least, most, rng), depth(rng));
                let at = |index| if index % (high + low) < high { 1.0 } else { level };
                levels.extend((0..length).map(at));
            }
            Victim::Real(all) => {
                let series = &all[rng.usize(..all.len())];
                let played = series.iter().chain(series.iter().rev()).cycle();
                let mean = series.iter().sum::<f64>() / series.len() as f64;
                let beats = played.skip(rng.usize(..series.len())).take(BEATS);
                levels.extend(beats.flat_map(|value| std::iter::repeat_n(value / mean, per_beat)));
                if per_beat == 1 {
                    return levels;
                }
            }
        }
        levels[..length].iter().map(|level| level * (1.0 + noise * bell(rng)).max(0.05)).collect()
    }
}
