//! `default.toml` on real disputes over cores and disks.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::case::cases;
use crate::rig::{Pinned, Quota, Sandbox, ScannedFile, Sidecar, Workload};
use crate::scene::{
    SOON, arrival, assert_no_limit, assert_replays_equal, let_samples_pass, outcome, watch,
};

cases![
    Host: hogs_in_a_mixed_subtree_are_moved_off_the_services_core_and_not_throttled,
    Host: without_the_controller_they_are_throttled_and_that_is_said_once,
    Host: a_scan_is_capped_on_the_disk_that_a_service_reads,
    Wide: steering_takes_whole_cores_keeps_spares_and_follows_the_service,
    Wide: traffic_through_a_volume_on_a_partition_counts_on_the_disk_beneath,
];

const SPIN: Workload = Workload::Spin { threads: 1 };

/// A spinner on `cpu`, beside production in `batch`, where a demotion then shields nobody.
fn start(sandbox: &Sandbox, cpu: usize, flags: &[&str]) -> Sidecar {
    sandbox.start_on(cpu, "prod/web", SPIN);
    sandbox.start("batch/db", Workload::Sleep);
    // With equal weights the scheduler might leave the service a CPU to itself.
    sandbox.cgroup("batch").set_weight(8 * sandbox.cgroup("prod").weight());
    let db = sandbox.id("batch/db");
    let sidecar = watch(sandbox, &[&["--enforce", "--production", &db], flags].concat()).start();
    arrival(&sidecar, &sandbox.id("prod/web"));
    let_samples_pass(&sidecar, 3);
    sidecar
}

fn hogs(sandbox: &Sandbox) {
    let threads = 2 * std::thread::available_parallelism().unwrap().get();
    sandbox.start("batch/job", Workload::Spin { threads });
}

fn hogs_in_a_mixed_subtree_are_moved_off_the_services_core_and_not_throttled() {
    let (sandbox, directory) = (Sandbox::with_all_controllers(), tempfile::tempdir().unwrap());
    let recording = directory.path().join("run.jsonl").display().to_string();
    let sidecar = start(&sandbox, 1, &["--record", &recording]);
    hogs(&sandbox);
    // On the core that has just been cleared, this thread would be harm that steering has not ended.
    let _aside = Pinned::to(0);
    let verdict = sidecar.wait_for(|event| event["event"] == "verdict", SOON);
    assert!(verdict["action"] == "steer" && verdict["helped"] == true, "{}", sidecar.transcript());
    let reason = sidecar.corrections("steer")[0]["reason"].to_string();
    let (job, web) = (sandbox.id("batch/job"), sandbox.id("prod/web"));
    assert!(
        reason.contains(&format!("moved {job} off core"))
            && reason.contains(&format!("where {web} waited")),
        "{reason}"
    );
    assert_no_limit(&sidecar);
    assert_ne!(sandbox.cgroup("batch/job").cpus(), sandbox.cgroup("batch").cpus());
    assert_replays_equal(&sidecar, &recording);
    assert_eq!(sandbox.cgroup("batch/job").cpus(), sandbox.cgroup("batch").cpus());
}

fn without_the_controller_they_are_throttled_and_that_is_said_once() {
    let sandbox = Sandbox::new();
    let sidecar = start(&sandbox, 1, &[]);
    hogs(&sandbox);
    sidecar.wait_for(|event| event["finding"] == "guilty", SOON);
    let_samples_pass(&sidecar, 5);
    assert_ne!(sandbox.cgroup("batch/job").quota(), Quota::UNLIMITED);
    let notices = sidecar.events().iter().filter(|event| event["kind"] == "fallback").count();
    assert!(notices == 1 && sidecar.corrections("steer").is_empty(), "{}", sidecar.transcript());
}

