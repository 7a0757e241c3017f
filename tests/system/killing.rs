//! Kills: that they reach all of the target, and nothing else.

use crate::case::cases;
use crate::rig::{Sandbox, Signal, Workload, slackwater};
use crate::scene::{
    KILL_ALL, SOON, Scene, arrival, assert_replays_equal, let_samples_pass, outcome, tell, watch,
};

cases![
    HostAndGuest: overload_kills_the_revocable_spinner_and_the_recording_replays_equal,
    HostAndGuest: without_enforce_nothing_is_touched,
    HostAndGuest: forking_and_frozen_processes_die,
    HostV1: forking_and_frozen_processes_die_without_cgroup_kill,
    HostV1: a_group_under_the_v1_freezer_dies_on_a_hybrid_host,
    HostAndGuest: the_grace_period_lets_one_exit_and_ends_for_one_that_will_not,
    Host: a_throttled_job_has_no_limit_during_its_grace_period,
    HostAndGuest: a_pause_calls_off_a_kill_in_its_grace_period,
    HostAndGuest: protected_cgroups_are_never_a_target,
    HostV1: a_process_that_is_production_in_one_hierarchy_is_spared,
];

/// Says that the node has as many CPUs as there are spinners, whatever its real size.
const TWO_CPUS: [&str; 4] = ["--config", "serenity-overload", "--set", "source.cpus=2"];

fn overload_kills_the_revocable_spinner_and_the_recording_replays_equal() {
    let (sandbox, files) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let recording = files.path().join("recording").to_str().unwrap().to_owned();
    let web = sandbox.start_on(0, "prod/web", Workload::Spin { threads: 1 });
    let sidecar =
        watch(&sandbox, &[&TWO_CPUS[..], &["--enforce", "--record", &recording]].concat()).start();
    arrival(&sidecar, &sandbox.id("prod/web"));
    let job = sandbox.start_on(1, "batch/job", Workload::Spin { threads: 1 });

    outcome(&sidecar, "kill", "done");
    let kills = sidecar.corrections("kill");
    assert_eq!(
        (kills.len(), &kills[0]["target"]["executor_id"]),
        (1, &sandbox.id("batch/job").into())
    );
    assert_eq!(job.exit_signal(), Some(Signal::SIGKILL));
    assert_replays_equal(&sidecar, &recording);
    assert!(web.is_alive());
}

fn without_enforce_nothing_is_touched() {
    let (scene, _) = Scene::with_job();
    scene.write_config(&format!("{}{KILL_ALL}", crate::scene::LADDER));
    let before = scene.sandbox.settings();
    let recording = scene.path("recording");
    let sidecar =
        watch(&scene.sandbox, &["--config", &scene.path("config.toml"), "--record", &recording])
            .start();
    sidecar.wait_for(|event| event["action"] == "demote", SOON);
    scene.set_harm(true);
    sidecar.wait_for(|event| event["action"] == "kill", SOON);
    let_samples_pass(&sidecar, 3);
    assert_eq!(scene.sandbox.settings(), before);
    assert_eq!(scene.sandbox.cgroup("batch/job").pids().len(), 1);
    assert!(sidecar.events().iter().all(|event| event["event"] != "outcome"));
    assert_replays_equal(&sidecar, &recording);
    assert!(slackwater(["replay", &recording]).stdout.contains("would kill"));
}

fn assert_emptied(sandbox: Sandbox, freeze: fn(&crate::rig::Cgroup)) {
    let scene = Scene::new(sandbox, KILL_ALL);
    let forker = scene.sandbox.start("batch/job/forks", Workload::Fork);
    let sleeper = scene.sandbox.start("batch/job/frozen", Workload::Sleep);
    freeze(&scene.sandbox.cgroup("batch/job/frozen"));
    scene.set_harm(true);
    let sidecar = scene.launch(&[]).start();
    outcome(&sidecar, "kill", "done");
    sidecar.eventually("both to die", SOON, || !forker.is_alive() && !sleeper.is_alive());
    for name in ["batch/job/forks", "batch/job/frozen"] {
        assert_eq!(scene.sandbox.cgroup(name).pids(), [0; 0], "{name}");
    }
    assert!(!scene.sandbox.cgroup("batch/job").is_frozen());
    assert_eq!(scene.sandbox.cgroup("prod/web").pids().len(), 1);
}

fn forking_and_frozen_processes_die() {
    assert_emptied(Sandbox::new(), |cgroup| cgroup.set_frozen(true));
}

fn forking_and_frozen_processes_die_without_cgroup_kill() {
    assert_emptied(Sandbox::v1_only(), |cgroup| cgroup.freeze_v1());
}

