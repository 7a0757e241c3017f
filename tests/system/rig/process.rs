//! Handles to child processes.

use std::ops::Deref;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cleanup::{Cleanup, lock};
use super::wait::{eventually, holds_within};

/// A child process. Dropping the handle leaves it running.
#[derive(Clone)]
pub(crate) struct Process(Arc<Mutex<Child>>);

impl Process {
    pub(super) fn spawn(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(Arc::new(Mutex::new(child))),
            Err(error) => panic!("cannot start {command:?} (has .ci/install run?): {error}"),
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        lock(&self.0).id()
    }

    /// `None` while it lives.
    pub(crate) fn status(&self) -> Option<ExitStatus> {
        lock(&self.0).try_wait().expect("the status of our own child")
    }

    /// Asking reaps it, so a zombie counts as dead.
    pub(crate) fn is_alive(&self) -> bool {
        self.status().is_none()
    }

    /// The signal that killed it, if it is dead and one did.
    pub(crate) fn exit_signal(&self) -> Option<Signal> {
        Signal::try_from(self.status()?.signal()?).ok()
    }

    /// Does nothing once it is dead, when its id may be another's.
    pub(crate) fn signal(&self, signal: Signal) {
        let mut child = lock(&self.0);
        if matches!(child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(child.id().cast_signed()), signal).expect("to signal our own child");
        }
    }

    pub(crate) fn kill_watchers(&self) {
        kill_watchers_of(Pid::from_raw(self.pid().cast_signed()));
    }

    /// As a service manager kills a whole unit. It has no time to start another watcher.
    pub(crate) fn kill_with_watchers(&self) {
        self.signal(Signal::SIGSTOP);
        self.kill_watchers();
        self.signal(Signal::SIGKILL);
    }

    #[track_caller]
    pub(crate) fn wait(&self, timeout: Duration) -> ExitStatus {
        eventually(&format!("process {} to exit", self.pid()), timeout, || !self.is_alive());
        self.status().expect("the status of a dead process")
    }
}

pub(crate) fn watchers_of(parent: i32) -> Vec<procfs::process::Process> {
    let is_watcher = |process: &procfs::process::Process| {
        process.stat().is_ok_and(|stat| stat.ppid == parent)
            && process.cmdline().is_ok_and(|words| words.iter().any(|word| word == "watch-over"))
    };
    procfs::process::all_processes().expect("/proc").flatten().filter(is_watcher).collect()
}

pub(super) fn kill_watchers_of(parent: Pid) {
    for process in watchers_of(parent.as_raw()) {
        let _ = kill(Pid::from_raw(process.pid), Signal::SIGKILL);
    }
}

/// A child process that no sandbox owns, killed when this is dropped.
pub(crate) struct Daemon {
    process: Process,
    _kill: Cleanup,
}

impl Daemon {
    pub(crate) fn spawn(mut command: Command) -> Self {
        let process = Process::spawn(&mut command);
        let doomed = process.clone();
        let kill = Cleanup::new(move || {
            doomed.signal(Signal::SIGKILL);
            // Bounded, because a process in a frozen v1 cgroup dies only once thawed.
            if !holds_within(Duration::from_secs(5), || !doomed.is_alive()) {
                eprintln!("process {} outlived SIGKILL", doomed.pid());
            }
        });
        Self { process, _kill: kill }
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Confines `command` and its children to one CPU.
pub(crate) fn pin_command(command: &mut Command, cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu).expect("a CPU number in range");
    let pin = move || Ok(sched_setaffinity(Pid::from_raw(0), &only)?);
    #[allow(unsafe_code)]
    // SAFETY: the closure makes one system call and does not allocate.
    unsafe {
        command.pre_exec(pin);
    }
}

/// Confines the calling thread, and whatever it starts, to one CPU until it is dropped.
pub(crate) struct Pinned(CpuSet);

impl Pinned {
    pub(crate) fn to(cpu: usize) -> Self {
        let (this_thread, mut only) = (Pid::from_raw(0), CpuSet::new());
        let before = nix::sched::sched_getaffinity(this_thread).expect("this thread's CPUs");
        only.set(cpu).expect("a CPU number in range");
        sched_setaffinity(this_thread, &only).expect("a CPU that may be used");
        Self(before)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = sched_setaffinity(Pid::from_raw(0), &self.0);
    }
}
