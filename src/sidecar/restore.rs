//! Undoing what is in the journal: on start, on request and for a sidecar that cannot.

use std::path::{Path, PathBuf};

use tracing::{error, info};

use super::StateDir;
use crate::linux::{FileError, Host};
use crate::sink::enforce::cgroups::{Journal, LimitFiles, Undo, Undone, log_undone};
use crate::sink::enforce::{Holds, Lifted};

/// The journal has whole paths, so undoing needs no config and no hierarchy.
fn this_host() -> Host {
    Host { proc: "/proc".into(), hierarchies: Vec::new() }
}

fn open(state_dir: &Path, host: &Host) -> Result<LimitFiles, FileError> {
    LimitFiles::open(Journal::new(state_dir, host.boot_id()))
}

/// Undoes every limit of an earlier run.
pub(crate) fn restore(state_dir: &StateDir) -> Result<Vec<Undo>, FileError> {
    Ok(open(&state_dir.path, &this_host())?.undo_all())
}

/// Lets go of the process groups that an earlier run of an agent had stopped or demoted.
pub(crate) fn lift_holds(state_dir: &StateDir) -> Result<Vec<Lifted>, FileError> {
    Holds::lift_all(&state_dir.path, &this_host())
}

fn undo_leftovers(
    state_dir: &StateDir,
    host: &Host,
    context: &str,
) -> Result<LimitFiles, FileError> {
    let mut files = open(&state_dir.path, host)?;
    log_undone(files.undo_all(), context);
    lift_holds(state_dir)?.iter().for_each(|lifted| info!("{context}: {lifted}"));
    Ok(files)
}

/// What cannot be undone stays in the journal, and an enforcing sidecar keeps trying.
pub(crate) fn on_start(state_dir: &StateDir, host: &Host) -> Result<LimitFiles, FileError> {
    undo_leftovers(state_dir, host, "left by an earlier run")
}

pub(super) fn with_lock(state_dir: &StateDir, context: &str) -> Result<(), FileError> {
    undo_leftovers(state_dir, &this_host(), context).map(drop)
}

/// Undoes what the journals at these paths list, and leaves them as they are: their sidecar may hold
/// the lock, and go on in the middle of a write.
pub(super) fn without_lock(journal: PathBuf, holds: PathBuf, context: &str) {
    let host = this_host();
    let is_news = |undo: &Undo| !matches!(undo.1, Ok(Undone::NotOurs | Undone::Gone));
    let lifted = LimitFiles::open(Journal::at(journal, host.boot_id())).and_then(|mut files| {
        log_undone(files.lift_all().into_iter().filter(is_news), context);
        Ok(Holds::at(holds, &host)?.let_go(&host))
    });
    match lifted {
        Ok(lifted) => lifted.iter().for_each(|lifted| info!("{context}: {lifted}")),
        Err(error) => error!("{context}: {error}"),
    }
}

/// A start that fails on its config, or waits for one, must not leave an earlier run's freeze in force.
pub(super) fn ahead_of_start(state_dir: Option<&Path>) {
    let has_run = StateDir::resolve(state_dir).exists();
    if let Some(Ok(state_dir)) = has_run.then(|| StateDir::lock(state_dir))
        && let Err(error) = on_start(&state_dir, &this_host())
    {
        error!("{error}");
    }
}