fn a_group_under_the_v1_freezer_dies_on_a_hybrid_host() {
    assert_emptied(Sandbox::new(), |cgroup| cgroup.freeze_v1());
}

fn the_grace_period_lets_one_exit_and_ends_for_one_that_will_not() {
    let scene = Scene::new(Sandbox::new(), KILL_ALL);
    let polite = scene.sandbox.start(
        "batch/polite",
        Workload::MarkOnSigterm { marker: scene.file("marker"), threads: 0 },
    );
    let stubborn = scene.sandbox.start("batch/stubborn", Workload::IgnoreSigterm { threads: 0 });
    scene.set_harm(true);
    let sidecar = scene.launch(&["--set", "enforce.grace=2s"]).start();
    let done = |name| {
        sidecar.wait_for(
            |event| {
                event["status"] == "done"
                    && event["target"]["executor_id"] == scene.sandbox.id(name)
            },
            SOON,
        )
    };
    assert_eq!(done("batch/polite")["detail"], "it exited on SIGTERM");
    assert!(polite.wait(SOON).success() && scene.file("marker").exists());
    let waited = done("batch/stubborn")["time"].as_f64().unwrap()
        - sidecar.corrections("kill")[0]["time"].as_f64().unwrap();
    stubborn.wait(SOON);
    assert!(waited >= 2.0 && stubborn.exit_signal() == Some(Signal::SIGKILL), "after {waited} s");
}

fn a_throttled_job_has_no_limit_during_its_grace_period() {
    let scene = Scene::new(Sandbox::new(), crate::scene::LADDER);
    let stubborn = scene.sandbox.start("batch/job", Workload::IgnoreSigterm { threads: 1 });
    let before = scene.sandbox.settings();
    let sidecar = scene.throttled(&["--set", "enforce.grace=1h"]);
    scene.write_config(&format!("{}{KILL_ALL}", crate::scene::LADDER));
    sidecar.signal(Signal::SIGHUP);
    outcome(&sidecar, "demote", "skipped");
    assert!(scene.sandbox.settings() == before && stubborn.is_alive());
}

fn a_pause_calls_off_a_kill_in_its_grace_period() {
    let scene = Scene::new(Sandbox::new(), KILL_ALL);
    let stubborn = scene.sandbox.start("batch/stubborn", Workload::IgnoreSigterm { threads: 0 });
    scene.set_harm(true);
    let sidecar = scene.launch(&["--set", "enforce.grace=1h"]).start();
    sidecar.wait_for(|event| event["action"] == "kill", SOON);
    tell(&sidecar, &["pause"]);
    assert!(outcome(&sidecar, "kill", "failed")["detail"].as_str().unwrap().contains("called off"));
    assert!(stubborn.is_alive());
}

fn protected_cgroups_are_never_a_target() {
    let scene = Scene::new(Sandbox::new(), KILL_ALL);
    let sandbox = &scene.sandbox;
    let spared = [
        "batch/both",
        "batch/holder/db",
        "batch/holder/other",
        "batch/home/neighbour",
        "batch/system.slice/unit",
        "batch/user.slice",
    ];
    let spared = spared.map(|name| sandbox.start(name, Workload::Sleep));
    let fair_game = sandbox.start("batch/job", Workload::Sleep);
    scene.set_harm(true);
    let more =
        ["--production", &sandbox.id("batch/both"), "--production", &sandbox.id("batch/*/db")];
    let sidecar = scene.launch(&more).inside(&sandbox.create("batch/home/sidecar")).start();
    outcome(&sidecar, "kill", "done");
    let_samples_pass(&sidecar, 10);
    assert!(!fair_game.is_alive() && spared.iter().all(|process| process.is_alive()));
    assert_eq!(sidecar.corrections("kill").len(), 1);
    assert_eq!(sidecar.stderr().matches("never a target").count(), 5, "{}", sidecar.stderr());
}

fn a_process_that_is_production_in_one_hierarchy_is_spared() {
    let scene = Scene::new(Sandbox::new(), KILL_ALL);
    let torn = scene.sandbox.start("batch/job", Workload::Sleep);
    std::fs::write(
        scene.sandbox.cgroup("prod/web").cpu_dir().join("cgroup.procs"),
        torn.pid().to_string(),
    )
    .unwrap();
    scene.set_harm(true);
    let sidecar = scene.launch(&[]).start();
    assert!(
        outcome(&sidecar, "kill", "failed")["detail"]
            .as_str()
            .unwrap()
            .contains("production cgroup")
    );
    assert!(torn.is_alive());
}
