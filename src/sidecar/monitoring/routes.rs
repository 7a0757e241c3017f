//! What `--listen` answers. Nothing here changes anything.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::state::{LoopState, Report};
use crate::http::{JSON, Server, ServerOptions};
use crate::sink::metrics::{self, Metrics};
use crate::sink::write_json_line;

const OPTIONS: ServerOptions = ServerOptions {
    most_connections: 64,
    largest_head: 16 << 10,
    keep_alive: false,
    user_of: |_| None,
};
/// Readers that stall hold on to their pages. Past this many, the newest page has to do for all.
const MOST_VERSIONS: usize = 8;
const INDEX: &str = "Slackwater serves /metrics, /healthz, /readyz and /status\n";

pub(super) fn serve(server: &mut Server, state: Arc<LoopState>) {
    let routes = Router::new()
        .route("/", get(INDEX))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", page(metrics::CONTENT_TYPE, metrics_text))
        .route("/status", page(JSON, status_text))
        .method_not_allowed_fallback((StatusCode::METHOD_NOT_ALLOWED, "this server is read-only\n"))
        .fallback((StatusCode::NOT_FOUND, INDEX));
    server.serve(routes.with_state(state), OPTIONS);
}

fn unavailable(cause: &str) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))
}

async fn health(State(state): State<Arc<LoopState>>) -> impl IntoResponse {
    match state.progress().lateness(Instant::now()).map(|silence| silence.as_secs()) {
        Some(secs) => {
            Err(unavailable(&format!("the control loop has taken no sample for {secs} s")))
        }
        None => Ok("ok\n"),
    }
}

async fn readiness(State(state): State<Arc<LoopState>>) -> impl IntoResponse {
    state.progress().has_executors.then_some("ok\n").ok_or(unavailable("no executor is watched"))
}

fn page(
    content_type: &'static str,
    write: fn(&Report, bool) -> Vec<u8>,
) -> MethodRouter<Arc<LoopState>> {
    let cache = Arc::new(PageCache::default());
    get(move |State(state): State<Arc<LoopState>>| async move {
        let Some(report) = state.fresh_report().await else {
            return Err(unavailable("no sample has been taken yet"));
        };
        let is_healthy = state.progress().lateness(Instant::now()).is_none();
        let body =
            cache.get((report.status.snapshot.index, is_healthy), || write(&report, is_healthy));
        Ok(([(header::CONTENT_TYPE, content_type)], body))
    })
}

fn metrics_text(report: &Report, is_healthy: bool) -> Vec<u8> {
    Metrics { is_healthy, ..report.metrics.clone() }.into_page().into()
}

fn status_text(report: &Report, _: bool) -> Vec<u8> {
    let mut line = Vec::new();
    // Writing to memory cannot fail.
    let _ = write_json_line(&mut line, &report.status.json());
    line
}

/// The sample's index, and whether the loop is healthy.
type Version = (u64, bool);

/// A body that is written once for all its readers.
struct PageCache {
    newest: Mutex<(Option<Version>, Bytes)>,
    versions: Arc<Semaphore>,
}

struct CountedPage {
    text: Vec<u8>,
    _version: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for CountedPage {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl Default for PageCache {
    fn default() -> Self {
        Self { newest: Mutex::default(), versions: Semaphore::new(MOST_VERSIONS).into() }
    }
}

impl PageCache {
    fn get(&self, version: Version, write: impl FnOnce() -> Vec<u8>) -> Bytes {
        let mut newest = self.newest.lock().unwrap_or_else(PoisonError::into_inner);
        if newest.0 != Some(version)
            && let Ok(permit) = self.versions.clone().try_acquire_owned()
        {
            *newest =
                (Some(version), Bytes::from_owner(CountedPage { text: write(), _version: permit }));
        }
        newest.1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_readers_hold_a_bounded_number_of_pages() {
        let page = PageCache::default();
        let get = |index: u64| page.get((index, true), || index.to_string().into());
        let stalled: Vec<_> = (0..100).map(get).collect();
        assert_eq!(stalled[99], (MOST_VERSIONS - 1).to_string());
        drop(stalled);
        assert_eq!(get(100), "100");
        assert_eq!(page.get((100, true), || unreachable!("it is written already")), "100");
    }
}
