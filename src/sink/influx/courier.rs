//! The task that turns what the loop hands over into lines, and posts them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hyper::StatusCode;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::backlog::{Backlog, Batch};
use super::line::{Decision, points};
use super::{Counts, InfluxSettings};
use crate::model::Time;
use crate::sink::snapshot::Snapshot;
use crate::source::http::{Client, HttpError};

pub(super) struct Courier {
    pub(super) name: String,
    pub(super) settings: watch::Receiver<InfluxSettings>,
    pub(super) counts: Arc<Counts>,
    pub(super) backlog: Mutex<Backlog>,
}

/// The server, as the last write left it.
#[derive(Default)]
struct Link {
    /// Dropped at each failure, so that a password or a certificate that has changed is read again.
    client: Option<(Client, InfluxSettings)>,
    is_failing: bool,
}

impl Courier {
    /// Ends, after a last try at writing, when the loop has dropped both senders.
    pub(super) async fn run(
        self,
        mut snapshots: mpsc::Receiver<(Arc<Snapshot>, Time)>,
        mut decisions: mpsc::Receiver<Decision>,
    ) {
        let (ring, mut bell) = mpsc::channel(1);
        let host = host_name();
        let take_in = async {
            loop {
                tokio::select! {
                    biased;
                    Some(decision) = decisions.recv() => {
                        self.queue(&host, [decision], Decision::line);
                    }
                    Some((snapshot, since)) = snapshots.recv() => {
                        self.queue(&host, points(&snapshot, since), |point, node| point.line(node));
                        let _ = ring.try_send(());
                    }
                    else => break drop(ring),
                }
            }
        };
        let deliver = async {
            let (mut link, mut is_open) = (Link::default(), true);
            while is_open {
                is_open = bell.recv().await.is_some();
                self.flush(&mut link).await;
            }
        };
        tokio::join!(take_in, deliver);
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn queue<T>(
        &self,
        host: &str,
        items: impl IntoIterator<Item = T>,
        line: impl Fn(&T, &str) -> String,
    ) {
        let InfluxSettings { node, max_queue, .. } = self.settings.borrow().clone();
        let (node, mut backlog) = (node.as_deref().unwrap_or(host), self.backlog());
        for item in items {
            self.counts.note_dropped(&self.name, backlog.push(&line(&item, node), max_queue));
        }
    }

    /// Writes until nothing is left, or until a failure that waiting may mend.
    async fn flush(&self, link: &mut Link) {
        loop {
            let Some(batch) = self.backlog().take_oldest() else { return };
            let settings = self.settings.borrow().clone();
            let Err(error) = post(&batch, &settings, link).await else {
                self.counts.note_written(batch.points);
                if std::mem::take(&mut link.is_failing) {
                    info!("sink {} can write again", self.name);
                }
                continue;
            };
            if !std::mem::replace(&mut link.is_failing, true) {
                let url = settings.url.url().map(ToString::to_string).unwrap_or_default();
                warn!("sink {} cannot write to {url}: {error}", self.name);
            }
            if !is_about_the_points(&error) {
                return self.backlog().put_back(batch);
            }
            self.counts.note_dropped(&self.name, batch.points);
        }
    }
}

async fn post(batch: &Batch, settings: &InfluxSettings, link: &mut Link) -> anyhow::Result<()> {
    let client = match link.client.take().filter(|(_, made_for)| made_for == settings) {
        Some((client, _)) => client,
        None => {
            let settings = settings.clone();
            spawn_blocking(move || settings.client()).await??
        }
    };
    let database: String = form_urlencoded::byte_serialize(settings.database.as_bytes()).collect();
    client.post(&format!("/write?db={database}"), "text/plain", batch.lines.clone()).await?;
    link.client = Some((client, settings.clone()));
    Ok(())
}

/// Such a batch would be refused for ever, and hold up all behind it.
fn is_about_the_points(error: &anyhow::Error) -> bool {
    let final_codes =
        [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];
    matches!(error.downcast_ref(), Some(HttpError::Status { code, .. }) if final_codes.contains(code))
}

/// In a pod the host's name is the pod's, which changes with each rollout.
fn host_name() -> String {
    let own = || std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    std::env::var("NODE_NAME").unwrap_or_else(|_| own()).trim().into()
}
