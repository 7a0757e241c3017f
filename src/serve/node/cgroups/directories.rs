//! Making and removing cgroups, either of which may have been done already.

use std::fs;
use std::io;
use std::path::Path;

use crate::linux::{Dir, FileError, default_if_gone};

pub(super) fn make(path: &Path) -> Result<Dir, FileError> {
    match fs::create_dir(path) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
            Err(FileError::new("create the cgroup", path, cause))
        }
        _ => Dir::at(path.into()),
    }
}

/// The kernel refuses to remove a cgroup that holds a process.
pub(super) fn remove(dir: &Dir) -> Result<(), FileError> {
    let failed = |cause| FileError::new("remove the cgroup", &*dir.path, cause);
    default_if_gone(fs::remove_dir(&dir.path).map_err(failed))
}

pub(super) fn remove_subtree(top: &Path) -> Result<(), FileError> {
    let Some(top) = Dir::existing(top.into())? else { return Ok(()) };
    top.subtree()?.iter().rev().try_for_each(remove)
}
