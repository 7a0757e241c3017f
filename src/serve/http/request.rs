//! Requests, and the checks that Mesos makes on them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{self, AsHeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::server::Connection;
use super::{JSON, Refusal, STREAM_ID};
use crate::cluster::StreamId;
use crate::cluster::access::Access;
use crate::mesos::json;
use crate::serve::credentials::Credentials;

pub(in crate::serve) const LARGEST_BODY: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::serve) struct Request {
    inner: hyper::Request<Incoming>,
    pub(super) connection: Arc<Connection>,
    /// The bytes that all bodies together may take, and this one's share until it is answered.
    budget: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
}

impl Request {
    pub(super) fn new(
        inner: hyper::Request<Incoming>,
        connection: Arc<Connection>,
        budget: Arc<Semaphore>,
    ) -> Self {
        Self { inner, connection, budget, held: None }
    }

    /// The first of `routes` that the path is, or lies below. It may start with one of `prefixes`.
    pub(in crate::serve) fn route(
        &self,
        prefixes: &[&str],
        routes: &[&'static str],
    ) -> Result<&'static str, Refusal> {
        let below = |path: &'_ str, top: &str| {
            path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let path = self.inner.uri().path();
        let path = prefixes
            .iter()
            .find(|prefix| below(path, prefix))
            .map_or(path, |prefix| &path[prefix.len()..]);
        routes.iter().copied().find(|route| below(path, route)).ok_or_else(Refusal::not_found)
    }

    pub(in crate::serve) fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.inner.uri().query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub(in crate::serve) fn header(&self, name: impl AsHeaderName) -> Option<&HeaderValue> {
        self.inner.headers().get(name)
    }

    pub(in crate::serve) fn has_stream_id(&self) -> bool {
        self.header(STREAM_ID).is_some()
    }

    pub(in crate::serve) fn stream_id(&self) -> Option<StreamId> {
        StreamId::parse(self.header(STREAM_ID)?.to_str().ok()?)
    }

    pub(in crate::serve) fn authenticate(
        &self,
        credentials: &Credentials,
        challenge: &'static str,
    ) -> Result<Access, Refusal> {
        if credentials.is_open() {
            self.expect_user(None)?;
        }
        let access = credentials
            .check(self.header(header::AUTHORIZATION))
            .ok_or(Refusal::unauthorized(challenge))?;
        self.trust();
        Ok(access)
    }

    /// The check where there are no credentials: it must come from root, this process's user or `guest`.
    pub(in crate::serve) fn expect_user(&self, guest: Option<u32>) -> Result<(), Refusal> {
        let own = rustix::process::geteuid().as_raw();
        let caller = match self.connection.user {
            Some(user) if user == 0 || user == own || Some(user) == guest => return Ok(()),
            Some(user) => format!("user {user}"),
            None => "a caller that is not known to the kernel".into(),
        };
        let cause = format!(
            "this server serves only root and its own user, and not {caller}; start it with --credentials to let others in"
        );
        Err(Refusal::new(StatusCode::FORBIDDEN, cause))
    }

    /// Lets the connection stay open for as long as its client likes.
    pub(in crate::serve) fn trust(&self) {
        self.connection.is_trusted.store(true, Ordering::Relaxed);
    }

    pub(in crate::serve) fn expect_get(&self) -> Result<(), Refusal> {
        let is_read = matches!(*self.inner.method(), Method::GET | Method::HEAD);
        if is_read { Ok(()) } else { Err(Refusal::wrong_method("GET")) }
    }

    pub(in crate::serve) fn expect_to_accept_json(&self) -> Result<(), Refusal> {
        let allows_json = |range: &str| {
            let mut parts = range.split(';').map(str::trim);
            let is_json = parts.next().is_some_and(|kind| {
                [JSON, "application/*", "*/*"].iter().any(|it| kind.eq_ignore_ascii_case(it))
            });
            is_json
                && !parts.any(|part| {
                    part.strip_prefix("q=").is_some_and(|quality| quality.parse() == Ok(0.0))
                })
        };
        match self.header(header::ACCEPT) {
            Some(accept)
                if !accept.to_str().is_ok_and(|ranges| ranges.split(',').any(allows_json)) =>
            {
                Err(Refusal::new(
                    StatusCode::NOT_ACCEPTABLE,
                    "'Accept' must allow application/json; protobuf is not supported",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The body of a call. A browser cannot send this content type to another site unasked.
    pub(in crate::serve) async fn json(&mut self, limit: usize) -> Result<Value, Refusal> {
        if self.inner.method() != Method::POST {
            return Err(Refusal::wrong_method("POST"));
        }
        let content_type = self.header(header::CONTENT_TYPE);
        if content_type.ok_or_else(|| Refusal::bad_request("'Content-Type' must be present"))?
            != JSON
        {
            let cause =
                "'Content-Type' must be exactly application/json; protobuf is not supported";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
        }
        let late =
            |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
        let bytes = tokio::time::timeout(BODY_TIMEOUT, self.body(limit)).await.map_err(late)??;
        json::parse(&bytes).map_err(Refusal::bad_request)
    }

    async fn body(&mut self, limit: usize) -> Result<Vec<u8>, Refusal> {
        let too_large = || {
            Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a body has at most {} MiB", limit >> 20),
            )
        };
        if self.inner.body().size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        while let Some(frame) = self.inner.body_mut().frame().await {
            let frame = frame
                .map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))?;
            let data = frame.into_data().unwrap_or_default();
            let size = u32::try_from(data.len())
                .ok()
                .filter(|_| bytes.len() + data.len() <= limit)
                .ok_or_else(too_large)?;
            let share = self.budget.clone().try_acquire_many_owned(size).map_err(|_| {
                Refusal::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "too many large requests are under way",
                )
            })?;
            match &mut self.held {
                Some(held) => held.merge(share),
                None => self.held = Some(share),
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    }
}
