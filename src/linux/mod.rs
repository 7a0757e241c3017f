//! The kernel's files. Every path starts from a proc root that tests can replace.

pub(crate) mod affinity;
pub(crate) mod atomic;
mod cgroup;
mod clock;
pub(crate) mod descriptors;
mod dir;
pub(crate) mod disks;
mod file;
#[cfg(test)]
pub(crate) mod fixture;
mod hierarchy;
mod inotify;
mod machine;
pub(crate) mod namespace;
pub(crate) mod parse;
pub(crate) mod perf;
mod priority;
mod proc;
mod process;
mod process_tree;
pub(crate) mod resctrl;
mod run_queue;
pub(crate) mod selection;
pub(crate) mod stored;
pub(crate) mod survey;
pub(crate) mod systemd;
mod tcp;
pub(crate) mod topology;
mod watch;

pub(crate) use cgroup::Cgroup;
pub(crate) use clock::SteadyClock;
pub(crate) use dir::{Dir, Quota};
pub(crate) use file::{DescriptorBudget, FileError, HotFile, default_if_gone};
pub(crate) use hierarchy::{Controller, Hierarchy, Host};
pub(crate) use inotify::{Change, Inotify, Interest, WatchId};
pub(crate) use machine::Machine;
pub(crate) use proc::ticks;
pub(crate) use process::ProcessId;
pub(crate) use process_tree::ProcessTree;
pub(crate) use run_queue::{Queueing, RunQueueMeter};
pub(crate) use watch::TreeWatch;
