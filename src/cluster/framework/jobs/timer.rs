//! The job scheduler's deadlines.

use super::table::Slot;
use crate::mesos::{AgentId, TaskId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    BackedOff(Slot),
    /// A job stops holding out for a host that is not due for maintenance.
    AnyHost(usize),
    Explain(usize),
    GiveUp(TaskId),
    KillAgain(TaskId),
    DrainLapses(AgentId),
    Stop,
}
