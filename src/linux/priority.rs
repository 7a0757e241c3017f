//! The scheduling priority of a session that has no cgroup.

use std::fs::OpenOptions;
use std::io::Write;

use rustix::process::setpriority_pgrp;

use super::process::signallable;
use super::{FileError, Host, ProcessId};

impl Host {
    /// Sets the nice value of every thread in the process group of `leader`. Only a privileged
    /// process may lower one.
    pub(crate) fn set_group_niceness(
        &self,
        leader: ProcessId,
        niceness: i32,
    ) -> Result<(), FileError> {
        let group = signallable(leader.pid);
        // The group's id is ours for as long as its leader holds it.
        if group.is_none() || !self.has(leader)? {
            return Ok(());
        }
        let verb = format!("give nice {niceness} to process group");
        setpriority_pgrp(group, niceness)
            .map_err(|cause| FileError::new(verb, leader.pid.to_string(), cause))
    }

    /// Where the kernel groups sessions, a thread's nice value ranks it only within its own, and
    /// this ranks the session. Anybody may set it back to 0, but without privilege the whole host
    /// gets one write in 100 ms, and the rest fail with `EAGAIN`.
    pub(crate) fn set_session_niceness(
        &self,
        leader: ProcessId,
        niceness: i32,
    ) -> Result<(), FileError> {
        let path = self.proc.join(format!("{}/autogroup", leader.pid));
        let failed = |cause| FileError::new(format!("write \"{niceness}\" to"), &path, cause);
        let opened = OpenOptions::new().write(true).open(&path).map_err(failed);
        if !self.has(leader)? || opened.as_ref().is_err_and(FileError::is_gone) {
            return Ok(());
        }
        opened?.write_all(niceness.to_string().as_bytes()).map_err(failed)
    }
}
