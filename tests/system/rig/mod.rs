//! Support for the system suite and the benchmarks with real processes.
//!
//! Everything here panics on failure, and undoes its work when dropped or interrupted.

mod cgroup;
mod cleanup;
mod delegation;
mod disk;
mod hierarchy;
mod process;
mod qemu;
mod sandbox;
mod sidecar;
mod stepper;
mod tmpfs;
mod wait;
mod workload;
mod x86;

pub(crate) use cgroup::{Cgroup, Quota, Settings};
pub(crate) use cleanup::clean_up_on_signals;
pub(crate) use disk::ScannedFile;
pub(crate) use hierarchy::has_cgroup_v1;
pub(crate) use nix::sys::signal::Signal;
pub(crate) use process::{Daemon, Pinned, Process};
#[allow(unused_imports, reason = "only the benchmark names them")]
pub(crate) use process::{pin_command, watchers_of};
pub(crate) use qemu::{installed, run_to_power_off};
pub(crate) use sandbox::Sandbox;
pub(crate) use sidecar::{
    Launch, Sidecar, binary, slackwater, slackwater_seeing_memory, slackwater_with_run_at,
};
pub(crate) use stepper::{Ending, kill_after_step};
pub(crate) use tmpfs::Tmpfs;
pub(crate) use wait::{eventually, holds_within};
pub(crate) use workload::{Workload, become_workload_if_asked};
pub(crate) use x86::X86Guest;
