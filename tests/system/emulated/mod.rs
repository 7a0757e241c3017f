//! Runs this suite again in an emulated Arm machine, which has pure cgroup v2 and a PMU, and in a
//! wide x86 one.
//!
//! `SLACKWATER_GUEST_FILTER` narrows the guest's cases to those whose names contain it.

mod cross;
mod initramfs;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::case::{Boot, cases};
use crate::rig::{X86Guest, run_to_power_off};

cases![
    Host: portable_cases_pass_on_cgroup_v2,
    Host: pmu_cases_pass,
    OnRequest: every_portable_case_passes_on_cgroup_v2,
    OnRequest: every_pmu_case_passes,
    OnRequest: wide_cases_pass_on_cgroup_v2,
    OnRequest: wide_cases_pass_on_cgroup_v1,
];

/// Emulated, these take minutes.
const SLOW: [&str; 3] = ["recovery::a_crash_after_any_step", "agent::", "rig::"];
const SLOW_WITH_A_PMU: [&str; 1] = ["churn::"];

fn portable_cases_pass_on_cgroup_v2() {
    run_guest(Boot::Portable, &SLOW);
}

fn every_portable_case_passes_on_cgroup_v2() {
    run_guest(Boot::Portable, &[]);
}

fn pmu_cases_pass() {
    run_guest(Boot::Pmu, &SLOW_WITH_A_PMU);
}

fn every_pmu_case_passes() {
    run_guest(Boot::Pmu, &[]);
}

fn wide_cases_pass_on_cgroup_v2() {
    run_wide(false);
}

fn wide_cases_pass_on_cgroup_v1() {
    run_wide(true);
}

fn run_wide(is_hybrid: bool) {
    let filter = std::env::var("SLACKWATER_GUEST_FILTER").unwrap_or_default().replace('\'', "");
    let log = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("guest-wide-v{}.log", 2 - u8::from(is_hybrid)));
    let guest = X86Guest {
        cpus: "32,sockets=2,cores=8,threads=2",
        memory_mib: 2048,
        is_hybrid,
        data: None,
    };
    let command =
        format!("SLACKWATER_GUEST_BOOT={} /suite --color never '{filter}'", Boot::Wide.name());
    print_tally(&guest.run(&command, &log));
}

fn run_guest(boot: Boot, skipped: &[&str]) {
    let scratch = tempfile::tempdir().unwrap();
    let filter = std::env::var("SLACKWATER_GUEST_FILTER").unwrap_or_default();
    let skips = skipped.iter().filter(|_| filter.is_empty()).map(|name| format!(" --skip={name}"));
    let arguments = skips.collect::<String>() + &filter;
    let initramfs = initramfs::pack(scratch.path(), &cross::build(), boot, &arguments);

    let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("guest-{}.log", boot.name()));
    print_tally(&run_to_power_off(qemu(boot, &initramfs), &log));
}

fn qemu(boot: Boot, initramfs: &Path) -> Command {
    let mut qemu = Command::new("qemu-system-aarch64");
    qemu.args(["-M", "virt", "-m", "1024"]);
    match boot {
        Boot::Portable | Boot::Wide => qemu.args(["-cpu", "cortex-a57,pmu=off", "-smp", "2"]),
        // QEMU counts instructions only under `-icount`, and has one count for all its CPUs. Before
        // 8.1 a busy CPU then also starves the others, which the guest reports as a lockup. So there is one.
        Boot::Pmu => qemu.args(["-cpu", "cortex-a57,pmu=on", "-icount", "shift=1"]),
    };
    qemu.arg("-kernel").arg(installed("guest/vmlinuz")).arg("-initrd").arg(initramfs);
    qemu.args(["-append", "console=ttyAMA0 quiet panic=-1"]);
    qemu
}

fn print_tally(console: &str) {
    let tally = console.lines().rev().find_map(|line| line.strip_prefix("test result: ok. "));
    let count = tally.and_then(|tally| tally.split_once(" passed")?.0.parse::<u32>().ok());
    let Some(count @ 1..) = count else { panic!("no case ran in the guest:\n{console}") };
    print!("({count} in the guest) ");
}

fn installed(name: &str) -> PathBuf {
    crate::rig::installed(name, ".ci/install")
}
