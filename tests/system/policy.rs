//! `default.toml` on real contention, and on what only looks like it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use procfs::{Current, Meminfo};
use serde_json::Value;

use crate::case::cases;
use crate::rig::{Pinned, Quota, Sandbox, Signal, Workload};
use crate::scene::{
    SOON, arrival, assert_no_limit, assert_replays_equal, let_samples_pass, outcome, tell, watch,
};

cases![
    HostAndGuest: in_a_mixed_subtree_the_neighbour_is_throttled_and_that_helps,
    HostV1: run_queue_wait_stands_in_for_pressure,
    Host: measuring_reports_the_wait_and_only_pauses,
    Host: of_three_busy_neighbours_the_one_on_its_cpu_is_found_by_probes,
    HostAndGuest: in_separate_subtrees_demotion_is_enough,
    HostAndGuest: production_held_back_by_its_own_quota_or_threads_causes_no_action,
    HostAndGuest: clean_page_cache_is_not_use_and_anonymous_memory_is,
    Host: an_empty_cut_or_frozen_input_file_never_raises_the_slack,
    Host: the_slacks_history_outlasts_a_restart_and_a_reload_and_replays_equal,
    Host: a_damaged_history_of_the_slack_is_named_and_replaced_and_a_pause_stays,
];

/// Apart from the sidecar and this suite, which would be neighbours too and so stay on CPU 0.
const SHARED_CPU: usize = 1;
const DEFAULT: &str = include_str!("../../config/default.toml");
const SPIN: Workload = Workload::Spin { threads: 1 };

fn assert_throttle_helps(sandbox: &Sandbox) {
    let _out_of_the_way = Pinned::to(0);
    let web = sandbox.start_on(SHARED_CPU, "prod/web", SPIN);
    sandbox.start("batch/db", Workload::Sleep);
    sandbox.start("batch/idle", Workload::Sleep);
    let (directory, db) = (tempfile::tempdir().unwrap(), sandbox.id("batch/db"));
    let recording = directory.path().join("run.jsonl");
    let flags = ["--enforce", "--production", &db, "--record", recording.to_str().unwrap()];
    let sidecar = watch(sandbox, &flags).on_cpu(0).start();
    arrival(&sidecar, &sandbox.id("prod/web"));
    let job = sandbox.start_on(SHARED_CPU, "batch/job", SPIN);

    let verdict = sidecar.wait_for(|event| event["event"] == "verdict", SOON);
    assert!(
        verdict["action"] == "throttle" && verdict["helped"] == true,
        "{}",
        sidecar.transcript()
    );
    assert_eq!(verdict["evidence"]["victim"]["executor_id"], sandbox.id("prod/web"));
    assert_eq!(sandbox.cgroup("batch/job").quota(), Quota::of_cpus(0.01));
    // The throttle raises the pressure on the job and its ancestors, which must not count as harm.
    let limits = || ["throttle", "freeze"].map(|action| sidecar.corrections(action).len());
    let so_far = limits();
    let_samples_pass(&sidecar, 60);
    assert_eq!(limits(), [so_far[0], 0], "{}", sidecar.transcript());
    assert!(!sandbox.cgroup("batch").is_demoted() && web.is_alive() && job.is_alive());
    assert_replays_equal(&sidecar, flags[4]);
}

fn in_a_mixed_subtree_the_neighbour_is_throttled_and_that_helps() {
    assert_throttle_helps(&Sandbox::new());
}

fn run_queue_wait_stands_in_for_pressure() {
    assert_throttle_helps(&Sandbox::v1_only());
}

