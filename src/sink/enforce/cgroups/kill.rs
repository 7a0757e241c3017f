//! Signals every process of a cgroup.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{io, thread};

use rustix::process::Signal;

use super::files::LimitFiles;
use super::kind::Kind;
use super::kind::Wanted;
use super::kinds::{Freeze, thaw_v1};
use crate::linux::survey::{Finding, Survey, found};
use crate::linux::{Cgroup, FileError, Host};
use crate::model::Action;

/// The v1 freezer can stick, so the wait for it is short, and the kill goes ahead without it.
const FREEZE_POLLS: u32 = 20;
const FREEZE_POLL: Duration = Duration::from_millis(1);
const MOST_ROUNDS: u32 = 100;

pub(super) fn probe(survey: &Survey<'_>) -> Finding {
    if survey.has(survey.host.v2(), "cgroup.kill", (5, 14)) {
        return survey.writable(survey.host.v2(), Ok("cgroup.kill on cgroup v2".into()));
    }
    let how = "a signal to each process, under the freezer if there is one";
    let is_root = rustix::process::geteuid().is_root();
    found(is_root.then_some(how), "only root may signal other users' processes", "run as root")
}

/// No signal is sent on the word of an ordinary file.
pub(super) fn require_real(host: &Host, cgroup: &Cgroup) -> Result<(), FileError> {
    let is_real = cgroup.each(host).all(|(dir, _)| dir.is_real() || !dir.path.exists());
    let refusal = || io::Error::other("its directory is not on a cgroup filesystem");
    is_real.then_some(()).ok_or_else(|| FileError::new("signal", &cgroup.id, refusal()))
}

/// Sends SIGKILL, and gives those that got it. The limits `in_force` stay as they are.
pub(super) fn kill(
    host: &Host,
    cgroup: &Cgroup,
    files: &mut LimitFiles,
    in_force: &Wanted,
) -> Result<BTreeSet<i32>, FileError> {
    // `cgroup.kill` is safe against forks. Old kernels lack it, and threaded groups refuse it.
    let is_killed = cgroup.dir(host.v2()).is_some_and(|dir| dir.write("cgroup.kill", "1").is_ok());
    // Without a freezer or a journal to note it in, the rounds below still catch up with forks.
    if let Some(freeze) = Freeze::key(host, cgroup).filter(|_| !is_killed) {
        files.reconcile(
            &in_force.clone().into_iter().chain([(freeze, Action::Freeze.into())]).collect(),
        );
        (0..FREEZE_POLLS)
            .take_while(|_| !Freeze.is_complete(host, cgroup))
            .for_each(|_| thread::sleep(FREEZE_POLL));
    }
    let struck = signal_all(host, cgroup);
    if !is_killed {
        files.reconcile(in_force);
    }
    let struck = struck?;
    thaw_v1(host, cgroup).map(|()| struck)
}

/// A process with SIGKILL pending cannot fork, so a round that finds nobody new is the last.
fn signal_all(host: &Host, cgroup: &Cgroup) -> Result<BTreeSet<i32>, FileError> {
    let mut struck = BTreeSet::new();
    for _ in 0..MOST_ROUNDS {
        let fresh = cgroup.signal(host, Signal::KILL, &struck)?;
        if fresh.is_empty() {
            return Ok(struck);
        }
        struck.extend(fresh);
    }
    let cause = io::Error::other("it gains processes faster than they are killed");
    Err(FileError::new("empty", &cgroup.id, cause))
}
