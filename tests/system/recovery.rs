//! Nothing is left behind, whatever happens to the sidecar or its disks.

use crate::case::cases;
use crate::rig::{
    Ending, Quota, Sandbox, Signal, Tmpfs, Workload, eventually, kill_after_step, slackwater,
    slackwater_seeing_memory, slackwater_with_run_at,
};
use crate::scene::{KILL_ALL, SOON, Scene, let_samples_pass, outcome, tell};

cases![
    HostAndGuest: a_crash_after_any_step_of_the_ladder_is_undone,
    HostV1: a_crash_after_any_step_of_a_v1_kill_leaves_nothing_frozen,
    HostAndGuest: restore_leaves_a_value_that_is_no_longer_ours,
    Host: restore_fails_while_the_record_of_a_units_property_cannot_be_read,
    Host: the_kill_budget_outlasts_a_crash,
    HostAndGuest: two_sidecars_cannot_share_a_state_directory,
    HostAndGuest: a_full_or_read_only_disk_stops_new_limits_but_not_releases,
    HostAndGuest: a_full_disk_under_the_recording_does_not_stop_protection,
];

/// Crashes the sidecar after its first step, then its second, and so on until a run gets to its
/// end. `restore` and the next start take turns to clean up. Gives the steps of the whole run.
pub(crate) fn crash_at_every_step<T: PartialEq + std::fmt::Debug>(
    scene: &Scene,
    arguments: &[&str],
    mut prepare: impl FnMut(),
    others: impl Fn() -> T,
) -> Vec<String> {
    let settings = || (scene.sandbox.settings(), others());
    let state = scene.path("state");
    for count in 1.. {
        // The kill budget outlasts a crash, and the earlier runs would have spent it.
        let _ = std::fs::remove_file(scene.file("state/carryover.json"));
        prepare();
        let before = settings();
        let stepped = kill_after_step(scene.launch(arguments).command(), count, SOON);
        if let Ending::Finished(status) = stepped.ending {
            assert!(status.success());
            assert_eq!(settings(), before);
            return stepped.steps;
        }
        let next_start = [
            "run",
            "--state-dir",
            &state,
            "--production",
            &scene.sandbox.id("prod/*"),
            "--duration",
            "0s",
        ];
        let restore = ["restore", "--state-dir", &state];
        let cleanup = slackwater_seeing_memory(if count % 2 == 0 { &restore } else { &next_start });
        assert!(cleanup.status.success(), "{cleanup:?}");
        assert_eq!(settings(), before, "after {:#?}\n{cleanup:?}", stepped.steps);
        assert!(!scene.file("state/journal.json").exists());
    }
    unreachable!("the count has no end");
}

pub(crate) fn writes_to(steps: &[String], files: &[&str]) -> usize {
    steps
        .iter()
        .filter(|step| step.starts_with("write") && files.iter().any(|file| step.ends_with(file)))
        .count()
}

fn the_kill_budget_outlasts_a_crash() {
    let scene = Scene::new(Sandbox::new(), KILL_ALL);
    let launch = || scene.launch(&["--set", "guard.max_kills=1", "--set", "guard.window=1h"]);
    scene.set_harm(true);
    scene.sandbox.start("batch/first", Workload::Sleep);
    let sidecar = launch().start();
    outcome(&sidecar, "kill", "done");
    sidecar.signal(Signal::SIGKILL);
    sidecar.wait_for_exit(SOON);
    // Its watcher holds the state directory for a moment.
    let restore = ["restore", "--state-dir", &scene.path("state")];
    eventually("a free state directory", SOON, || slackwater(restore).status.success());

    scene.sandbox.start("batch/second", Workload::Sleep);
    let sidecar = launch().start();
    sidecar.wait_for(|event| event["event"] == "contention", SOON);
    let_samples_pass(&sidecar, 10);
    assert!(
        sidecar.events().iter().all(|event| event["action"] != "kill"),
        "{:?}",
        sidecar.events()
    );
}

fn a_crash_after_any_step_of_the_ladder_is_undone() {
    let (scene, job) = Scene::with_job();
    scene.sandbox.cgroup("batch").set_weight(250);
    job.set_quota(Quota::of_cpus(0.8));
    job.set_burst_us(50_000);
    scene.set_harm(true);
    // The `confining` cases crash at each step of the scores.
    let flags =
        ["--set", "ladder.patience=200ms", "--set", "enforce.oom_first=false", "--duration", "3s"];
    let steps = crash_at_every_step(&scene, &flags, || {}, || ());
    let knobs: [&[&str]; 4] = [
        &["cpu.idle"],
        &["cpu.max", "quota_us"],
        &["burst", "burst_us"],
        &["cgroup.freeze", "freezer.state"],
    ];
    // The others stand aside once if the freeze is not complete within a sample.
    let rounds = (writes_to(&steps, knobs[0]) / 2).clamp(1, 2);
    assert_eq!(
        knobs.map(|files| writes_to(&steps, files)),
        [2 * rounds, 2 * rounds, 2 * rounds, 2],
        "each was set and undone: {steps:#?}"
    );
    assert_eq!(writes_to(&steps, &["cpu.weight", "cpu.shares"]), rounds);
    let first_limit = steps.iter().position(|step| step.ends_with("cpu.idle")).unwrap();
    let verbs: Vec<_> = steps[first_limit - 4..first_limit]
        .iter()
        .map(|step| step.split(' ').next().unwrap())
        .collect();
    assert_eq!(verbs, ["write", "sync", "rename", "sync"], "the journal is durable first");
}

