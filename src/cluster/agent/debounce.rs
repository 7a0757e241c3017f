//! Steadies an agent's revocable total, because each change to it rescinds offers.

use std::collections::VecDeque;
use std::time::Duration;

use crate::mesos::Milli;
use crate::model::{Cpus, Time};

const STEP: Milli = Milli(100);
/// How long a rise must hold.
const HOLD: Duration = Duration::from_secs(2);
/// Sparse samples span the hold two at a time, and two high ones in a row are often chance.
const LEAST_SAMPLES: usize = 3;
/// Bounds the memory, however fast samples come.
const FINEST_SPACING: Duration = Duration::from_millis(10);
/// A rise must add two steps and a tenth of what is published, unless nothing is published.
const LEAST_RISE: Milli = Milli(2 * STEP.0);
const LEAST_RISE_DIVISOR: u64 = 10;
/// More than any machine has, and a valid scalar.
const MOST_CPUS: f64 = 1e6;

/// Publishes a fall at once, since offering slack that is gone does harm. A rise waits until it
/// has held, and counts only as the least value of that time.
#[derive(Debug, Default)]
pub(super) struct Debouncer {
    published: Milli,
    /// The latest of the samples since the total was last no higher than what is published.
    rise: VecDeque<(Time, Milli)>,
}

impl Debouncer {
    /// Gives the new total if it should be published.
    pub(super) fn update(&mut self, now: Time, total: Cpus) -> Option<Milli> {
        let total = round_down(total);
        if total <= self.published {
            self.rise.clear();
            return (total < self.published).then(|| self.publish(total));
        }
        self.remember(now, total);
        let (since, _) = *self.rise.front()?;
        let held = self.rise.iter().map(|(_, total)| *total).min()?;
        let least_rise = match self.published {
            Milli::ZERO => STEP,
            Milli(published) => LEAST_RISE.max(Milli(published / LEAST_RISE_DIVISOR)),
        };
        let has_held = now.since(since) >= HOLD && self.rise.len() >= LEAST_SAMPLES;
        (has_held && held - self.published >= least_rise).then(|| self.publish(held))
    }

    pub(super) fn published(&self) -> Milli {
        self.published
    }

    fn remember(&mut self, now: Time, total: Milli) {
        if self.rise.back().is_some_and(|(last, _)| now < *last) {
            self.rise.clear();
        }
        match self.rise.back_mut() {
            Some((last, least)) if now.since(*last) < FINEST_SPACING => *least = total.min(*least),
            _ => self.rise.push_back((now, total)),
        }
        while self.rise.len() > LEAST_SAMPLES && now.since(self.rise[1].0) >= HOLD {
            self.rise.pop_front();
        }
    }

    /// The next rise starts afresh, so that a ramp is published once in each hold at most.
    fn publish(&mut self, total: Milli) -> Milli {
        self.rise.clear();
        self.published = total;
        total
    }
}

fn round_down(Cpus(cpus): Cpus) -> Milli {
    // Thousandths first, or 0.7 - 0.4 would count as 0.2. The cast makes NaN zero.
    let thousandths = (cpus.clamp(0.0, MOST_CPUS) * 1000.0).round() as u64;
    Milli(thousandths - thousandths % STEP.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each publication came, and its CPUs.
    fn published(
        debouncer: &mut Debouncer,
        period: f64,
        totals: impl IntoIterator<Item = f64>,
    ) -> Vec<(f64, f64)> {
        let updates = totals.into_iter().enumerate().filter_map(|(index, total)| {
            let now = Time::from_secs(index as f64 * period);
            Some((now.as_secs(), debouncer.update(now, Cpus(total))?.as_f64()))
        });
        updates.collect()
    }

    fn at(thousandths: u64) -> Debouncer {
        Debouncer { published: Milli(thousandths), ..Debouncer::default() }
    }

    #[test]
    fn a_fall_is_published_at_once_and_rounded_down() {
        let mut debouncer = at(2000);
        let falls = published(&mut debouncer, 1.0, [2.09, 1.99, 1.9, 0.7 - 0.4]);
        assert_eq!((falls, debouncer.published()), (vec![(1.0, 1.9), (3.0, 0.3)], Milli(300)));
    }

    #[test]
    fn a_rise_waits_two_seconds_and_counts_as_its_least() {
        assert_eq!(published(&mut at(0), 0.04, [1.55; 200]), [(2.0, 1.5)]);
        assert_eq!(published(&mut at(1000), 0.5, [4.0, 3.0, 2.0, 4.0, 4.0]), [(2.0, 2.0)]);
    }

    #[test]
    fn a_dip_starts_the_wait_again() {
        let totals = [3.0, 3.0, 1.0, 3.0, 3.0, 3.0];
        assert_eq!(published(&mut at(1000), 1.0, totals), [(5.0, 3.0)]);
    }

    #[test]
    fn a_small_rise_is_not_worth_a_rescind_unless_nothing_is_offered() {
        let cases = [(500, 0.6, 0), (500, 0.7, 1), (8000, 8.7, 0), (8000, 8.8, 1), (0, 0.1, 1)];
        for (from, to, changes) in cases {
            assert_eq!(published(&mut at(from), 1.0, [to; 60]).len(), changes, "{from} to {to}");
        }
    }

    #[test]
    fn sparse_samples_must_agree_three_times() {
        let totals = [3.0, 3.0, 1.0, 3.0, 2.0, 3.0];
        assert_eq!(published(&mut at(1000), 60.0, totals), [(300.0, 2.0)]);
    }

    #[test]
    fn jitter_settles_at_the_floor_of_its_band_and_stays_silent() {
        for (period, width) in [(0.04, 1.0), (0.25, 0.5), (1.0, 0.4), (60.0, 0.4)] {
            let (mut debouncer, mut random) = (at(0), fastrand::Rng::with_seed(1));
            let jitter = (0..5000).map(|_| 4.0 + width * random.f64());
            let changes = published(&mut debouncer, period, jitter);
            assert_eq!(debouncer.published(), Milli(4000), "every {period} s");
            assert!(changes.iter().all(|(at, _)| *at < 200.0 * period), "{period}: {changes:?}");
        }
    }

    #[test]
    fn nonsense_is_zero_and_infinity_is_a_valid_scalar() {
        for nonsense in [f64::NAN, -1.0, f64::NEG_INFINITY] {
            assert_eq!(published(&mut at(1000), 1.0, [nonsense; 9]), [(0.0, 0.0)]);
        }
        assert_eq!(published(&mut at(0), 1.0, [f64::INFINITY; 9]), [(2.0, MOST_CPUS)]);
    }

    #[test]
    fn a_clock_that_steps_back_starts_the_wait_again() {
        let mut debouncer = at(0);
        assert_eq!(debouncer.update(Time::from_secs(9e9), Cpus(1.0)), None);
        assert_eq!(published(&mut debouncer, 1.0, [1.0; 3]), [(2.0, 1.0)]);
    }

    #[test]
    fn memory_is_bounded_however_fast_samples_come() {
        let mut debouncer = at(8000);
        assert_eq!(published(&mut debouncer, 0.0001, std::iter::repeat_n(8.1, 50_000)), []);
        assert!(debouncer.rise.len() <= 202, "{}", debouncer.rise.len());
    }
}
