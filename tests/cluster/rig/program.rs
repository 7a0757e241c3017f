//! A child process whose output is kept, and shown if the case fails.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::cleanup::uninterrupted;
use super::process::Process;
use super::wait::holds_within;
use super::{PATIENCE, until};

const LINES_SHOWN: usize = 40;

/// Dropping it kills the process.
pub(crate) struct Program {
    process: Process,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Program {
    pub(super) fn start(command: &mut Command, logs: &Path) -> Self {
        static PROGRAMS: AtomicU32 = AtomicU32::new(0);
        let serial = PROGRAMS.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|kind| logs.join(format!("{serial}.{kind}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        // A client that signals its own process group must not reach the suite.
        command.stdin(Stdio::null()).process_group(0);
        Self { process: uninterrupted(|| Process::spawn(command)), stdout, stderr }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Waits for it to end. `None` if a signal ended it.
    #[track_caller]
    pub(crate) fn exit_code(&self) -> Option<i32> {
        self.process.wait(PATIENCE).code()
    }

    /// The most memory that it has had resident.
    pub(crate) fn peak_mib(&self) -> u64 {
        let process = procfs::process::Process::new(self.process.pid().cast_signed());
        process.and_then(|it| it.status()).ok().and_then(|it| it.vmhwm).expect("its RSS") >> 10
    }

    pub(crate) fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap_or_default()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap_or_default()
    }

    /// The lines of JSON so far whose `event` is `kind`.
    pub(crate) fn events(&self, kind: &str) -> Vec<Value> {
        let stdout = self.stdout();
        let lines = stdout.lines().flat_map(serde_json::from_str::<Value>);
        lines.filter(|line| line["event"] == kind).collect()
    }

    /// Waits for the first of `events`.
    #[track_caller]
    pub(crate) fn event(&self, kind: &str) -> Value {
        until(&format!("a line with the event `{kind}`"), || {
            let (status, first) = (self.process.status(), self.events(kind).into_iter().next());
            assert!(first.is_some() || status.is_none(), "no `{kind}` before {status:?}");
            first
        })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        holds_within(PATIENCE, || !self.process.is_alive());
        if !std::thread::panicking() {
            let stderr = self.stderr();
            return assert!(!stderr.contains("panicked at"), "{stderr}");
        }
        for (name, text) in [("stdout", self.stdout()), ("stderr", self.stderr())] {
            let lines: Vec<_> = text.lines().collect();
            let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            eprintln!("-- {name} of process {}:\n{last}", self.process.pid());
        }
    }
}
