//! The guest's root file system.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::cross::Binaries;
use super::installed;
use crate::case::Boot;

/// Builds the archive in `scratch` and returns its path.
pub(super) fn pack(scratch: &Path, binaries: &Binaries, boot: Boot, filter: &str) -> PathBuf {
    let contents = |path: &Path| fs::read(path).expect("a file for the guest");
    let files = [
        ("init", include_bytes!("init.sh").to_vec()),
        ("busybox", contents(&installed("guest/busybox"))),
        ("loop.ko", contents(&installed("guest/loop.ko"))),
        ("slackwater", contents(&binaries.sidecar)),
        ("suite", contents(&binaries.suite)),
        ("boot-name", boot.name().into()),
        ("filter", filter.into()),
    ];

    let archive = scratch.join("initramfs.cpio");
    let mut cpio = Command::new("cpio")
        .args(["--create", "--format=newc", "--owner=0:0", "--quiet"])
        .current_dir(scratch)
        .stdin(Stdio::piped())
        .stdout(File::create(&archive).unwrap())
        .spawn()
        .expect("cpio; run .ci/install");
    for (name, bytes) in files {
        fs::write(scratch.join(name), bytes).unwrap();
        fs::set_permissions(scratch.join(name), Permissions::from_mode(0o755)).unwrap();
        writeln!(cpio.stdin.as_ref().unwrap(), "{name}").unwrap();
    }
    assert!(cpio.wait().unwrap().success(), "cpio failed");
    archive
}
