//! Listening, and the limits on connections.

use std::convert::Infallible;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, bail};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{StatusCode, header};
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::stall::Impatient;
use super::{Refusal, Reply, Request, peer};
use crate::serve::credentials::Credentials;
use crate::serve::runtime::Runtime;
use crate::sidecar::Misuse;
use crate::sink::http::{bind, check_host, close, next_connection};

const MOST_CONNECTIONS: usize = 4096;
const LARGEST_HEAD: usize = 64 << 10;
const ALL_BODIES: usize = 128 << 20;
/// How long a connection may stay open without a request that is let in.
const PROBATION: Duration = Duration::from_secs(10);
const FULL: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 20\r\n\r\ntoo many connections";

pub(in crate::serve) trait Routes: Send + Sync + 'static {
    fn answer(&self, request: Request) -> impl Future<Output = Result<Reply, Refusal>> + Send;
}

#[derive(Default)]
pub(super) struct Connection {
    /// The local user at its other end. It is asked for only where there are no credentials.
    pub(super) user: Option<u32>,
    pub(super) is_trusted: AtomicBool,
    pub(super) hang_up: Notify,
}

/// A bound socket that is not yet served.
pub(in crate::serve) struct Listener {
    socket: TcpListener,
    pub(in crate::serve) address: SocketAddr,
    checks_users: bool,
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
        let bound = {
            let _context = runtime.handle.enter();
            bind(address)
        };
        let (address, socket) = bound.with_context(|| format!("cannot listen on {address}"))?;
        let checks_users = credentials.is_open();
        if checks_users {
            peer::owner(address, SocketAddr::new(address.ip(), 0)).context(
                "the kernel does not say which user a connection is from, so give --credentials; that takes tcp_diag and netlink sockets",
            )?;
        }
        Ok(Self { socket, address, checks_users, runtime })
    }

    pub(in crate::serve) fn serve(self, routes: impl Routes) -> Server {
        let Self { socket, address, checks_users, runtime } = self;
        let ((stop, stopped), (running, ended)) = (oneshot::channel(), mpsc::channel::<()>());
        let site = Arc::new(Site {
            routes,
            address,
            checks_users,
            budget: Arc::new(Semaphore::new(ALL_BODIES)),
        });
        runtime.handle.spawn(async move {
            let _running = running;
            let mut connections = JoinSet::new();
            tokio::select! {
                _ = stopped => {}
                () = accept(&socket, &site, &mut connections) => {}
            }
            // A child that is between its fork and its exec shares the socket, and closing would
            // leave the port taken.
            let _ = SockRef::from(&socket).shutdown(Shutdown::Both);
            drop(socket);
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
    address: SocketAddr,
    checks_users: bool,
    budget: Arc<Semaphore>,
}

async fn accept(
    socket: &TcpListener,
    site: &Arc<Site<impl Routes>>,
    connections: &mut JoinSet<()>,
) {
    // The store and the tasks need descriptors too.
    let descriptors =
        getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    let most = descriptors.map_or(MOST_CONNECTIONS, |limit| MOST_CONNECTIONS.min(limit / 2));
    loop {
        let stream = next_connection(socket).await;
        while connections.try_join_next().is_some() {}
        if connections.len() < most {
            connections.spawn(converse(stream, site.clone()));
        } else if let Ok(mut stream) = stream.into_std() {
            let _ = io::Write::write(&mut stream, FULL);
            let _ = io::Read::read(&mut stream, &mut [0; 4096]);
        }
    }
}

fn user_of(stream: &TcpStream) -> Option<u32> {
    let user = peer::owner(stream.peer_addr().ok()?, stream.local_addr().ok()?).ok()?;
    // After a reset, the addresses may have gone to another user's connection.
    stream.peer_addr().is_ok().then_some(user)
}

async fn converse(mut stream: TcpStream, site: Arc<Site<impl Routes>>) {
    let _ = stream.set_nodelay(true);
    let user = site.checks_users.then(|| user_of(&stream)).flatten();
    let connection = Arc::new(Connection { user, ..Connection::default() });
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
    close(stream).await;
}

impl<R: Routes> Site<R> {
    async fn answer(&self, request: Request) -> Result<Reply, Refusal> {
        check_host(self.address, request.header(header::HOST))
            .map_err(|cause| Refusal::new(StatusCode::FORBIDDEN, cause))?;
        self.routes.answer(request).await
    }
}
