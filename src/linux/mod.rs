//! The kernel's files. Every path starts from a proc root that tests can replace.

pub(crate) mod atomic;
mod cgroup;
mod clock;
pub(crate) mod descriptors;
mod dir;
mod file;
#[cfg(test)]
pub(crate) mod fixture;
mod hierarchy;
mod inotify;
pub(crate) mod parse;
pub(crate) mod perf;
mod priority;
mod proc;
mod process;
mod process_tree;
mod run_queue;
pub(crate) mod selection;
pub(crate) mod stored;
pub(crate) mod survey;
mod watch;

pub(crate) use cgroup::Cgroup;
pub(crate) use clock::SteadyClock;
pub(crate) use dir::{Dir, Quota};
pub(crate) use file::{DescriptorBudget, FileError, HotFile, default_if_gone};
pub(crate) use hierarchy::{Controller, Hierarchy, Host};
pub(crate) use inotify::{Change, Inotify, Interest, WatchId};
pub(crate) use proc::ticks;
pub(crate) use process::ProcessId;
pub(crate) use process_tree::ProcessTree;
pub(crate) use run_queue::RunQueueMeter;
pub(crate) use watch::TreeWatch;
