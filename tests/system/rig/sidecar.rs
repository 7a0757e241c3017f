//! Running the `slackwater` binary and following what it prints.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, PipeWriter};
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::cgroup::Cgroup;
use super::cleanup::lock;
use super::process::{Daemon, Process, pin_command};
use super::wait::holds_within;

const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

/// What a command that has ended printed.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs one `slackwater` command to its end.
#[track_caller]
pub(crate) fn slackwater(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
    let mut command = binary();
    command.args(arguments);
    finish(command)
}

/// The same, with the view of [`Launch::seeing_memory`], whose paths a journal may have.
#[track_caller]
pub(crate) fn slackwater_seeing_memory(arguments: &[&str]) -> Finished {
    let mut command = binary();
    show_memory(command.args(arguments));
    finish(command)
}

/// The same, with `directory` in the place of `/run`.
#[track_caller]
pub(crate) fn slackwater_with_run_at(directory: &std::path::Path, arguments: &[&str]) -> Finished {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", r#"mount --bind "$0" /run && exec "$@""#]);
    command.arg(directory).arg(binary().get_program()).args(arguments);
    finish(command)
}

#[track_caller]
fn finish(command: Command) -> Finished {
    let run = Sidecar::spawn(command, None);
    let status = run.wait_for_exit(EXIT_TIMEOUT);
    Finished { status, stdout: run.stdout.text(), stderr: run.stderr() }
}

/// Shows this process's memory cgroup as the root of that hierarchy.
fn show_memory(command: &mut Command) {
    if let Some((mount_point, directory)) =
        super::hierarchy::v1_memory().filter(|(old, new)| old != new)
    {
        let remount = move || {
            let none = None::<&str>;
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
            mount(Some(&directory), "/mnt", none, MsFlags::MS_BIND, none)?;
            Ok(umount2(&mount_point, MntFlags::MNT_DETACH)?)
        };
        #[allow(unsafe_code)]
        // SAFETY: the closure makes system calls, whose short paths need no allocation.
        unsafe {
            command.pre_exec(remount);
        }
    }
}

pub(crate) fn binary() -> Command {
    let built = || env!("CARGO_BIN_EXE_slackwater").into();
    Command::new(std::env::var_os("SLACKWATER_BIN").unwrap_or_else(built))
}

/// How to start `slackwater run --output json --state-dir DIR ARGUMENTS...`.
#[derive(Default)]
pub(crate) struct Launch {
    arguments: Vec<OsString>,
    state_dir: Option<PathBuf>,
    cgroup: Option<Cgroup>,
    cpu: Option<usize>,
    max_descriptors: Option<u64>,
    sees_memory: bool,
    environment: Vec<(&'static str, OsString)>,
}

impl Launch {
    pub(crate) fn new(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|argument| argument.as_ref().into()).collect();
        Self { arguments, ..Self::default() }
    }

    /// In place of a temporary one, which would go with the sidecar.
    pub(crate) fn state_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(directory.into()), ..self }
    }

    pub(crate) fn inside(self, cgroup: &Cgroup) -> Self {
        Self { cgroup: Some(cgroup.clone()), ..self }
    }

    pub(crate) fn on_cpu(self, cpu: usize) -> Self {
        Self { cpu: Some(cpu), ..self }
    }

    /// Sets the hard limit as well as the soft one.
    pub(crate) fn max_descriptors(self, limit: u64) -> Self {
        Self { max_descriptors: Some(limit), ..self }
    }

    /// In a mount namespace of its own, where a sandbox has the same path in every hierarchy.
    pub(crate) fn seeing_memory(self) -> Self {
        Self { sees_memory: true, ..self }
    }

    pub(crate) fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// The command alone, for the crash stepper. It needs [`Self::state_dir`].
    pub(crate) fn command(&self) -> Command {
        let mut command = binary();
        command.args(["run", "--output", "json", "--state-dir"]);
        command.arg(self.state_dir.as_ref().expect("a state directory")).args(&self.arguments);
        command.envs(self.environment.clone());
        if let Some(cgroup) = &self.cgroup {
            cgroup.enrol(&mut command);
        }
        if let Some(cpu) = self.cpu {
            pin_command(&mut command, cpu);
        }
        if self.sees_memory {
            show_memory(&mut command);
        }
        if let Some(limit) = self.max_descriptors {
            #[allow(unsafe_code)]
            // SAFETY: the closure makes one system call and does not allocate.
            unsafe {
                command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?));
            }
        }
        command
    }

    pub(crate) fn start(mut self) -> Sidecar {
        let temporary = tempfile::tempdir().expect("a temporary directory");
        let path = self.state_dir.get_or_insert_with(|| temporary.path().into()).clone();
        Sidecar::spawn(self.command(), Some(StateDir { path, _temporary: temporary }))
    }
}

struct StateDir {
    path: PathBuf,
    _temporary: TempDir,
}

/// A running sidecar, sent SIGKILL when dropped.
pub(crate) struct Sidecar {
    daemon: Daemon,
    stdout: Lines,
    stderr: Lines,
    state_dir: Option<StateDir>,
}

