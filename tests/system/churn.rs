//! Cgroups come and go, and the sidecar keeps nothing of them.

use std::process::Command;

use crate::case::cases;
use crate::rig::{Process, Sandbox, Sidecar, Workload};
use crate::scene::{SOON, let_samples_pass, watch};
use crate::sensing::cpus;

cases![
    Host: a_thousand_cgroups_leave_no_descriptor_or_memory_behind,
    Pmu: nor_do_their_counters_under_a_low_descriptor_limit,
];

const CGROUPS: usize = 1000;
const WARM_UP_ROUNDS: usize = 5;
const AT_ONCE: usize = 50;

/// The same sleepers move through every round's cgroups, which is far quicker under emulation
/// than starting new ones.
fn come_and_go(sandbox: &Sandbox, sidecar: &Sidecar, sleepers: &[Process], round: usize) -> usize {
    let names: Vec<_> = (0..AT_ONCE)
        .map(|number| format!("{}/{round}-{number}", ["prod", "batch"][number % 2]))
        .collect();
    names.iter().zip(sleepers).for_each(|(name, sleeper)| sandbox.create(name).adopt(sleeper));
    let await_all = |event: &str| {
        let (event, of_round) = (format!("{{\"event\":\"{event}\""), format!("/{round}-"));
        let seen = || {
            sidecar
                .lines()
                .iter()
                .filter(|line| line.starts_with(&event) && line.contains(&of_round))
                .count()
        };
        sidecar.eventually(&event, SOON, || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            seen() >= AT_ONCE
        });
    };
    await_all("arrival");
    let peak = sidecar.descriptors();
    sleepers.iter().for_each(|sleeper| sandbox.cgroup("waiting").adopt(sleeper));
    names.iter().for_each(|name| sandbox.remove(name));
    await_all("departure");
    peak
}

/// Gives the sidecar, and the most descriptors that it held.
fn churn(max_descriptors: u64, perf_descriptors: u64) -> (Sidecar, usize, Sandbox) {
    let sandbox = Sandbox::new();
    sandbox.start("prod/web", Workload::Sleep);
    let sleeper = |_| {
        let mut sleep = Command::new("sleep");
        sleep.arg("3600");
        sandbox.spawn("waiting", sleep)
    };
    let sleepers: Vec<_> = (0..AT_ONCE).map(sleeper).collect();
    let counters = format!("source.perf_descriptors={perf_descriptors}");
    let sidecar = watch(
        &sandbox,
        &[
            "--enforce",
            "--set",
            "source.interval=100ms",
            "--set",
            "source.sweep_interval=200ms",
            "--set",
            &counters,
        ],
    )
    .max_descriptors(max_descriptors)
    .start();
    let at_rest = || {
        let_samples_pass(&sidecar, 6);
        // A sample opens a file for a moment, so the least of a few looks counts.
        ((0..20).map(|_| sidecar.descriptors()).min().unwrap(), sidecar.anonymous_kib())
    };
    let (descriptors, _) = at_rest();
    // The first rounds grow the buffers to their working size.
    for round in 0..WARM_UP_ROUNDS {
        come_and_go(&sandbox, &sidecar, &sleepers, round);
    }
    let (_, memory) = at_rest();
    let peak = (WARM_UP_ROUNDS..WARM_UP_ROUNDS + CGROUPS / AT_ONCE)
        .map(|round| come_and_go(&sandbox, &sidecar, &sleepers, round))
        .max()
        .unwrap();
    let (descriptors_after, memory_after) = at_rest();
    println!(
        "descriptors {descriptors}, {peak} at most, {descriptors_after} after; memory {memory} KiB, {memory_after} KiB after"
    );
    assert_eq!(descriptors_after, descriptors);
    assert!(memory_after <= memory + 512, "from {memory} KiB to {memory_after} KiB");
    assert!(!sidecar.stderr().contains("Too many open files"), "{}", sidecar.stderr());
    (sidecar, peak - descriptors, sandbox)
}

fn a_thousand_cgroups_leave_no_descriptor_or_memory_behind() {
    let (_, held, _) = churn(1024, 16_384);
    assert!(held >= AT_ONCE, "each executor did hold a descriptor");
}

fn nor_do_their_counters_under_a_low_descriptor_limit() {
    // Groups count everybody. Under four descriptors a CPU are too few for those, and soon for counters of their own.
    for (perf_descriptors, warnings) in [(16_384, 0), (4 * cpus() as u64 - 1, 1)] {
        let (sidecar, _, _sandbox) = churn(128, perf_descriptors);
        let said = sidecar.stderr();
        assert_eq!(said.matches("are enough to count only").count(), warnings, "{said}");
    }
}
