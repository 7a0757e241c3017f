//! Demotions, throttles and freezes against the kernel's rules and other owners.

use std::time::Duration;

use crate::case::cases;
use crate::rig::{Ending, Quota, Sandbox, Signal, Workload, kill_after_step, slackwater};
use crate::scene::{LADDER, SOON, Scene, assert_replays_equal, let_samples_pass, outcome, tell};

cases![
    HostAndGuest: a_demotion_steps_down_when_production_appears_and_the_weight_comes_back,
    HostAndGuest: a_quota_that_another_owner_resets_is_back_within_a_tick,
    HostAndGuest: an_owners_tighter_quota_is_never_loosened,
    HostAndGuest: a_child_that_asks_for_every_cpu_starts_and_is_limited,
    HostAndGuest: a_large_burst_does_not_stop_the_smallest_throttle,
    HostV1: a_childs_larger_v1_quota_is_lowered_first_and_raised_last,
    Guest: a_throttle_without_the_cpu_controller_is_reported_as_failed,
    HostAndGuest: harm_that_a_throttle_does_not_cure_brings_a_freeze_and_then_a_release,
    HostV1: the_v1_freezer_serves_where_there_is_no_other,
    Host: a_crowd_under_the_smallest_throttle_still_freezes,
    Host: brief_freezes_between_throttles_and_releases_leave_nothing_behind,
    HostV1: brief_v1_freezes_leave_nothing_behind,
    HostAndGuest: a_short_period_does_not_weaken_a_throttle,
    HostAndGuest: a_job_gets_its_cap_in_a_short_period_as_the_cap_changes,
    HostV1: no_step_to_or_from_a_short_period_allows_more_than_the_owner_did,
    HostV1: a_v1_cgroup_with_a_quota_below_it_keeps_its_period,
    HostV1: a_child_that_gets_a_quota_under_a_short_period_does_not_stop_the_undoing,
    HostV1: a_renamed_cgroup_is_rid_of_its_quota,
    HostAndGuest: a_process_that_joins_an_empty_cgroup_is_not_left_demoted,
];

fn a_demotion_steps_down_when_production_appears_and_the_weight_comes_back() {
    let (scene, job) = Scene::with_job();
    let tier = scene.sandbox.cgroup("batch");
    tier.set_weight(250);
    let sidecar = scene.launch(&["--production", &scene.sandbox.id("batch/db")]).start();
    outcome(&sidecar, "demote", "done");
    assert!(tier.is_idle() && !job.is_demoted() && !scene.sandbox.cgroup("").is_demoted());

    scene.sandbox.start("batch/db", Workload::Sleep);
    sidecar.eventually("the demotion to move", SOON, || {
        job.is_idle() && !tier.is_idle() && tier.weight() == 250
    });
    assert!(!scene.sandbox.cgroup("batch/db").is_demoted());
    assert!(sidecar.stop().success() && !job.is_demoted());
}

fn a_quota_that_another_owner_resets_is_back_within_a_tick() {
    let (scene, job) = Scene::with_job();
    let sidecar = scene.throttled(&[]);
    job.set_quota(Quota::of_cpus(0.7));
    let written_by = tell(&sidecar, &["status"])["index"].as_u64().unwrap();
    // The next sample puts it back, and the one after reports that.
    assert!(
        outcome(&sidecar, "throttle", "reapplied")["index"].as_u64().unwrap() <= written_by + 2
    );
    assert_eq!(job.quota(), Quota::of_cpus(0.1));
    assert_eq!(tell(&sidecar, &["status"])["counts"]["drifts"], 1);
    scene.set_harm(false);
    outcome(&sidecar, "release", "done");
    assert_eq!(job.quota(), Quota::of_cpus(0.7));
}

fn an_owners_tighter_quota_is_never_loosened() {
    for owner in ["batch/job", "batch"] {
        let (scene, _) = Scene::with_job();
        scene.sandbox.cgroup(owner).set_quota(Quota::of_cpus(0.05));
        let sidecar = scene.throttled(&[]);
        assert_eq!(scene.sandbox.cgroup(owner).quota(), Quota::of_cpus(0.05));
        assert!(sidecar.stop().success());
        assert_eq!(scene.sandbox.cgroup(owner).quota(), Quota::of_cpus(0.05));
    }
}

