//! Runs this program again in an emulated x86 machine. That shows what the kernel does, and no speeds.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use super::{installed, run_to_power_off};

pub(crate) struct X86Guest<'a> {
    /// As QEMU's `-smp` takes them.
    pub(crate) cpus: &'a str,
    pub(crate) memory_mib: u32,
    /// The controllers are on cgroup v1.
    pub(crate) is_hybrid: bool,
    /// Files that it gets in `/data`, on a disk of their own.
    pub(crate) data: Option<&'a Path>,
}

fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; run .ci/install-wide"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Copies a program and its libraries into `root`.
fn install(program: &Path, root: &Path, name: &str) {
    run(Command::new("strip").arg("-o").arg(root.join(name)).arg(program));
    for library in
        run(Command::new("ldd").arg(program)).split_whitespace().filter(|it| it.starts_with('/'))
    {
        let copy = root.join(&library[1..]);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(library, copy).unwrap();
    }
}

impl X86Guest<'_> {
    /// Runs a shell command in which this program is `/suite`, and gives the console. That is kept in `log`.
    pub(crate) fn run(&self, command: &str, log: &Path) -> String {
        let scratch = tempfile::tempdir().unwrap();
        let kernel = installed("wide/vmlinuz", ".ci/install-wide");
        let root = scratch.path().join("root");
        run(Command::new("cp").arg("-r").arg(kernel.parent().unwrap()).arg(&root));
        fs::remove_file(root.join("vmlinuz")).unwrap();
        install(super::sidecar::binary().get_program().as_ref(), &root, "slackwater");
        install(&std::env::current_exe().unwrap(), &root, "suite");
        install("/sbin/dmsetup".as_ref(), &root, "dmsetup");
        fs::write(root.join("init"), include_str!("x86-init.sh")).unwrap();
        fs::write(root.join("command"), command).unwrap();
        self.is_hybrid.then(|| File::create(root.join("hybrid")).unwrap());
        let pack = "chmod +x init && find . | cpio --create --format=newc --owner=0:0 --quiet >../initramfs";
        run(Command::new("sh").args(["-c", pack]).current_dir(&root));

        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(["-machine", "q35", "-accel", "tcg,thread=multi", "-smp", self.cpus]);
        qemu.args([
            "-cpu",
            "qemu64,vendor=GenuineIntel,l3-cache=on",
            "-m",
            &self.memory_mib.to_string(),
        ]);
        qemu.arg("-kernel").arg(&kernel).args(["-initrd", "initramfs"]);
        qemu.args([
            "-append",
            "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable",
        ]);
        if let Some(data) = self.data {
            let format = ["-q", "-t", "ext4", "-O", "^has_journal", "-d"];
            run(Command::new("mke2fs")
                .args(format)
                .arg(data)
                .args(["disk", "4G"])
                .current_dir(&scratch));
            qemu.args(["-drive", "file=disk,format=raw,if=virtio,readonly=on"]);
        }
        qemu.current_dir(&scratch);
        run_to_power_off(qemu, log)
    }
}
