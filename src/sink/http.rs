//! What the sidecar's HTTP server and the cluster's have in common.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Response, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

/// The kernel would take megabytes, and so hide a reader that has stopped.
const SEND_BUFFER: u32 = 128 << 10;
/// To close with input unread would reset the connection, and could destroy the last reply.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Gives the address too, in which port 0 has become a real one. Needs a tokio runtime.
pub(crate) fn bind(address: SocketAddr) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    socket.bind(address)?;
    let socket = socket.listen(1024)?;
    Ok((socket.local_addr()?, socket))
}

pub(crate) async fn next_connection(socket: &TcpListener) -> TcpStream {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, most likely, which trying again at once would not mend.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

pub(crate) async fn close(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

pub(crate) fn whole(
    code: StatusCode,
    content_type: Option<&'static str>,
    body: impl Into<Bytes>,
) -> Reply {
    let mut reply = Response::new(Full::new(body.into()).boxed_unsync());
    *reply.status_mut() = code;
    let headers = reply.headers_mut();
    headers.extend(content_type.map(|name| (header::CONTENT_TYPE, HeaderValue::from_static(name))));
    // Bodies quote what clients sent, and a browser must not take that for a page.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

/// A web page can give its own name a loopback address, but then sends that name as `Host`.
pub(crate) fn check_host(
    listening: SocketAddr,
    host: Option<&HeaderValue>,
) -> Result<(), &'static str> {
    let is_foreign = host.is_some_and(|host| !host.to_str().is_ok_and(names_loopback));
    if listening.ip().to_canonical().is_loopback() && is_foreign {
        return Err("'Host' must be localhost or a loopback address");
    }
    Ok(())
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
