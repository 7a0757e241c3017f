//! A small file system that can fill up or turn read-only.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::cleanup::Cleanup;

/// A size-limited tmpfs on a temporary directory, unmounted when dropped.
pub(crate) struct Tmpfs {
    path: PathBuf,
    _unmount: Cleanup,
}

impl Tmpfs {
    pub(crate) fn with_kib(size: u64) -> Self {
        let directory = tempfile::tempdir().expect("a mount point");
        let path = directory.path().to_owned();
        let options = format!("size={size}k,mode=700");
        mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), Some(&*options))
            .expect("to mount a tmpfs (are you root?)");
        let unmount = Cleanup::new(move || {
            if let Err(error) = umount2(directory.path(), MntFlags::MNT_DETACH) {
                eprintln!("cannot unmount {}: {error}", directory.path().display());
            }
        });
        Self { path, _unmount: unmount }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Takes every free page with one file, and returns it so that it can be deleted.
    ///
    /// Other files can still grow to the end of their last page.
    pub(crate) fn fill(&self) -> PathBuf {
        let path = self.path.join("filler");
        let mut file = File::create(&path).expect("a filler file");
        let error = io::copy(&mut io::repeat(1), &mut file).expect_err("a full disk");
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        path
    }

    /// The kernel refuses to make it read-only while a file on it is open for writing.
    pub(crate) fn set_read_only(&self, read_only: bool) {
        let mut flags = MsFlags::MS_REMOUNT;
        flags.set(MsFlags::MS_RDONLY, read_only);
        mount(None::<&str>, &self.path, None::<&str>, flags, None::<&str>).expect("a remount");
    }
}
