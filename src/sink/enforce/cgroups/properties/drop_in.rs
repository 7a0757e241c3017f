//! The file in which systemd keeps a property that was set at run time. It writes a new one each
//! time, which is the only trace of an owner who sets the value that we had set.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::linux::systemd::{RUNTIME_DIR, Unit};
use crate::linux::{FileError, atomic, default_if_gone};

/// Where `systemctl set-property` writes without `--runtime`.
const PERSISTENT: &str = "/etc/systemd/system.control";

/// A file's inode, and when it was written.
pub(super) type Stamp = (u64, i64, i64);

pub(super) fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|it| (it.ino(), it.mtime(), it.mtime_nsec()))
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct DropIn {
    path: PathBuf,
    /// What its owner had there.
    original: Option<String>,
    /// `None` while a call of ours may be rewriting it.
    ours: Option<Stamp>,
    /// The owner's file for the same property that outlives a reboot, as we found it.
    persistent: (PathBuf, Option<Stamp>),
}

impl DropIn {
    pub(super) fn of(unit: &Unit, is_transient: bool, key: &str) -> Result<Self, FileError> {
        let name = format!("{}.d/50-{key}.conf", unit.0);
        let directory = if is_transient { "transient" } else { "system.control" };
        Self::at(
            Path::new(RUNTIME_DIR).join(directory).join(&name),
            Path::new(PERSISTENT).join(name),
        )
    }

    fn at(path: PathBuf, persistent: PathBuf) -> Result<Self, FileError> {
        let text = fs::read_to_string(&path).map_err(|cause| FileError::new("read", &path, cause));
        let (original, found) = (default_if_gone(text.map(Some))?, stamp(&persistent));
        Ok(Self { path, original, ours: None, persistent: (persistent, found) })
    }

    pub(super) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Comes before a call that sets its property.
    pub(super) fn expect_rewrite(&mut self) {
        // It has gone with its unit or by `systemctl revert`, and so has what it replaced.
        if self.ours.take().is_some() && !self.exists() {
            self.original = None;
        }
    }

    /// Comes after that call.
    pub(super) fn confirm(&mut self) {
        self.ours = stamp(&self.path);
    }

    fn is_rewritten(&self) -> bool {
        self.ours.zip(stamp(&self.path)).is_some_and(|(ours, present)| ours != present)
    }

    /// Whether the owner has set the property since we did.
    pub(super) fn is_superseded(&self) -> bool {
        let (path, found) = &self.persistent;
        self.is_rewritten() || stamp(path).is_some_and(|present| Some(present) != *found)
    }

    /// Leaves the file as it would be without us.
    pub(super) fn put_back(&self) -> Result<(), FileError> {
        let put_back = match &self.original {
            _ if self.is_rewritten() || !self.exists() => Ok(()),
            Some(text) => atomic::replace(&self.path, &self.path.with_extension("next"), |file| {
                // Whatever our umask is: anybody may read a unit.
                file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
                std::io::Write::write_all(file, text.as_bytes())
            }),
            None => fs::remove_file(&self.path),
        };
        // It stays if anything else is in it.
        let _ = self.path.parent().map(fs::remove_dir);
        default_if_gone(put_back.map_err(|cause| FileError::new("put back", &self.path, cause)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As systemd writes one.
    fn set(path: &Path, text: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path.with_extension("new"), text).unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    }

    /// With the paths of the runtime drop-in, which is now ours, and of the persistent one.
    fn ours(root: &Path, original: Option<&str>) -> (DropIn, [PathBuf; 2]) {
        let paths = ["run", "etc"].map(|top| root.join(top).join("a.service.d/50-CPUQuota.conf"));
        original.into_iter().for_each(|text| set(&paths[0], text));
        let mut drop_in = DropIn::at(paths[0].clone(), paths[1].clone()).unwrap();
        set(&paths[0], "CPUQuota=10%");
        drop_in.confirm();
        assert!(!drop_in.is_superseded());
        (drop_in, paths)
    }

    #[test]
    fn ours_makes_way_for_what_was_there_or_for_nothing() {
        let root = tempfile::tempdir().unwrap();
        let (drop_in, [path, _]) = ours(root.path(), None);
        drop_in.put_back().unwrap();
        assert!(!path.parent().unwrap().exists());
        ours(root.path(), Some("CPUQuota=80%")).0.put_back().unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "CPUQuota=80%");
    }

    #[test]
    fn an_owner_who_sets_our_own_value_keeps_it() {
        for place in [0, 1] {
            let root = tempfile::tempdir().unwrap();
            let (drop_in, paths) = ours(root.path(), None);
            set(&paths[place], "CPUQuota=10%");
            assert!(drop_in.is_superseded());
            drop_in.put_back().unwrap();
            assert!(paths[place].exists() && !paths[1 - place].exists());
        }
    }

    #[test]
    fn a_call_of_ours_that_a_crash_cut_short_is_not_taken_for_the_owners() {
        let root = tempfile::tempdir().unwrap();
        let (mut drop_in, [path, _]) = ours(root.path(), None);
        drop_in.expect_rewrite();
        set(&path, "CPUQuota=5%");
        assert!(!drop_in.is_superseded());
        drop_in.put_back().unwrap();
        assert!(!path.exists());
    }
}
