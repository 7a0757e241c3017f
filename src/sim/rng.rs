//! Seeded random numbers that are the same on every machine.

use rand::{Rng as _, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::config::scenario::{Quantity, Spread};

/// Each has streams of its own, so that what a policy does to one thing leaves the draws of the rest
/// as it is, and two policies meet the same world.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Jobs,
    Parameters,
    Noise,
    Node,
    Network,
    Crashes,
    Scheduler,
}

#[derive(Clone, Debug)]
pub(super) struct Rng(Pcg64Mcg);

impl Rng {
    pub(super) fn new(seed: u64, stream: Stream, index: u64) -> Self {
        let stir = |state: u64, part: u64| Pcg64Mcg::seed_from_u64(state).next_u64() ^ part;
        Self(Pcg64Mcg::seed_from_u64(stir(stir(seed, stream as u64), index)))
    }

    pub(super) fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub(super) fn source(&mut self) -> &mut Pcg64Mcg {
        &mut self.0
    }

    /// A stream that later draws of this one do not touch.
    pub(super) fn fork(&mut self) -> Self {
        Self(Pcg64Mcg::seed_from_u64(self.bits()))
    }

    pub(super) fn uniform(&mut self, least: f64, most: f64) -> f64 {
        least + (most - least) * ((self.bits() >> 11) as f64 / (1u64 << 53) as f64)
    }

    pub(super) fn draw(&mut self, spread: Spread<impl Quantity>) -> f64 {
        self.uniform(spread.0.amount(), spread.1.amount())
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.uniform(0.0, 1.0) < probability
    }

    /// The wait for something that happens once in `mean` at random.
    pub(super) fn wait(&mut self, mean: f64) -> f64 {
        -mean * libm::log(1.0 - self.uniform(0.0, 1.0))
    }

    /// Bell-shaped, with mean 0 and variance 1. A sum of four even parts costs one draw.
    pub(super) fn normal(&mut self) -> f64 {
        const SQRT_3: f64 = 1.732_050_807_568_877_2;
        let bits = self.bits();
        let sum: u32 = [0, 16, 32, 48].into_iter().map(|at| u32::from((bits >> at) as u16)).sum();
        (f64::from(sum) - 131_070.0) * (SQRT_3 / 65_536.0)
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, (self.bits() % (last as u64 + 1)) as usize);
        }
    }
}
