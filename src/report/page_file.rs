//! The file of a page. It is replaced whole or not at all, and only if it holds a page.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::linux::{FileError, atomic};

const VERB: &str = "write the page to";
const OPENINGS: [&[u8]; 2] = [b"<!doctype html", b"<html"];

pub(crate) struct PageFile {
    /// With links followed, so that they stay links.
    path: PathBuf,
}

impl PageFile {
    /// Finds out, before the long work, whether the page can go to `path`, which must be none of
    /// `inputs`.
    pub(crate) fn check(path: &Path, inputs: &[&Path]) -> Result<Self, FileError> {
        let file = Self { path: path.canonicalize().unwrap_or_else(|_| path.into()) };
        file.vet(inputs).map_err(|cause| FileError::new(VERB, path, cause))?;
        Ok(file)
    }

    fn vet(&self, inputs: &[&Path]) -> io::Result<()> {
        if let Ok(old) = fs::metadata(&self.path) {
            let is_same = |input: &&Path| {
                fs::metadata(input).is_ok_and(|it| (it.dev(), it.ino()) == (old.dev(), old.ino()))
            };
            if inputs.iter().any(is_same) {
                return Err(io::Error::other("this command also reads or records to that file"));
            }
            if !old.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            // This also spares the older parts of a recording, and a trace on standard input.
            let mut opening = Vec::new();
            File::open(&self.path)?.take(256).read_to_end(&mut opening)?;
            let opening = opening.trim_ascii_start().to_ascii_lowercase();
            if !opening.is_empty() && !OPENINGS.iter().any(|html| opening.starts_with(html)) {
                return Err(io::Error::other("it holds something other than HTML; move it away"));
            }
        }
        let draft = self.draft()?;
        File::create_new(&draft)?;
        fs::remove_file(draft)
    }

    fn draft(&self) -> io::Result<PathBuf> {
        if self.path.file_name().is_none() || self.path.to_string_lossy().ends_with('/') {
            return Err(io::Error::other("it is not the name of a file"));
        }
        Ok(self.path.with_file_name(format!(".slackwater-{}", uuid::Uuid::new_v4().simple())))
    }

    pub(crate) fn write(&self, page: &str) -> Result<(), FileError> {
        let refuse = |cause| FileError::new(VERB, &self.path, cause);
        let write = |file: &mut File| {
            if let Ok(old) = fs::metadata(&self.path) {
                file.set_permissions(old.permissions())?;
            }
            file.write_all(page.as_bytes())?;
            file.sync_all()
        };
        atomic::replace(&self.path, &self.draft().map_err(refuse)?, write).map_err(refuse)
    }
}
