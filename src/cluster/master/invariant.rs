//! What the master's records refuse. Each is a fault of ours, and leaves them as they were.

use crate::cluster::Rejection;
use crate::mesos::{AgentId, ExecutorId, FrameworkId, OfferId, Role, TaskId, Uuid};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Violation {
    #[error("a framework has no id")]
    NoFrameworkId,
    #[error("framework {0} is not listed")]
    UnknownFramework(FrameworkId),
    #[error("an update changes a framework's {0}")]
    FixedField(&'static str),
    #[error("a framework is given the stream that it has")]
    SameStream,
    #[error("task {0} is listed already")]
    DuplicateTask(TaskId),
    #[error("task {0} is not listed")]
    UnknownTask(TaskId),
    #[error("task {0} is unreachable")]
    UnreachableTask(TaskId),
    #[error("task {0} is live and has no resources")]
    EmptyTask(TaskId),
    #[error("a resource in use has no allocation role")]
    Unallocated,
    #[error("resources are released on agent {0} that are not held there")]
    NotHeld(AgentId),
    #[error("offer {0} is listed already")]
    DuplicateOffer(OfferId),
    #[error("offer {0} is not listed")]
    UnknownOffer(OfferId),
    #[error("executor {0} is listed already")]
    DuplicateExecutor(ExecutorId),
    #[error("executor {0} is not listed")]
    UnknownExecutor(ExecutorId),
    #[error("operation {0} is not this framework's")]
    ForeignOperation(Uuid),
    #[error("operation {0} is listed already")]
    DuplicateOperation(Uuid),
    #[error("operation {0} is not listed")]
    UnknownOperation(Uuid),
    #[error("operation {0} uses resources and names no agent")]
    OperationWithoutAgent(Uuid),
    #[error("a framework is tracked under role {0} already")]
    TrackedTwice(Role),
    #[error("a framework is not tracked under role {0}")]
    NotTracked(Role),
    #[error("role {0} is not on the master's list")]
    UnlistedRole(Role),
    #[error("a framework leaves role {0} and still has offers in it")]
    OffersInRole(Role),
}

impl From<Violation> for Rejection {
    fn from(violation: Violation) -> Self {
        Self::Internal(violation.to_string())
    }
}
