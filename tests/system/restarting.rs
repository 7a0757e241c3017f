//! What a sidecar that is killed hands on to the next.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use crate::case::cases;
use crate::mesos::harm::events;
use crate::rig::{Quota, holds_within};
use crate::scene::{SOON, Scene, assert_replays_equal, let_samples_pass, outcome, tell};

cases![Host: a_conviction_and_a_pause_outlast_a_crash];

const EXPERIMENT: &str = "[[strategy]]\nname = 'ladder'\ntype = 'ladder'\nblame = 'experiment'\nmin_usage = 0.001\nthrottle = 0.001\n";

fn a_conviction_and_a_pause_outlast_a_crash() {
    let (scene, job) = Scene::with_job();
    scene.write_config(EXPERIMENT);
    let (first, is_over) = (scene.launch(&[]).start(), AtomicBool::new(false));
    let is_convicted = || events(&first, "attribution").iter().any(|it| it["finding"] == "guilty");
    thread::scope(|scope| {
        // The latency is missed whenever the job is free.
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let is_free = !job.is_frozen() && job.quota() == Quota::UNLIMITED;
                let latency = if is_free { 9.0 } else { 0.5 } + 0.01 * fastrand::f64();
                fs::write(scene.file("next"), latency.to_string()).unwrap();
                fs::rename(scene.file("next"), scene.file("latency")).unwrap();
                sleep(Duration::from_millis(5));
            }
        });
        holds_within(SOON, is_convicted);
        is_over.store(true, Ordering::Relaxed);
    });
    assert!(is_convicted(), "{}", first.transcript());
    first.kill_with_watchers();
    first.wait_for_exit(SOON);

    // Without harm, only the conviction can bring a limit.
    scene.set_harm(false);
    let recording = scene.path("recording");
    let second = scene.launch(&["--record", &recording]).start();
    outcome(&second, "throttle", "done");
    assert!(events(&second, "attribution").is_empty() && job.quota() != Quota::UNLIMITED);
    assert_replays_equal(&second, &recording);

    let third = scene.launch(&[]).start();
    outcome(&third, "throttle", "done");
    tell(&third, &["pause"]);
    third.kill_with_watchers();
    third.wait_for_exit(SOON);
    scene.set_harm(true);
    let fourth = scene.launch(&[]).start();
    fourth.wait_for(|it| it["event"] == "contention", SOON);
    let_samples_pass(&fourth, 5);
    assert!(
        tell(&fourth, &["status"])["paused"] == true && events(&fourth, "correction").is_empty()
    );
}
