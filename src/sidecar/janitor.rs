//! A second container of the pod, which cleans up after a sidecar that was killed with its watcher.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tracing::error;

use super::{StateDir, restore};
use crate::linux::default_if_gone;
use crate::sink::kubernetes::OfferLease;

const ROUND: Duration = Duration::from_secs(1);
/// A kubelet may allow as little as 2 s between its two signals.
const LAST_ROUND: Duration = Duration::from_millis(100);

/// Undoes what the journal lists, and returns `false` instead if a sidecar holds it.
fn undo(state_dir: &Path, complaint: &mut Option<String>) -> bool {
    let undone = default_if_gone(StateDir::try_lock(state_dir).map(Some)).and_then(|lock| {
        lock.map_or(Ok(()), |lock| restore::with_lock(&lock, "left by a sidecar that has gone"))
    });
    if undone.as_ref().is_err_and(|error| error.is_busy()) {
        return false;
    }
    let error = undone.err().map(|error| error.to_string());
    if let Some(error) = error.as_ref().filter(|_| error != *complaint) {
        error!("{error}; that is tried again");
    }
    *complaint = error;
    true
}

/// Ends once it has been told to stop and has cleaned up after the last sidecar.
pub(crate) async fn keep_clean(state_dir: &Path, offer: OfferLease) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // A sidecar has been there since the last withdrawal began, or may have been.
    let (is_owed, absences) = (Cell::new(true), Notify::new());
    let is_orphaned = || {
        let is_held = StateDir::try_lock(state_dir).is_err_and(|error| error.is_busy());
        is_owed.set(is_owed.get() || is_held);
        !is_held
    };
    // Apart from the undoing, which must not wait for the API server.
    let withdrawing = async {
        loop {
            absences.notified().await;
            offer.withdraw_while(is_orphaned).await;
        }
    };
    let undoing = async {
        let (mut is_stopping, mut complaint) = (false, None);
        loop {
            let is_gone = undo(state_dir, &mut complaint);
            if is_gone && is_stopping {
                return complaint;
            }
            if is_owed.replace(!is_gone) && is_gone {
                absences.notify_one();
            }
            tokio::select! {
                _ = terminate.recv() => is_stopping = true,
                _ = interrupt.recv() => is_stopping = true,
                () = tokio::time::sleep(if is_stopping { LAST_ROUND } else { ROUND }) => {}
            }
        }
    };
    let complaint = tokio::select! { complaint = undoing => complaint, () = withdrawing => None };
    offer.withdraw().await;
    complaint.map_or(Ok(()), |complaint| Err(anyhow::Error::msg(complaint)))
}