fn measuring_reports_the_wait_and_only_pauses() {
    let _out_of_the_way = Pinned::to(0);
    let sandbox = Sandbox::new();
    sandbox.start_on(SHARED_CPU, "prod/web", SPIN);
    sandbox.start_on(SHARED_CPU, "batch/job", SPIN);
    let sidecar = watch(&sandbox, &["--measure"]).on_cpu(0).start();
    // Two spinners of one weight get half of the CPU each.
    let is_half = |event: &Value| {
        let bound = |name: &str| event[name].as_f64().unwrap();
        event["event"] == "slowdown" && bound("low") > 0.25 && bound("high") < 0.7
    };
    let slowdown = sidecar.wait_for(is_half, SOON);
    assert_eq!(slowdown["victim"]["executor_id"], sandbox.id("prod/web"));
    // The wait itself can give the figure before any pause has ended.
    let is_end = |event: &Value| event["event"] == "correction" && event["action"] == "release";
    sidecar.eventually("a pause's end", SOON, || sidecar.events().iter().any(is_end));
    let mut corrections = sidecar.events();
    corrections.retain(|event| event["event"] == "correction");
    assert!(corrections.len() >= 2 && corrections.iter().all(|event| event["probe"] == true));
    assert!(!sandbox.cgroup("batch").is_demoted());
}

fn of_three_busy_neighbours_the_one_on_its_cpu_is_found_by_probes() {
    let _out_of_the_way = Pinned::to(0);
    let sandbox = Sandbox::new();
    sandbox.start_on(SHARED_CPU, "prod/web", SPIN);
    // Production beside the jobs makes their subtree a mixed one, where demotion shields nobody.
    sandbox.start("batch/db", Workload::Sleep);
    let innocents = ["batch/first", "batch/second"];
    for name in innocents {
        sandbox.start_on(0, name, Workload::DutyCycle { busy_ms: 3, sleep_ms: 7 });
    }
    let sidecar =
        watch(&sandbox, &["--enforce", "--production", &sandbox.id("batch/db")]).on_cpu(0).start();
    arrival(&sidecar, &sandbox.id("prod/web"));
    let_samples_pass(&sidecar, 10);
    let job = sandbox.start_on(SHARED_CPU, "batch/job", SPIN);

    let guilty = sidecar.wait_for(|event| event["finding"] == "guilty", SOON);
    let named = &guilty["suspects"][0]["executor"]["executor_id"];
    assert_eq!(*named, sandbox.id("batch/job"), "{}", sidecar.transcript());
    let_samples_pass(&sidecar, 5);
    assert_eq!(sandbox.cgroup("batch/job").quota(), Quota::of_cpus(0.01));
    assert_eq!(innocents.map(|name| sandbox.cgroup(name).quota()), [Quota::UNLIMITED; 2]);
    assert!(job.is_alive() && sidecar.corrections("freeze").is_empty());
}

fn in_separate_subtrees_demotion_is_enough() {
    let _out_of_the_way = Pinned::to(0);
    let sandbox = Sandbox::new();
    sandbox.start_on(SHARED_CPU, "prod/web", Workload::DutyCycle { busy_ms: 10, sleep_ms: 20 });
    sandbox.start_on(SHARED_CPU, "batch/job", SPIN);
    let sidecar = watch(&sandbox, &["--enforce"]).on_cpu(0).start();
    outcome(&sidecar, "demote", "done");
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_no_limit(&sidecar);
    assert!(sandbox.cgroup("batch").is_demoted());
}

fn production_held_back_by_its_own_quota_or_threads_causes_no_action() {
    let _out_of_the_way = Pinned::to(0);
    for (limited, threads) in
        [(Some("prod/web"), 1), (Some("prod"), 1), (Some("prod/web/worker"), 1), (None, 4)]
    {
        let sandbox = Sandbox::new();
        sandbox.start_on(SHARED_CPU, "prod/web/worker", Workload::Spin { threads });
        limited.inspect(|name| sandbox.cgroup(name).set_quota(Quota::of_cpus(0.2)));
        sandbox.start_on(0, "batch/job", Workload::DutyCycle { busy_ms: 5, sleep_ms: 10 });
        let sidecar = watch(&sandbox, &["--enforce"]).on_cpu(0).start();
        outcome(&sidecar, "demote", "done");
        let stalled = || {
            let pressure =
                fs::read_to_string(sandbox.cgroup("prod/web").unified_dir().join("cpu.pressure"))
                    .unwrap();
            pressure.lines().next().unwrap().rsplit('=').next().unwrap().parse::<u64>().unwrap()
        };
        let before = stalled();
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert!(stalled() - before > 1_000_000, "the kernel does show pressure");
        assert_no_limit(&sidecar);
    }
}

