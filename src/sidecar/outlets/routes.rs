//! What `--listen` answers. Nothing here changes anything.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::board::{Board, Bulletin};
use crate::sink::http::{PLAIN_TEXT, Reply, check_host, whole};
use crate::sink::metrics::{self, Metrics};
use crate::sink::write_json_line;

/// Readers that stall hold on to their pages. Past this many, the newest page has to do for all.
const MOST_VERSIONS: usize = 8;
const INDEX: &str = "Slackwater serves /metrics, /healthz, /readyz and /status";

pub(super) struct Routes {
    address: SocketAddr,
    board: Arc<Board>,
    metrics: Page,
    status: Page,
}

impl Routes {
    pub(super) fn new(address: SocketAddr, board: Arc<Board>) -> Self {
        Self { address, board, metrics: Page::default(), status: Page::default() }
    }

    pub(super) async fn answer(&self, request: Parts) -> Reply {
        if let Err(cause) = check_host(self.address, request.headers.get(header::HOST)) {
            return text(StatusCode::FORBIDDEN, cause);
        }
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let mut reply = text(StatusCode::METHOD_NOT_ALLOWED, "this server is read-only");
            reply.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return reply;
        }
        match request.uri.path() {
            "/healthz" => probe(self.board.lateness().map(|silence| {
                format!("the control loop has taken no sample for {} s", silence.as_secs())
            })),
            "/readyz" => {
                probe((!self.board.has_executors()).then(|| "no executor is watched".into()))
            }
            "/metrics" => self.page(&self.metrics, metrics::CONTENT_TYPE, metrics_text).await,
            "/status" => {
                let json = |bulletin: &Bulletin, _| {
                    let mut line = Vec::new();
                    // Writing to memory cannot fail.
                    let _ = write_json_line(&mut line, &bulletin.status.json());
                    String::from_utf8_lossy(&line).into_owned()
                };
                self.page(&self.status, "application/json", json).await
            }
            "/" => text(StatusCode::OK, INDEX),
            _ => text(StatusCode::NOT_FOUND, INDEX),
        }
    }

    async fn page(
        &self,
        page: &Page,
        content_type: &'static str,
        write: fn(&Bulletin, bool) -> String,
    ) -> Reply {
        let Some(bulletin) = self.board.bulletin().await else {
            return text(StatusCode::SERVICE_UNAVAILABLE, "no sample has been taken yet");
        };
        let is_healthy = self.board.lateness().is_none();
        let version = (bulletin.status.snapshot.index, is_healthy);
        whole(
            StatusCode::OK,
            Some(content_type),
            page.get(version, || write(&bulletin, is_healthy)),
        )
    }
}

fn metrics_text(Bulletin { status, totals, sinks }: &Bulletin, is_healthy: bool) -> String {
    let metrics = Metrics {
        snapshot: status.snapshot.clone(),
        totals: totals.clone(),
        is_healthy,
        is_enforcing: status.is_enforcing,
        is_paused: status.is_paused,
        limits: status.enforcement.limits.len(),
        sinks: sinks.clone(),
    };
    metrics.into_page()
}

fn text(code: StatusCode, line: &str) -> Reply {
    whole(code, Some(PLAIN_TEXT), format!("{line}\n"))
}

fn probe(failure: Option<String>) -> Reply {
    match failure {
        Some(cause) => text(StatusCode::SERVICE_UNAVAILABLE, &cause),
        None => text(StatusCode::OK, "ok"),
    }
}

/// The sample's index, and whether the loop is healthy.
type Version = (u64, bool);

/// A body that is written once for all its readers.
struct Page {
    newest: Mutex<(Option<Version>, Bytes)>,
    versions: Arc<Semaphore>,
}

struct Counted {
    text: String,
    _version: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Default for Page {
    fn default() -> Self {
        Self { newest: Mutex::default(), versions: Semaphore::new(MOST_VERSIONS).into() }
    }
}

impl Page {
    fn get(&self, version: Version, write: impl FnOnce() -> String) -> Bytes {
        let mut newest = self.newest.lock().unwrap_or_else(PoisonError::into_inner);
        if newest.0 != Some(version)
            && let Ok(permit) = self.versions.clone().try_acquire_owned()
        {
            *newest =
                (Some(version), Bytes::from_owner(Counted { text: write(), _version: permit }));
        }
        newest.1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_readers_hold_a_bounded_number_of_pages() {
        let page = Page::default();
        let get = |index: u64| page.get((index, true), || index.to_string());
        let stalled: Vec<_> = (0..100).map(get).collect();
        assert_eq!(stalled[99], (MOST_VERSIONS - 1).to_string());
        drop(stalled);
        assert_eq!(get(100), "100");
        assert_eq!(page.get((100, true), || unreachable!("it is written already")), "100");
    }
}
