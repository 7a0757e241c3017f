//! The undo journal: the original value of every file that may hold one of ours.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::kind::Knob;
use super::kinds::knob_named;
use crate::linux::stored::read_own;
use crate::linux::{Dir, FileError, atomic};

const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub(crate) cgroup: PathBuf,
    pub(super) inode: u64,
    pub(crate) file: Knob,
    pub(crate) original: String,
    /// Ours, newest last. Just after a change is journalled, the file may still hold the one before.
    pub(crate) ours: Vec<String>,
    /// For `cpu.idle`, the owner's weight, which the kernel resets when idle is turned off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) weight: Option<String>,
}

/// A cgroup's name can be any bytes. A path that is not UTF-8 is stored as a list of them.
fn write_path<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    match path.to_str() {
        Some(text) => text.serialize(to),
        None => path.as_os_str().as_bytes().serialize(to),
    }
}

fn read_path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a path, as text or as a list of bytes")]
    enum Stored {
        Text(PathBuf),
        Bytes(Vec<u8>),
    }
    Ok(match Stored::deserialize(from)? {
        Stored::Text(path) => path,
        Stored::Bytes(bytes) => OsString::from_vec(bytes).into(),
    })
}

impl Serialize for Knob {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.file.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Knob {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        knob_named(&name).ok_or_else(|| D::Error::custom(format!("no limit is kept in {name:?}")))
    }
}

impl Entry {
    pub(super) fn dir(&self) -> Dir {
        Dir { path: self.cgroup.as_path().into(), inode: self.inode }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored<E = Entry> {
    slackwater_journal: u64,
    boot_id: String,
    limits: Vec<E>,
}

impl Stored {
    /// Reads the version first, since a newer one may differ in any other way.
    pub(crate) fn parse(bytes: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            slackwater_journal: u64,
        }
        let damaged = |error| {
            io::Error::other(format!(
                "{error}; undo the limits that it lists by hand, then remove it"
            ))
        };
        match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.slackwater_journal {
            VERSION => serde_json::from_slice(bytes).map_err(damaged),
            version => Err(io::Error::other(format!(
                "it has format version {version}, and this release reads version {VERSION}; run `restore` with the release that wrote it"
            ))),
        }
    }
}

/// The caller holds the state directory's lock.
#[derive(Debug)]
pub(crate) struct Journal {
    path: PathBuf,
    boot_id: String,
}

impl Journal {
    pub(crate) const FILE: &str = "journal.json";

    pub(crate) fn new(directory: &Path, boot_id: String) -> Self {
        Self::at(directory.join(Self::FILE), boot_id)
    }

    pub(crate) fn at(path: PathBuf, boot_id: String) -> Self {
        Self { path, boot_id }
    }

    /// Entries of an earlier boot are left out: their cgroups are gone, and their inodes reused.
    pub(super) fn load(&self) -> Result<Vec<Entry>, FileError> {
        let path = &self.path;
        let read = read_own(path).and_then(|bytes| Stored::parse(&bytes));
        match read.map_err(|cause| FileError::new("read the undo journal", path, cause)) {
            Ok(stored)
                if stored.boot_id == self.boot_id
                    || stored.boot_id.is_empty()
                    || self.boot_id.is_empty() =>
            {
                Ok(stored.limits)
            }
            Err(error) if !error.is_gone() => Err(error),
            _ => Ok(Vec::new()),
        }
    }

    /// Its directory, spelt one way.
    pub(super) fn directory(&self) -> String {
        let directory = self.path.with_file_name("");
        fs::canonicalize(&directory).unwrap_or(directory).to_string_lossy().into()
    }

    pub(super) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Replaces the journal, all or nothing, and returns once that is on the disk. An empty one
    /// is removed, which needs no free space.
    pub(super) fn store(&self, limits: Vec<&Entry>) -> Result<(), FileError> {
        let (path, next) = (self.path.clone(), self.path.with_extension("next"));
        let directory = self.path.with_file_name(".");
        let replace = || {
            if limits.is_empty() {
                let _ = fs::remove_file(&next);
                return fs::remove_file(&path)
                    .or_else(|error| if path.exists() { Err(error) } else { Ok(()) });
            }
            let stored =
                Stored { slackwater_journal: VERSION, boot_id: self.boot_id.clone(), limits };
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(self.path.parent().unwrap_or(&directory))?;
            atomic::replace(&path, &next, |file| {
                file.write_all(&serde_json::to_vec_pretty(&stored)?)?;
                file.sync_all()
            })?;
            File::open(&directory)?.sync_all()
        };
        replace().map_err(|cause| FileError::new("write the undo journal", &path, cause))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_str, to_value};

    use super::*;

    #[test]
    fn nothing_in_the_sample_of_version_1_is_passed_over() {
        let sample = include_str!("../../../../fixtures/journal-v1.json");
        let stored = Stored::parse(sample.as_bytes()).unwrap();
        assert_eq!(to_value(stored).unwrap(), from_str::<Value>(sample).unwrap());
    }
}
