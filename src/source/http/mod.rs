//! The sidecar's HTTP and HTTPS client.
//!
//! It opens one connection for each request, follows no redirect and uses no proxy, so a secret
//! goes only to the address that the operator gave.

mod secret;
#[cfg(test)]
mod tests;
mod tls;
mod url;

use std::future;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use humantime::format_duration;
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) use self::secret::{Login, Secret};
use self::tls::Tls;
pub(crate) use self::url::{Address, Url};
use crate::model::{self, Text};

const LARGEST_EXCUSE: usize = 64 << 10;
const QUOTED_CHARACTERS: usize = 200;

/// A secret or a CA file that cannot be used. It names the file or variable, and never its content.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", Text(origin), Text(cause))]
pub(crate) struct SetupError {
    origin: String,
    cause: String,
}

impl SetupError {
    fn new(origin: impl ToString, cause: impl ToString) -> Self {
        Self { origin: origin.to_string(), cause: cause.to_string() }
    }
}

/// Why a request gave no body. Each reads well after the address and a colon.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    /// Any status but 2xx. `said` is the start of the body, with our secret blotted out.
    #[error("it answers {code}{}{}", if said.is_empty() { "" } else { ": " }, Text(said))]
    Status { code: StatusCode, said: String },
    #[error("no answer in {}", format_duration(*.0))]
    Timeout(Duration),
    /// No connection, a refused certificate, or an answer that broke off or is not HTTP.
    #[error("{}", Text(.0))]
    Connection(String),
    #[error("its answer is larger than {0}")]
    TooLarge(model::Bytes),
}

impl HttpError {
    fn connection(error: &(dyn std::error::Error + 'static)) -> Self {
        // hyper keeps the useful part in the source.
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self::Connection(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

pub(crate) struct ClientOptions {
    /// PEM certificates to trust in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) login: Option<Login>,
    /// For a whole request, from looking up the name to the last byte.
    pub(crate) timeout: Duration,
    pub(crate) largest_body: usize,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { ca_file: None, login: None, timeout: Duration::from_secs(5), largest_body: 16 << 20 }
    }
}

/// Talks to one server.
pub(crate) struct Client {
    base: Url,
    tls: Option<Tls>,
    options: ClientOptions,
}

impl Client {
    /// Reads the certificates to trust if `base` is https, and so may block.
    pub(crate) fn new(base: Url, options: ClientOptions) -> Result<Self, SetupError> {
        let tls = match &options.ca_file {
            ca_file if base.is_tls() => Some(Tls::new(base.host(), ca_file.as_deref())?),
            Some(path) => {
                let cause = format!("a CA file is of no use with {base}; write https://");
                return Err(SetupError::new(path.display(), cause));
            }
            None => None,
        };
        Ok(Self { base, tls, options })
    }

    /// `below` is empty for the base address itself, or else a path and query such as `/state`.
    pub(crate) async fn get(&self, below: &str, accept: &str) -> Result<Bytes, HttpError> {
        let request = Request::builder().method(Method::GET).header(header::ACCEPT, accept);
        self.send(request, below, Bytes::new()).await
    }

    /// Posts `body`, and accepts JSON in return.
    pub(crate) async fn post(
        &self,
        below: &str,
        content_type: &str,
        body: impl Into<Bytes>,
    ) -> Result<Bytes, HttpError> {
        let request = Request::builder()
            .method(Method::POST)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::ACCEPT, "application/json");
        self.send(request, below, body.into()).await
    }

    async fn send(
        &self,
        request: hyper::http::request::Builder,
        below: &str,
        body: Bytes,
    ) -> Result<Bytes, HttpError> {
        let mut request = request
            .uri(self.base.target(below))
            .header(header::HOST, self.base.authority())
            .header(header::USER_AGENT, concat!("slackwater/", env!("CARGO_PKG_VERSION")))
            .body(Full::new(body))
            .map_err(|error| HttpError::connection(&error))?;
        let authorization = self.options.login.as_ref().map(Login::header);
        request.headers_mut().extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        let connect_and_ask = async {
            let broken = |error: std::io::Error| HttpError::connection(&error);
            let socket = TcpStream::connect((self.base.host(), self.base.port())).await;
            let socket = socket.map_err(broken)?;
            socket.set_nodelay(true).map_err(broken)?;
            match &self.tls {
                Some(tls) => self.ask(tls.secure(socket).await.map_err(broken)?, request).await,
                None => self.ask(socket, request).await,
            }
        };
        let timeout = self.options.timeout;
        let answer = tokio::time::timeout(timeout, connect_and_ask).await;
        answer.unwrap_or(Err(HttpError::Timeout(timeout)))
    }

    async fn ask(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        request: Request<Full<Bytes>>,
    ) -> Result<Bytes, HttpError> {
        let broken = |error: hyper::Error| HttpError::connection(&error);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
        let exchange = async {
            let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
            if head.status.is_success() {
                return read(body, self.options.largest_body).await;
            }
            let excuse = read(body, LARGEST_EXCUSE).await.unwrap_or_default();
            Err(HttpError::Status { code: head.status, said: self.quote(&excuse) })
        };
        // A connection that fails also fails the exchange, which then has the cause.
        let drive = async {
            let _ = connection.await;
            future::pending().await
        };
        tokio::select! {
            answer = exchange => answer,
            never = drive => never,
        }
    }

    fn quote(&self, body: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(body).into_owned();
        if let Some(login) = &self.options.login {
            text = login.blot_out(&text);
        }
        text.trim().lines().next().unwrap_or_default().chars().take(QUOTED_CHARACTERS).collect()
    }
}

async fn read(body: Incoming, limit: usize) -> Result<Bytes, HttpError> {
    match Limited::new(body, limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(HttpError::TooLarge(model::Bytes(limit as u64)))
        }
        Err(error) => Err(HttpError::connection(&*error)),
    }
}