fn clean_page_cache_is_not_use_and_anonymous_memory_is() {
    let memory = Meminfo::current().unwrap();
    let (available, total) = (memory.mem_available.unwrap() >> 20, memory.mem_total >> 20);
    // Nine tenths of a small machine; on a large one the threshold comes to meet a smaller load.
    let cache = (available * 9 / 10).min(2048);
    let threshold =
        format!("memory_short.min_available={}", (available - cache / 3) as f64 / total as f64);
    let sandbox = Sandbox::with_memory();
    sandbox.start("prod/web", Workload::Sleep);
    sandbox.start("batch/reader", Workload::Sleep);
    // A small allocation, so that even a small and busy machine has some slack.
    sandbox.cgroup("batch/reader").set_weight(10);
    // The slack is to follow present use, and not to remember for an hour what reading took.
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, DEFAULT.replace("max_violated =", "# max_violated =")).unwrap();
    let sidecar = watch(
        &sandbox,
        &[
            "--enforce",
            "--config",
            config.path().to_str().unwrap(),
            "--set",
            &threshold,
            "--set",
            "memory_short.enough=1024TiB",
            "--set",
            "source.sweep_interval=200ms",
        ],
    )
    .seeing_memory()
    .start();
    let slack = || {
        // Asking takes CPU time too.
        std::thread::sleep(std::time::Duration::from_secs(1));
        tell(&sidecar, &["status"])["estimate"].as_f64().unwrap_or(0.0)
    };
    let_samples_pass(&sidecar, 1);
    sidecar.eventually("some slack", SOON, || slack() > 0.3);
    let slack_before = slack();
    let reader = sandbox.start("batch/reader", Workload::FillPageCache { mib: cache });
    let_samples_pass(&sidecar, 25);
    let is_short = |event: &Value| event["event"] == "contention" && event["kind"] == "memory";
    assert!(!sidecar.events().iter().any(is_short), "{}", sidecar.transcript());
    sidecar.eventually("the slack to be as it was", SOON, || slack() >= slack_before - 0.2);

    let hog = sandbox.start("batch/hog", Workload::HoldMemory { mib: cache as usize * 2 / 3 });
    sidecar.wait_for(is_short, SOON);
    outcome(&sidecar, "kill", "done");
    assert!(!hog.is_alive() && reader.is_alive());
}

/// An ordinary file in place of one of the sandbox's own.
struct Overlay(PathBuf);

