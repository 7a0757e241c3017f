//! The executor that runs a guest's containers on one host.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::cluster::timers::Timers;
use crate::mesos::executor::{Call, Event, Request, Subscribe, Update};
use crate::mesos::json::Blob;
use crate::mesos::{
    ExecutorId, FrameworkId, Source, TaskId, TaskInfo, TaskState, TaskStatus, Uuid,
};
use crate::model::{Text, Time};

/// The framework message that asks the scheduler for a round.
pub(super) const HEARTBEAT: &[u8] = b"heartbeat";
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(10);
/// From SIGTERM to SIGKILL, unless a kill names its own.
const GRACE: Duration = Duration::from_secs(2);
/// Within the five seconds that an agent gives an executor to shut down.
const EXIT_TIMEOUT: Duration = Duration::from_secs(4);

/// A preemption may reach a container's processes before this one. So a failure is held back for
/// this long, lest it be blamed on the command.
const FAILURE_DELAY: Duration = Duration::from_millis(500);

/// How a container's process ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Input {
    Event(Event),
    /// It cannot connect, the stream ended, or a call was refused or not delivered.
    Broken(String),
    /// Once for each `Start`.
    Exited {
        task: TaskId,
        exit: Exit,
    },
    /// The process itself was asked to end, as by SIGTERM.
    Stop,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Output {
    /// To be posted in order. The first is the subscription.
    Call(Request),
    /// Runs `sh -c command` in a process group of its own.
    Start { task: TaskId, command: String },
    /// SIGTERM to the container's group.
    Terminate { task: TaskId },
    /// SIGKILL to the container's group.
    Kill { task: TaskId },
    /// The last output.
    Exit(Result<(), String>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Subscribe,
    Heartbeat,
    Grace(TaskId),
    Failure(TaskId),
    Exit,
}

#[derive(Debug)]
pub(crate) struct NodeManager {
    framework: FrameworkId,
    executor: ExecutorId,
    /// The task that started it, which carries no command and ends last.
    first_task: Option<TaskId>,
    /// Each with whether it is being killed.
    containers: BTreeMap<TaskId, bool>,
    /// Those held back, each with its message.
    failures: BTreeMap<TaskId, String>,
    unacknowledged: BTreeSet<Uuid>,
    is_broken: bool,
    /// The result to exit with, once its containers have ended.
    ending: Option<Result<(), String>>,
    has_exited: bool,
    timers: Timers<Timer>,
    random: Pcg64Mcg,
    outputs: VecDeque<Output>,
}

impl NodeManager {
    /// The ids are the agent's `MESOS_FRAMEWORK_ID` and `MESOS_EXECUTOR_ID`. The uuids of updates
    /// come from `seed`.
    pub(crate) fn new(now: Time, framework: FrameworkId, executor: ExecutorId, seed: u64) -> Self {
        let mut manager = Self {
            framework,
            executor,
            first_task: None,
            containers: BTreeMap::new(),
            failures: BTreeMap::new(),
            unacknowledged: BTreeSet::new(),
            is_broken: false,
            ending: None,
            has_exited: false,
            timers: Timers::default(),
            random: Pcg64Mcg::seed_from_u64(seed),
            outputs: VecDeque::new(),
        };
        manager.timers.set(Timer::Subscribe, now + SUBSCRIBE_TIMEOUT);
        manager.call(Call::Subscribe(Subscribe::default()));
        manager
    }

    pub(crate) fn handle(&mut self, now: Time, input: Input) {
        if self.has_exited {
            return;
        }
        match input {
            Input::Event(event) => self.on_event(now, event),
            Input::Broken(cause) => self.on_broken(now, &cause),
            Input::Exited { task, exit } => self.on_exit(now, task, exit),
            Input::Stop => self.wind_down(now, Ok(())),
        }
        self.exit_if_done(now);
    }

    pub(crate) fn handle_timeout(&mut self, now: Time) {
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Subscribe => self.on_broken(now, "it did not answer"),
                Timer::Heartbeat => self.heartbeat(now),
                Timer::Grace(task) => self.outputs.push_back(Output::Kill { task }),
                Timer::Failure(task) => {
                    if let Some(message) = self.failures.remove(&task) {
                        self.report(now, task, TaskState::Failed, Some(message));
                    }
                }
                Timer::Exit => self.exit(),
            }
        }
        self.exit_if_done(now);
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    fn on_event(&mut self, now: Time, event: Event) {
        match event {
            Event::Subscribed(_) => {
                self.timers.cancel(&Timer::Subscribe);
                self.heartbeat(now);
            }
            Event::Launch { task } => self.launch(now, *task),
            Event::Kill(kill) if self.first_task.as_ref() == Some(&kill.task_id) => {
                self.wind_down(now, Ok(()));
            }
            Event::Kill(kill) => {
                let grace = kill.kill_policy.and_then(|policy| policy.grace_period);
                self.terminate(now, kill.task_id, grace.map_or(GRACE, |span| span.as_duration()));
            }
            Event::Acknowledged { uuid, .. } => {
                self.unacknowledged.remove(&uuid);
            }
            Event::Shutdown => self.wind_down(now, Ok(())),
            Event::Error { message } => self.on_broken(now, &message),
            Event::Message { .. } | Event::Heartbeat | Event::Unknown => {}
        }
    }

    fn launch(&mut self, now: Time, info: TaskInfo) {
        let task = info.task_id;
        let is_known = self.containers.contains_key(&task) || self.failures.contains_key(&task);
        if is_known || self.first_task.as_ref() == Some(&task) {
            return;
        }
        match info.data.map(|Blob(bytes)| String::from_utf8(bytes)) {
            _ if self.ending.is_some() => {
                self.report(now, task, TaskState::Killed, Some("its node is shutting down".into()));
            }
            _ if task.as_str() == self.executor.as_str() => {
                self.first_task = Some(task.clone());
                self.report(now, task, TaskState::Running, None);
            }
            Some(Ok(command)) => {
                self.containers.insert(task.clone(), false);
                self.outputs.push_back(Output::Start { task: task.clone(), command });
                self.report(now, task, TaskState::Running, None);
            }
            _ => {
                let message = "its data does not hold a command in UTF-8";
                self.report(now, task, TaskState::Failed, Some(message.into()));
            }
        }
    }

    /// A repeat does not put off the SIGKILL.
    fn terminate(&mut self, now: Time, task: TaskId, grace: Duration) {
        if let Some(is_being_killed) = self.containers.get_mut(&task) {
            if !std::mem::replace(is_being_killed, true) {
                self.outputs.push_back(Output::Terminate { task: task.clone() });
            }
            self.timers.ensure(Timer::Grace(task), now + grace);
        }
    }

    fn on_exit(&mut self, now: Time, task: TaskId, exit: Exit) {
        let Some(was_killed) = self.containers.remove(&task) else { return };
        self.timers.cancel(&Timer::Grace(task.clone()));
        let state = match exit {
            // A command may answer SIGTERM with status 0 and its work undone.
            _ if was_killed => TaskState::Killed,
            Exit::Code(0) => TaskState::Finished,
            _ => TaskState::Failed,
        };
        let message = match exit {
            Exit::Code(code) => format!("its command exited with status {code}"),
            Exit::Signal(signal) => format!("its command was ended by signal {signal}"),
            Exit::NotStarted(cause) => format!("its command did not start: {cause}"),
        };
        if state == TaskState::Failed {
            self.timers.set(Timer::Failure(task.clone()), now + FAILURE_DELAY);
            self.failures.insert(task, message);
        } else {
            self.report(now, task, state, Some(message));
        }
    }

    fn on_broken(&mut self, now: Time, cause: &str) {
        self.is_broken = true;
        self.wind_down(now, Err(format!("lost the agent: {}", Text(cause))));
    }

    fn wind_down(&mut self, now: Time, result: Result<(), String>) {
        if self.ending.is_none() {
            self.ending = Some(result);
            self.timers.set(Timer::Exit, now + EXIT_TIMEOUT);
            for (task, message) in std::mem::take(&mut self.failures) {
                self.report(now, task, TaskState::Killed, Some(message));
            }
            for task in self.containers.keys().cloned().collect::<Vec<_>>() {
                self.terminate(now, task, GRACE);
            }
        }
    }

    fn exit_if_done(&mut self, now: Time) {
        if self.has_exited || self.ending.is_none() || !self.containers.is_empty() {
            return;
        }
        if let Some(task) = self.first_task.take() {
            self.report(now, task, TaskState::Killed, Some("it was told to stop".into()));
        }
        if self.is_broken || self.unacknowledged.is_empty() {
            self.exit();
        }
    }

    fn exit(&mut self) {
        let left = std::mem::take(&mut self.containers);
        self.outputs.extend(left.into_keys().map(|task| Output::Kill { task }));
        self.outputs.push_back(Output::Exit(self.ending.clone().unwrap_or(Ok(()))));
        (self.has_exited, self.timers) = (true, Timers::default());
    }

    fn heartbeat(&mut self, now: Time) {
        if self.ending.is_none() {
            self.call(Call::Message { data: Blob(HEARTBEAT.into()) });
            self.timers.set(Timer::Heartbeat, now + HEARTBEAT_INTERVAL);
        }
    }

    fn report(&mut self, now: Time, task: TaskId, state: TaskState, message: Option<String>) {
        let uuid = Uuid::random(&mut self.random);
        self.unacknowledged.insert(uuid);
        let status = TaskStatus {
            uuid: Some(uuid),
            executor_id: Some(self.executor.clone()),
            message,
            ..TaskStatus::new(task, state, Source::Executor, now)
        };
        self.call(Call::Update(Box::new(Update { status })));
    }

    fn call(&mut self, call: Call) {
        if !self.is_broken {
            let (framework_id, executor_id) = (self.framework.clone(), self.executor.clone());
            self.outputs.push_back(Output::Call(Request { framework_id, executor_id, call }));
        }
    }
}
