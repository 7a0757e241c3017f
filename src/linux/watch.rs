//! Learns from the kernel when a cgroup is made or removed, which saves walking the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

/// Without inotify, or without watches to spare, it reports every time that anything may have changed.
#[derive(Debug)]
pub(crate) struct Watch {
    inotify: Option<OwnedFd>,
    is_incomplete: bool,
    directories: BTreeMap<i32, PathBuf>,
    numbers: BTreeMap<PathBuf, i32>,
}

impl Watch {
    pub(crate) fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            is_incomplete: true,
            directories: BTreeMap::new(),
            numbers: BTreeMap::new(),
        }
    }

    /// Watches for changes among the children of `directory`, until it is removed.
    pub(crate) fn add(&mut self, directory: &Path) {
        let Some(inotify) = &self.inotify else { return };
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        match inotify::add_watch(inotify, directory, changes) {
            Ok(number) => {
                if let Some(old_name) = self.directories.insert(number, directory.into()) {
                    self.numbers.remove(&old_name);
                }
                let replaced = self.numbers.insert(directory.into(), number);
                replaced.into_iter().for_each(|number| self.cancel(number));
            }
            Err(error) => self.is_incomplete |= error != Errno::NOENT,
        }
    }

    /// The directories that were made or removed since the last call. `None` if any may have been,
    /// or one was renamed. Those and all below them have to be added again.
    pub(crate) fn take_changes(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut is_complete = !std::mem::take(&mut self.is_incomplete);
        let (mut changed, mut buffer) = (BTreeSet::new(), [MaybeUninit::uninit(); 4096]);
        let mut reader = Reader::new(self.inotify.as_ref()?, &mut buffer);
        while let Ok(event) = reader.next() {
            is_complete &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW)
                && !event.events().contains(ReadFlags::MOVED_TO | ReadFlags::ISDIR);
            if event.events().contains(ReadFlags::ISDIR)
                && let Some((parent, name)) =
                    self.directories.get(&event.wd()).zip(event.file_name())
            {
                changed.insert(parent.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
        changed.iter().for_each(|top| self.forget(top));
        is_complete.then_some(changed)
    }

    /// Removing a cgroup does not end the watches on it and below it.
    fn forget(&mut self, top: &Path) {
        let below = self.numbers.range(top.to_path_buf()..).map(|(path, _)| path);
        let below: Vec<_> = below.take_while(|path| path.starts_with(top)).cloned().collect();
        for path in below {
            self.numbers.remove(&path).into_iter().for_each(|number| self.cancel(number));
        }
    }

    fn cancel(&mut self, number: i32) {
        self.directories.remove(&number);
        let _ = self.inotify.as_ref().map(|inotify| inotify::remove_watch(inotify, number));
    }
}
