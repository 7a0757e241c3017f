//! Leaving a container's cgroup namespace for the host's.

use std::fs::{self, File};
use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::FileError;

/// The host's, where the process shares the host's PID namespace.
const FIRST: &str = "/proc/1/ns/cgroup";

/// Moves this thread, and those that it starts, into the cgroup namespace of process 1. No process
/// changes its cgroup. Returns whether it was in another.
pub(crate) fn join_hosts_cgroups() -> Result<bool, FileError> {
    let join = || {
        if fs::read_link(FIRST)? == fs::read_link("/proc/thread-self/ns/cgroup")? {
            return Ok(false);
        }
        let kind = Some(LinkNameSpaceType::ControlGroup);
        move_into_link_name_space(File::open(FIRST)?.as_fd(), kind)?;
        Ok::<_, std::io::Error>(true)
    };
    join().map_err(|cause| FileError::new("join the cgroup namespace", FIRST, cause))
}