fn a_child_that_asks_for_every_cpu_starts_and_is_limited() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    scene.sandbox.start("batch/job/first", Workload::Spin { threads: 1 });
    let sidecar = scene.throttled(&[]);
    let every_cpu = Quota::of_cpus(std::thread::available_parallelism().unwrap().get() as f64);
    for newcomer in ["batch/job/second", "batch/other"] {
        scene.sandbox.create(newcomer).set_quota(every_cpu);
        scene.sandbox.start(newcomer, Workload::Spin { threads: 2 });
    }
    sidecar.eventually("a second throttle", SOON, || sidecar.corrections("throttle").len() == 2);
    let_samples_pass(&sidecar, 3);
    let (tier, began) = (scene.sandbox.cgroup("batch"), std::time::Instant::now());
    let before = tier.cpu_time();
    std::thread::sleep(Duration::from_secs(2));
    let used = (tier.cpu_time() - before).div_duration_f64(began.elapsed());
    assert!(used < 0.3, "two executors at 0.1 CPUs each used {used}");
    assert!(sidecar.stop().success());
    assert_eq!(scene.sandbox.cgroup("batch/job/second").quota(), every_cpu);
}

fn a_large_burst_does_not_stop_the_smallest_throttle() {
    let (scene, job) = Scene::with_job();
    job.set_quota(Quota::of_cpus(2.0));
    job.set_burst_us(150_000);
    let before = scene.sandbox.settings();
    let sidecar = scene.throttled(&["--set", "ladder.throttle=0.001"]);
    assert_eq!((job.quota().runtime_us, job.burst_us()), (Some(1000), 0), "the kernel's least");
    assert!(sidecar.stop().success());
    assert_eq!(scene.sandbox.settings(), before);
}

fn a_childs_larger_v1_quota_is_lowered_first_and_raised_last() {
    let (scene, job) = Scene::with_job();
    let child = scene.sandbox.create("batch/job/child");
    job.set_quota(Quota::of_cpus(0.9));
    child.set_quota(Quota::of_cpus(0.8));
    let before = scene.sandbox.settings();
    let sidecar = scene.throttled(&[]);
    assert_eq!([job.quota(), child.quota()], [Quota::of_cpus(0.1); 2]);
    assert!(sidecar.stop().success());
    assert_eq!(scene.sandbox.settings(), before);
}

fn a_throttle_without_the_cpu_controller_is_reported_as_failed() {
    let (scene, _) = Scene::with_job();
    std::fs::write(
        scene.sandbox.cgroup("batch").unified_dir().join("cgroup.subtree_control"),
        "-cpu",
    )
    .unwrap();
    scene.set_harm(true);
    let sidecar = scene.launch(&[]).start();
    assert!(
        outcome(&sidecar, "throttle", "failed")["detail"]
            .as_str()
            .unwrap()
            .contains("subtree_control")
    );
    let_samples_pass(&sidecar, 40);
    let claims_success = |event: &serde_json::Value| {
        event["action"] == "throttle" && (event["status"] == "done" || event["event"] == "verdict")
    };
    assert!(!sidecar.events().iter().any(claims_success), "{}", sidecar.transcript());
}

fn assert_freezes_and_releases(sandbox: Sandbox) {
    let scene = Scene::new(sandbox, LADDER);
    let spinner = scene.sandbox.start("batch/job", Workload::Spin { threads: 1 });
    let job = scene.sandbox.cgroup("batch/job");
    let sidecar = scene.throttled(&["--set", "ladder.patience=2s"]);
    outcome(&sidecar, "freeze", "done");
    assert!(job.is_frozen());
    outcome(&sidecar, "release", "done");
    assert!(!job.is_frozen() && job.quota() == Quota::UNLIMITED && spinner.is_alive());
    sidecar.wait_for(
        |event| {
            event["event"] == "verdict" && event["action"] == "freeze" && event["helped"] == false
        },
        SOON,
    );
}

fn harm_that_a_throttle_does_not_cure_brings_a_freeze_and_then_a_release() {
    assert_freezes_and_releases(Sandbox::new());
}

fn the_v1_freezer_serves_where_there_is_no_other() {
    assert_freezes_and_releases(Sandbox::v1_only());
}

