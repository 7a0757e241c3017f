//! The directory with a sidecar's journal and control socket.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use crate::linux::FileError;

const SOCKET: &str = "control.sock";
const LOCK_POLL: Duration = Duration::from_millis(20);
/// A process that is dying closes its socket and frees its lock in no fixed order.
const LONGEST_DEATH: Duration = Duration::from_millis(500);
const LONGEST_CLEANUP: Duration = Duration::from_secs(20);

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
        opened
            .take_lock()
            .map_err(|cause| FileError::new("lock the state directory", &path, cause))?;
        opened.is_locked = true;
        Ok(opened)
    }

    /// Takes a directory that exists, if nobody has it.
    #[cfg(feature = "kubernetes")]
    pub(super) fn try_lock(path: &Path) -> Result<Self, FileError> {
        let mut opened = Self::open(Some(path))?;
        opened.handle.try_lock().map_err(|cause| {
            let cause = match cause {
                TryLockError::WouldBlock => io::ErrorKind::ResourceBusy.into(),
                TryLockError::Error(cause) => cause,
            };
            FileError::new("lock the state directory", path, cause)
        })?;
        opened.is_locked = true;
        Ok(opened)
    }

    /// Waits for a holder that only cleans up, as a watcher or `restore` does, or that is dying.
    fn take_lock(&self) -> io::Result<()> {
        let began = Instant::now();
        loop {
            match self.handle.try_lock() {
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_POLL),
                other => return Ok(other?),
            }
            let is_serving = || UnixStream::connect(self.socket_address()).is_ok();
            if began.elapsed() > LONGEST_CLEANUP
                || (began.elapsed() > LONGEST_DEATH && is_serving())
            {
                let advice = "another sidecar is running with it; stop that one, or give another --state-dir";
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, advice));
            }
        }
    }

    /// Whether its path still leads to the directory that is open.
    pub(super) fn is_in_place(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        fs::metadata(&self.path).map(identity).ok() == self.handle.metadata().map(identity).ok()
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
            let _ = fs::remove_file(self.socket_address());
            // A child that is between fork and exec shares the lock, and closing would leave it held.
            let _ = self.handle.unlock();
        }
    }
}
