//! A second process, which lifts every limit if the loop dies or stalls.
//!
//! The two share a socket. The loop sends beats, each with the silence that counts as a stall, and
//! the socket's end is its death. The watcher sends a byte when it has seen a stall.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{StateDir, restore};
use crate::sink::enforce::Holds;
use crate::sink::enforce::cgroups::Journal;

/// The hidden subcommand that runs [`keep_watch`].
pub(crate) const SUBCOMMAND: &str = "watch-over";

/// The ids of this process's watchers. `None` in a program that cannot be started as one.
static STARTED: Mutex<Option<BTreeSet<i32>>> = Mutex::new(None);

fn started() -> MutexGuard<'static, Option<BTreeSet<i32>>> {
    STARTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says that this program runs [`keep_watch`] when it is given [`SUBCOMMAND`].
pub(crate) fn allow() {
    started().get_or_insert_default();
}

pub(super) fn is_allowed() -> bool {
    started().is_some()
}

/// Runs `work` on the ids of this process's watchers, none of which starts or ends meanwhile.
pub(crate) fn with_ids<T>(work: impl FnOnce(&BTreeSet<i32>) -> T) -> T {
    work(started().as_ref().unwrap_or(&BTreeSet::new()))
}

pub(super) struct Watcher {
    child: Child,
    socket: UnixStream,
}

impl Watcher {
    pub(super) fn start(state_dir: &Path) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut started = started();
        // This path works after an upgrade has replaced the file.
        let child = Command::new("/proc/self/exe")
            .arg0("slackwater")
            .args([SUBCOMMAND, "--"])
            .arg(state_dir)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            // Out of reach of Ctrl-Z, and of a kill of the sidecar's process group.
            .process_group(0)
            .spawn()?;
        started.get_or_insert_default().insert(child.id().cast_signed());
        Ok(Self { child, socket })
    }

    /// Says that the next beat comes within `stall`.
    pub(super) fn announce(&mut self, stall: Duration) {
        // A watcher that is stopped must not stop the loop.
        let _ = self.socket.write(format!("{}\n", stall.as_millis()).as_bytes());
    }

    /// Says that the journals may have changed.
    pub(super) fn nudge(&mut self) {
        let _ = self.socket.write(b"\n");
    }

    /// Returns whether the watcher has seen a stall since the last beat, or an error if it has gone.
    pub(super) fn beat(&mut self, stall: Duration) -> io::Result<bool> {
        self.announce(stall);
        match self.socket.read(&mut [0; 64]) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            read => read.map(|_| true),
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut started = started();
        let _ = self.child.kill();
        let _ = self.child.wait();
        started.get_or_insert_default().remove(&self.child.id().cast_signed());
    }
}

/// A journal, held open so that it can be read even if somebody removes it.
struct HeldOpen {
    path: PathBuf,
    file: Option<File>,
}

impl HeldOpen {
    /// Just after the sidecar has mended its state directory, no journal means no limit.
    fn refresh(&mut self, is_mended: bool) {
        self.file = File::open(&self.path).ok().or(self.file.take().filter(|_| !is_mended));
    }

    fn latest(&mut self) -> PathBuf {
        self.refresh(false);
        let by_descriptor = |file: &File| format!("/proc/self/fd/{}", file.as_raw_fd()).into();
        self.file.as_ref().map_or_else(|| self.path.clone(), by_descriptor)
    }
}

/// The watcher's own side. It returns once the sidecar has died and its limits are undone.
pub(crate) fn keep_watch(state_dir: &Path) -> anyhow::Result<()> {
    // Another name than the sidecar's, so that `killall slackwater` spares it.
    let _ = rustix::thread::set_name(c"sw-watcher");
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut beats, mut is_stalled) = (BufReader::new(&socket), false);
    let mut journals = [Journal::FILE, Holds::FILE]
        .map(|name| HeldOpen { path: state_dir.join(name), file: None });
    let undo = |[limits, holds]: &mut [HeldOpen; 2], context| {
        restore::without_lock(limits.latest(), holds.latest(), context);
    };
    loop {
        let mut beat = String::new();
        match beats.read_line(&mut beat) {
            Ok(1..) => {
                let stall = beat.trim().parse().ok().map(Duration::from_millis);
                journals.iter_mut().for_each(|journal| journal.refresh(stall.is_some()));
                if stall.is_some() {
                    is_stalled = false;
                    socket.set_read_timeout(stall)?;
                }
            }
            // Again after each silence, since a loop that limps may set a limit between two stalls.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if !std::mem::replace(&mut is_stalled, true) {
                    let _ = (&socket).write(b"!");
                }
                undo(&mut journals, "the sidecar has stalled");
            }
            Ok(0) | Err(_) => break,
        }
    }
    let lock = state_dir.exists().then(|| StateDir::lock(Some(state_dir)));
    // A new sidecar that has the lock has undone the limits itself.
    if !matches!(&lock, Some(Err(error)) if error.is_busy()) {
        const CONTEXT: &str = "the sidecar has died";
        if journals.iter().any(|journal| journal.file.is_some() && !journal.path.exists()) {
            undo(&mut journals, CONTEXT);
        }
        lock.map(|lock| restore::with_lock(&lock?, CONTEXT)).transpose()?;
    }
    Ok(())
}
