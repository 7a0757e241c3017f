//! A host made of ordinary files, for tests.

use std::fs;
use std::path::PathBuf;

use super::Host;

/// A pure v2 host, or a pure v1 host with `cpu,cpuacct` and `freezer` mounted together.
pub(crate) struct Fixture {
    root: tempfile::TempDir,
    is_v2: bool,
}

const V2_FILES: &[(&str, &str)] = &[
    ("cgroup.events", "populated 0\nfrozen 0"),
    ("cgroup.freeze", "0"),
    ("cpu.stat", "usage_usec 0\nnr_throttled 0\nthrottled_usec 0"),
    ("cpu.pressure", "some avg10=0.00 total=0\nfull avg10=0.00 total=0"),
    ("cpu.max", "max 100000"),
    ("cpu.max.burst", "0"),
    ("cpu.weight", "100"),
    ("cpu.idle", "0"),
];
const V1_FILES: &[(&str, &str)] = &[
    ("cpuacct.usage", "0"),
    ("cpu.stat", "nr_throttled 0\nthrottled_time 0"),
    ("cpu.cfs_quota_us", "-1"),
    ("cpu.cfs_period_us", "100000"),
    ("cpu.shares", "1024"),
];

impl Fixture {
    pub(crate) fn new(is_v2: bool) -> Self {
        let fixture = Self { root: tempfile::tempdir().unwrap(), is_v2 };
        let kind =
            if is_v2 { "cgroup2 cgroup2 rw" } else { "cgroup cgroup rw,cpu,cpuacct,freezer" };
        fixture.mount(&[kind]);
        fixture.set_proc("sys/kernel/random/boot_id", "boot-1");
        fs::create_dir(fixture.path("")).unwrap();
        fixture
    }

    /// Has these filesystems, and no others, be mounted at the root of the tree.
    pub(crate) fn mount(&self, kinds: &[&str]) {
        let line = |kind| format!("1 0 0:1 / {} rw - {kind}", self.path("").display());
        self.set_proc("self/mountinfo", &Vec::from_iter(kinds.iter().map(line)).join("\n"));
    }

    pub(crate) fn host(&self) -> Host {
        Host::discover(&self.proc()).unwrap()
    }

    pub(crate) fn proc(&self) -> PathBuf {
        self.root.path().join("proc")
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        self.root.path().join("state")
    }

    pub(crate) fn path(&self, id: &str) -> PathBuf {
        self.root.path().join("cgroup").join(id).components().collect()
    }

    pub(crate) fn set_proc(&self, file: &str, text: &str) {
        let path = self.proc().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    /// Makes an empty cgroup, and its ancestors.
    pub(crate) fn create(&self, id: &str) {
        if let Some((parent, _)) = id.rsplit_once('/') {
            self.create(parent);
        }
        if fs::create_dir(self.path(id)).is_ok() {
            fs::write(self.path(id).join("cgroup.procs"), "").unwrap();
            for (file, text) in if self.is_v2 { V2_FILES } else { V1_FILES } {
                self.set(id, file, text);
            }
        }
    }

    /// Makes a cgroup that lists one process. No signal is ever sent for a fixture's cgroup.
    pub(crate) fn populate(&self, id: &str, pid: i32) {
        self.create(id);
        self.set(id, "cgroup.procs", &pid.to_string());
        self.place(&pid.to_string(), id);
        for cgroup in std::path::Path::new(id).ancestors().filter(|_| self.is_v2) {
            // The kernel tells only of a change.
            let events = self.path(cgroup.to_str().unwrap()).join("cgroup.events");
            if !fs::read_to_string(&events).is_ok_and(|text| text == "populated 1\nfrozen 0\n") {
                fs::write(events, "populated 1\nfrozen 0\n").unwrap();
            }
        }
    }

    /// Says in the proc root which cgroup a process is in.
    pub(crate) fn place(&self, process: &str, id: &str) {
        let hierarchy = if self.is_v2 { "0:" } else { "1:cpu,cpuacct,freezer" };
        self.set_proc(&format!("{process}/cgroup"), &format!("{hierarchy}:/{id}"));
    }

    pub(crate) fn set(&self, id: &str, file: &str, text: &str) {
        fs::write(self.path(id).join(file), format!("{text}\n")).unwrap();
    }

    pub(crate) fn get(&self, id: &str, file: &str) -> String {
        fs::read_to_string(self.path(id).join(file)).unwrap().trim().into()
    }

    /// Moves a cgroup out of the tree, which keeps its inode from being reused.
    pub(crate) fn remove(&self, id: &str) {
        let grave = tempfile::tempdir_in(self.root.path()).unwrap().keep();
        fs::rename(self.path(id), grave.join("gone")).unwrap();
    }
}