fn a_crowd_under_the_smallest_throttle_still_freezes() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    scene.sandbox.start("batch/job", Workload::Spin { threads: 64 });
    // One tick's overrun then takes seconds to pay back.
    scene.sandbox.cgroup("batch/job").set_quota(Quota { runtime_us: None, period_us: 1_000_000 });
    let sidecar =
        scene.throttled(&["--set", "ladder.patience=2s", "--set", "ladder.throttle=0.001"]);
    let first =
        |event: &serde_json::Value| event["action"] == "freeze" && event["event"] == "outcome";
    assert_eq!(sidecar.wait_for(first, SOON)["status"], "done", "{}", sidecar.transcript());
}

/// Under lasting harm the ladder throttles, freezes and releases a crowd, for 0.3 s each.
fn assert_brief_freezes_work(sandbox: Sandbox) {
    let ladder =
        LADDER.replace("patience = \"100s\"", "patience = \"300ms\"\nforget_after = \"300ms\"");
    let scene = Scene::new(sandbox, &ladder.replace("throttle = 0.1", "throttle = 0.001"));
    scene.sandbox.start("batch/job", Workload::Spin { threads: 24 });
    let (before, recording) = (scene.sandbox.settings(), scene.path("run.jsonl"));
    let sidecar = scene.throttled(&[&SHORT_PERIOD[..], &["--record", &recording]].concat());
    let done = |action: &str| {
        let events = sidecar.events().into_iter();
        events.filter(|it| it["action"] == action && it["status"] == "done").count()
    };
    sidecar.eventually("five rounds", SOON, || done("freeze") >= 5 && done("release") >= 5);
    assert_eq!(tell(&sidecar, &["status"])["counts"]["failures"], 0, "{}", sidecar.transcript());
    assert_replays_equal(&sidecar, &recording);
    assert_eq!(scene.sandbox.settings(), before);
    assert!(!scene.file("state/journal.json").exists());
}

fn brief_freezes_between_throttles_and_releases_leave_nothing_behind() {
    assert_brief_freezes_work(Sandbox::new());
}

fn brief_v1_freezes_leave_nothing_behind() {
    assert_brief_freezes_work(Sandbox::v1_only());
}

fn a_short_period_does_not_weaken_a_throttle() {
    let (scene, job) = Scene::with_job();
    job.set_quota(Quota { runtime_us: Some(2500), period_us: 5000 });
    let before = scene.sandbox.settings();
    let sidecar = scene.throttled(&["--set", "ladder.throttle=0.01"]);
    assert_eq!(job.quota().cpus(), Some(0.01));
    assert!(sidecar.stop().success());
    assert_eq!(scene.sandbox.settings(), before);
}

const SHORT_PERIOD: [&str; 2] = ["--set", "enforce.throttle_period=10ms"];

fn quota(runtime_us: u64, period_us: u64) -> Quota {
    Quota { runtime_us: Some(runtime_us), period_us }
}

fn a_job_gets_its_cap_in_a_short_period_as_the_cap_changes() {
    let (scene, job) = Scene::with_job();
    // v1 refuses any step that goes above the parent's.
    scene.sandbox.cgroup("batch").set_quota(Quota::of_cpus(0.5));
    job.set_quota(Quota::of_cpus(0.5));
    let before = scene.sandbox.settings();
    let ladder = &LADDER[LADDER.rfind("[[strategy]]").unwrap()..];
    scene.write_config(ladder);
    let sidecar =
        scene.throttled(&[&SHORT_PERIOD[..], &["--set", "ladder.throttle=0.01"]].concat());
    let assert_gets = |wanted: Quota| {
        sidecar.eventually(&format!("{wanted:?}"), SOON, || job.quota() == wanted);
        let (began, used) = (std::time::Instant::now(), job.cpu_time());
        std::thread::sleep(Duration::from_secs(2));
        let used = (job.cpu_time() - used).div_duration_f64(began.elapsed());
        let cap = wanted.cpus().unwrap();
        assert!((used - cap).abs() < 0.005 + 0.2 * cap, "{used} under a cap of {cap}");
    };
    // After a reload the steps are shares of one CPU, whatever the job used.
    scene.write_config(&ladder.replace("steps = 0", "steps = 4\nstep_every = \"4s\""));
    sidecar.signal(Signal::SIGHUP);
    assert_gets(quota(1000, 100_000));
    scene.set_harm(false);
    [quota(1000, 15_873), quota(1250, 10_000), quota(2500, 10_000)]
        .into_iter()
        .for_each(assert_gets);
    scene.set_harm(true);
    assert_gets(quota(1000, 100_000));
    assert_eq!(tell(&sidecar, &["status"])["counts"]["failures"], 0, "{}", sidecar.transcript());
    assert!(sidecar.stop().success());
    assert_eq!(scene.sandbox.settings(), before);
}

