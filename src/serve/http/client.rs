//! The client's side of a subscription: one response that streams, and calls posted beside it.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{JSON, STREAM_ID};
use crate::mesos::{json, recordio};
use crate::serve::credentials::Login;

const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_RECORD: usize = 64 << 20;
const LARGEST_ERROR: usize = 64 << 10;
const MOST_QUEUED: usize = 64 << 20;

type Failure = Box<dyn Error + Send + Sync>;

/// Checks `host:port`, which may start with `http://`.
pub(crate) fn parse_address(text: &str) -> Result<String, String> {
    let bare = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    match bare.parse::<Authority>() {
        Ok(authority) if authority.port_u16().is_some() && !bare.contains('@') => Ok(bare.into()),
        _ => Err("expected HOST:PORT, such as 127.0.0.1:5050".into()),
    }
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    /// `host:port`
    pub(crate) address: String,
    pub(crate) path: &'static str,
    pub(crate) login: Option<Login>,
}

pub(crate) enum Heard<E> {
    Event(E),
    /// The subscription or a call got a status that is no success.
    Refused {
        status: u16,
        location: Option<String>,
        body: String,
    },
    /// Nothing follows this.
    Broken(String),
}

/// Dropping it ends the stream, once the calls that are queued have been posted.
pub(crate) struct Subscription {
    calls: mpsc::UnboundedSender<Bytes>,
    queued: Arc<AtomicUsize>,
}

impl Subscription {
    pub(crate) fn open<E: DeserializeOwned + 'static>(
        runtime: &Handle,
        endpoint: Endpoint,
        subscribe: &impl Serialize,
        hear: impl Fn(Heard<E>) + Send + Sync + 'static,
    ) -> Self {
        let ((calls, queue), queued) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        let (first, backlog) = (json::encode(subscribe).into(), queued.clone());
        runtime.spawn(async move {
            if let Err(failure) = converse(&endpoint, first, queue, &backlog, &hear).await {
                hear(Heard::Broken(format!("{}: {failure}", endpoint.address)));
            }
        });
        Self { calls, queued }
    }

    /// Calls go one at a time, in order, and only once the stream is open.
    pub(crate) fn post(&self, call: &impl Serialize) {
        let body = json::encode(call);
        // Past the limit it is left out, and the count, which now stays high, breaks the subscription.
        if self.queued.fetch_add(body.len(), Ordering::Relaxed) <= MOST_QUEUED {
            let _ = self.calls.send(body.into());
        }
    }
}

/// One connection, opened again if the server has closed it between two requests.
struct Line<'a> {
    endpoint: &'a Endpoint,
    sender: Option<SendRequest<Full<Bytes>>>,
    /// Dropping it closes the socket.
    task: JoinSet<hyper::Result<()>>,
}

impl<'a> Line<'a> {
    fn to(endpoint: &'a Endpoint) -> Self {
        Self { endpoint, sender: None, task: JoinSet::new() }
    }

    async fn post(
        &mut self,
        body: Bytes,
        stream_id: Option<&HeaderValue>,
    ) -> Result<Response<Incoming>, Failure> {
        let Endpoint { address, path, login } = self.endpoint;
        let mut request = Request::post(*path)
            .header(header::HOST, address)
            .header(header::CONTENT_TYPE, JSON)
            .header(header::ACCEPT, JSON)
            .body(Full::new(body))?;
        request.headers_mut().extend(login.clone().map(|login| (header::AUTHORIZATION, login.0)));
        stream_id
            .into_iter()
            .for_each(|id| drop(request.headers_mut().insert(STREAM_ID, id.clone())));
        let exchange = async {
            if let Some(sender) = &mut self.sender
                && sender.ready().await.is_ok()
            {
                return Ok(sender.send_request(request).await?);
            }
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let (sender, connection) = handshake(TokioIo::new(socket)).await?;
            self.task = JoinSet::new();
            self.task.spawn(connection);
            Ok(self.sender.insert(sender).send_request(request).await?)
        };
        timeout(TIMEOUT, exchange).await.unwrap_or_else(|_| Err("no answer".into()))
    }
}

/// Reads a whole response. Returns what there is to say of it, unless it is a success.
async fn refusal<E>(response: Response<Incoming>) -> Option<Heard<E>> {
    let (head, body) = response.into_parts();
    let body = timeout(TIMEOUT, Limited::new(body, LARGEST_ERROR).collect()).await;
    let body = body.ok().and_then(Result::ok).map(|body| body.to_bytes()).unwrap_or_default();
    (!head.status.is_success()).then(|| Heard::Refused {
        status: head.status.as_u16(),
        location: head
            .headers
            .get(header::LOCATION)
            .and_then(|value| Some(value.to_str().ok()?.into())),
        body: String::from_utf8_lossy(&body).into(),
    })
}

async fn converse<E: DeserializeOwned>(
    endpoint: &Endpoint,
    subscribe: Bytes,
    mut calls: mpsc::UnboundedReceiver<Bytes>,
    queued: &AtomicUsize,
    hear: &(impl Fn(Heard<E>) + Sync),
) -> Result<(), Failure> {
    let mut line = Line::to(endpoint);
    let response = line.post(subscribe, None).await?;
    if !response.status().is_success() {
        refusal(response).await.into_iter().for_each(hear);
        return Ok(());
    }
    let (head, body) = response.into_parts();
    let post_all = async {
        let mut line = Line::to(endpoint);
        while let Some(call) = calls.recv().await {
            if queued.fetch_sub(call.len(), Ordering::Relaxed) > MOST_QUEUED {
                return Err("it takes calls more slowly than they are made".into());
            }
            let response = line.post(call, head.headers.get(STREAM_ID)).await?;
            refusal(response).await.into_iter().for_each(hear);
        }
        Ok(())
    };
    tokio::select! {
        posted = post_all => posted,
        read = read_all(body, hear) => read,
    }
}

async fn read_all<E: DeserializeOwned>(
    mut body: Incoming,
    hear: &impl Fn(Heard<E>),
) -> Result<(), Failure> {
    let mut decoder = recordio::Decoder::new(LARGEST_RECORD);
    while let Some(frame) = body.frame().await {
        decoder
            .push(&frame.map_err(|_| "the connection has closed")?.into_data().unwrap_or_default());
        while let Some(record) = decoder.next_record()? {
            hear(Heard::Event(json::decode(record)?));
        }
    }
    Err("the stream has ended".into())
}
