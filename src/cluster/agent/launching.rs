//! Starting containers, and taking back those of an earlier run.

use std::collections::VecDeque;
use std::time::Duration;

use tracing::info;

use super::checkpoint::{self, ContainerEntry, TaskEntry, Termination};
use super::container::{self, Identity, Order, Size};
use super::{Agent, Container, Run, Timer, container_id};
use crate::cluster::link::{self, ExecutorExited, Launch, ToMaster};
use crate::cluster::task;
use crate::mesos::{
    CommandInfo, ContainerId, Reason, Resources, TaskInfo, TaskState, Uuid, executor,
};
use crate::model::{self, Bytes, Class, Cpus};

const SUBSCRIPTION_TIMEOUT: Duration = Duration::from_secs(60);

fn mebibytes(amount: f64) -> Bytes {
    Bytes((amount * f64::from(1 << 20)) as u64)
}

impl Container {
    fn new(entry: ContainerEntry, is_adopted: bool) -> Self {
        Self { entry, pid: None, stream: None, was_signalled: false, is_adopted }
    }

    fn identity(&self) -> Identity {
        let ContainerEntry { id, framework_id, executor_id, is_revocable, .. } = &self.entry;
        Identity {
            container: container_id(*id),
            executor: model::ExecutorId::new(Some(framework_id.as_str()), executor_id.as_str()),
            class: if *is_revocable { Class::Revocable } else { Class::Production },
        }
    }
}

impl Agent {
    /// As in Mesos, only the commands of a framework that asked for checkpointing run on.
    pub(super) fn recover(&mut self, containers: Vec<ContainerEntry>, tasks: Vec<TaskEntry>) {
        for entry in tasks {
            self.add_run(entry, None);
        }
        for entry in containers {
            let id = entry.id;
            let checkpoints =
                self.frameworks.get(&entry.framework_id).is_some_and(|info| info.checkpoint);
            let runs_on = checkpoints && entry.custom.is_none() && entry.termination.is_none();
            let container = Container::new(entry, true);
            let identity = container.identity();
            info!(
                "an earlier run left {}, which {}",
                identity.executor,
                if runs_on { "is taken back" } else { "is ended" }
            );
            self.containers.insert(id, container);
            self.order(Order::Adopt { identity, size: self.size_of(id) });
            if !runs_on {
                let why = "the agent has restarted, and only a checkpointing framework's commands outlive that";
                let gone = Termination::by_agent(TaskState::Gone, Reason::AgentRestarted, why);
                self.stop(id, gone, None);
            }
        }
        self.order(Order::EndStrays);
        self.publish_revocable();
    }

    pub(super) fn launch(&mut self, launch: Launch) {
        let Launch { framework, task, info, executor } = launch;
        let (launch, id, starts_container) =
            (task.launch, task.container, task.launch == task.container);
        let container = ContainerEntry {
            id,
            framework_id: task.framework_id.clone(),
            executor_id: info.executor_id(),
            is_revocable: executor
                .as_ref()
                .map_or(task.resources.has_revocable(), |it| it.is_revocable),
            custom: executor,
            termination: None,
        };
        let obstacle = self.obstacle_to(&container, starts_container);
        let limit = |name: &str| info.limits.get(name).map(|limit| limit.value);
        let entry = TaskEntry {
            unacknowledged: VecDeque::new(),
            kill_policy: info.kill_policy,
            must_finish_by: info
                .max_completion_time
                .filter(|_| info.command.is_some())
                .map(|span| self.now + span.as_duration()),
            cpu_limit: limit("cpus").map(Cpus),
            memory_limit: limit("mem").map(mebibytes),
            task,
        };
        let user = entry.task.user.clone();
        self.note_framework(framework);
        self.store(checkpoint::put_task(launch, Some(&entry)));
        self.add_run(entry, info.executor.is_some().then(|| info.clone()));

        if let Some(termination) = obstacle {
            self.report(launch, &termination);
            if starts_container {
                self.report_exit(&container, link::UNKNOWN_WAIT_STATUS);
            }
        } else if starts_container {
            let command = info.command.or(info.executor.and_then(|executor| executor.command));
            self.start(container, command.unwrap_or_default(), user);
        } else {
            self.resize(id);
            self.send_to_executor(id, executor::Event::Launch { task: Box::new(info) });
        }
    }

    fn add_run(&mut self, entry: TaskEntry, undelivered: Option<TaskInfo>) {
        let launch = entry.task.launch;
        if let Some(deadline) = entry.must_finish_by {
            self.timers.set(Timer::CompletionTime(launch), deadline);
        }
        let (patience, recent_updates) = (Duration::ZERO, VecDeque::new());
        self.runs.insert(launch, Run { entry, patience, undelivered, kill: None, recent_updates });
    }

