//! A cgroup around all that one case starts, so that nothing can get away from its clean-up.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use super::PATIENCE;
use super::wait::holds_within;

/// Those v1 controllers in which an agent may make cgroups.
const CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "freezer", "memory", "perf_event"];

/// The directory of a process's cgroup in v2, and in each v1 hierarchy that an agent may use.
pub(crate) fn cgroups_of(pid: u32) -> Vec<PathBuf> {
    let mounts = Process::myself().and_then(|own| own.mountinfo()).expect("the mount table");
    let cgroups = Process::new(pid.cast_signed()).and_then(|process| process.cgroups());
    let directories = cgroups.expect("a live process's cgroups").into_iter().filter_map(|cgroup| {
        let controller =
            cgroup.controllers.iter().find(|name| CONTROLLERS.contains(&name.as_str()));
        let mount = mounts.iter().find(|mount| match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2" && cgroup.hierarchy == 0,
        })?;
        Some(mount.mount_point.join(Path::new(&cgroup.pathname).strip_prefix(&mount.root).ok()?))
    });
    directories.collect()
}

/// One directory in each hierarchy, beneath this process's own.
#[derive(Clone)]
pub(super) struct Enclosure(pub(super) Vec<PathBuf>);

impl Enclosure {
    pub(super) fn named(name: &str) -> Self {
        Self(cgroups_of(std::process::id()).iter().map(|own| own.join(name)).collect())
    }

    pub(super) fn create(&self) {
        assert!(!self.0.is_empty(), "no cgroup hierarchy is mounted");
        for directory in &self.0 {
            fs::create_dir(directory).expect("a cgroup beneath our own (are you root?)");
        }
    }

    /// A shell script that moves itself in, and becomes the command in its arguments.
    pub(super) fn entrance(&self) -> String {
        let moves =
            self.0.iter().map(|top| format!("echo $$ >'{}/cgroup.procs' && ", top.display()));
        moves.chain(["exec \"$@\"".into()]).collect()
    }

    /// Those that others have made in it, deepest first.
    pub(super) fn inner_cgroups(&self) -> Vec<PathBuf> {
        self.0.iter().flat_map(|top| below(top)).collect()
    }

    fn all_cgroups(&self) -> Vec<PathBuf> {
        [self.inner_cgroups(), self.0.clone()].concat()
    }

    pub(super) fn processes(&self) -> Vec<u32> {
        let lists: String = (self.all_cgroups().iter())
            .filter_map(|cgroup| fs::read_to_string(cgroup.join("cgroup.procs")).ok())
            .collect();
        // A process of another pid namespace shows as 0, which to `kill` means our own group.
        let mut pids: Vec<u32> =
            lists.lines().flat_map(str::parse).filter(|pid| *pid > 0).collect();
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    pub(super) fn destroy(&self) {
        let is_gone = holds_within(PATIENCE, || {
            for pid in self.processes() {
                let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
            }
            for cgroup in self.all_cgroups() {
                // A process in a frozen v1 cgroup dies only once thawed.
                let _ = fs::write(cgroup.join("freezer.state"), "THAWED");
                let _ = fs::remove_dir(cgroup);
            }
            !self.0.iter().any(|top| top.exists())
        });
        if !is_gone {
            eprintln!("cannot remove the cgroups {:?}", self.0);
        }
    }
}

fn below(top: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| [below(&child.path()), vec![child.path()]].concat()).collect()
}
