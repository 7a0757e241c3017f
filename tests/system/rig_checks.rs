//! Checks of the rig itself, on which every other case relies.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::case::cases;
use crate::rig::{Ending, Quota, Sandbox, Signal, Tmpfs, Workload, eventually, kill_after_step};

cases![
    HostAndGuest: sandbox_removes_frozen_throttled_and_forking_work,
    HostV1: sandbox_removes_work_under_the_v1_freezer,
    Guest: sandbox_steps_aside_in_a_delegated_cgroup,
    HostAndGuest: knobs_read_back_as_set,
    HostAndGuest: frozen_work_uses_no_cpu,
    HostAndGuest: forker_replaces_its_children_within_its_bound,
    HostAndGuest: workloads_answer_sigterm_as_named,
    Guest: memory_workloads_hold_their_kind_of_memory,
    HostAndGuest: stepper_kills_after_exactly_n_writes,
    HostAndGuest: stepper_counts_syncs_renames_and_unlinks,
    HostAndGuest: tmpfs_fills_turns_read_only_and_goes,
];

const TIMEOUT: Duration = Duration::from_secs(20);

fn sandbox_removes_frozen_throttled_and_forking_work() {
    let sandbox = Sandbox::new();
    let spinner = sandbox.start("batch/spinner", Workload::Spin { threads: 2 });
    let forker = sandbox.start("batch/forker", Workload::Fork);
    assert_eq!(sandbox.cgroup("batch/spinner").pids(), [spinner.pid()]);
    sandbox.cgroup("batch/forker").set_quota(Quota::of_cpus(0.01));
    sandbox.cgroup("batch/spinner").set_frozen(true);
    let root = sandbox.cgroup("");

    drop(sandbox);

    assert!(!root.exists());
    assert_eq!(spinner.exit_signal(), Some(Signal::SIGKILL));
    assert_eq!(forker.exit_signal(), Some(Signal::SIGKILL));
}

fn sandbox_removes_work_under_the_v1_freezer() {
    let sandbox = Sandbox::v1_only();
    let spinner = sandbox.start("batch/job", Workload::Spin { threads: 1 });
    let membership = fs::read_to_string(format!("/proc/{}/cgroup", spinner.pid())).unwrap();
    let in_v2 = membership.lines().find(|line| line.starts_with("0::"));
    assert!(!in_v2.is_some_and(|line| line.ends_with("batch/job")), "{membership}");
    sandbox.cgroup("batch").set_frozen(true);

    sandbox.remove("batch");

    assert!(!sandbox.cgroup("batch").exists());
    spinner.wait(TIMEOUT);
    assert_eq!(spinner.exit_signal(), Some(Signal::SIGKILL));
}

fn sandbox_steps_aside_in_a_delegated_cgroup() {
    let sandbox = Sandbox::new();
    sandbox.create("scope");
    let before = sandbox.settings();
    let mut suite = Command::new(std::env::current_exe().unwrap());
    suite.args(["--exact", "rig::knobs_read_back_as_set"]).stdout(Stdio::null());

    assert!(sandbox.spawn("scope", suite).wait(TIMEOUT).success());

    assert!(sandbox.cgroup("scope").cpu_time() > Duration::ZERO);
    assert_eq!(sandbox.settings(), before);
}

fn knobs_read_back_as_set() {
    let sandbox = Sandbox::new();
    let job = sandbox.create("batch/job");
    let before = sandbox.settings();
    assert_eq!(before.len(), 3);
    let quota = Quota { runtime_us: Some(25_000), period_us: 50_000 };

    job.set_quota(quota);
    job.set_burst_us(5_000);
    job.set_weight(77);
    job.set_frozen(true);
    sandbox.cgroup("batch").set_idle(true);

    let after = sandbox.settings();
    let set = &after[&sandbox.id("batch/job")];
    assert_eq!((set.quota, set.burst_us, set.weight, set.frozen), (quota, 5_000, 77, true));
    assert_eq!(job.quota().cpus(), Some(0.5));
    assert!(sandbox.cgroup("batch").is_demoted() && !job.is_demoted());

    job.set_quota(Quota::UNLIMITED);
    job.set_burst_us(0);
    job.set_weight(before[&job.id()].weight);
    job.set_frozen(false);
    sandbox.cgroup("batch").set_idle(false);
    assert_eq!(sandbox.settings(), before);
}

