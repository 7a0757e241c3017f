//! The task that turns what the loop hands over into lines, and posts them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reqwest::StatusCode;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::backlog::{Backlog, Batch};
use super::line::{Decision, points};
use super::settings::InfluxSettings;
use crate::http::{Client, HttpError};
use crate::model::Time;
use crate::sink::snapshot::Snapshot;

/// Points, since the sink started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Delivery {
    pub(crate) written: u64,
    pub(crate) dropped: u64,
}

#[derive(Default)]
pub(super) struct Counts {
    written: AtomicU64,
    dropped: AtomicU64,
    /// Nothing has been written since the last drop.
    is_dropping: AtomicBool,
}

impl Counts {
    fn note_written(&self, points: u64) {
        self.written.fetch_add(points, Relaxed);
        self.is_dropping.store(false, Relaxed);
    }

    pub(super) fn note_dropped(&self, sink: &str, points: u64) {
        self.dropped.fetch_add(points, Relaxed);
        if points > 0 && !self.is_dropping.swap(true, Relaxed) {
            warn!("sink {sink} is dropping points");
        }
    }

    pub(super) fn delivery(&self) -> Delivery {
        Delivery { written: self.written.load(Relaxed), dropped: self.dropped.load(Relaxed) }
    }
}

pub(super) struct Writer {
    pub(super) name: String,
    pub(super) settings: watch::Receiver<InfluxSettings>,
    pub(super) counts: Arc<Counts>,
    pub(super) backlog: Mutex<Backlog>,
}

/// The server, as the last write left it.
#[derive(Default)]
struct ServerState {
    /// Dropped at each failure, so that a password or a certificate that has changed is read again.
    client: Option<(Client, InfluxSettings)>,
    is_failing: bool,
}

impl Writer {
    /// Ends, after a last try at writing, when the loop has dropped both senders.
    pub(super) async fn run(
        self,
        mut snapshots: mpsc::Receiver<(Arc<Snapshot>, Time)>,
        mut decisions: mpsc::Receiver<Decision>,
    ) {
        let (request_flush, mut flush_requests) = mpsc::channel(1);
        let host = host_name();
        let receive = async {
            loop {
                tokio::select! {
                    biased;
                    Some(decision) = decisions.recv() => {
                        self.queue(&host, [decision], Decision::line);
                    }
                    Some((snapshot, since)) = snapshots.recv() => {
                        self.queue(&host, points(&snapshot, since), |point, node| point.line(node));
                        let _ = request_flush.try_send(());
                    }
                    else => break drop(request_flush),
                }
            }
        };
        let deliver = async {
            let (mut server, mut is_open) = (ServerState::default(), true);
            while is_open {
                is_open = flush_requests.recv().await.is_some();
                self.flush(&mut server).await;
            }
        };
        tokio::join!(receive, deliver);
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
    async fn flush(&self, server: &mut ServerState) {
        loop {
            let Some(batch) = self.backlog().take_oldest() else { return };
            let settings = self.settings.borrow().clone();
            let Err(error) = post(&batch, &settings, server).await else {
                self.counts.note_written(batch.points);
                if std::mem::take(&mut server.is_failing) {
                    info!("sink {} can write again", self.name);
                }
                continue;
            };
            if !std::mem::replace(&mut server.is_failing, true) {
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

async fn post(
    batch: &Batch,
    settings: &InfluxSettings,
    server: &mut ServerState,
) -> anyhow::Result<()> {
    let client = match server.client.take().filter(|(_, made_for)| made_for == settings) {
        Some((client, _)) => client,
        None => {
            let settings = settings.clone();
            spawn_blocking(move || settings.client()).await??
        }
    };
    let database: String = form_urlencoded::byte_serialize(settings.database.as_bytes()).collect();
    client.post(&format!("/write?db={database}"), "text/plain", batch.lines.clone()).await?;
    server.client = Some((client, settings.clone()));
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
