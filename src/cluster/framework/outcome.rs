//! What a status update says of how a task ended.

use crate::mesos::{Reason, TaskState, TaskStatus};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TaskOutcome {
    Finished,
    /// By its own fault.
    Failed,
    /// The master holds it invalid, and would again.
    Invalid,
    Preempted,
    /// By no fault of its own.
    Lost,
}

impl TaskOutcome {
    /// For a task that has ended, or that the master knows nothing of.
    pub(super) fn of(status: &TaskStatus) -> Self {
        match (status.state, status.reason) {
            (TaskState::Finished, _) => Self::Finished,
            (_, Some(Reason::ContainerPreempted)) => Self::Preempted,
            (_, Some(Reason::InvalidOffers | Reason::AgentRestarted)) => Self::Lost,
            (TaskState::Failed, _) => Self::Failed,
            (TaskState::Error, _) => Self::Invalid,
            _ => Self::Lost,
        }
    }
}

/// The update's own message, or else its codes.
pub(super) fn reason(status: &TaskStatus) -> String {
    match (status.message.as_deref(), status.reason) {
        (Some(message), _) if !message.is_empty() => message.into(),
        (_, Some(reason)) => format!("{} ({reason})", status.state),
        _ => status.state.to_string(),
    }
}
