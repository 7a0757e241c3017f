//! The client's side of a subscription: one response that streams, and calls posted beside it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use axum::http::uri::Authority;
use reqwest::Response;
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::stream::STREAM_ID;
use crate::cluster::framework::Incoming;
use crate::http::{JSON, Login, Runtime, client_builder, error_text};
use crate::mesos::{json, recordio};
use crate::model::Text;
use crate::sidecar::Misuse;

const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_RECORD: usize = 64 << 20;
const MOST_QUEUED: usize = 64 << 20;

/// Checks `host:port`, which may start with `http://`.
pub(crate) fn parse_address(text: &str) -> Result<String, String> {
    let bare = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    match bare.parse::<Authority>() {
        Ok(authority) if authority.port_u16().is_some() && !bare.contains('@') => Ok(bare.into()),
        _ => Err("expected HOST:PORT, such as 127.0.0.1:5050".into()),
    }
}

/// As [`parse_address`], for an option that names the master.
pub(super) fn master_address(text: &str) -> Result<String, Misuse> {
    parse_address(text).map_err(|fault| Misuse(format!("the master '{}': {fault}", Text(text))))
}

#[derive(Clone)]
pub(super) struct Endpoint {
    /// `host:port`
    pub(super) address: String,
    pub(super) path: &'static str,
    pub(super) login: Option<Login>,
}

/// Dropping it ends the stream, once the calls that are queued have been posted.
pub(super) struct Subscription {
    calls: mpsc::UnboundedSender<Vec<u8>>,
    queued: Arc<AtomicUsize>,
}

impl Subscription {
    /// Nothing is delivered after `Incoming::Broken`.
    pub(super) fn open<E: DeserializeOwned + Send + 'static>(
        runtime: &Runtime,
        endpoint: Endpoint,
        subscribe: &impl Serialize,
        deliver: impl Fn(Incoming<E>) + Send + Sync + 'static,
    ) -> Self {
        let ((calls, queue), queued) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        let (first, backlog) = (json::encode(subscribe), queued.clone());
        runtime.handle.spawn(async move {
            if let Err(error) = run(&endpoint, first, queue, &backlog, &deliver).await {
                deliver(Incoming::Broken(format!("{}: {}", endpoint.address, error.root_cause())));
            }
        });
        Self { calls, queued }
    }

    /// Calls go one at a time, in order, and only once the stream is open.
    pub(super) fn post(&self, call: &impl Serialize) {
        let body = json::encode(call);
        // Past the limit it is left out, and the count, which now stays high, breaks the subscription.
        if self.queued.fetch_add(body.len(), Ordering::Relaxed) <= MOST_QUEUED {
            let _ = self.calls.send(body);
        }
    }
}

/// Reads a whole response, which frees its connection. `None` if it is a success.
async fn refusal<E>(response: Response) -> Option<Incoming<E>> {
    let status = response.status();
    let location = response.headers().get(LOCATION).and_then(|it| Some(it.to_str().ok()?.into()));
    let body = timeout(TIMEOUT, error_text(response)).await.unwrap_or_default();
    (!status.is_success()).then(|| Incoming::Refused { status: status.as_u16(), location, body })
}

async fn run<E: DeserializeOwned>(
    Endpoint { address, path, login }: &Endpoint,
    subscribe: Vec<u8>,
    mut calls: mpsc::UnboundedReceiver<Vec<u8>>,
    queued: &AtomicUsize,
    deliver: &(impl Fn(Incoming<E>) + Sync),
) -> anyhow::Result<()> {
    // The calls keep their connection, since a server that is full would refuse a new one.
    let client =
        client_builder(login.as_ref(), Some(Vec::new())).pool_idle_timeout(None).build()?;
    let url = format!("http://{}{path}", parse_address(address).map_err(anyhow::Error::msg)?);
    let post = |body, headers| {
        let request = client.post(&url).header(CONTENT_TYPE, JSON).header(ACCEPT, JSON);
        let sent = timeout(TIMEOUT, request.headers(headers).body(body).send());
        async { anyhow::Ok(sent.await.ok().context("no answer")??) }
    };
    let mut stream = post(subscribe, Default::default()).await?;
    if !stream.status().is_success() {
        refusal(stream).await.into_iter().for_each(deliver);
        return Ok(());
    }
    let id = stream.headers().get(STREAM_ID).cloned();
    let post_calls = async {
        while let Some(call) = calls.recv().await {
            if queued.fetch_sub(call.len(), Ordering::Relaxed) > MOST_QUEUED {
                bail!("it takes calls more slowly than they are made");
            }
            let headers = id.clone().map(|id| (STREAM_ID, id)).into_iter().collect();
            refusal(post(call, headers).await?).await.into_iter().for_each(deliver);
        }
        Ok(())
    };
    let read_events = async {
        let mut decoder = recordio::Decoder::new(LARGEST_RECORD);
        while let Some(chunk) = stream.chunk().await.ok().context("the connection has closed")? {
            decoder.push(&chunk);
            while let Some(record) = decoder.next_record().map_err(anyhow::Error::msg)? {
                deliver(Incoming::Event(json::decode(record).map_err(anyhow::Error::msg)?));
            }
        }
        bail!("the stream has ended")
    };
    tokio::select! {
        posted = post_calls => posted,
        read = read_events => read,
    }
}
