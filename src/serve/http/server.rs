//! Listening, and the limits on connections.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, bail};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{StatusCode, header};
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::stall::Impatient;
use super::{Refusal, Reply, Request};
use crate::serve::credentials::Credentials;
use crate::serve::runtime::Runtime;
use crate::sidecar::Misuse;

const MOST_CONNECTIONS: usize = 4096;
const LARGEST_HEAD: usize = 64 << 10;
const ALL_BODIES: usize = 128 << 20;
/// The kernel would take megabytes, and so hide a reader that has stopped.
const SEND_BUFFER: u32 = 128 << 10;
/// How long a connection may stay open without a request that is let in.
const PROBATION: Duration = Duration::from_secs(10);
/// To close with input unread would reset the connection, and could destroy the last reply.
const LINGER: Duration = Duration::from_secs(2);
const FULL: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 20\r\n\r\ntoo many connections";

pub(in crate::serve) trait Routes: Send + Sync + 'static {
    fn answer(&self, request: Request) -> impl Future<Output = Result<Reply, Refusal>> + Send;
}

#[derive(Default)]
pub(super) struct Connection {
    pub(super) is_trusted: AtomicBool,
    pub(super) hang_up: Notify,
}

/// A bound socket that is not yet served.
pub(in crate::serve) struct Listener {
    socket: TcpListener,
    pub(in crate::serve) address: SocketAddr,
    runtime: Arc<Runtime>,
}

impl Listener {
    pub(in crate::serve) fn bind(
        address: SocketAddr,
        credentials: &Credentials,
        runtime: Arc<Runtime>,
    ) -> anyhow::Result<Self> {
        if credentials.is_open() && !address.ip().to_canonical().is_loopback() {
            bail!(Misuse(format!(
                "{address} is not a loopback address, and whoever can reach it could run commands; give --credentials, or listen on 127.0.0.1"
            )));
        }
        let bind = || {
            let _context = runtime.handle.enter();
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_send_buffer_size(SEND_BUFFER)?;
            socket.bind(address)?;
            let socket = socket.listen(1024)?;
            io::Result::Ok((socket.local_addr()?, socket))
        };
        let (address, socket) = bind().with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { socket, address, runtime })
    }

    pub(in crate::serve) fn serve(self, routes: impl Routes) -> Server {
        let Self { socket, address, runtime } = self;
        let ((stop, stopped), (running, ended)) = (oneshot::channel(), mpsc::channel::<()>());
        let is_on_loopback = address.ip().to_canonical().is_loopback();
        let site =
            Arc::new(Site { routes, is_on_loopback, budget: Arc::new(Semaphore::new(ALL_BODIES)) });
        runtime.handle.spawn(async move {
            let _running = running;
            let mut connections = JoinSet::new();
            tokio::select! {
                _ = stopped => {}
                () = accept(socket, &site, &mut connections) => {}
            }
            connections.shutdown().await;
        });
        Server { stop: Some(stop), ended: ended.into(), _runtime: runtime }
    }
}

/// Dropping it closes the socket and every connection.
pub(in crate::serve) struct Server {
    stop: Option<oneshot::Sender<()>>,
    ended: std::sync::Mutex<mpsc::Receiver<()>>,
    _runtime: Arc<Runtime>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.ended.get_mut().map(|ended| ended.recv());
    }
}

struct Site<R> {
    routes: R,
    is_on_loopback: bool,
    budget: Arc<Semaphore>,
}

async fn accept(socket: TcpListener, site: &Arc<Site<impl Routes>>, connections: &mut JoinSet<()>) {
    // The store and the tasks need descriptors too.
    let descriptors =
        getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    let most = descriptors.map_or(MOST_CONNECTIONS, |limit| MOST_CONNECTIONS.min(limit / 2));
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < most {
            connections.spawn(converse(stream, site.clone()));
        } else if let Ok(mut stream) = stream.into_std() {
            let _ = io::Write::write(&mut stream, FULL);
            let _ = io::Read::read(&mut stream, &mut [0; 4096]);
        }
    }
}

async fn converse(mut stream: TcpStream, site: Arc<Site<impl Routes>>) {
    let _ = stream.set_nodelay(true);
    let connection = Arc::<Connection>::default();
    let service = service_fn(|request| {
        let (request, site) =
            (Request::new(request, connection.clone(), site.budget.clone()), site.clone());
        async move {
            Ok::<_, Infallible>(site.answer(request).await.unwrap_or_else(Refusal::into_reply))
        }
    });
    let is_distrusted = async {
        sleep(PROBATION).await;
        !connection.is_trusted.load(Ordering::Relaxed)
    };
    let mut builder = http1::Builder::new();
    // Some clients keep one idle connection for hours, and fail if it has been closed.
    builder.header_read_timeout(None).max_buf_size(LARGEST_HEAD).title_case_headers(true);
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(Impatient::new(&mut stream)), service) => {}
        () = connection.hang_up.notified() => return,
        true = is_distrusted => return,
    }
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

impl<R: Routes> Site<R> {
    async fn answer(&self, request: Request) -> Result<Reply, Refusal> {
        // A web page can give its own name a loopback address, but then sends that name.
        let is_foreign = |host: &header::HeaderValue| !host.to_str().is_ok_and(names_loopback);
        if self.is_on_loopback && request.header(header::HOST).is_some_and(is_foreign) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "'Host' must be localhost or a loopback address",
            ));
        }
        self.routes.answer(request).await
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let is_address = name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
        is_address || name == "localhost" || name.ends_with(".localhost")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_pass_for_loopback() {
        for host in [
            "localhost",
            "LocalHost:5050",
            "127.0.0.1:1",
            "127.9.9.9",
            "[::1]:5050",
            "agent-1.localhost:7",
        ] {
            assert!(names_loopback(host), "{host}");
        }
        for host in [
            "",
            "example.org",
            "localhost.example.org",
            "127.0.0.1.example.org",
            "localhost@example.org",
            "10.0.0.1",
        ] {
            assert!(!names_loopback(host), "{host}");
        }
    }
}
