//! Learns from the kernel which files are written and which directories come and go, which saves
//! looking again.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

/// One file, or the entries of one directory. Subscribing to it again gives the same value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatchId(i32);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interest {
    Directories,
    /// Directories too.
    Writes,
}

#[derive(Debug)]
pub(crate) enum Change<'a> {
    /// The name is empty where the subscription is to the file itself.
    Written(WatchId, &'a [u8]),
    /// A directory of this name was made or removed in it, or renamed.
    Rearranged { parent: WatchId, name: &'a [u8], is_renamed: bool },
    /// The kernel has dropped some.
    Lost,
}

#[derive(Debug)]
pub(crate) struct Inotify(Option<OwnedFd>);

impl Default for Inotify {
    fn default() -> Self {
        Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }
}

impl Inotify {
    /// As on a host that has no inotify instance to spare.
    #[cfg(test)]
    pub(crate) fn unavailable() -> Self {
        Self(None)
    }

    /// `None` if there is nothing at `path`.
    pub(crate) fn subscribe(
        &self,
        path: &Path,
        interest: Interest,
    ) -> Result<Option<WatchId>, Errno> {
        let mut kinds = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        kinds.set(WatchFlags::MODIFY, interest == Interest::Writes);
        match inotify::add_watch(self.0.as_ref().ok_or(Errno::NOSYS)?, path, kinds) {
            Err(Errno::NOENT) => Ok(None),
            added => added.map(|number| Some(WatchId(number))),
        }
    }

    /// Removing a cgroup does not end its subscriptions, which keep its inodes in memory.
    pub(crate) fn cancel(&self, subscription: WatchId) {
        let _ = self.0.as_ref().map(|inotify| inotify::remove_watch(inotify, subscription.0));
    }

    /// Hands over all that have come since the last call.
    pub(crate) fn drain(&self, mut take: impl FnMut(Change<'_>)) {
        let Some(inotify) = &self.0 else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let (about, kind) = (WatchId(event.wd()), event.events());
            let name = event.file_name().unwrap_or_default().to_bytes();
            if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                take(Change::Lost);
            } else if kind.contains(ReadFlags::ISDIR) {
                let is_renamed = kind.contains(ReadFlags::MOVED_TO);
                take(Change::Rearranged { parent: about, name, is_renamed });
            } else if kind.contains(ReadFlags::MODIFY) {
                take(Change::Written(about, name));
            }
        }
    }
}
