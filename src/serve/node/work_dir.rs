//! The node's directories, checked so that no task's user can have laid or can swap them.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::process::geteuid;

use crate::linux::FileError;
use crate::model::Text;

/// Absolute paths.
#[derive(Clone, Debug)]
pub(super) struct WorkDir {
    pub(super) sandboxes: PathBuf,
    pub(super) containers: PathBuf,
    pub(super) state: PathBuf,
}

impl WorkDir {
    pub(super) fn prepare(given: &Path) -> Result<Self, FileError> {
        let top =
            top(given).map_err(|cause| FileError::new("use the work directory", given, cause))?;
        let own = |name, mode| {
            let path = top.join(name);
            claim(&path, mode).map_err(|cause| FileError::new("use", &path, cause)).map(|()| path)
        };
        Ok(Self {
            // A task may pass through it to its own sandbox, but not list it.
            sandboxes: own("sandboxes", 0o711)?,
            containers: own("containers", 0o700)?,
            state: own("state", 0o700)?,
        })
    }
}

fn top(given: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(given)?;
    let path = given.canonicalize()?;
    let metadata = path.metadata()?;
    let mode = Mode::from_raw_mode(metadata.mode());
    let is_open = mode.contains(Mode::WOTH) || (mode.contains(Mode::WGRP) && metadata.gid() != 0);
    if geteuid().is_root() && (metadata.uid() != 0 || (is_open && !mode.contains(Mode::SVTX))) {
        return Err(io::Error::other(
            "another user can change it; a root agent needs one that only root can write",
        ));
    }
    // Any task could rename what is in such a directory, and lay its own in that place.
    let is_anybodys = |above: &&Path| {
        let mode = above.metadata().map(|metadata| Mode::from_raw_mode(metadata.mode()));
        mode.is_ok_and(|mode| mode.contains(Mode::WOTH) && !mode.contains(Mode::SVTX))
    };
    match path.ancestors().find(is_anybodys).filter(|_| geteuid().is_root()) {
        Some(above) => Err(io::Error::other(format!(
            "any user can replace what is in {}; a root agent needs a place where none can",
            Text(&above.to_string_lossy())
        ))),
        None => Ok(path),
    }
}

fn claim(path: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let metadata = path.symlink_metadata()?;
    if !metadata.is_dir() {
        return Err(io::Error::other("it is a link or a file, and not a directory"));
    }
    if metadata.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    fs::set_permissions(path, Permissions::from_mode(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_refuses_a_place_that_any_user_could_swap() {
        let above = tempfile::tempdir().unwrap();
        let is_refused_under = |mode| {
            fs::set_permissions(&above, Permissions::from_mode(mode)).unwrap();
            WorkDir::prepare(&above.path().join("work")).is_err()
        };
        assert_eq!(
            [0o755, 0o1777, 0o777].map(is_refused_under),
            [false, false, geteuid().is_root()]
        );
    }
}
