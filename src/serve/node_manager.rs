//! Drives a node manager: a custom executor that runs a guest's containers as its children.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::anyhow;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::agent::TOKEN_VARIABLE;
use super::api::EXECUTOR_PATH;
use super::subscription::{Endpoint, Subscription};
use super::system;
use crate::cluster::framework::Incoming;
use crate::cluster::framework::elastic::node_manager::{Exit, Input, NodeManager, Output};
use crate::http::{Login, Runtime, Secret};
use crate::linux::SteadyClock;
use crate::mesos::{ExecutorId, FrameworkId, TaskId};
use crate::sidecar::Misuse;

/// How often it looks whether it has been told to stop.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

enum Message {
    Input(Box<Input>),
    /// The container's first process has exited, and is not yet reaped.
    Exited(TaskId),
}

/// Each is the leader of a process group. Until it is reaped its id cannot go to another process,
/// so a signal to the group cannot go astray.
struct Containers {
    children: BTreeMap<TaskId, Child>,
    messages: mpsc::Sender<Message>,
}

impl Containers {
    fn start(&mut self, task: &TaskId, script: &str) -> std::io::Result<()> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).stdin(Stdio::null()).process_group(0);
        let child = shell.env_remove(TOKEN_VARIABLE).spawn()?;
        let (pid, messages, ended) = (Pid::from_child(&child), self.messages.clone(), task.clone());
        self.children.insert(task.clone(), child);
        let watch = move || {
            let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), without_reaping));
            let _ = messages.send(Message::Exited(ended));
        };
        thread::Builder::new().spawn(watch).map(drop).inspect_err(|_| drop(self.reap(task)))
    }

    fn signal(&self, task: &TaskId, signal: Signal) {
        if let Some(child) = self.children.get(task) {
            let _ = kill_process_group(Pid::from_child(child), signal);
        }
    }

    /// Whatever it left running goes with it.
    fn reap(&mut self, task: &TaskId) -> Option<Exit> {
        self.signal(task, Signal::KILL);
        Some(match self.children.remove(task)?.wait() {
            Ok(status) => status
                .code()
                .map_or_else(|| Exit::Signal(status.signal().unwrap_or_default()), Exit::Code),
            Err(error) => Exit::NotStarted(error.to_string()),
        })
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        self.children.keys().for_each(|task| self.signal(task, Signal::KILL));
    }
}

fn variable(name: &str) -> Result<String, Misuse> {
    env::var(name).map_err(|_| {
        Misuse(format!("{name} is not set: an agent starts this command, for `slackwater queue`"))
    })
}

/// Runs until its agent or `should_stop` says stop.
pub(crate) fn run_node_manager(should_stop: impl Fn() -> bool) -> anyhow::Result<()> {
    let login = Secret::from_variable(TOKEN_VARIABLE).and_then(Login::bearer).ok();
    let endpoint =
        Endpoint { address: variable("MESOS_AGENT_ENDPOINT")?, path: EXECUTOR_PATH, login };
    let framework = FrameworkId::new(variable("MESOS_FRAMEWORK_ID")?);
    let executor = ExecutorId::new(variable("MESOS_EXECUTOR_ID")?);
    let (clock, runtime, (sender, messages)) =
        (SteadyClock::start(), Runtime::start(2)?, mpsc::channel());
    let mut manager = NodeManager::new(clock.now(), framework, executor, system::seed());
    let mut containers = Containers { children: BTreeMap::new(), messages: sender.clone() };
    let (mut subscription, mut has_stopped) = (None::<Subscription>, false);
    let deliver = move |incoming| {
        let input = match incoming {
            Incoming::Event(event) => Input::Event(event),
            Incoming::Refused { status, body, .. } => {
                Input::Broken(format!("status {status}: {body}"))
            }
            Incoming::Broken(why) => Input::Broken(why),
        };
        let _ = sender.send(Message::Input(Box::new(input)));
    };
    loop {
        while let Some(output) = manager.poll_output() {
            match output {
                Output::Call(request) => match &subscription {
                    Some(subscription) => subscription.post(&request),
                    None => {
                        let (endpoint, deliver) = (endpoint.clone(), deliver.clone());
                        subscription =
                            Some(Subscription::open(&runtime, endpoint, &request, deliver));
                    }
                },
                Output::Start { task, command } => {
                    if let Err(error) = containers.start(&task, &command) {
                        let exit = Exit::NotStarted(error.to_string());
                        manager.handle(clock.now(), Input::Exited { task, exit });
                    }
                }
                Output::Terminate { task } => containers.signal(&task, Signal::TERM),
                Output::Kill { task } => containers.signal(&task, Signal::KILL),
                Output::Exit(result) => return result.map_err(|failure| anyhow!(failure)),
            }
        }
        let due = manager.next_deadline();
        let wait = due.map_or(LONGEST_WAIT, |due| due.since(clock.now()).min(LONGEST_WAIT));
        let input = match messages.recv_timeout(wait) {
            Ok(Message::Input(input)) => Some(*input),
            Ok(Message::Exited(task)) => {
                containers.reap(&task).map(|exit| Input::Exited { task, exit })
            }
            Err(_) => None,
        };
        // A SIGTERM to the whole executor also ends its containers, which have then not failed.
        if should_stop() && !std::mem::replace(&mut has_stopped, true) {
            manager.handle(clock.now(), Input::Stop);
        }
        input.into_iter().for_each(|input| manager.handle(clock.now(), input));
        manager.handle_timeout(clock.now());
    }
}
