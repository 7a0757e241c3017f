//! The containers' working directories.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, fchown, lchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tokio::task::JoinSet;
use tracing::warn;

use super::users::Account;
use crate::linux::{FileError, default_if_gone};
use crate::mesos::ContainerId;

pub(super) const MOST_FINISHED: usize = 1000;

pub(super) struct Sandboxes {
    root: PathBuf,
    /// Oldest first.
    finished: VecDeque<PathBuf>,
    /// A large sandbox takes long to remove, so that is done off the node's thread.
    removals: JoinSet<()>,
}

impl Sandboxes {
    /// Whatever is there and not `is_in_use` counts as finished.
    pub(super) fn open(
        root: PathBuf,
        is_in_use: impl Fn(&ContainerId) -> bool,
    ) -> Result<Self, FileError> {
        let entries = fs::read_dir(&root).map_err(|cause| FileError::new("list", &root, cause))?;
        let finished = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_dir)?;
            let container = ContainerId::new(entry.file_name().to_str()?);
            (!is_in_use(&container)).then(|| (metadata.modified().ok(), entry.path()))
        };
        let mut found: Vec<_> = entries.flatten().filter_map(finished).collect();
        found.sort();
        let finished = found.into_iter().map(|(_, path)| path).collect();
        let mut sandboxes = Self { root, finished, removals: JoinSet::new() };
        sandboxes.prune();
        Ok(sandboxes)
    }

    pub(super) fn path(&self, container: &ContainerId) -> PathBuf {
        self.root.join(container.as_str())
    }

    /// Makes a new sandbox. It is given to the task's user last, and nothing in it is opened after
    /// that, so a link that a task plants is never followed.
    pub(super) fn create(
        &self,
        container: &ContainerId,
        account: &Account,
    ) -> Result<(), FileError> {
        let path = self.path(container);
        let failed = |cause| FileError::new("create the sandbox", &path, cause);
        DirBuilder::new().mode(0o700).create(&path).map_err(failed)?;
        furnish(&path, account).map_err(failed).inspect_err(|_| drop(fs::remove_dir_all(&path)))
    }

    pub(super) fn finish(&mut self, container: &ContainerId) {
        let path = self.path(container);
        if path.is_dir() {
            // The next run tells the order of finishing from this.
            let _ =
                File::open(&path).and_then(|directory| directory.set_modified(SystemTime::now()));
            self.finished.push_back(path);
            self.prune();
        }
    }

    fn prune(&mut self) {
        while self.removals.try_join_next().is_some() {}
        let surplus = self.finished.len().saturating_sub(MOST_FINISHED);
        let old: Vec<_> = self.finished.drain(..surplus).collect();
        if !old.is_empty() {
            self.removals.spawn_blocking(move || old.iter().for_each(|path| remove(path)));
        }
    }

    pub(super) async fn finish_removals(&mut self) {
        while self.removals.join_next().await.is_some() {}
    }
}

fn furnish(sandbox: &Path, account: &Account) -> io::Result<()> {
    let (uid, gid) = account.credentials.as_ref().map(|owner| (owner.uid, owner.gid)).unzip();
    for name in ["stdout", "stderr"] {
        let file =
            File::options().write(true).create_new(true).mode(0o600).open(sandbox.join(name))?;
        fchown(&file, uid, gid)?;
    }
    lchown(sandbox, uid, gid)
}

/// `remove_dir_all` follows no link, not even one that is swapped in while it works.
fn remove(sandbox: &Path) {
    let failed = |cause| FileError::new("remove the old sandbox", sandbox, cause);
    if let Err(error) = default_if_gone(fs::remove_dir_all(sandbox).map_err(failed)) {
        warn!("{error}");
    }
}
