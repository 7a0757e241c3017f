//! Sees every write to the files of some cgroups, even one that is undone or changes nothing.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::rig::Cgroup;

/// The kernel writes the first itself, and a process joins through the second.
const NOT_SETTINGS: [&str; 2] = [".events", "cgroup.procs"];

pub(super) struct Tripwire {
    inotify: OwnedFd,
    directories: BTreeMap<i32, PathBuf>,
}

impl Tripwire {
    pub(super) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        Self { inotify, directories: BTreeMap::new() }
    }

    pub(super) fn guard(&mut self, cgroup: &Cgroup) {
        for directory in cgroup.directories() {
            let watch = inotify::add_watch(&self.inotify, directory, WatchFlags::MODIFY).unwrap();
            self.directories.insert(watch, directory.into());
        }
    }

    /// What has been written to it so far is still reported.
    pub(super) fn leave(&mut self, cgroup: &Cgroup) {
        let own = cgroup.directories();
        for (watch, _) in self.directories.extract_if(.., |_, path| own.contains(&&**path)) {
            inotify::remove_watch(&self.inotify, watch).unwrap();
        }
    }

    /// The files that have been written since the last call.
    pub(super) fn written(&self) -> Vec<PathBuf> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut files) =
            (inotify::Reader::new(&self.inotify, &mut buffer), Vec::new());
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN) => return files,
                event => event.unwrap(),
            };
            assert!(!event.events().contains(ReadFlags::QUEUE_OVERFLOW), "writes were missed");
            let Some(name) = event.file_name().map(|name| name.to_string_lossy()) else { continue };
            if !NOT_SETTINGS.iter().any(|file| name.contains(file)) {
                let directory = self.directories.get(&event.wd()).cloned().unwrap_or_default();
                files.push(directory.join(&*name));
            }
        }
    }
}
