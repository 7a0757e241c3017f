//! The control socket: one line of JSON in, one out.

use std::fs::{self, Permissions};
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::StateDir;
use crate::linux::FileError;
use crate::model::Command;

pub(crate) const MOST_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 4096;
const TIMEOUT: Duration = Duration::from_secs(5);

/// Each is answered with the status, or with `{"error": …}`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Status,
    Command(Command),
}

pub(crate) struct Call {
    pub(super) request: Request,
    pub(super) reply: oneshot::Sender<Value>,
    connection: OwnedFd,
}

impl Call {
    /// Whether its client has given up, and so has told the operator that it failed.
    pub(super) fn is_abandoned(&self) -> bool {
        let mut ends = [PollFd::new(&self.connection, PollFlags::empty())];
        self.reply.is_closed()
            || poll(&mut ends, Some(&Timespec::default())).is_ok_and(|hung_up| hung_up > 0)
    }
}

/// Listens on the runtime's worker, and passes requests to the loop.
pub(super) fn serve(
    state_dir: &StateDir,
    calls: mpsc::Sender<Call>,
) -> Result<AbortHandle, FileError> {
    let path = state_dir.socket_path();
    let bind = || {
        // The lock is ours, so any socket here is a dead sidecar's.
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(state_dir.socket_address())?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    let listener = bind().map_err(|cause: io::Error| {
        FileError::new("serve `status` and `pause` on", &path, cause)
    })?;
    let server = tokio::spawn(async move {
        let mut clients = JoinSet::new();
        loop {
            while clients.try_join_next().is_some() {}
            if clients.len() >= MOST_CLIENTS {
                clients.join_next().await;
            }
            match listener.accept().await {
                Ok((stream, _)) => drop(clients.spawn(converse(stream, calls.clone()))),
                // Out of descriptors, most likely, which trying again at once would not mend.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(server.abort_handle())
}

async fn converse(mut stream: UnixStream, calls: mpsc::Sender<Call>) -> io::Result<()> {
    // The socket's mode is set a moment after it appears, so the peer is checked as well.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut line = Vec::new();
    let mut reader = tokio::io::BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
    timeout(TIMEOUT, reader.read_until(b'\n', &mut line)).await??;
    let answer = match serde_json::from_slice(&line) {
        Ok(request) => {
            let (reply, answer) = oneshot::channel();
            let call = Call { request, reply, connection: stream.as_fd().try_clone_to_owned()? };
            calls.send(call).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            answer.await.map_err(io::Error::other)?
        }
        Err(error) => json!({"error": format!("bad request: {error}")}),
    };
    timeout(TIMEOUT, stream.write_all(format!("{answer}\n").as_bytes())).await?
}

/// Puts one request to the sidecar of a state directory.
pub(crate) fn ask(state_dir: &StateDir, request: &Request) -> Result<Value, FileError> {
    let exchange = || -> io::Result<Value> {
        let mut stream = std::os::unix::net::UnixStream::connect(state_dir.socket_address())?;
        stream.set_read_timeout(Some(2 * TIMEOUT))?;
        stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
        serde_json::from_reader(BufReader::new(stream)).map_err(|error| {
            match error.io_error_kind() {
                Some(io::ErrorKind::WouldBlock) => {
                    io::Error::other("it has not answered in time, and the request is withdrawn")
                }
                _ => error.into(),
            }
        })
    };
    exchange().map_err(|cause| FileError::new("reach a sidecar at", state_dir.socket_path(), cause))
}
