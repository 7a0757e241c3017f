//! A server that gives whatever replies a case sets, over TLS and to one login only.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;

use super::issue_certificates;

pub(super) const LOGIN: &str = "ops:open-sesame";
const AUTHORIZATION: &str = "Basic b3BzOm9wZW4tc2VzYW1l";
/// In place of a status: the request is never answered.
pub(super) const SILENCE: u16 = 0;

#[derive(Default)]
struct Script {
    replies: BTreeMap<String, (u16, String)>,
    posts: Vec<Value>,
}

pub(super) struct StandIn {
    pub(super) url: String,
    script: Arc<Mutex<Script>>,
    _runtime: Runtime,
}

impl StandIn {
    /// Its certificates go in `directory`.
    pub(super) fn start(directory: &Path) -> Self {
        issue_certificates(directory);
        let certificate = CertificateDer::from_pem_file(directory.join("server.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(directory.join("server.key")).unwrap();
        #[allow(deprecated, reason = "only one provider is built in")]
        let config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
        let tls = TlsAcceptor::from(Arc::new(config.unwrap()));
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let script = Arc::<Mutex<Script>>::default();
        let shared = Arc::clone(&script);
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (handshake, script) = (tls.accept(socket), Arc::clone(&shared));
                tokio::spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    let service = service_fn(|request| answer(Arc::clone(&script), request));
                    http1::Builder::new().serve_connection(stream, service).await.ok()
                });
            }
        });
        Self { url, script, _runtime: runtime }
    }

    pub(super) fn reply(&self, path: &str, status: u16, body: impl ToString) {
        self.script.lock().unwrap().replies.insert(path.into(), (status, body.to_string()));
    }

    pub(super) fn posts(&self) -> Vec<Value> {
        self.script.lock().unwrap().posts.clone()
    }
}

async fn answer(
    script: Arc<Mutex<Script>>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let (status, text) = if head.headers.get("authorization").is_some_and(|it| it == AUTHORIZATION)
    {
        let mut script = script.lock().unwrap();
        script.posts.extend(serde_json::from_slice::<Value>(&body));
        script.replies.get(head.uri.path()).cloned().unwrap_or((404, String::new()))
    } else {
        (401, String::new())
    };
    if status == SILENCE {
        std::future::pending::<()>().await;
    }
    Ok(Response::builder().status(status).body(text.into()).unwrap())
}
