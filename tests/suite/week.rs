//! A week in virtual time, with executors that come, go and do harm.

use std::collections::BTreeMap;

use fastrand::Rng;
use slackwater::config::Config;
use slackwater::model::{Class, Limit};

use crate::world::{Harm, World};

const HOUR: f64 = 3600.0;
const SLOTS: usize = 8;
const SERVICE: usize = 0;
/// These jobs leave only when they are killed, so no departure ends their limits for them.
const RESIDENTS: [usize; 2] = [1, 2];
/// The days in which buffers may grow to their working size.
const WARM_UP: usize = 3;

struct Week {
    world: World,
    period: f64,
    random: Rng,
    actions: BTreeMap<&'static str, u64>,
}

impl Week {
    fn steps(&self, hours: f64) -> u32 {
        (hours * HOUR / self.period) as u32
    }

    fn step(&mut self) {
        self.world.live(self.period);
        for correction in self.world.sample().corrections() {
            *self.actions.entry(correction.action.verb()).or_default() += 1;
        }
        for slot in 0..SLOTS {
            if self.world.workers[slot].as_ref().is_some_and(|worker| worker.is_killed) {
                self.replace(slot, Class::Revocable);
            }
        }
    }

    fn replace(&mut self, slot: usize, class: Class) {
        self.world.remove(slot);
        assert_eq!(self.world.add(class, Harm::None), slot);
    }

    fn set_harm(&mut self, slot: usize, harm: Harm) {
        self.world.workers[slot].as_mut().unwrap().harm = harm;
    }

    fn calm(&mut self) {
        (0..SLOTS).for_each(|slot| self.set_harm(slot, Harm::None));
    }

    /// Some harm is production's own, and so ends in an acquittal.
    fn work(&mut self, hours: f64) {
        for _ in 0..self.steps(hours) {
            if self.random.u8(..4) == 0 {
                let class = if self.random.bool() { Class::Production } else { Class::Revocable };
                let slot = self.random.usize(1 + RESIDENTS.len()..SLOTS);
                self.replace(slot, class);
            }
            if self.random.u8(..60) == 0 {
                self.calm();
                let harms = [Harm::None, Harm::Cpu, Harm::Lock, Harm::Cache, Harm::Memory];
                let (slot, harm) = (self.random.usize(..SLOTS), self.random.choice(harms).unwrap());
                let is_job = self.world.workers[slot].as_ref().unwrap().class == Class::Revocable;
                self.set_harm(slot, if is_job || harm != Harm::Memory { harm } else { Harm::None });
            }
            self.step();
        }
    }

    fn is_any_limited(&self) -> bool {
        self.world.workers.iter().flatten().any(|worker| worker.cap.is_some() && !worker.is_probed)
    }

    /// The night begins with harm, which ends as soon as a limit is in force. Gives whether one was.
    fn day(&mut self) -> bool {
        self.work(20.0);
        self.calm();
        self.set_harm(RESIDENTS[0], Harm::Cpu);
        let mut was_limited = false;
        for _ in 0..self.steps(4.0) {
            if !was_limited && self.is_any_limited() {
                was_limited = true;
                self.calm();
            }
            self.step();
        }
        assert!(!self.is_any_limited(), "a limit has outlasted the night");
        self.world.live(self.period);
        assert!(
            self.world
                .sample()
                .executors()
                .all(|it| it.state().limit == Limit::Free || it.is_probed())
        );
        was_limited
    }
}

/// Gives the actions taken, and the nights that began with a limit.
fn a_week_under(preset: &str, period: f64) -> (BTreeMap<&'static str, u64>, usize) {
    let (mut week, mut nights, mut held) = (None, 0, [0; 7]);
    let mut bytes = allocation_counter::measure(|| {
        let mut world = World::under(Config::preset(preset).unwrap());
        for slot in 0..SLOTS {
            world.add(
                if slot == SERVICE { Class::Production } else { Class::Revocable },
                Harm::None,
            );
        }
        world.sample();
        week = Some(Week { world, period, random: Rng::with_seed(7), actions: BTreeMap::new() });
    })
    .bytes_current;
    let mut week = week.unwrap();
    for at_dawn in &mut held {
        bytes += allocation_counter::measure(|| nights += usize::from(week.day())).bytes_current;
        *at_dawn = bytes;
    }
    let arrivals = week.world.arrivals;
    println!("{preset}: {arrivals} executors, {:?}, bytes at each dawn {held:?}", week.actions);
    // Less than two bytes for each executor that has come since.
    let allowance = arrivals.cast_signed();
    assert!(held[0] > 0 && held[6] < held[WARM_UP - 1] + allowance, "{held:?}");
    (week.actions, nights)
}

#[test]
fn the_default_policy_keeps_its_memory_flat_and_leaves_no_limit() {
    let (actions, nights) = a_week_under("default", 10.0);
    assert_eq!(Vec::from_iter(actions.into_keys()), ["demote", "kill", "release", "throttle"]);
    assert!(nights >= 5, "only {nights} nights had a limit to lift");
}

#[test]
fn so_do_serenity_and_cpi2() {
    assert!(a_week_under("serenity", 60.0).0.contains_key("kill"));
    assert!(a_week_under("cpi2", 60.0).0.contains_key("release"));
}
