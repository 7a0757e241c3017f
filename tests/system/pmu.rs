//! Cases that need hardware counters.

use std::fs::File;

use perf_event::events::Hardware;

use crate::case::cases;
use crate::rig::{Sandbox, Workload};

cases![
    Pmu: known_loop_executes_the_instructions_it_claims,
    GuestPmu: emulated_pmu_counts_two_cycles_an_instruction,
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
