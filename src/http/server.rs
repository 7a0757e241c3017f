//! Serving an axum router, within limits on connections that `axum::serve` has no way to set.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{map_request, map_response};
use axum::response::Response;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use super::runtime::Runtime;

/// The kernel would take megabytes, and so hide a reader that has stopped.
const SEND_BUFFER: u32 = 128 << 10;
/// How long a reader may take not one byte.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may last unless a route trusts it. Prometheus waits as long by default.
const UNTRUSTED_LIFETIME: Duration = Duration::from_secs(10);
/// To close with input unread would reset the connection, and could destroy the last reply.
const LINGER: Duration = Duration::from_secs(2);
const FULL: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 20\r\n\r\ntoo many connections";

#[derive(Clone, Copy)]
pub(crate) struct ServerOptions {
    pub(crate) most_connections: usize,
    pub(crate) largest_head: usize,
    /// With it, a connection too many is refused. Without it each carries one request, and the
    /// oldest makes room, so that idle ones cannot fail a liveness probe.
    pub(crate) keep_alive: bool,
    /// Asked once, for [`Connection::user`].
    pub(crate) user_of: fn(&TcpStream) -> Option<u32>,
}

/// Each request has its own among its extensions, in an `Arc`.
#[derive(Default)]
pub(crate) struct Connection {
    /// The local user at its other end.
    pub(crate) user: Option<u32>,
    /// Lets it stay open for as long as its client likes.
    pub(crate) is_trusted: AtomicBool,
    pub(crate) hang_up: Notify,
}

/// Dropping it closes the socket and every connection.
pub(crate) struct Server {
    /// Port 0 has become a real one here.
    pub(crate) address: SocketAddr,
    socket: Arc<TcpListener>,
    task: JoinSet<()>,
    runtime: Arc<Runtime>,
}

impl Server {
    /// Clients wait until [`Server::serve`].
    pub(crate) fn bind(address: SocketAddr, runtime: Arc<Runtime>) -> anyhow::Result<Self> {
        let listen = || {
            let _context = runtime.handle.enter();
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_send_buffer_size(SEND_BUFFER)?;
            socket.bind(address)?;
            socket.listen(1024)
        };
        let socket = Arc::new(listen().with_context(|| format!("cannot listen on {address}"))?);
        Ok(Self { address: socket.local_addr()?, socket, task: JoinSet::new(), runtime })
    }

    pub(crate) fn serve(&mut self, mut routes: Router, options: ServerOptions) {
        if self.address.ip().to_canonical().is_loopback() {
            routes = routes.layer(map_request(check_host));
        }
        // Bodies quote what clients sent, and a browser must not take that for a page.
        let no_sniff =
            async |reply: Response| ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], reply);
        let routes = routes.layer(map_response(no_sniff));
        self.task.spawn_on(accept(self.socket.clone(), routes, options), &self.runtime.handle);
    }
}

impl Drop for Server {
    /// A child that is between its fork and its exec shares the socket, and closing would leave the
    /// port taken.
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.socket).shutdown(Shutdown::Both);
    }
}

async fn accept(socket: Arc<TcpListener>, routes: Router, options: ServerOptions) {
    let (mut tasks, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // Out of descriptors, most likely, which trying again at once would not mend.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        by_age.retain(|task| !task.is_finished());
        if by_age.len() >= options.most_connections {
            if options.keep_alive {
                if let Ok(mut stream) = stream.into_std() {
                    let _ = (stream.write(FULL), stream.read(&mut [0; 4096]));
                }
                continue;
            }
            by_age.pop_front().inspect(AbortHandle::abort);
            tasks.join_next().await;
        }
        by_age.push_back(tasks.spawn(serve_connection(stream, routes.clone(), options)));
    }
}

async fn serve_connection(mut stream: TcpStream, routes: Router, options: ServerOptions) {
    let _ = stream.set_nodelay(true);
    let connection =
        Arc::new(Connection { user: (options.user_of)(&stream), ..Default::default() });
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: Request<_>| {
        request.extensions_mut().insert(connection.clone());
        routes.call(request)
    });
    let has_expired = async {
        sleep(UNTRUSTED_LIFETIME).await;
        !connection.is_trusted.load(Ordering::Relaxed)
    };
    let mut socket = TimeoutWriter::new(&mut stream);
    socket.set_timeout(Some(WRITE_TIMEOUT));
    let mut builder = http1::Builder::new();
    // Some clients keep one idle connection for hours, and fail if it has been closed.
    builder.header_read_timeout(None).max_buf_size(options.largest_head).title_case_headers(true);
    builder.keep_alive(options.keep_alive).half_close(!options.keep_alive);
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(Box::pin(socket)), service) => {}
        () = connection.hang_up.notified() => return,
        true = has_expired => return,
    }
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

/// A web page can give its own name a loopback address, but then sends that name as `Host`.
async fn check_host(request: Request) -> Result<Request, (StatusCode, &'static str)> {
    match request.headers().get(header::HOST) {
        Some(host) if !host.to_str().is_ok_and(names_loopback) => {
            Err((StatusCode::FORBIDDEN, "'Host' must be localhost or a loopback address"))
        }
        _ => Ok(request),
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
