//! Learns from the kernel when a cgroup is made or removed, which saves walking the tree.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

/// Without inotify, or without watches to spare, it reports a change every time.
#[derive(Debug)]
pub(crate) struct Watch {
    inotify: Option<OwnedFd>,
    is_incomplete: bool,
}

impl Watch {
    pub(crate) fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            is_incomplete: true,
        }
    }

    /// Watches for changes among the children of `directory`, until it is removed.
    pub(crate) fn add(&mut self, directory: &Path) {
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let added =
            self.inotify.as_ref().map(|inotify| inotify::add_watch(inotify, directory, changes));
        self.is_incomplete |= !matches!(added, Some(Ok(_) | Err(Errno::NOENT)));
    }

    /// Whether anything may have changed since the last call. If so, add every directory again.
    pub(crate) fn take_change(&mut self) -> bool {
        let Some(inotify) = &self.inotify else { return true };
        let mut changed = std::mem::take(&mut self.is_incomplete);
        while rustix::io::read(inotify, &mut [0u8; 4096]).is_ok_and(|length| length > 0) {
            changed = true;
        }
        changed
    }
}
