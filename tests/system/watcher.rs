//! A sidecar that dies, stalls or loses its state directory leaves nothing behind and forgets nothing.

use std::fs;
use std::time::Duration;

use crate::case::cases;
use crate::rig::{Cgroup, Quota, Sidecar, Signal, slackwater};
use crate::scene::{SOON, Scene, assert_replays_equal, let_samples_pass, outcome, tell};

cases![
    HostAndGuest: a_killed_sidecars_freeze_is_undone,
    Host: a_watcher_that_is_killed_is_replaced,
    Host: a_stopped_sidecars_freeze_is_undone_and_it_starts_afresh,
    Host: restore_waits_for_whoever_is_cleaning_up,
    Host: a_state_directory_that_vanishes_is_made_again,
    Host: a_journal_that_goes_with_its_sidecar_is_still_undone,
    Host: a_pause_that_timed_out_never_takes_effect,
    Host: a_pause_outlasts_a_crash_and_a_restart,
];

/// The harm ends under the freeze, which then stays for a long hold.
fn frozen(scene: &Scene, job: &Cgroup, more: &[&str]) -> Sidecar {
    let long_hold = ["--set", "ladder.patience=2s", "--set", "ladder.hold=90s"];
    let sidecar = scene.throttled(&[&long_hold, more].concat());
    sidecar.wait_for(|event| event["action"] == "freeze", SOON);
    scene.set_harm(false);
    outcome(&sidecar, "freeze", "done");
    assert!(job.is_frozen());
    sidecar
}

fn a_killed_sidecars_freeze_is_undone() {
    let (scene, job) = Scene::with_job();
    let before = scene.sandbox.settings();
    let sidecar = frozen(&scene, &job, &[]);
    sidecar.signal(Signal::SIGKILL);
    // The watcher shares its log, so this waits for both.
    sidecar.wait_for_exit(SOON);
    assert_eq!(scene.sandbox.settings(), before);
    assert!(sidecar.stderr().contains("the sidecar has died: restored"), "{}", sidecar.stderr());
    assert!(!scene.file("state/journal.json").exists());
}

fn a_watcher_that_is_killed_is_replaced() {
    let (scene, _) = Scene::with_job();
    let before = scene.sandbox.settings();
    let sidecar = scene.throttled(&[]);
    sidecar.kill_watchers();
    sidecar.eventually("the news", SOON, || sidecar.stderr().contains("is started again"));
    let_samples_pass(&sidecar, 1);
    sidecar.signal(Signal::SIGKILL);
    sidecar.wait_for_exit(SOON);
    assert_eq!(scene.sandbox.settings(), before);
}

fn a_stopped_sidecars_freeze_is_undone_and_it_starts_afresh() {
    let (scene, job) = Scene::with_job();
    let (before, recording) = (scene.sandbox.settings(), scene.path("recording"));
    let sidecar = frozen(&scene, &job, &["--record", &recording]);
    sidecar.signal(Signal::SIGSTOP);
    sidecar.eventually("the watcher to act", SOON, || scene.sandbox.settings() == before);
    sidecar.signal(Signal::SIGCONT);
    sidecar.wait_for(|event| event["event"] == "notice" && event["kind"] == "unprotected", SOON);
    sidecar.eventually("the demotion", SOON, || scene.sandbox.cgroup("batch").is_demoted());
    assert!(!job.is_frozen() && job.quota() == Quota::UNLIMITED, "{}", sidecar.transcript());
    assert_eq!(tell(&sidecar, &["status"])["counts"]["drifts"], 0);
    assert_replays_equal(&sidecar, &recording);
    assert_eq!(scene.sandbox.settings(), before);
}

fn restore_waits_for_whoever_is_cleaning_up() {
    let state = tempfile::tempdir().unwrap();
    let lock = fs::File::open(state.path()).unwrap();
    lock.lock().unwrap();
    let restore = Sidecar::start(|command| {
        command.args(["restore", "--state-dir"]).arg(state.path());
    });
    assert!(!crate::rig::holds_within(Duration::from_secs(2), || !restore.is_alive()));
    lock.unlock().unwrap();
    assert!(restore.wait_for_exit(SOON).success(), "{}", restore.transcript());
}

fn a_state_directory_that_vanishes_is_made_again() {
    let (scene, job) = Scene::with_job();
    let before = scene.sandbox.settings();
    let sidecar = scene.throttled(&[]);
    fs::remove_dir_all(scene.file("state")).unwrap();
    let_samples_pass(&sidecar, 1);
    assert_eq!(job.quota(), Quota::of_cpus(0.1));
    assert_eq!(slackwater(["restore", "--state-dir", &scene.path("state")]).status.code(), Some(1));
    sidecar.signal(Signal::SIGKILL);
    sidecar.wait_for_exit(SOON);
    assert_eq!(scene.sandbox.settings(), before, "the journal was written again");
}

fn a_journal_that_goes_with_its_sidecar_is_still_undone() {
    let (scene, job) = Scene::with_job();
    let before = scene.sandbox.settings();
    let sidecar = frozen(&scene, &job, &[]);
    let_samples_pass(&sidecar, 20);
    sidecar.signal(Signal::SIGSTOP);
    fs::remove_dir_all(scene.file("state")).unwrap();
    sidecar.signal(Signal::SIGKILL);
    sidecar.wait_for_exit(SOON);
    assert_eq!(scene.sandbox.settings(), before);
}

fn a_pause_that_timed_out_never_takes_effect() {
    let (scene, _) = Scene::with_job();
    let sidecar = scene.throttled(&[]);
    sidecar.signal(Signal::SIGSTOP);
    let pause = slackwater(["pause", "--state-dir", &scene.path("state")]);
    assert!(!pause.status.success() && pause.stderr.contains("withdrawn"), "{pause:?}");
    sidecar.signal(Signal::SIGCONT);
    let_samples_pass(&sidecar, 3);
    assert_eq!(tell(&sidecar, &["status"])["paused"], false);
}

fn a_pause_outlasts_a_crash_and_a_restart() {
    let (scene, job) = Scene::with_job();
    let mut sidecar = scene.throttled(&[]);
    tell(&sidecar, &["pause"]);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        sidecar.signal(signal);
        sidecar.wait_for_exit(SOON);
        sidecar = scene.launch(&[]).start();
        sidecar.wait_for(|event| event["event"] == "contention", SOON);
        assert_eq!(tell(&sidecar, &["status"])["paused"], true);
        assert!(sidecar.stderr().contains("still paused") && job.quota() == Quota::UNLIMITED);
    }
    tell(&sidecar, &["resume"]);
    assert!(sidecar.stop().success());
    scene.throttled(&[]);
}
