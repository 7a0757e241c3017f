//! One process, told apart from any that is later given its id.

use std::os::fd::OwnedFd;

use procfs::FromRead;
use procfs::process::{Stat, Status};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::{FileError, Host};
use crate::model::Bytes;

/// Unique within one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    pub(crate) pid: i32,
    /// Clock ticks since the boot.
    pub(crate) start_time: u64,
}

impl From<&Stat> for ProcessId {
    fn from(stat: &Stat) -> Self {
        Self { pid: stat.pid, start_time: stat.starttime }
    }
}

/// A process whose first thread has exited shows as a zombie while its others run on.
pub(super) fn is_running(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

/// `None` for PID 1, and for the ids that stand for whole groups.
pub(super) fn signallable(pid: i32) -> Option<Pid> {
    (pid > 1).then(|| Pid::from_raw(pid)).flatten()
}

/// What came of sending a signal. That its process has gone is no failure.
pub(super) fn delivery(sent: Result<(), Errno>, pid: i32) -> Result<(), FileError> {
    match sent {
        Ok(()) | Err(Errno::SRCH) => Ok(()),
        Err(cause) => Err(FileError::new("signal process", pid.to_string(), cause)),
    }
}

impl Host {
    /// `None` if the process has gone, or is hidden from this user.
    pub(crate) fn stat(&self, pid: i32) -> Result<Option<Stat>, FileError> {
        let path = self.proc.join(format!("{pid}/stat"));
        let is_out_of_sight = |error: &FileError| {
            error.is_gone()
                || [Errno::SRCH, Errno::ACCESS, Errno::PERM].iter().any(|&errno| error.is(errno))
        };
        match std::fs::read(&path).map_err(|cause| FileError::new("read", &path, cause)) {
            Ok(bytes) => Ok(Stat::from_read(&*bytes).ok()),
            Err(error) if is_out_of_sight(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether `process` still holds its id, if only as a zombie.
    pub(crate) fn has(&self, process: ProcessId) -> Result<bool, FileError> {
        Ok(self.stat(process.pid)?.is_some_and(|stat| ProcessId::from(&stat) == process))
    }

    /// A pidfd for `process`, unless it has gone or is PID 1. It is opened before the start time is
    /// checked, so it cannot be another's.
    pub(crate) fn open(&self, process: ProcessId) -> Result<Option<OwnedFd>, FileError> {
        let Some(pid) = signallable(process.pid) else { return Ok(None) };
        match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(handle) => Ok(self.has(process)?.then_some(handle)),
            // The last two are for an id that now names a thread, or a process that is being reaped.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(cause) => Err(FileError::new("open process", process.pid.to_string(), cause)),
        }
    }

    pub(crate) fn signal(&self, process: ProcessId, signal: Signal) -> Result<(), FileError> {
        let Some(handle) = self.open(process)? else { return Ok(()) };
        delivery(pidfd_send_signal(handle, signal), process.pid)
    }

    /// A process's resident anonymous and shared memory.
    pub(crate) fn resident_memory(&self, pid: i32) -> Option<(Bytes, Bytes)> {
        let status = Status::from_read(self.proc_text(format!("{pid}/status"))?.as_bytes()).ok()?;
        let bytes = |kibibytes: u64| Bytes(kibibytes.saturating_mul(1024));
        Some((bytes(status.rssanon?), bytes(status.rssshmem?)))
    }
}
