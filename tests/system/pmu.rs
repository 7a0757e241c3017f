//! Cases that need hardware counters.

use std::fs::{self, File};

use perf_event::events::Hardware;
use serde_json::Value;

use crate::case::cases;
use crate::rig::{Sandbox, Sidecar, Workload, slackwater};
use crate::scene::{SOON, assert_replays_equal, outcome, watch};
use crate::sensing::{cpus, perf_descriptors};

cases![
    Pmu: known_loop_executes_the_instructions_it_claims,
    GuestPmu: emulated_pmu_counts_two_cycles_an_instruction,
    Pmu: each_cgroups_instructions_are_read_within_two_percent,
    Pmu: so_they_are_by_counters_of_their_own_where_descriptors_are_too_few_for_groups,
    Pmu: the_self_test_proves_the_counters,
    Pmu: a_fall_in_instructions_a_second_leads_to_a_kill,
    GuestPmu: counters_that_hardly_run_give_no_value_and_no_action,
];

const INSTRUCTIONS: u64 = 200_000_000;

fn known_loop_executes_the_instructions_it_claims() {
    let share = count_over_known_loop(Hardware::INSTRUCTIONS) / INSTRUCTIONS as f64;
    assert!((0.99..1.02).contains(&share), "counted {share} of the loop");
}

/// IPC is a constant there, so no case in the guest can rest on a change in it.
fn emulated_pmu_counts_two_cycles_an_instruction() {
    let cycles = count_over_known_loop(Hardware::CPU_CYCLES) / INSTRUCTIONS as f64;
    assert!((1.98..2.04).contains(&cycles), "counted {cycles} cycles an instruction");
}

fn count_over_known_loop(event: Hardware) -> f64 {
    let sandbox = Sandbox::new();
    let workload = sandbox.start_on(0, "loop", Workload::KnownLoop { instructions: INSTRUCTIONS });
    let cgroup = File::open(sandbox.cgroup("loop").unified_dir()).unwrap();
    let builder = perf_event::Builder::new().kind(event).observe_cgroup(&cgroup).one_cpu(0);
    let mut counter = builder.build().unwrap();
    counter.enable().unwrap();
    workload.run_loop();
    counter.read().unwrap() as f64
}

/// `serenity-ips.toml` at ten samples a second, with an estimate on each to count them by.
fn watch_ips(sandbox: &Sandbox, recording: &str, more: &[&str]) -> Sidecar {
    let settings = ["source.interval=100ms", "source.sweep_interval=0s", "estimator.type=slack"];
    let settings = settings.iter().chain(more).flat_map(|setting| ["--set", setting]);
    let arguments: Vec<_> = ["--enforce", "--config", "serenity-ips", "--record", recording]
        .into_iter()
        .chain(settings)
        .collect();
    watch(sandbox, &arguments).start()
}

/// Gives the index of the last of them.
fn await_samples(sidecar: &Sidecar, count: u64) -> u64 {
    let index = |event: &Value| event["index"].as_u64().unwrap_or(0);
    let wanted = sidecar.events().last().map_or(0, index) + count;
    index(&sidecar.wait_for(|event| index(event) >= wanted, SOON))
}

/// The recorded instruction count of a slot in each sample.
fn instructions(recording: &str, slot: u64) -> Vec<Option<u64>> {
    let lines = fs::read_to_string(recording).unwrap();
    let count = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        let readings = line["sample"]["readings"].as_array()?;
        readings.iter().find(|reading| reading["slot"] == slot)?["perf"]["instructions"].as_u64()
    };
    lines.lines().skip(1).map(count).collect()
}

fn scratch() -> (tempfile::TempDir, String) {
    let files = tempfile::tempdir().unwrap();
    let recording = files.path().join("recording").to_str().unwrap().into();
    (files, recording)
}

fn each_cgroups_instructions_are_read_within_two_percent() {
    assert_loops_are_counted(&[], 3);
}

fn so_they_are_by_counters_of_their_own_where_descriptors_are_too_few_for_groups() {
    assert_loops_are_counted(&[&format!("source.perf_descriptors={}", 2 * cpus())], 2);
}

fn the_self_test_proves_the_counters() {
    let finished = slackwater(["doctor", "--self-test"]);
    print!("{}", finished.stdout);
    assert!(finished.status.success() && !finished.stdout.contains("FAILED"), "{finished:?}");
    let doctor = slackwater(["doctor"]).stdout;
    assert!(
        doctor.lines().any(|it| it.contains("ipc") && it.contains("switch sampling")),
        "{doctor}"
    );
}

