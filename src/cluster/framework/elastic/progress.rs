//! What the elastic framework tells its user.

use std::fmt;

use serde::Serialize;

use crate::model::Text;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    Subscribed {
        framework_id: String,
        master: String,
    },
    Disconnected {
        reason: String,
    },
    /// Said once, when containers have waited a while and none was placed.
    Unplaced {
        reason: String,
    },
    NodeLaunched {
        node: String,
        host: String,
    },
    NodeJoined {
        node: String,
        host: String,
    },
    NodeLeft {
        node: String,
        host: String,
        reason: String,
    },
    /// A node's capacity between rounds has changed. `mem` is in MiB.
    Capacity {
        node: String,
        cpus: f64,
        mem: f64,
    },
    ContainerLaunched {
        container: String,
        node: String,
        command: String,
    },
    ContainerRunning {
        container: String,
        node: String,
    },
    ContainerFinished {
        container: String,
        node: String,
    },
    ContainerFailed {
        container: String,
        node: String,
        reason: String,
    },
    ContainerPreempted {
        container: String,
        node: String,
        reason: String,
    },
    ContainerLost {
        container: String,
        node: String,
        reason: String,
    },
    ContainerKilled {
        container: String,
        node: String,
    },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = |container, node, what: &str| format!("container {container} on {node} {what}");
        let line = match self {
            Self::Subscribed { framework_id, master } => {
                format!("subscribed to {master} as {framework_id}")
            }
            Self::Disconnected { reason } => format!("lost the master: {reason}; reconnecting"),
            Self::Unplaced { reason } => format!("a container is waiting: {reason}"),
            Self::NodeLaunched { node, host } => format!("launched {node} on {host}"),
            Self::NodeJoined { node, host } => format!("{node} on {host} joined with no capacity"),
            Self::NodeLeft { node, host, reason } => format!("{node} on {host} left: {reason}"),
            Self::Capacity { node, cpus, mem } => format!("{node} holds {cpus} cpus and {mem} MiB"),
            Self::ContainerLaunched { container, node, command } => {
                about(container, node, &format!("was launched: {command}"))
            }
            Self::ContainerRunning { container, node } => about(container, node, "is running"),
            Self::ContainerFinished { container, node } => about(container, node, "finished"),
            Self::ContainerFailed { container, node, reason } => {
                about(container, node, &format!("failed: {reason}"))
            }
            Self::ContainerPreempted { container, node, reason } => {
                about(container, node, &format!("was preempted: {reason}"))
            }
            Self::ContainerLost { container, node, reason } => {
                about(container, node, &format!("was lost: {reason}"))
            }
            Self::ContainerKilled { container, node } => about(container, node, "was killed"),
        };
        Text(&line).fmt(f)
    }
}

/// All but `nodes` count containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Tally {
    pub(crate) nodes: usize,
    /// Those that wait for room or are starting.
    pub(crate) queued: usize,
    pub(crate) running: usize,
    pub(crate) finished: usize,
    pub(crate) failed: usize,
    pub(crate) preempted: usize,
    pub(crate) lost: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, queued, running, finished, failed, preempted, lost } = self;
        write!(
            f,
            "{queued} queued, {running} running, {finished} finished, {failed} failed; {preempted} preempted, {lost} lost; {nodes} nodes"
        )
    }
}