fn a_crash_after_any_step_of_a_v1_kill_leaves_nothing_frozen() {
    let scene = Scene::new(Sandbox::v1_only(), KILL_ALL);
    scene.set_harm(true);
    let steps = crash_at_every_step(
        &scene,
        &["--duration", "1s"],
        || drop(scene.sandbox.start("batch/job", Workload::Sleep)),
        || (),
    );
    assert_eq!(writes_to(&steps, &["freezer.state"]), 2, "{steps:#?}");
}

fn restore_leaves_a_value_that_is_no_longer_ours() {
    let (scene, job) = Scene::with_job();
    let sidecar = scene.throttled(&[]);
    sidecar.kill_with_watchers();
    sidecar.wait_for_exit(SOON);
    job.set_quota(Quota::of_cpus(0.3));
    let restore = || slackwater(["restore", "--state-dir", &scene.path("state")]).stdout;
    let said = restore();
    assert!(said.contains("cpu.idle to 0") && said.contains("does not hold our value"), "{said}");
    assert!(job.quota() == Quota::of_cpus(0.3) && !scene.sandbox.cgroup("batch").is_demoted());
    assert!(restore().starts_with("nothing to restore"));
}

fn restore_fails_while_the_record_of_a_units_property_cannot_be_read() {
    let run = tempfile::tempdir().unwrap();
    let records = run.path().join("systemd/slackwater-undo");
    std::fs::create_dir_all(&records).unwrap();
    let restore = || slackwater_with_run_at(run.path(), &["restore", "--state-dir", "/run/state"]);
    std::fs::create_dir(run.path().join("state")).unwrap();
    std::fs::write(records.join("job.service.next"), "{\"slackwater_prop").unwrap();
    let clean = restore();
    assert!(clean.status.success() && clean.stdout.starts_with("nothing to"), "{clean:?}");

    std::fs::rename(records.join("job.service.next"), records.join("job.service.CPUQuota"))
        .unwrap();
    let damaged = restore();
    assert!(damaged.status.code() == Some(1) && damaged.stdout.is_empty(), "{damaged:?}");
    assert!(damaged.stderr.contains("job.service.CPUQuota"), "{damaged:?}");
}

fn two_sidecars_cannot_share_a_state_directory() {
    let (scene, job) = Scene::with_job();
    let first = scene.throttled(&[]);
    let second = scene.launch(&[]).start();
    assert_eq!(second.wait_for_exit(SOON).code(), Some(1));
    assert!(second.stderr().contains("another sidecar"), "{}", second.stderr());
    assert_eq!(slackwater(["restore", "--state-dir", &scene.path("state")]).status.code(), Some(1));
    let_samples_pass(&first, 1);
    assert_eq!(job.quota(), Quota::of_cpus(0.1));
}

fn a_full_or_read_only_disk_stops_new_limits_but_not_releases() {
    let fill: fn(&Tmpfs) = |disk| drop(disk.fill());
    for (cause, spoil) in [("No space left", fill), ("Read-only", |disk| disk.set_read_only(true))]
    {
        let (disk, (scene, job)) = (Tmpfs::with_kib(64), Scene::with_job());
        scene.set_harm(true);
        let sidecar = scene.launch(&[]).state_dir(disk.path()).start();
        outcome(&sidecar, "throttle", "done");
        spoil(&disk);
        scene.sandbox.start("batch/late", Workload::Spin { threads: 1 });
        let detail = outcome(&sidecar, "throttle", "failed")["detail"].to_string();
        assert!(detail.contains("undo journal") && detail.contains(cause), "{detail}");
        assert_eq!(scene.sandbox.cgroup("batch/late").quota(), Quota::UNLIMITED);
        let status = tell(&sidecar, &["status"]);
        let failed: Vec<_> =
            status["executors"].as_array().unwrap().iter().map(|it| &it["failed"]).collect();
        assert_eq!(failed, [false, false, true], "{status}");
        scene.set_harm(false);
        sidecar.eventually("the release", SOON, || job.quota() == Quota::UNLIMITED);
        assert!(sidecar.stop().success() && !scene.sandbox.cgroup("batch").is_demoted());
    }
}

fn a_full_disk_under_the_recording_does_not_stop_protection() {
    let (disk, (scene, job)) = (Tmpfs::with_kib(1024), Scene::with_job());
    let recording = disk.path().join("recording").to_str().unwrap().to_owned();
    let sidecar = scene.launch(&["--record", &recording]).start();
    let_samples_pass(&sidecar, 2);
    let filler = disk.fill();
    sidecar.eventually("the warning", SOON, || sidecar.stderr().contains("No space left"));
    scene.set_harm(true);
    outcome(&sidecar, "throttle", "done");
    assert_eq!(job.quota(), Quota::of_cpus(0.1));
    std::fs::remove_file(filler).unwrap();
    sidecar.eventually("the recording to go on", SOON, || {
        sidecar.stderr().contains("recording goes on")
    });
    assert!(sidecar.stop().success());
    let replay = slackwater(["replay", &recording]);
    assert!(
        replay.status.success()
            && replay.stderr.contains("has a gap")
            && replay.stdout.contains("throttle"),
        "{replay:?}"
    );
}
