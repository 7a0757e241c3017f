//! `default.toml` on real contention, and on what only looks like it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use procfs::{Current, Meminfo};
use serde_json::Value;

use crate::case::cases;
use crate::rig::{Pinned, Quota, Sandbox, Workload};
use crate::scene::{SOON, arrival, assert_no_limit, let_samples_pass, outcome, tell, watch};

cases![
    HostAndGuest: in_a_mixed_subtree_the_neighbour_is_throttled_and_that_helps,
    HostV1: run_queue_wait_stands_in_for_pressure,
    Host: of_three_busy_neighbours_the_one_on_its_cpu_is_found_by_probes,
    HostAndGuest: in_separate_subtrees_demotion_is_enough,
    HostAndGuest: production_held_back_by_its_own_quota_or_threads_causes_no_action,
    HostAndGuest: clean_page_cache_is_not_use_and_anonymous_memory_is,
    Host: an_empty_cut_or_frozen_input_file_never_raises_the_slack,
];

/// Apart from the sidecar and this suite, which would be neighbours too and so stay on CPU 0.
const SHARED_CPU: usize = 1;
const SPIN: Workload = Workload::Spin { threads: 1 };

fn assert_throttle_helps(sandbox: &Sandbox) {
    let _out_of_the_way = Pinned::to(0);
    let web = sandbox.start_on(SHARED_CPU, "prod/web", SPIN);
    sandbox.start("batch/db", Workload::Sleep);
    sandbox.start("batch/idle", Workload::Sleep);
    let sidecar =
        watch(sandbox, &["--enforce", "--production", &sandbox.id("batch/db")]).on_cpu(0).start();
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
    let_samples_pass(&sidecar, 60);
    assert_eq!(
        ["throttle", "freeze"].map(|action| sidecar.corrections(action).len()),
        [1, 0],
        "{}",
        sidecar.transcript()
    );
    assert!(!sandbox.cgroup("batch").is_demoted() && web.is_alive() && job.is_alive());
}

fn in_a_mixed_subtree_the_neighbour_is_throttled_and_that_helps() {
    assert_throttle_helps(&Sandbox::new());
}

fn run_queue_wait_stands_in_for_pressure() {
    assert_throttle_helps(&Sandbox::v1_only());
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
    let sidecar = watch(
        &sandbox,
        &[
            "--enforce",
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
    // Reading took CPU time, which the estimate needs a while to forget.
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