impl Sidecar {
    /// Any other `slackwater` command that keeps running, with what `prepare` adds to it.
    pub(crate) fn start(prepare: impl FnOnce(&mut Command)) -> Self {
        let mut command = binary();
        prepare(&mut command);
        Self::spawn(command, None)
    }

    fn spawn(mut command: Command, state_dir: Option<StateDir>) -> Self {
        let (stdout, stdout_pipe) = Lines::collect();
        let (stderr, stderr_pipe) = Lines::collect();
        command.stdin(Stdio::null()).stdout(stdout_pipe).stderr(stderr_pipe);
        Self { daemon: Daemon::spawn(command), stdout, stderr, state_dir }
    }

    pub(crate) fn state_dir(&self) -> &Path {
        &self.state_dir.as_ref().expect("a state directory").path
    }

    /// Standard output so far.
    pub(crate) fn lines(&self) -> Vec<String> {
        lock(&self.stdout.seen).clone()
    }

    /// Standard output so far, parsed. Fails on a line that is not JSON.
    pub(crate) fn events(&self) -> Vec<Value> {
        self.events_from(0)
    }

    /// The corrections so far that have this `action`.
    pub(crate) fn corrections(&self, action: &str) -> Vec<Value> {
        let wanted = |event: &Value| {
            event["event"] == "correction" && event["action"] == action && event["probe"] != true
        };
        self.events().into_iter().filter(wanted).collect()
    }

    pub(crate) fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// The events so far, which are then forgotten along with the log.
    pub(crate) fn take_events(&self) -> Vec<Value> {
        let events = self.events();
        lock(&self.stdout.seen).drain(..events.len());
        lock(&self.stderr.seen).clear();
        events
    }

    /// The first event, past or to come, that satisfies `wanted`.
    #[track_caller]
    pub(crate) fn wait_for(
        &self,
        mut wanted: impl FnMut(&Value) -> bool,
        timeout: Duration,
    ) -> Value {
        let (mut examined, mut found) = (0, None);
        holds_within(timeout, || {
            let ended = self.stdout.reader.is_finished();
            let fresh = self.events_from(examined);
            examined += fresh.len();
            found = fresh.into_iter().find(&mut wanted);
            found.is_some() || ended
        });
        let Some(event) = found else {
            panic!("no such event in {timeout:?}\n{}", self.transcript())
        };
        event
    }

    /// Like [`super::eventually`], but a failure shows what the sidecar printed.
    #[track_caller]
    pub(crate) fn eventually(
        &self,
        what: &str,
        timeout: Duration,
        condition: impl FnMut() -> bool,
    ) {
        let held = holds_within(timeout, condition);
        assert!(held, "waited {timeout:?} in vain for: {what}\n{}", self.transcript());
    }

    /// Waits for the exit, and for the last of the output.
    #[track_caller]
    pub(crate) fn wait_for_exit(&self, timeout: Duration) -> ExitStatus {
        self.eventually("the sidecar to exit", timeout, || {
            !self.is_alive() && self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
        });
        self.wait(timeout)
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub(crate) fn stop(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait_for_exit(EXIT_TIMEOUT)
    }

    pub(crate) fn descriptors(&self) -> usize {
        self.in_proc().fd_count().expect("the sidecar's descriptors")
    }

    /// The RSS without pages of the program's file, which come and go with the page cache.
    pub(crate) fn anonymous_kib(&self) -> u64 {
        self.in_proc().status().ok().and_then(|status| status.rssanon).expect("the sidecar's RSS")
    }

    /// Everything seen so far, for a failure's message.
    pub(crate) fn transcript(&self) -> String {
        let state = self.status().map_or("running".into(), |status| status.to_string());
        format!("sidecar: {state}\n-- stdout\n{}-- stderr\n{}", self.stdout.text(), self.stderr())
    }

    fn events_from(&self, first: usize) -> Vec<Value> {
        let parse = |line: &String| {
            serde_json::from_str(line)
                .unwrap_or_else(|error| panic!("{line:?} is not JSON: {error}"))
        };
        lock(&self.stdout.seen)[first..].iter().map(parse).collect()
    }

    fn in_proc(&self) -> procfs::process::Process {
        assert!(self.is_alive(), "{}", self.transcript());
        procfs::process::Process::new(self.pid().cast_signed()).expect("the sidecar in /proc")
    }
}

impl Deref for Sidecar {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.daemon
    }
}

/// The lines written to a pipe, read as they come so that the writer never blocks.
struct Lines {
    seen: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Lines {
    fn collect() -> (Self, PipeWriter) {
        let (output, input) = io::pipe().expect("a pipe");
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let sink = Arc::clone(&seen);
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                lock(&sink).push(String::from_utf8_lossy(&line).into_owned());
            }
        });
        (Self { seen, reader }, input)
    }

    fn text(&self) -> String {
        lock(&self.seen).iter().flat_map(|line| [line, "\n"]).collect()
    }
}
