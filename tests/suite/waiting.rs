//! Production that waits for a CPU is helped at once, and the experiment then lets the innocent go.

use slackwater::config::Config;
use slackwater::model::Class;

use crate::world::{Harm, World};

const PERIOD: f64 = 0.04;

fn run(world: &mut World, secs: f64) {
    for _ in 0..(secs / PERIOD).round() as u32 {
        world.live(PERIOD);
        world.sample();
    }
}

fn caps(world: &World) -> Vec<Option<f64>> {
    world.workers.iter().flatten().skip(1).map(|job| job.cap).collect()
}

#[test]
fn the_first_limit_lands_within_200_ms_and_only_the_guilty_keep_theirs() {
    let mut world = World::under(Config::preset("default").unwrap());
    world.add(Class::Production, Harm::None);
    let jobs = [(); 4].map(|()| world.add(Class::Revocable, Harm::None));
    run(&mut world, 3.0);
    for job in [jobs[1], jobs[3]] {
        world.workers[job].as_mut().unwrap().harm = Harm::Cpu;
    }
    run(&mut world, 0.16);
    assert_eq!(caps(&world), [Some(0.01); 4]);
    run(&mut world, 4.0);
    assert_eq!(caps(&world), [None, Some(0.01), None, Some(0.01)]);

    world.workers[jobs[1]].as_mut().unwrap().harm = Harm::None;
    run(&mut world, 120.0);
    let mut usual = [0; 4];
    for _ in 0..100 {
        run(&mut world, 0.2);
        usual
            .iter_mut()
            .zip(caps(&world))
            .for_each(|(held, cap)| *held += u32::from(cap.is_some()));
    }
    assert_eq!(usual.map(|held| held > 20), [false, false, false, true], "{usual:?}");
}
