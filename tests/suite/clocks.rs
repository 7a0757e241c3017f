//! A jump in the samples' time causes no action: the run goes on as it would have without it.

use slackwater::config::Config;
use slackwater::model::{Action, Class, Slot};

use crate::world::{Harm, World};

const PERIOD: f64 = 0.25;
const HOUR: f64 = 3600.0;
/// The sample on which the harm begins.
const ONSET: u64 = 40;

#[derive(Clone, Copy, Debug)]
enum Jump {
    /// The clock is set, and no counter moves.
    Forwards,
    Back,
    /// Nothing runs, and the kernel counts all of that time as a wait for a CPU.
    Suspend,
    /// Only the sidecar stands still.
    Stop,
}

const JUMPS: [Jump; 4] = [Jump::Forwards, Jump::Back, Jump::Suspend, Jump::Stop];

#[derive(Debug, Default)]
struct Decisions {
    /// Each with its sample's index. Probes come at random times, and are left out.
    corrections: Vec<(u64, Slot, Action)>,
    most_slack: f64,
}

struct Scenario<'a> {
    config: &'a dyn Fn() -> Config,
    /// What each job does from the onset.
    jobs: &'a [Harm],
    samples: u64,
}

impl Scenario<'_> {
    fn run(&self, jump: Option<(u64, Jump)>) -> Decisions {
        let (mut world, mut decisions) = (World::under((self.config)()), Decisions::default());
        world.add(Class::Production, Harm::None);
        let slots: Vec<_> =
            self.jobs.iter().map(|_| world.add(Class::Revocable, Harm::None)).collect();
        for index in 0..self.samples {
            for (&slot, &harm) in slots.iter().zip(self.jobs).filter(|_| index == ONSET) {
                world.workers[slot].as_mut().unwrap().harm = harm;
            }
            // A memory hog goes when it is killed. Any other lingers.
            for &slot in &slots {
                let worker = world.workers[slot].as_ref();
                if worker.is_some_and(|it| it.is_killed && it.harm == Harm::Memory) {
                    world.remove(slot);
                }
            }
            world.live(PERIOD);
            match jump.filter(|(at, _)| *at == index).map(|(_, jump)| jump) {
                Some(Jump::Forwards) => world.clock += HOUR,
                Some(Jump::Back) => world.clock -= HOUR,
                Some(Jump::Suspend) => {
                    world.clock += HOUR;
                    world.stall(HOUR);
                }
                Some(Jump::Stop) => world.live(HOUR),
                None => {}
            }
            let tick = world.sample();
            let corrections = tick.corrections().filter(|it| !it.probe);
            decisions.corrections.extend(corrections.map(|it| (index, it.slot, it.action)));
            decisions.most_slack = decisions.most_slack.max(tick.estimate().unwrap_or_default().0);
        }
        decisions
    }

    /// Every jump in the calm, and just after each correction.
    fn jumps(plain: &Decisions) -> impl Iterator<Item = (u64, Jump)> {
        let after_each = plain.corrections.iter().map(|it| it.0 + 1).filter(|at| *at > ONSET);
        let mut moments: Vec<_> = [ONSET / 2].into_iter().chain(after_each).collect();
        moments.dedup();
        moments.into_iter().flat_map(|at| JUMPS.map(|jump| (at, jump)))
    }

    /// The same corrections must follow each jump, and none of them sooner. Gives their verbs.
    fn assert_jumps_change_nothing(&self, name: &str) -> Vec<&'static str> {
        let plain = self.run(None);
        for jump in Self::jumps(&plain) {
            let decisions = self.run(Some(jump));
            let is_alike = |(jumped, plain): (&(u64, Slot, Action), &(u64, Slot, Action))| {
                (jumped.1, jumped.2.verb()) == (plain.1, plain.2.verb()) && jumped.0 >= plain.0
            };
            assert!(
                decisions.corrections.len() == plain.corrections.len()
                    && decisions.corrections.iter().zip(&plain.corrections).all(is_alike)
                    && decisions.most_slack <= plain.most_slack + 0.01,
                "{name} after {jump:?}:\n{decisions:?}\nand without it:\n{plain:?}"
            );
        }
        plain.corrections.iter().map(|it| it.2.verb()).filter(|verb| *verb != "demote").collect()
    }
}

fn default() -> Config {
    Config::preset("default").unwrap()
}

#[test]
fn on_a_healthy_node_under_any_preset() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap() {
        let path = entry.unwrap().path();
        let config = || Config::load(&path).unwrap();
        let scenario = Scenario { config: &config, jobs: &[Harm::None; 2], samples: ONSET };
        scenario.assert_jumps_change_nothing(&path.to_string_lossy());
    }
}

#[test]
fn a_throttle_keeps_its_time_to_work_and_a_freeze_its_hold() {
    let busy = include_str!("../../config/default.toml").replace("\"experiment\"", "\"busy\"");
    let config = || Config::parse("test", &busy).unwrap();
    let scenario = Scenario { config: &config, jobs: &[Harm::Lock], samples: 110 };
    let verbs = scenario.assert_jumps_change_nothing("the ladder");
    assert_eq!(verbs[..4], ["throttle", "freeze", "throttle", "freeze"]);
}

#[test]
fn probes_come_to_the_same_finding() {
    let scenario = Scenario { config: &default, jobs: &[Harm::None, Harm::Cpu], samples: 100 };
    for jump in Scenario::jumps(&scenario.run(None)).map(Some).chain([None]) {
        let decisions = scenario.run(jump);
        let last =
            |slot| decisions.corrections.iter().rfind(|it| it.1 == Slot(slot)).unwrap().2.verb();
        assert_eq!([1, 2].map(last), ["release", "throttle"], "after {jump:?}: {decisions:?}");
    }
}

#[test]
fn a_kill_keeps_its_cooldown() {
    let scenario = Scenario { config: &default, jobs: &[Harm::Memory; 2], samples: 60 };
    assert_eq!(scenario.assert_jumps_change_nothing("the cooldown"), ["kill", "kill"]);
}

#[test]
fn the_kill_budget_is_not_refilled_and_no_kill_is_repeated_early() {
    let toml = "[[detector]]\nname = 'short'\ntype = 'low_memory'\n\
        [[strategy]]\nname = 'evict'\ntype = 'kill_all'\n\
        [guard]\nmax_kills = 1";
    let config = || Config::parse("test", toml).unwrap();
    let scenario = Scenario { config: &config, jobs: &[Harm::None, Harm::Memory], samples: 55 };
    assert_eq!(scenario.assert_jumps_change_nothing("the guard"), ["kill"]);
}
