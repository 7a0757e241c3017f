//! Replaces a file whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Has `write` fill `draft`, a new file in the same directory, and renames that to `path`. A draft
/// that a crash has left is replaced. `write` syncs the file, if it has to outlast a power cut.
pub(crate) fn replace(
    path: &Path,
    draft: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let _ = fs::remove_file(draft);
    let written = File::create_new(draft).and_then(|mut file| write(&mut file));
    written.and_then(|()| fs::rename(draft, path)).inspect_err(|_| drop(fs::remove_file(draft)))
}