impl Drop for Overlay {
    fn drop(&mut self) {
        let _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

fn an_empty_cut_or_frozen_input_file_never_raises_the_slack() {
    let sandbox = Sandbox::new();
    sandbox.start_on(SHARED_CPU, "prod/web", SPIN);
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    let in_cgroup = ["cpu.stat", "cpu.pressure", "cgroup.events"]
        .map(|file| sandbox.cgroup("prod/web").unified_dir().join(file));
    let in_proc = ["stat", "meminfo", "loadavg"].map(|file| PathBuf::from("/proc").join(file));
    for (input, kept) in in_cgroup
        .iter()
        .chain(&in_proc)
        .flat_map(|input| [0, 11, usize::MAX].map(|kept| (input, kept)))
    {
        let proc = tempfile::tempdir().unwrap();
        let (text, damaged) =
            (fs::read(input).unwrap(), proc.path().join(input.file_name().unwrap()));
        fs::write(&damaged, &text[..kept.min(text.len())]).unwrap();
        for file in ["self", "1", "stat", "meminfo", "loadavg"]
            .into_iter()
            .filter(|file| !damaged.ends_with(file))
        {
            symlink(PathBuf::from("/proc").join(file), proc.path().join(file)).unwrap();
        }
        let _overlay = (!input.starts_with("/proc")).then(|| {
            mount(Some(&damaged), input, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
            Overlay(input.clone())
        });
        let proc = format!("source.proc={}", proc.path().display());
        let sidecar = watch(
            &sandbox,
            &["--set", &proc, "--set", "source.sweep_interval=250ms", "--duration", "700ms"],
        )
        .on_cpu(0)
        .start();
        assert!(sidecar.wait_for_exit(SOON).success(), "{}", sidecar.transcript());
        let offers = sidecar.events().into_iter().filter(|event| event["event"] == "estimate");
        let offers: Vec<_> = offers.map(|event| event["cpus"].as_f64().unwrap()).collect();
        // Only without a whole /proc/stat is the node's size unknown, and so nothing offered.
        let knows_size = input != "/proc/stat" || kept == usize::MAX;
        let case = format!("{input:?} cut to {kept}\n{}", sidecar.transcript());
        assert!(!knows_size || !offers.is_empty(), "{case}");
        // Taken for idle, the spinner would add a whole CPU to the offer.
        assert!(offers.iter().all(|&offer| offer < 0.8 * cpus - 0.5), "{case}");
    }
}

const SLACK_HISTORY: &str = include_str!("../../fixtures/slack-v1.json");

fn the_slacks_history_outlasts_a_restart_and_a_reload_and_replays_equal() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    sandbox.start("prod/web", Workload::Sleep);
    let [file, config] = ["slack.json", "policy.toml"].map(|name| directory.path().join(name));
    fs::write(&file, SLACK_HISTORY).unwrap();
    let stored = || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap();
    for run in ["first", "second"] {
        let (before, recording) = (stored(), directory.path().join(run));
        let recording = recording.to_str().unwrap();
        fs::write(&config, DEFAULT).unwrap();
        let flags = ["--record", recording, "--config", config.to_str().unwrap()];
        let sidecar = watch(&sandbox, &flags).state_dir(directory.path()).start();
        let estimates = || sidecar.events().iter().filter(|it| it["event"] == "estimate").count();
        sidecar.eventually("estimates", SOON, || estimates() >= 3);
        fs::write(&config, DEFAULT.replace("max_violated = 0.01", "max_violated = 0.02")).unwrap();
        sidecar.signal(Signal::SIGHUP);
        sidecar.eventually("the reload", SOON, || sidecar.stderr().contains("reloaded"));
        let so_far = estimates();
        sidecar.eventually("more estimates", SOON, || estimates() >= so_far + 3);
        assert_replays_equal(&sidecar, recording);

        let (after, recorded) = (stored(), fs::read_to_string(recording).unwrap());
        let checkpoint: Value = serde_json::from_str(recorded.lines().next().unwrap()).unwrap();
        assert_eq!(checkpoint["slack"]["recent"], before["recent"]);
        assert!(after["time"].as_f64() > before["time"].as_f64(), "{after}");
        assert!(after["judged"].as_u64() >= before["judged"].as_u64(), "{after}");
    }
}

fn a_damaged_history_of_the_slack_is_named_and_replaced_and_a_pause_stays() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    sandbox.start("prod/web", Workload::Sleep);
    let file = directory.path().join("slack.json");
    fs::write(&file, &SLACK_HISTORY[..100]).unwrap();
    fs::write(directory.path().join("paused"), "").unwrap();
    let sidecar = watch(&sandbox, &[]).state_dir(directory.path()).start();
    let_samples_pass(&sidecar, 1);
    let warning = format!("cannot read {}: EOF while parsing", file.display());
    assert!(sidecar.stderr().contains(&warning), "{}", sidecar.transcript());
    assert_eq!(tell(&sidecar, &["status"])["paused"], true);
    // It is saved while the sidecar runs, so that a crash loses little.
    sidecar.eventually("a new history", SOON, || {
        serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).is_ok()
    });
}
