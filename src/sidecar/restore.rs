//! Undoing what is in the journal: on start, on exit and on request.

use anyhow::bail;
use tracing::{error, info};

use super::StateDir;
use crate::linux::{FileError, Host};
use crate::model::Text;
use crate::sink::enforce::{Entry, Journal, Ledger, Undone};

pub(crate) type Undo = (Entry, Result<Undone, FileError>);

fn open(state_dir: &StateDir, boot_id: String) -> Result<Ledger, FileError> {
    Ledger::open(Journal::new(&state_dir.path, boot_id))
}

/// Undoes every limit of an earlier run.
pub(crate) fn restore(state_dir: &StateDir) -> Result<Vec<Undo>, FileError> {
    let host = Host { proc: "/proc".into(), hierarchies: Vec::new() };
    Ok(open(state_dir, host.boot_id())?.undo_all())
}

pub(crate) fn describe_undo((entry, result): &Undo) -> String {
    let path = entry.cgroup.join(entry.file.file());
    let path = Text(&path.to_string_lossy()).to_string();
    match result {
        Ok(Undone::Restored) => format!("restored {path} to {}", Text(&entry.original)),
        Ok(Undone::NotOurs) => format!("left {path} as it is: it does not hold our value"),
        Ok(Undone::Gone) => format!("skipped {path}: its cgroup is gone"),
        Err(error) => format!("not restored: {error}"),
    }
}

fn undo_and_log(ledger: &mut Ledger, context: &str) {
    for undo in ledger.undo_all() {
        match undo.1 {
            Ok(_) => info!("{context}: {}", describe_undo(&undo)),
            Err(_) => error!("{context}: {}", describe_undo(&undo)),
        }
    }
}

/// What cannot be undone stays in the ledger, and an enforcing sidecar keeps trying.
pub(super) fn on_start(state_dir: &StateDir, host: &Host) -> Result<Ledger, FileError> {
    let mut ledger = open(state_dir, host.boot_id())?;
    undo_and_log(&mut ledger, "left by an earlier run");
    Ok(ledger)
}

pub(super) fn on_exit(ledger: &mut Ledger) -> anyhow::Result<()> {
    undo_and_log(ledger, "on exit");
    match ledger.entries().count() {
        0 => Ok(()),
        left => bail!(
            "{left} limits could not be undone; they stay in the journal for `slackwater restore`"
        ),
    }
}
