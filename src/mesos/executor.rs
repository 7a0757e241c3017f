//! The calls and events of `POST /api/v1/executor`.

use serde::Serialize;

use super::json::{self, Blob};
use super::{
    AgentInfo, ContainerId, ExecutorId, ExecutorInfo, FrameworkId, FrameworkInfo, KillPolicy,
    TaskId, TaskInfo, TaskStatus, Uuid,
};

message! {
    pub(crate) struct Update { status: TaskStatus }

    /// What an executor that subscribes again has not had acknowledged.
    #[derive(Default)]
    pub(crate) struct Subscribe {
        unacknowledged_tasks: Vec<TaskInfo>,
        unacknowledged_updates: Vec<Update>,
    }

    #[derive(Default)]
    pub(crate) struct Subscribed {
        executor_info: ExecutorInfo,
        framework_info: FrameworkInfo,
        agent_info: AgentInfo,
        container_id: Option<ContainerId>,
    }

    pub(crate) struct Kill { task_id: TaskId, kill_policy: Option<KillPolicy> }
}

tagged! {
    pub(crate) enum Call {
        Subscribe(Subscribe),
        Update(Box<Update>),
        Message { data: Blob },
        Heartbeat,
        #[serde(other)]
        Unknown,
    }

    pub(crate) enum Event {
        Subscribed(Box<Subscribed>),
        Launch { task: Box<TaskInfo> },
        Kill(Kill),
        Acknowledged { task_id: TaskId, uuid: Uuid },
        Message { data: Blob },
        Error { message: String },
        Shutdown,
        Heartbeat,
        #[serde(other)]
        Unknown,
    }
}

/// A call as it is posted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Request {
    pub(crate) framework_id: FrameworkId,
    pub(crate) executor_id: ExecutorId,
    #[serde(flatten)]
    pub(crate) call: Call,
}

impl Request {
    pub(crate) fn from_value(body: &serde_json::Value) -> Result<Self, String> {
        message! {
            struct Sender { framework_id: FrameworkId, executor_id: ExecutorId }
        }
        let Sender { framework_id, executor_id } = json::from_value(body)?;
        Ok(Self { framework_id, executor_id, call: json::from_value(body)? })
    }
}