    fn obstacle_to(&self, wanted: &ContainerEntry, is_new: bool) -> Option<Termination> {
        let has_namesake = wanted.custom.is_some()
            && self.custom_executor(&wanted.framework_id, &wanted.executor_id).is_some();
        let is_over =
            self.containers.get(&wanted.id).is_none_or(|it| it.entry.termination.is_some());
        let (reason, why) = if self.leaving_by.is_some() {
            (Reason::AgentRemoved, "the agent is shutting down")
        } else if is_new && has_namesake {
            (Reason::ExecutorTerminated, "an earlier executor with this id is still shutting down")
        } else if !is_new && is_over {
            (Reason::ExecutorTerminated, "its executor has exited, or is shutting down")
        } else {
            return None;
        };
        Some(Termination::by_agent(TaskState::Dropped, reason, why))
    }

    fn start(&mut self, entry: ContainerEntry, command: CommandInfo, user: String) {
        let id = entry.id;
        let mut environment = vec![
            ("MESOS_FRAMEWORK_ID".to_owned(), entry.framework_id.as_str().to_owned()),
            ("MESOS_EXECUTOR_ID".into(), entry.executor_id.as_str().into()),
            ("MESOS_AGENT_ENDPOINT".into(), self.settings.address.to_string()),
        ];
        if entry.custom.is_some() {
            let grace = format!("{}secs", entry.shutdown_grace().as_secs_f64());
            environment.push(("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD".into(), grace));
            self.await_subscription(id);
        }
        let own = command.environment.unwrap_or_default().variables.into_iter();
        environment.extend(own.map(|variable| (variable.name, variable.value.unwrap_or_default())));
        let value = command.value.unwrap_or_default();
        let (program, arguments) = match command.shell {
            Some(false) => (value, command.arguments.into_iter().skip(1).collect()),
            _ => ("/bin/sh".into(), vec!["-c".into(), value]),
        };
        // Stored first, so that no process runs that the next run does not know of.
        self.store(checkpoint::put_container(id, Some(&entry)));
        let container = Container::new(entry, false);
        let identity = container.identity();
        self.containers.insert(id, container);
        self.order(Order::Launch(Box::new(container::Launch {
            identity,
            size: self.size_of(id),
            program,
            arguments,
            environment,
            user,
            is_user_vouched_for: self.link.has_credentials,
        })));
    }

    pub(super) fn await_subscription(&mut self, container: Uuid) {
        self.timers.set(Timer::Subscription(container), self.now + SUBSCRIPTION_TIMEOUT);
    }

    /// The executor's own, and those of its live tasks.
    pub(super) fn resources_of(&self, id: Uuid) -> Resources {
        task::in_use(self.executor_in(id), self.tasks().filter(|task| task.container == id))
    }

    /// Limits are a command's. An executor's tasks share its container, and it must limit them itself.
    fn size_of(&self, id: Uuid) -> Size {
        let resources = self.resources_of(id);
        let entry = self.runs.get(&id).map(|run| &run.entry);
        let command = entry.filter(|entry| entry.task.executor_id.is_none());
        Size {
            cpus: Cpus(resources.amount("cpus").as_f64()),
            memory: mebibytes(resources.amount("mem").as_f64()),
            cpu_limit: command.and_then(|entry| entry.cpu_limit),
            memory_limit: command.and_then(|entry| entry.memory_limit),
        }
    }

    pub(super) fn resize(&mut self, id: Uuid) {
        if self.executor_in(id).is_some() {
            self.order(Order::Resize { container: container_id(id), size: self.size_of(id) });
        }
    }

    pub(super) fn on_started(&mut self, id: &ContainerId, pid: u32) {
        let Some(container) = Uuid::parse(id.as_str()).and_then(|id| self.containers.get_mut(&id))
        else {
            return;
        };
        container.pid = Some(pid);
        let (launch, is_command) = (container.entry.id, container.entry.custom.is_none());
        if is_command
            && self.runs.get(&launch).is_some_and(|run| run.entry.task.state == TaskState::Staging)
        {
            for state in [TaskState::Starting, TaskState::Running] {
                self.report(launch, &Termination::by_executor(state, ""));
            }
        }
    }

    /// Tells the master that a custom executor is gone.
    pub(super) fn report_exit(&mut self, entry: &ContainerEntry, wait_status: i32) {
        if entry.custom.is_some() {
            self.send_to_master(ToMaster::ExecutorExited(ExecutorExited {
                framework_id: entry.framework_id.clone(),
                executor_id: entry.executor_id.clone(),
                container: entry.id,
                wait_status,
            }));
        }
    }
}
