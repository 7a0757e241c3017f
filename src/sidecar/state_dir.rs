//! The directory with a sidecar's journal and control socket.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::linux::FileError;

const SOCKET: &str = "control.sock";

/// An open state directory.
#[derive(Debug)]
pub(crate) struct StateDir {
    pub(crate) path: PathBuf,
    /// The lock is on the directory itself, so it needs no write and goes with the process.
    handle: File,
    is_locked: bool,
}

impl StateDir {
    /// Limits do not outlive a reboot, so neither need their journal; and `/run` is in memory,
    /// where it stays fast and writable when the disks do not.
    pub(crate) fn resolve(given: Option<&Path>) -> PathBuf {
        let of_user =
            std::env::var_os("XDG_RUNTIME_DIR").filter(|_| !rustix::process::geteuid().is_root());
        given.map_or_else(
            || Path::new(&of_user.unwrap_or("/run".into())).join("slackwater"),
            Path::to_owned,
        )
    }

    pub(crate) fn open(given: Option<&Path>) -> Result<Self, FileError> {
        let path = Self::resolve(given);
        let handle = File::open(path.join("."))
            .map_err(|cause| FileError::new("open the state directory", &path, cause))?;
        Ok(Self { path, handle, is_locked: false })
    }

    /// Makes the directory if need be, and takes it for this process alone.
    pub(crate) fn lock(given: Option<&Path>) -> Result<Self, FileError> {
        let path = Self::resolve(given);
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        created.map_err(|cause| FileError::new("create the state directory", &path, cause))?;
        let mut opened = Self::open(given)?;
        opened.handle.try_lock().map_err(|error| {
            let cause = match error {
                TryLockError::WouldBlock => io::Error::other("another sidecar is running with it; stop that one, or give another --state-dir"),
                TryLockError::Error(cause) => cause,
            };
            FileError::new("lock the state directory", &path, cause)
        })?;
        opened.is_locked = true;
        Ok(opened)
    }

    /// The socket's address. It goes through the open directory, since an address holds only 107 bytes.
    pub(super) fn socket_address(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET}", self.handle.as_raw_fd()).into()
    }

    pub(super) fn socket_path(&self) -> PathBuf {
        self.path.join(SOCKET)
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        if self.is_locked {
            let _ = fs::remove_file(self.socket_path());
            // A child that is between fork and exec shares the lock, and closing would leave it held.
            let _ = self.handle.unlock();
        }
    }
}
