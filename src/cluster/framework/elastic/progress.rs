//! What the elastic framework tells its user.

use derive_more::Display;
use serde::Serialize;

use crate::cluster::framework::Subscription;

#[derive(Clone, Debug, PartialEq, Display, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// Said once, when containers have waited a while and none was placed.
    #[display("a container is waiting: {reason}")]
    Unplaced { reason: String },
    #[display("launched {node} on {host}")]
    NodeLaunched { node: String, host: String },
    #[display("{node} on {host} joined with no capacity")]
    NodeJoined { node: String, host: String },
    #[display("{node} on {host} left: {reason}")]
    NodeLeft { node: String, host: String, reason: String },
    /// A node's capacity between rounds has changed. `mem` is in MiB.
    #[display("{node} holds {cpus} cpus and {mem} MiB")]
    Capacity { node: String, cpus: f64, mem: f64 },
    #[display("container {container} on {node} was launched: {command}")]
    ContainerLaunched { container: String, node: String, command: String },
    #[display("container {container} on {node} is running")]
    ContainerRunning { container: String, node: String },
    #[display("container {container} on {node} finished")]
    ContainerFinished { container: String, node: String },
    #[display("container {container} on {node} failed: {reason}")]
    ContainerFailed { container: String, node: String, reason: String },
    #[display("container {container} on {node} was preempted: {reason}")]
    ContainerPreempted { container: String, node: String, reason: String },
    #[display("container {container} on {node} was lost: {reason}")]
    ContainerLost { container: String, node: String, reason: String },
    #[display("container {container} on {node} was killed")]
    ContainerKilled { container: String, node: String },
    #[serde(untagged)]
    Subscription(Subscription),
}

/// All but `nodes` count containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Display)]
#[display(
    "{queued} queued, {running} running, {finished} finished, {failed} failed; {preempted} preempted, {lost} lost; {nodes} nodes"
)]
pub(crate) struct Counts {
    pub(crate) nodes: usize,
    /// Those that wait for room or are starting.
    pub(crate) queued: usize,
    pub(crate) running: usize,
    pub(crate) finished: usize,
    pub(crate) failed: usize,
    pub(crate) preempted: usize,
    pub(crate) lost: usize,
}
