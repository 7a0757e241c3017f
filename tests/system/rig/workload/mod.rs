//! Processes with known behaviour, made by executing this program again.

mod behaviour;
#[path = "../../../../src/linux/perf/known_loop.rs"]
mod known_loop;

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde::{Deserialize, Serialize};

use super::process::Process;

const HIDDEN_ARGUMENT: &str = "--be-workload";

/// Generous, since an emulated or throttled workload is slow to fill memory.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Workload {
    /// Keeps so many threads busy.
    Spin {
        threads: usize,
    },
    Sleep,
    /// A service that alternately uses so much CPU time and sleeps.
    DutyCycle {
        busy_ms: u64,
        sleep_ms: u64,
    },
    /// Each of so many threads serves requests of 100 µs, which come at random.
    Service {
        threads: usize,
        mean_gap_ms: u64,
    },
    /// Passes a byte to and fro through two named pipes. The one that `serves` sends first.
    PingPong {
        pipes: [PathBuf; 2],
        serves: bool,
    },
    /// Keeps so many threads busy, and answers each connection to this loopback port after so much CPU time.
    AnswerWhileBusy {
        threads: usize,
        port: u16,
        busy_ms: u64,
    },
    /// Keeps forking short-lived children, at most 20 at a time.
    Fork,
    /// On SIGTERM, creates the file and exits with status 0.
    MarkOnSigterm {
        marker: PathBuf,
        threads: usize,
    },
    /// Keeps so many threads busy, SIGTERM or not.
    IgnoreSigterm {
        threads: usize,
    },
    /// Holds anonymous memory.
    HoldMemory {
        mib: usize,
    },
    /// Holds clean page cache, of a nameless file in `/var/tmp`.
    FillPageCache {
        mib: u64,
    },
    /// Goes through a file again and again, at so many MiB a second.
    RereadFile {
        path: PathBuf,
        mib_per_second: u32,
    },
    /// Goes through a file so many times and exits. It reads each part twice, as for a checksum and a copy.
    StreamFile {
        path: PathBuf,
        passes: u32,
    },
    /// Executes so many instructions at each [`Running::run_loop`], and otherwise sleeps.
    KnownLoop {
        instructions: u64,
    },
    /// Appends one byte to the file so many times, syncs it, renames it, deletes it and exits.
    WriteFile {
        path: PathBuf,
        writes: usize,
    },
}

impl Workload {
    /// Both sides of a [`Workload::PingPong`], whose pipes it makes in `directory`.
    pub(crate) fn ping_pong(directory: &Path) -> [Self; 2] {
        let pipes = ["ping", "pong"].map(|name| directory.join(name));
        pipes.iter().for_each(|pipe| mkfifo(pipe, Mode::S_IRWXU).expect("a named pipe"));
        [true, false].map(|serves| Self::PingPong { pipes: pipes.clone(), serves })
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(std::env::current_exe().expect("this program's path"));
        command.arg(HIDDEN_ARGUMENT).arg(serde_json::to_string(self).expect("a workload as JSON"));
        command
    }

    pub(super) fn start(&self, spawn: impl FnOnce(Command) -> Process) -> Running {
        // A socket, because a pipe cannot time out.
        let (ours, theirs) = UnixStream::pair().expect("a socket pair");
        ours.set_read_timeout(Some(REPLY_TIMEOUT)).expect("a read timeout");
        let theirs = OwnedFd::from(theirs);
        let mut command = self.command();
        command.stdin(theirs.try_clone().expect("a descriptor")).stdout(theirs);
        let running = Running { process: spawn(command), channel: ours };
        running.await_reply();
        running
    }
}

/// A workload that has started.
pub(crate) struct Running {
    process: Process,
    channel: UnixStream,
}

impl Running {
    /// Has a [`Workload::KnownLoop`] run once, and waits until it has.
    pub(crate) fn run_loop(&self) {
        (&self.channel).write_all(b"\n").expect("a workload that listens");
        self.await_reply();
    }

    fn await_reply(&self) {
        match BufReader::new(&self.channel).read_line(&mut String::new()) {
            Ok(1..) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                panic!("the workload was silent for {REPLY_TIMEOUT:?}")
            }
            // Being killed early may be what the case expects; failing by itself is not.
            _ => {
                let status = self.wait(REPLY_TIMEOUT);
                assert!(status.code().is_none(), "the workload ended early with {status}");
            }
        }
    }
}

impl Deref for Running {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Call this first in `main`. It returns only if this process is not a workload.
pub(crate) fn become_workload_if_asked() {
    let mut arguments = std::env::args().skip(1);
    if arguments.next().as_deref() == Some(HIDDEN_ARGUMENT) {
        let description = arguments.next().expect("a workload");
        behaviour::perform(serde_json::from_str(&description).expect("a valid workload"));
        std::process::exit(0);
    }
}
