//! Boots an emulated machine whose first process runs a command and then powers it off.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{Daemon, holds_within};

const TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// A file that `script` puts in the cache.
pub(crate) fn installed(name: &str, script: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().expect("a home").join(".cache"));
    let path = cache.join("slackwater").join(name);
    assert!(path.exists(), "{} is missing; run {script}", path.display());
    path
}

/// Gives the console of a machine whose command has succeeded. That is kept in `log`, so that a slow
/// one can be followed and a passing one read.
pub(crate) fn run_to_power_off(mut qemu: Command, log: &Path) -> String {
    qemu.args(["-nic", "none", "-no-reboot"]);
    qemu.args(["-display", "none", "-monitor", "none", "-serial", "stdio"]);
    qemu.stdin(Stdio::null()).stdout(File::create(log).unwrap());
    let machine = Daemon::spawn(qemu);
    let powered_off = holds_within(TIMEOUT, || !machine.is_alive());
    let console = String::from_utf8_lossy(&fs::read(log).unwrap()).replace('\r', "");
    assert!(powered_off, "the guest still ran after {TIMEOUT:?}:\n{console}");
    let has_passed = console.lines().any(|line| line == "suite exit status: 0");
    assert!(has_passed, "the guest failed:\n{console}");
    console
}