fn no_step_to_or_from_a_short_period_allows_more_than_the_owner_did() {
    let (scene, job) = Scene::with_job();
    job.set_quota(Quota::of_cpus(0.8));
    scene.set_harm(true);
    let (before, state) = (scene.sandbox.settings(), scene.path("state"));
    let mut seen = Vec::new();
    for count in 1.. {
        let more = [&SHORT_PERIOD[..], &["--duration", "700ms"]].concat();
        let stepped = kill_after_step(scene.launch(&more).command(), count, SOON);
        seen.push(job.quota());
        assert!(job.quota().cpus().is_some_and(|it| it <= 0.8), "after {:#?}", stepped.steps);
        assert!(slackwater(["restore", "--state-dir", &state]).status.success());
        assert_eq!(scene.sandbox.settings(), before, "after {:#?}", stepped.steps);
        if stepped.ending != Ending::Killed {
            break;
        }
    }
    assert!(seen.contains(&quota(1000, 10_000)), "{seen:?}");
}

fn a_v1_cgroup_with_a_quota_below_it_keeps_its_period() {
    let (scene, job) = Scene::with_job();
    job.set_quota(Quota::of_cpus(0.9));
    scene.sandbox.create("batch/job/child").set_quota(Quota::of_cpus(0.05));
    let before = scene.sandbox.settings();
    let sidecar = scene.throttled(&SHORT_PERIOD);
    assert_eq!(job.quota(), Quota::of_cpus(0.1));
    assert!(sidecar.stop().success());
    assert_eq!(scene.sandbox.settings(), before);
}

fn a_child_that_gets_a_quota_under_a_short_period_does_not_stop_the_undoing() {
    for owners in [Quota::UNLIMITED, Quota::of_cpus(0.3)] {
        let (scene, job) = Scene::with_job();
        scene.sandbox.cgroup("batch").set_quota(owners);
        job.set_quota(owners);
        let sidecar = scene.throttled(&SHORT_PERIOD);
        let child = scene.sandbox.create("batch/job/child");
        child.set_quota(Quota::of_cpus(0.08));
        let_samples_pass(&sidecar, 30);
        assert_eq!(job.quota(), quota(1000, 10_000));
        scene.set_harm(false);
        outcome(&sidecar, "release", "done");
        assert_eq!([job.quota(), child.quota()], [owners, Quota::of_cpus(0.08)]);
        assert_eq!(tell(&sidecar, &["status"])["counts"]["failures"], 0);
    }
}

fn a_renamed_cgroup_is_rid_of_its_quota() {
    for (from, to, job) in [("batch/job", "batch/new", "batch/new"), ("batch", "old", "old/job")] {
        let scene = Scene::new(Sandbox::v1_only(), LADDER);
        scene.sandbox.start("batch/job", Workload::Spin { threads: 1 });
        let sidecar = scene.throttled(&[]);
        let (from, to) = (scene.sandbox.cgroup(from), scene.sandbox.cgroup(to));
        for (from, to) in from.directories().into_iter().zip(to.directories()) {
            std::fs::rename(from, to).unwrap();
        }
        sidecar.wait_for(|event| event["event"] == "departure", SOON);
        let_samples_pass(&sidecar, 10);
        assert!(sidecar.stop().success());
        assert_eq!(scene.sandbox.cgroup(job).quota(), Quota::UNLIMITED, "{job}");
        assert!(scene.sandbox.settings().values().all(|settings| !settings.idle), "{job}");
    }
}

fn a_process_that_joins_an_empty_cgroup_is_not_left_demoted() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    scene.sandbox.start("tier/team/job", Workload::Sleep);
    scene.sandbox.create("tier/spare");
    let sidecar = scene.launch(&["--revocable", &scene.sandbox.id("tier/*/job")]).start();
    outcome(&sidecar, "demote", "done");
    let_samples_pass(&sidecar, 10);
    assert!(scene.sandbox.cgroup("tier").is_demoted());
    scene.sandbox.start("tier/spare", Workload::Sleep);
    let_samples_pass(&sidecar, 2);
    assert!(!scene.sandbox.cgroup("tier").is_demoted(), "{}", sidecar.transcript());
}