fn assert_loops_are_counted(settings: &[&str], descriptors_a_cpu: usize) {
    let (sandbox, (_files, recording)) = (Sandbox::new(), scratch());
    let loops = [("prod/a", 100_000_000), ("prod/b", 300_000_000)];
    let workloads =
        loops.map(|(name, instructions)| sandbox.start(name, Workload::KnownLoop { instructions }));
    let sidecar = watch_ips(&sandbox, &recording, settings);
    await_samples(&sidecar, 2);

    let counters = perf_descriptors(&sidecar);
    assert_eq!(counters.len(), descriptors_a_cpu * cpus());
    for link in counters {
        let info = fs::read_to_string(link.to_str().unwrap().replace("/fd/", "/fdinfo/")).unwrap();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap().trim();
        assert_ne!(
            i32::from_str_radix(flags, 8).unwrap() & nix::libc::O_CLOEXEC,
            0,
            "a child would inherit it"
        );
    }

    workloads.iter().for_each(|workload| workload.run_loop());
    await_samples(&sidecar, 2);
    assert!(sidecar.stop().success());
    for (slot, (name, known)) in (0..).zip(loops) {
        let counted: u64 = instructions(&recording, slot).into_iter().flatten().sum();
        println!("{name}: counted {counted} of {known}");
        assert!((0.98..=1.02).contains(&(counted as f64 / known as f64)), "{name}: {counted}");
    }
}

fn a_fall_in_instructions_a_second_leads_to_a_kill() {
    let (sandbox, (_files, recording)) = (Sandbox::new(), scratch());
    let web = sandbox.start_on(0, "prod/web", Workload::Spin { threads: 1 });
    let sidecar = watch_ips(&sandbox, &recording, &[]);
    await_samples(&sidecar, 14);
    assert!(
        sidecar.events().iter().all(|event| event["event"] != "contention"),
        "{}",
        sidecar.transcript()
    );

    sandbox.create("batch").set_weight(sandbox.cgroup("prod").weight() * 9);
    let job = sandbox.start_on(0, "batch/job", Workload::Spin { threads: 1 });
    outcome(&sidecar, "kill", "done");
    assert_eq!(sidecar.corrections("kill")[0]["evidence"]["signal"], "smooth_ips");
    assert!(web.is_alive() && !job.is_alive());
    assert_replays_equal(&sidecar, &recording);
}

fn counters_that_hardly_run_give_no_value_and_no_action() {
    /// Cortex-A57 has six counters for events other than cycles.
    const HARDWARE_COUNTERS: usize = 6;
    let (sandbox, (_files, recording)) = (Sandbox::new(), scratch());
    sandbox.start_on(0, "prod/web", Workload::Spin { threads: 1 });
    let job = sandbox.start("batch/job", Workload::Sleep);
    let sidecar = watch_ips(&sandbox, &recording, &[]);
    let healthy = await_samples(&sidecar, 12);

    // Pinned rivals leave ours no time at all. So many that take turns leave it about a twentieth.
    let crowded =
        [(true, HARDWARE_COUNTERS), (false, 20 * HARDWARE_COUNTERS)].map(|(pinned, count)| {
            let rival = |_| {
                let mut builder =
                    perf_event::Builder::new().kind(Hardware::INSTRUCTIONS).any_pid().one_cpu(0);
                builder.pinned(pinned).enabled(true);
                builder.build().unwrap()
            };
            let _rivals: Vec<_> = (0..count).map(rival).collect();
            await_samples(&sidecar, 3)..await_samples(&sidecar, 5)
        });
    let recovered = await_samples(&sidecar, 12);
    assert!(sidecar.stop().success());

    // `batch/job` sorts first, so production has the second slot.
    let counts = instructions(&recording, 1);
    assert!(
        counts[healthy as usize].is_some() && counts[recovered as usize].is_some(),
        "{counts:?}"
    );
    assert!(
        crowded.into_iter().flatten().all(|index| counts[index as usize].is_none()),
        "{counts:?}"
    );
    assert!(
        job.is_alive() && sidecar.events().iter().all(|event| event["event"] != "contention"),
        "{}",
        sidecar.transcript()
    );
}
