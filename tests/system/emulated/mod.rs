//! Runs this suite again in an emulated Arm machine, which has pure cgroup v2 and a PMU, and in a
//! wide x86 one.
//!
//! `SLACKWATER_GUEST_FILTER` narrows the guest's cases to those whose names contain it.

mod cross;
mod initramfs;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::case::{Boot, cases};
use crate::rig::{Daemon, X86Guest, holds_within};

cases![
    Host: portable_cases_pass_on_cgroup_v2,
    Host: pmu_cases_pass,
    OnRequest: every_portable_case_passes_on_cgroup_v2,
    OnRequest: every_pmu_case_passes,
    OnRequest: wide_cases_pass_on_cgroup_v2,
    OnRequest: wide_cases_pass_on_cgroup_v1,
];

const BOOT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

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
    let console = guest.run(&command, &log);
    let count = cases_passed(&console).filter(|count| *count > 0);
    print!(
        "({} in the guest) ",
        count.unwrap_or_else(|| panic!("no case ran in the guest:\n{console}"))
    );
}

fn run_guest(boot: Boot, skipped: &[&str]) {
    let scratch = tempfile::tempdir().unwrap();
    let filter = std::env::var("SLACKWATER_GUEST_FILTER").unwrap_or_default();
    let skips = skipped.iter().filter(|_| filter.is_empty()).map(|name| format!(" --skip={name}"));
    let arguments = skips.collect::<String>() + &filter;
    let initramfs = initramfs::pack(scratch.path(), &cross::build(), boot, &arguments);

    // Kept, so that a slow guest can be followed and a passing one read.
    let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("guest-{}.log", boot.name()));
    let mut command = qemu(boot, &initramfs);
    command.stdin(Stdio::null()).stdout(File::create(&log).unwrap());
    let machine = Daemon::spawn(command);
    let powered_off = holds_within(BOOT_TIMEOUT, || !machine.is_alive());

    let console = String::from_utf8_lossy(&fs::read(&log).unwrap()).replace('\r', "");
    assert!(powered_off, "the guest still ran after {BOOT_TIMEOUT:?}:\n{console}");
    match cases_passed(&console) {
        Some(0) => panic!("no case ran in the guest:\n{console}"),
        Some(count) => print!("({count} in the guest) "),
        None => panic!("the guest failed:\n{console}"),
    }
}

fn qemu(boot: Boot, initramfs: &Path) -> Command {
    let mut qemu = Command::new("qemu-system-aarch64");
    qemu.args(["-M", "virt", "-m", "1024", "-nic", "none", "-no-reboot"]);
    qemu.args(["-display", "none", "-monitor", "none", "-serial", "stdio"]);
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

/// `None` unless the suite exited with success and gave its tally.
fn cases_passed(console: &str) -> Option<u32> {
    console.lines().find(|line| *line == "suite exit status: 0")?;
    let tally = console.lines().rev().find_map(|line| line.strip_prefix("test result: ok. "))?;
    tally.split_once(" passed")?.0.parse().ok()
}

/// A file that `.ci/install` puts in the cache.
fn installed(name: &str) -> PathBuf {
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(directory) if !directory.is_empty() => directory.into(),
        _ => std::env::home_dir().expect("a home directory").join(".cache"),
    };
    let path = cache.join("slackwater").join(name);
    assert!(path.exists(), "{} is missing; run .ci/install", path.display());
    path
}
