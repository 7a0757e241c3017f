//! How a program changes over time by itself: episodes, phases and noise.

use super::interference::MISSES_PER_SLOWDOWN;
use crate::config::scenario::Behaviour;
use crate::sim::rng::Rng;

/// Bouts of other behaviour. They follow the run's clock, as a load or an input does.
pub(super) struct Episodes {
    start: f64,
    ramp: f64,
    lasts: f64,
    pause: f64,
    rng: Rng,
}

impl Episodes {
    pub(super) fn new(behaviour: &Behaviour, start: f64, mut rng: Rng) -> Self {
        let ramp = rng.draw(behaviour.ramp);
        let [lasts, pause] = [behaviour.lasts, behaviour.pause]
            .map(|spread| spread.map_or(f64::INFINITY, |spread| rng.draw(spread)));
        Self { start, ramp, lasts, pause, rng }
    }

    /// From 0 outside an episode to 1 at its height. `now` never goes back.
    pub(super) fn intensity(&mut self, behaviour: &Behaviour, now: f64) -> f64 {
        loop {
            let end = self.start + 2.0 * self.ramp + self.lasts;
            if now < end + self.pause {
                let inside = (now - self.start).min(end - now);
                return if inside <= 0.0 { 0.0 } else { (inside / self.ramp).min(1.0) };
            }
            *self = Self::new(behaviour, end + self.pause, self.rng.clone());
        }
    }
}

/// Stretches at a program's full IPC, in turn with stretches below it.
pub(super) struct Phases {
    is_low: bool,
    until: f64,
    /// What its IPC and its misses for each instruction are multiplied by.
    pub(super) ipc: f64,
    pub(super) misses: f64,
    rng: Rng,
}

impl Phases {
    pub(super) fn new(behaviour: &Behaviour, mut rng: Rng) -> Self {
        let until = rng.draw(behaviour.phase_length);
        Self { is_low: false, until, ipc: 1.0, misses: 1.0, rng }
    }

    /// `age` is the time for which it has been let run.
    pub(super) fn advance(&mut self, behaviour: &Behaviour, age: f64) {
        while age >= self.until {
            self.is_low = !self.is_low;
            self.until += self.rng.draw(behaviour.phase_length);
            self.ipc = if self.is_low { 1.0 - self.rng.draw(behaviour.phase_depth) } else { 1.0 };
            // A phase may be bound by memory or by something else, just as interference may.
            let by_memory = self.rng.uniform(-0.5, 1.5).clamp(0.0, 1.0);
            self.misses = 1.0 + MISSES_PER_SLOWDOWN * by_memory * (1.0 / self.ipc - 1.0);
        }
    }
}

/// A factor around 1. Half of its variance over a second is jitter, with rare leaps, and half is a
/// wander that lasts for seconds.
pub(super) struct Noise {
    jitter: f64,
    kick: f64,
    memory: f64,
    wander: f64,
}

impl Noise {
    const WANDER_SECS: f64 = 4.0;
    const LEAP_CHANCE: f64 = 0.02;
    const LEAP: f64 = 4.0;

    pub(super) fn new(variation: f64, step: f64) -> Self {
        let (half, memory) = (variation * 0.5f64.sqrt(), libm::exp(-step / Self::WANDER_SECS));
        let with_leaps = 1.0 + Self::LEAP_CHANCE * (Self::LEAP * Self::LEAP - 1.0);
        let (jitter, kick) =
            (half / (step * with_leaps).sqrt(), half * (1.0 - memory * memory).sqrt());
        Self { jitter, kick, memory, wander: 0.0 }
    }

    pub(super) fn next(&mut self, rng: &mut Rng) -> f64 {
        self.wander = self.memory * self.wander + self.kick * rng.normal();
        let leap = if rng.chance(Self::LEAP_CHANCE) { Self::LEAP } else { 1.0 };
        (1.0 + self.wander + leap * self.jitter * rng.normal()).max(0.05)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::scenario::Scenario;
    use crate::sim::rng::Stream;

    #[test]
    fn the_variation_over_a_second_is_as_asked_whatever_the_step() {
        for steps in [4, 10] {
            let mut rng = Rng::new(1, Stream::Noise, 0);
            let mut noise = Noise::new(0.05, 1.0 / f64::from(steps));
            let mut second =
                || (0..steps).map(|_| noise.next(&mut rng)).sum::<f64>() / f64::from(steps);
            let variance = (0..5000).map(|_| (second() - 1.0).powi(2)).sum::<f64>() / 5000.0;
            assert!((variance.sqrt() - 0.05).abs() < 0.004, "{steps}: {}", variance.sqrt());
        }
    }

    #[test]
    fn an_episode_builds_up_lasts_fades_and_comes_again() {
        let toml = "[[service]]\ncpus = 1\nramp = '2s'\nlasts = '3s'\npause = '5s'";
        let behaviour = &Scenario::parse("test", toml).unwrap().workloads[0].behaviour;
        let mut episodes = Episodes::new(behaviour, 10.0, Rng::new(1, Stream::Parameters, 0));
        let seen =
            [9.0, 11.0, 14.0, 16.0, 20.0, 23.0, 1214.0].map(|at| episodes.intensity(behaviour, at));
        assert_eq!(seen, [0.0, 0.5, 1.0, 0.5, 0.0, 0.5, 1.0]);
    }
}