fn frozen_work_uses_no_cpu() {
    let sandbox = Sandbox::new();
    sandbox.start("service", Workload::DutyCycle { busy_ms: 5, sleep_ms: 5 });
    let service = sandbox.cgroup("service");
    let used_in_a_while = || {
        let before = service.cpu_time();
        sleep(Duration::from_millis(100));
        service.cpu_time() - before
    };
    service.set_frozen(true);
    eventually("the service to stop", TIMEOUT, || used_in_a_while().is_zero());
    service.set_frozen(false);
    eventually("the service to resume", TIMEOUT, || used_in_a_while().as_millis() >= 10);
}

fn forker_replaces_its_children_within_its_bound() {
    let sandbox = Sandbox::new();
    sandbox.start("forker", Workload::Fork);
    let mut seen = BTreeSet::new();
    eventually("three generations of children", TIMEOUT, || {
        let alive = sandbox.cgroup("forker").pids();
        // A listing is not atomic, and may hold both a child and its replacement.
        assert!(alive.len() <= 30, "{} processes", alive.len());
        seen.extend(alive);
        seen.len() > 60
    });
}

fn workloads_answer_sigterm_as_named() {
    let directory = tempfile::tempdir().unwrap();
    let marker = directory.path().join("marker");
    let sandbox = Sandbox::new();
    let deaf = sandbox.start("deaf", Workload::IgnoreSigterm { threads: 0 });
    let plain = sandbox.start("plain", Workload::Sleep);
    let polite =
        sandbox.start("polite", Workload::MarkOnSigterm { marker: marker.clone(), threads: 0 });

    for workload in [&deaf, &plain, &polite] {
        workload.signal(Signal::SIGTERM);
    }

    assert!(polite.wait(TIMEOUT).success() && marker.exists());
    plain.wait(TIMEOUT);
    assert_eq!(plain.exit_signal(), Some(Signal::SIGTERM));
    assert!(deaf.is_alive());
}

fn memory_workloads_hold_their_kind_of_memory() {
    let sandbox = Sandbox::new();
    sandbox.start("anonymous", Workload::HoldMemory { mib: 32 });
    sandbox.start("cache", Workload::FillPageCache { mib: 32 });
    let mib = |name, key| sandbox.cgroup(name).statistic("memory.stat", key) >> 20;

    // The kernel folds its per-CPU counts in lazily.
    eventually("the memory to show", TIMEOUT, || {
        mib("anonymous", "anon") >= 31 && mib("cache", "file") >= 31
    });
    assert_eq!((mib("cache", "file_dirty"), mib("cache", "shmem")), (0, 0));
}

fn writer(path: &Path) -> Command {
    Workload::WriteFile { path: path.into(), writes: 5 }.command()
}

fn stepper_kills_after_exactly_n_writes() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    for count in 1..=5 {
        assert_eq!(kill_after_step(writer(&path), count, TIMEOUT).ending, Ending::Killed);
        assert_eq!(fs::read(&path).unwrap().len(), count);
    }
}

fn stepper_counts_syncs_renames_and_unlinks() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");

    assert_eq!(kill_after_step(writer(&path), 7, TIMEOUT).ending, Ending::Killed);
    assert!(!path.exists() && path.with_extension("renamed").exists());

    let whole = kill_after_step(writer(&path), 9, TIMEOUT);
    assert_eq!(whole.ending, Ending::Finished(ExitStatus::default()));
    assert_eq!(whole.steps[5..], [&format!("sync {}", path.display()), "rename", "unlink"]);
}

fn tmpfs_fills_turns_read_only_and_goes() {
    let disk = Tmpfs::with_kib(64);
    let mount_point = disk.path().to_owned();
    let write = || fs::write(mount_point.join("file"), "x").map_err(|error| error.kind());

    let filler = disk.fill();
    assert_eq!(write(), Err(ErrorKind::StorageFull));
    fs::remove_file(filler).unwrap();
    disk.set_read_only(true);
    assert_eq!(write(), Err(ErrorKind::ReadOnlyFilesystem));
    disk.set_read_only(false);
    assert_eq!(write(), Ok(()));

    drop(disk);
    assert!(!mount_point.exists());
}
