//! When requests are due. Fixed in advance, so that a slow server cannot thin its own load.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

pub(crate) const REQUESTS_PER_SECOND: f64 = 1000.0;

/// At a quarter of a core for the steady rate, the top of this is 70%.
const BURST_RATE: Range<f64> = 400.0..2800.0;
const BURST_SECONDS: Range<f64> = 0.2..3.0;
const GAP_SECONDS: Range<f64> = 0.1..2.0;

/// Poisson arrivals at the steady rate.
pub(crate) fn steady(rng: &mut Rng, length: Duration) -> Vec<Duration> {
    poisson(rng, REQUESTS_PER_SECOND, 0.0..length.as_secs_f64())
}

/// Bursts of Poisson arrivals, each at its own rate, with silence between them.
pub(crate) fn bursty(rng: &mut Rng, length: Duration) -> Vec<Duration> {
    let (mut arrivals, mut start) = (Vec::new(), 0.0);
    while start < length.as_secs_f64() {
        let end = length.as_secs_f64().min(start + uniform(rng, BURST_SECONDS));
        let rate = uniform(rng, BURST_RATE);
        arrivals.extend(poisson(rng, rate, start..end));
        start = end + uniform(rng, GAP_SECONDS);
    }
    arrivals
}

fn poisson(rng: &mut Rng, rate: f64, seconds: Range<f64>) -> Vec<Duration> {
    let next = |last: &f64| Some(last - (1.0 - rng.f64()).ln() / rate);
    std::iter::successors(Some(seconds.start), next)
        .take_while(|&time| time < seconds.end)
        .map(Duration::from_secs_f64)
        .collect()
}

fn uniform(rng: &mut Rng, range: Range<f64>) -> f64 {
    range.start + rng.f64() * (range.end - range.start)
}
