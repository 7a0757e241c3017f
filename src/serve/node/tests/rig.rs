//! A node in a directory of its own, with all that it says.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Process, Stat};
use tempfile::TempDir;

use crate::cluster::agent::container::{Ending, Identity, Launch, Order, Report, Size};
use crate::mesos::ContainerId;
use crate::model::{Action, Bytes, Class, Cpus, Event, ExecutorId, Status};
use crate::pipeline::Tick;
use crate::serve::node::worker::Message;
use crate::serve::node::{Isolation, Node, Options, Users};
use crate::sink::Sink;
use crate::sink::testing::Script;
use crate::trace::ConfigText;

pub(super) const LONG: Duration = Duration::from_secs(60);
/// A config needs a stage, and this one does nothing.
const BASE: &str = "
[source]
interval = '20ms'
sweep_interval = '20ms'

[[filter]]
name = 'unread'
type = 'valve'
input = 'cpu_usage'

";

/// Runs until its sandbox has a file `go`, or is removed with a test that has failed.
pub(super) const UNTIL_GO: &str = "while [ -e stdout ] && [ ! -e go ]; do sleep 0.02; done";

#[track_caller]
pub(super) fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < LONG, "never saw {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub(super) fn stat(pid: i32) -> Option<Stat> {
    Process::new(pid).and_then(|process| process.stat()).ok()
}

pub(super) fn is_gone(pid: i32) -> bool {
    stat(pid).is_none_or(|stat| stat.state == 'Z')
}

pub(super) fn is_stopped(pid: i32) -> bool {
    // A shell cannot take the signal while it waits in `vfork`, for a child that was stopped first.
    let has_stopped_child = || {
        let all = procfs::process::all_processes().unwrap().flatten();
        all.filter_map(|it| it.stat().ok()).any(|it| it.ppid == pid && it.state == 'T')
    };
    stat(pid).is_some_and(|it| it.state == 'T' || (it.state == 'D' && has_stopped_child()))
}

pub(super) fn id(name: &str) -> ContainerId {
    ContainerId::new(name)
}

pub(super) fn size(cpus: f64) -> Size {
    Size { cpus: Cpus(cpus), memory: Bytes(32 << 20), ..Size::default() }
}

pub(super) fn identity(name: &str, class: Class) -> Identity {
    Identity { container: id(name), executor: ExecutorId::new(Some("framework"), name), class }
}

pub(super) fn shell(name: &str, class: Class, script: &str) -> Launch {
    Launch {
        identity: identity(name, class),
        size: size(0.5),
        program: "sh".into(),
        arguments: vec!["-c".into(), script.into()],
        environment: Vec::new(),
        user: String::new(),
        is_user_vouched_for: false,
        uris: Vec::new(),
        nesting: None,
    }
}

type Shared<T> = Arc<Mutex<Vec<T>>>;

struct EventLog(Shared<Event>);

impl Sink for EventLog {
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        self.0.lock().unwrap().extend_from_slice(tick.events());
        Ok(())
    }
}

pub(super) struct Rig {
    pub(super) node: Node,
    pub(super) reports: Shared<Report>,
    pub(super) events: Shared<Event>,
    toml: String,
    directory: Arc<TempDir>,
}

pub(super) fn options(work_dir: &Path, toml: &str) -> Options {
    let toml = format!("{BASE}{toml}");
    Options {
        work_dir: work_dir.into(),
        config: ConfigText { name: "test".into(), toml, overrides: Vec::new() },
        cpus: Cpus(10.0),
        memory: Bytes(1 << 30),
        has_host_to_itself: false,
        isolation: Isolation::ProcessGroups,
        users: Users::default(),
        record: Some(work_dir.join("recording.jsonl")),
        sink: Box::new(EventLog(Shared::default())),
    }
}

impl Rig {
    pub(super) fn new(toml: &str) -> Self {
        Self::within(Arc::new(tempfile::tempdir().unwrap()), toml)
    }

    pub(super) fn within(directory: Arc<TempDir>, toml: &str) -> Self {
        let (reports, events) = (Shared::default(), Shared::default());
        let options =
            Options { sink: Box::new(EventLog(events.clone())), ..options(directory.path(), toml) };
        let heard = reports.clone();
        let node = Node::start(options, Box::new(move |report| heard.lock().unwrap().push(report)));
        Self { node: node.unwrap(), reports, events, toml: toml.into(), directory }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Leaves everything as `kill -9` would.
    pub(super) fn crash(&self) {
        assert!(self.node.messages.send(Message::Crash).is_ok());
        self.node.shut_down().unwrap();
    }

    pub(super) fn next_run(&self) -> Self {
        Self::within(Arc::clone(&self.directory), &self.toml)
    }

    pub(super) fn demand(&self, actions: &[Action]) {
        let script = Script::default();
        script.ask(actions);
        assert!(self.node.messages.send(Message::Stages(script.pipeline().into())).is_ok());
    }

    pub(super) fn launch(&self, launch: Launch) {
        self.node.order(Order::Launch(Box::new(launch)));
    }

    pub(super) fn run(&self, launch: Launch) -> Ending {
        let name = launch.identity.container.clone();
        self.launch(launch);
        self.ending(name.as_str())
    }

    /// Runs `setup` and then waits for `go`. Returns the command's process id once it has got that far.
    pub(super) fn start(&self, name: &str, class: Class, setup: &str) -> i32 {
        self.launch(shell(name, class, &format!("{setup}\necho $$ >pid; {UNTIL_GO}; exit 7")));
        self.started(name);
        self.pid(name, "pid")
    }

    #[track_caller]
    pub(super) fn report<T>(&self, what: &str, find: impl Fn(&Report) -> Option<T>) -> T {
        eventually(what, || self.reports.lock().unwrap().iter().find_map(&find))
    }

    pub(super) fn started(&self, name: &str) -> i32 {
        self.report("a start", |report| match report {
            Report::Started { container, pid } if *container == id(name) => Some(pid.cast_signed()),
            _ => None,
        })
    }

    pub(super) fn ending(&self, name: &str) -> Ending {
        self.report("an end", |report| match report {
            Report::Ended { container, ending } if *container == id(name) => Some(ending.clone()),
            _ => None,
        })
    }

    /// Waits until `action` is reported done, and forgets the events up to that.
    pub(super) fn done(&self, action: Action) {
        eventually(action.verb(), || {
            let mut events = self.events.lock().unwrap();
            let is_it = |event: &Event| matches!(event, Event::Outcome(outcome) if (outcome.action, outcome.status) == (action, Status::Done));
            let index = events.iter().position(is_it)?;
            Some(events.drain(..=index).count())
        });
    }

    /// A file in a sandbox, once it has a whole line.
    pub(super) fn text(&self, name: &str, file: &str) -> String {
        let path = self.node.sandbox(&id(name)).join(file);
        eventually(file, || fs::read_to_string(&path).ok().filter(|text| text.ends_with('\n')))
    }

    pub(super) fn pid(&self, name: &str, file: &str) -> i32 {
        self.text(name, file).trim().parse().unwrap()
    }

    pub(super) fn go(&self, name: &str) {
        fs::write(self.node.sandbox(&id(name)).join("go"), "").unwrap();
    }

    pub(super) fn terminate(&self, name: &str, grace: Duration) {
        self.node.order(Order::Terminate { container: id(name), grace });
    }
}
