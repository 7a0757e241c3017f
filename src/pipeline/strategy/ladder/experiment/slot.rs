//! How long a slot should be. A short one understates harm that takes time to fade, and in a long one
//! the victim has more time to change by itself.

use super::effect::Effect;
use super::exposure::Lags;
use super::victims::Gauge;

/// The lengths that are considered, as multiples of the shortest.
const LENGTHS: [f64; 8] = [1.0, 1.5, 2.0, 3.0, 5.0, 8.0, 12.0, 20.0];
/// A longer slot must show this many times as much in a second.
const WORTHWHILE: f64 = 1.15;

/// The seconds of the slot that tells soonest whether jobs have an effect above `least`, where a pair
/// is to show this `share` of it.
pub(super) fn most_telling(
    gauge: &Gauge,
    effect: &Effect,
    lags: &Lags,
    least: f64,
    share: f64,
) -> f64 {
    let (period, shortest) = (gauge.series.period().max(1e-3), gauge.shortest_slot());
    let cases = effect.by_lag(least);
    let evidence_rate = |slot: f64| {
        let window = (slot / period / 2.0).round().max(1.0) * period;
        let noise = gauge.series.noise(&gauge.indicator, (window, slot));
        let evidence = |(&(chance, size), contrast): (&(f64, f64), f64)| {
            let [expected, none] = [0.0, share * size * contrast].map(|it| noise.density(it, 0.0));
            chance * libm::log(expected / none)
        };
        let sum: f64 = cases.iter().zip(lags.contrasts(slot, window)).map(evidence).sum();
        (1.0 - noise.jump_chance) * sum / slot
    };
    let longest = lags.longest_slot().max(shortest);
    let slots = LENGTHS.map(|times| (times * shortest / period).round() * period);
    let rated = slots
        .into_iter()
        .filter(|slot| *slot <= longest + period / 2.0)
        .map(|slot| (slot, evidence_rate(slot)));
    rated
        .reduce(|best, next| if next.1 > WORTHWHILE * best.1 { next } else { best })
        .map_or(shortest, |it| it.0)
}
