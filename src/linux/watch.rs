//! Learns from the kernel when a cgroup is made or removed, which saves walking the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::inotify::{Change, Inotify, Interest, WatchId};

/// Without inotify, or without watches to spare, it reports every time that anything may have changed.
#[derive(Debug, Default)]
pub(crate) struct TreeWatch {
    inotify: Inotify,
    /// Whether every directory has been added, and is watched.
    is_complete: bool,
    directories: BTreeMap<WatchId, PathBuf>,
    watches: BTreeMap<PathBuf, WatchId>,
}

impl TreeWatch {
    /// Watches for changes among the children of `directory`, until it is removed.
    pub(crate) fn add(&mut self, directory: &Path) {
        match self.inotify.subscribe(directory, Interest::Directories) {
            Ok(None) => {}
            Ok(Some(watch)) => {
                if let Some(old_name) = self.directories.insert(watch, directory.into()) {
                    self.watches.remove(&old_name);
                }
                let replaced = self.watches.insert(directory.into(), watch);
                replaced.into_iter().for_each(|watch| self.cancel(watch));
            }
            Err(_) => self.is_complete = false,
        }
    }

    /// The directories that were made or removed since the last call. `None` if any may have been,
    /// or one was renamed. Those and all below them have to be added again.
    pub(crate) fn take_changes(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut is_complete = std::mem::replace(&mut self.is_complete, true);
        let mut changed = BTreeSet::new();
        self.inotify.drain(|change| match change {
            Change::Rearranged { parent, name, is_renamed } => {
                is_complete &= !is_renamed;
                let parent = self.directories.get(&parent);
                changed.extend(parent.map(|it| it.join(OsStr::from_bytes(name))));
            }
            Change::Lost => is_complete = false,
            Change::Written(..) => {}
        });
        changed.iter().for_each(|top| self.forget(top));
        is_complete.then_some(changed)
    }

    /// Removing a cgroup does not end the watches on it and below it.
    fn forget(&mut self, top: &Path) {
        let below = self.watches.range(top.to_path_buf()..).map(|(path, _)| path);
        let below: Vec<_> = below.take_while(|path| path.starts_with(top)).cloned().collect();
        for path in below {
            self.watches.remove(&path).into_iter().for_each(|watch| self.cancel(watch));
        }
    }

    fn cancel(&mut self, watch: WatchId) {
        self.directories.remove(&watch);
        self.inotify.cancel(watch);
    }
}
