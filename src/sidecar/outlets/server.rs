//! The connections of `--listen`: one request each, few at a time, and none for long.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::routes::Routes;
use crate::sink::http::{close, next_connection};

const MOST_CONNECTIONS: usize = 64;
const LARGEST_HEAD: usize = 16 << 10;
/// As long as Prometheus waits by default.
const LIFETIME: Duration = Duration::from_secs(10);

pub(super) async fn serve(socket: TcpListener, routes: Routes) {
    let (routes, mut connections) = (Arc::new(routes), VecDeque::<JoinHandle<()>>::new());
    loop {
        let stream = next_connection(&socket).await;
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes room, or idle connections could fail a liveness probe and so end the sidecar.
        if connections.len() >= MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        connections.push_back(tokio::spawn(converse(stream, routes.clone())));
    }
}

async fn converse(mut stream: TcpStream, routes: Arc<Routes>) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request: hyper::Request<_>| {
        let answer = routes.answer(request.into_parts().0);
        async move { Ok::<_, Infallible>(answer.await) }
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).header_read_timeout(None).max_buf_size(LARGEST_HEAD);
    let connection = builder.serve_connection(TokioIo::new(&mut stream), service);
    if tokio::time::timeout(LIFETIME, connection).await.is_ok() {
        close(stream).await;
    }
}