fn a_scan_is_capped_on_the_disk_that_a_service_reads() {
    let (sandbox, file) = (Sandbox::with_all_controllers(), ScannedFile::of_mib(256));
    let directory = tempfile::tempdir().unwrap();
    let recording = directory.path().join("run.jsonl").display().to_string();
    sandbox.spawn("prod/web", file.reader(120));
    let sidecar = watch(&sandbox, &["--enforce", "--record", &recording]).start();
    arrival(&sidecar, &sandbox.id("prod/web"));
    sandbox.spawn("batch/job", file.scan(120));
    assert_eq!(outcome(&sidecar, "cap_disk", "done")["disks"][0], file.disk());
    let verdict = sidecar.wait_for(|event| event["event"] == "verdict", SOON);
    assert!(
        verdict["action"] == "cap_disk" && verdict["helped"] == true,
        "{}",
        sidecar.transcript()
    );
    assert_no_limit(&sidecar);
    assert_replays_equal(&sidecar, &recording);
    assert_eq!(sandbox.cgroup("batch/job").disk_cap(&file.disk(), false), None);
}

fn steering_takes_whole_cores_keeps_spares_and_follows_the_service() {
    let sandbox = Sandbox::with_all_controllers();
    let sidecar = start(&sandbox, 20, &[]);
    // Each busy CPU takes a real one, so the job gets few.
    sandbox.start("batch/job", Workload::Sleep);
    let job = sandbox.cgroup("batch/job");
    let cpuset = |name: &str| sandbox.cgroup(name).file("cpuset.cpus", "cpuset.cpus");
    // Before Linux 6.2, joining a cpuset clears a thread's affinity.
    fs::write(cpuset("prod/web"), "20").unwrap();
    fs::write(cpuset("batch/job"), "20,30").unwrap();
    sandbox.start("batch/job", Workload::Spin { threads: 4 });
    assert_eq!(outcome(&sidecar, "steer", "done")["off"], "20-21", "{}", sidecar.transcript());
    assert_eq!(job.cpus(), "30");

    // The service is free to run anywhere in the first cache, and the job anywhere at all.
    fs::write(cpuset("prod/web"), "0-15").unwrap();
    fs::write(cpuset("batch/job"), "0-31").unwrap();
    let is_three_cores_there = |event: &Value| {
        let off = event["off"].as_str().and_then(|it| it.parse::<slackwater::model::CpuSet>().ok());
        let is_whole = |off: slackwater::model::CpuSet| {
            off.iter().all(|cpu| cpu < 16 && off.iter().any(|it| it == cpu ^ 1))
        };
        event["event"] == "outcome" && off.is_some_and(|off| off.len() == 6 && is_whole(off))
    };
    sidecar.wait_for(is_three_cores_there, SOON);
    assert!(sidecar.stop().success());
    assert_eq!(job.cpus(), "0-31");
}

fn traffic_through_a_volume_on_a_partition_counts_on_the_disk_beneath() {
    // A table with one partition of 30 MiB, from sector 2048.
    let mut image = vec![0; 512];
    image[446..462].copy_from_slice(&[0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 0xf0, 0, 0]);
    image[510..].copy_from_slice(&[0x55, 0xaa]);
    image.resize(32 << 20, 1);
    fs::write("/tmp/image", image).unwrap();
    let script = "losetup -P /dev/loop2 /tmp/image; /dmsetup --noudevsync create volume --table '0 61440 linear /dev/loop2p1 0'";
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());

    let sandbox = Sandbox::with_all_controllers();
    for (name, device, size) in
        [("prod/web", "loop2p1", "4k count=200"), ("batch/job", "dm-0", "1M")]
    {
        let mut reader = Command::new("sh");
        reader.args(["-c", &format!("while :; do dd if=/dev/{device} of=/dev/null iflag=direct bs={size} 2>/dev/null; done")]);
        sandbox.spawn(name, reader);
    }
    let sidecar = watch(&sandbox, &["--enforce", "--set", "ladder.steer=false"]).start();
    let disk = fs::read_to_string("/sys/block/loop2/dev").unwrap();
    assert_eq!(outcome(&sidecar, "cap_disk", "done")["disks"], serde_json::json!([disk.trim()]));
    assert!(sidecar.corrections("cap_disk")[0]["reason"].to_string().contains("on disk loop2"));
    assert!(sidecar.stop().success());
    drop(sandbox);
    assert!(
        Command::new("/dmsetup")
            .args(["--noudevsync", "remove", "volume"])
            .status()
            .unwrap()
            .success()
    );
}
