//! Calling HTTP and HTTPS servers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use humantime::format_duration;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Body, Certificate, ClientBuilder, RequestBuilder, StatusCode, redirect};

use super::JSON;
use super::login::{Login, SetupError};
use super::url::Url;
use crate::model::{self, Text};

const LARGEST_ERROR_BODY: usize = 64 << 10;
const QUOTED_CHARACTERS: usize = 200;

/// Why a request gave no body. Each reads well after the address and a colon.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    /// Any status but 2xx. `said` is the start of the body, with our secret redacted.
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

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        Self::Connection(root_cause(&error))
    }
}

/// The layers above it say only that a request failed.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The start of every client. It follows no redirect and uses no proxy, so that `login` goes only to
/// the address that the operator gave. It trusts `roots`, or with `None` reads the system's.
pub(crate) fn client_builder(
    login: Option<&Login>,
    roots: Option<Vec<Certificate>>,
) -> ClientBuilder {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = ClientBuilder::new()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .user_agent(concat!("slackwater/", env!("CARGO_PKG_VERSION")))
        .default_headers(login.map(Login::header).into_iter().collect());
    roots.into_iter().fold(builder, ClientBuilder::tls_certs_only)
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>, SetupError> {
    let fault = |cause: &str| SetupError::new(path.display(), cause);
    let pem = std::fs::read(path).map_err(|error| fault(&format!("cannot read it: {error}")))?;
    let roots = Certificate::from_pem_bundle(&pem).map_err(|_| fault("it is not PEM"))?;
    if roots.is_empty() { Err(fault("it holds no PEM certificate")) } else { Ok(roots) }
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

/// Talks to one server, on a new connection for each request.
pub(crate) struct Client {
    base: Url,
    inner: reqwest::Client,
    options: ClientOptions,
}

impl Client {
    /// Reads the certificates to trust if `base` is https, and so may block.
    pub(crate) fn new(base: Url, options: ClientOptions) -> Result<Self, SetupError> {
        let roots = match &options.ca_file {
            ca_file if base.is_tls() => ca_file.as_deref().map(read_certificates).transpose()?,
            Some(path) => {
                let cause = format!("a CA file is of no use with {base}; write https://");
                return Err(SetupError::new(path.display(), cause));
            }
            None => Some(Vec::new()),
        };
        let builder = client_builder(options.login.as_ref(), roots).pool_max_idle_per_host(0);
        let inner = builder.build().map_err(|error| match &options.ca_file {
            Some(path) => SetupError::new(path.display(), root_cause(&error)),
            None => {
                SetupError::new(root_cause(&error), "install ca-certificates, or name a CA file")
            }
        })?;
        Ok(Self { base, inner, options })
    }

    /// `below` is empty for the base address itself, or else a path and query such as `/state`.
    pub(crate) async fn get(&self, below: &str, accept: &str) -> Result<Bytes, HttpError> {
        self.send(self.inner.get(self.base.join(below)).header(ACCEPT, accept)).await
    }

    /// Posts `body`, and accepts JSON in return.
    pub(crate) async fn post(
        &self,
        below: &str,
        content_type: &str,
        body: impl Into<Body>,
    ) -> Result<Bytes, HttpError> {
        let request = self.inner.post(self.base.join(below)).body(body);
        self.send(request.header(CONTENT_TYPE, content_type).header(ACCEPT, JSON)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Bytes, HttpError> {
        let ClientOptions { login, timeout, largest_body, .. } = &self.options;
        let exchange = async {
            let response = request.send().await?;
            let code = response.status();
            if code.is_success() {
                return read_body(response, *largest_body).await;
            }
            let text = error_text(response).await;
            let text = login.iter().fold(text, |text, login| login.redact(text));
            let line = text.trim().lines().next().unwrap_or_default();
            Err(HttpError::Status { code, said: line.chars().take(QUOTED_CHARACTERS).collect() })
        };
        tokio::time::timeout(*timeout, exchange).await.unwrap_or(Err(HttpError::Timeout(*timeout)))
    }
}

/// Empty if the body is too large or breaks off, since the status still says enough.
pub(crate) async fn error_text(response: reqwest::Response) -> String {
    String::from_utf8_lossy(&read_body(response, LARGEST_ERROR_BODY).await.unwrap_or_default())
        .into()
}

async fn read_body(response: reqwest::Response, limit: usize) -> Result<Bytes, HttpError> {
    match Limited::new(Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(HttpError::TooLarge(model::Bytes(limit as u64)))
        }
        Err(error) => Err(HttpError::Connection(root_cause(&*error))),
    }
}
