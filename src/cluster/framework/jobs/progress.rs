//! What the job scheduler tells its user.

use derive_more::Display;
use serde::Serialize;

use crate::cluster::framework::Subscription;
use crate::cluster::framework::offers::OfferMetrics;
use crate::model::{Approx, Text};

/// One attempt at one task.
#[derive(Clone, Debug, PartialEq, Serialize, Display)]
#[display("{} on {}", Text(task_id), Text(host))]
pub(crate) struct Run {
    pub(crate) job: String,
    /// Which of the job's tasks or instances, from 0.
    pub(crate) instance: u32,
    pub(crate) task_id: String,
    pub(crate) host: String,
}

/// `retry_in` is in seconds, and absent when no other attempt follows from this event.
#[derive(Clone, Debug, PartialEq, Serialize, Display)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// Once for each job and each kind of reason.
    #[display("{job} is waiting: {reason}")]
    Unplaced { job: String, reason: String },
    #[display("launched {run}{}", describe_launch(*revocable, ports))]
    Launched {
        #[serde(flatten)]
        run: Run,
        revocable: bool,
        ports: Vec<u64>,
    },
    #[display("{_0} is running")]
    Running(Run),
    /// Exactly once for each batch task that succeeds.
    #[display("{_0} finished")]
    Finished(Run),
    /// Exactly once for each batch task that does not.
    #[display("{run} failed for good: {reason}")]
    Failed {
        #[serde(flatten)]
        run: Run,
        reason: String,
    },
    /// A service ended, or a batch task failed with a retry left.
    #[display("{} ended: {_0}", _0.run)]
    Exited(Interruption),
    #[display("{} was preempted: {_0}", _0.run)]
    Preempted(Interruption),
    #[display("{} was lost: {_0}", _0.run)]
    Lost(Interruption),
    /// The launch never reached an agent.
    #[display("{} never started: {_0}", _0.run)]
    Dropped(Interruption),
    #[display("{_0} is out of the master's reach")]
    Unreachable(Run),
    #[display("{_0} is back")]
    Returned(Run),
    #[display("killed {run}: {reason}")]
    Killed {
        #[serde(flatten)]
        run: Run,
        reason: String,
    },
    #[display("draining {host} for maintenance")]
    Draining { agent_id: String, host: String },
    #[serde(untagged)]
    Subscription(Subscription),
}

fn describe_launch(revocable: bool, ports: &[u64]) -> String {
    let cpus = revocable.then(|| " with revocable cpus".into());
    cpus.into_iter().chain(ports.iter().map(|port| format!(", port {port}"))).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Display)]
#[display("{reason}{}", retry_in.map_or(String::new(), |wait| format!("; trying again in {} s", Approx(wait))))]
pub(crate) struct Interruption {
    #[serde(flatten)]
    pub(crate) run: Run,
    pub(crate) reason: String,
    pub(crate) retry_in: Option<f64>,
}

/// The first four count tasks and instances. The next two count attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Display)]
#[display(
    "{queued} queued, {running} running, {finished} finished, {failed} failed; {preempted} preempted, {production_lost} production lost"
)]
pub(crate) struct Counts {
    /// Those that back off, wait for an offer or are starting.
    pub(crate) queued: usize,
    pub(crate) running: usize,
    pub(crate) finished: usize,
    pub(crate) failed: usize,
    pub(crate) preempted: usize,
    /// Services that the cluster took away. Their own exits and our own kills are not counted.
    pub(crate) production_lost: usize,
    #[serde(flatten)]
    pub(crate) offers: OfferMetrics,
}
