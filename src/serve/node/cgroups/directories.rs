//! Making and removing cgroups, either of which may have been done already.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::linux::{Dir, FileError};

pub(super) fn existing(path: PathBuf) -> Result<Option<Dir>, FileError> {
    match Dir::at(path) {
        Err(error) if error.is_gone() => Ok(None),
        found => found.map(Some),
    }
}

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
    match fs::remove_dir(&dir.path)
        .map_err(|cause| FileError::new("remove the cgroup", &dir.path, cause))
    {
        Err(error) if error.is_gone() => Ok(()),
        other => other,
    }
}

pub(super) fn remove_subtree(top: &Path) -> Result<(), FileError> {
    let Some(top) = existing(top.into())? else { return Ok(()) };
    top.subtree()?.iter().rev().try_for_each(remove)
}
