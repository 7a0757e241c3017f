//! What the job scheduler tells its user.

use std::fmt;

use serde::Serialize;

use crate::cluster::framework::offers::OfferMetrics;
use crate::model::{Approx, Text};

/// One attempt at one task.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Run {
    pub(crate) job: String,
    /// Which of the job's tasks or instances, from 0.
    pub(crate) instance: u32,
    pub(crate) task_id: String,
    pub(crate) host: String,
}

/// `retry_in` is in seconds, and absent when no other attempt follows from this event.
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
    /// Once for each job and each kind of reason.
    Unplaced {
        job: String,
        reason: String,
    },
    Launched {
        #[serde(flatten)]
        run: Run,
        revocable: bool,
        ports: Vec<u64>,
    },
    Running(Run),
    /// Exactly once for each batch task that succeeds.
    Finished(Run),
    /// Exactly once for each batch task that does not.
    Failed {
        #[serde(flatten)]
        run: Run,
        reason: String,
    },
    /// A service ended, or a batch task failed with a retry left.
    Exited(Setback),
    Preempted(Setback),
    Lost(Setback),
    /// The launch never reached an agent.
    Dropped(Setback),
    Unreachable(Run),
    Returned(Run),
    Killed {
        #[serde(flatten)]
        run: Run,
        reason: String,
    },
    Draining {
        agent_id: String,
        host: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Setback {
    #[serde(flatten)]
    pub(crate) run: Run,
    pub(crate) reason: String,
    pub(crate) retry_in: Option<f64>,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", Text(&self.task_id), Text(&self.host))
    }
}

impl Setback {
    fn write(&self, f: &mut fmt::Formatter<'_>, what: &str) -> fmt::Result {
        write!(f, "{} {what}: {}", self.run, Text(&self.reason))?;
        self.retry_in.map_or(Ok(()), |wait| write!(f, "; trying again in {} s", Approx(wait)))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Subscribed { framework_id, master } => {
                write!(f, "subscribed to {} as {}", Text(master), Text(framework_id))
            }
            Self::Disconnected { reason } => {
                write!(f, "lost the master: {}; reconnecting", Text(reason))
            }
            Self::Unplaced { job, reason } => write!(f, "{job} is waiting: {reason}"),
            Self::Launched { run, revocable, ports } => {
                write!(
                    f,
                    "launched {run}{}",
                    if *revocable { " with revocable cpus" } else { "" }
                )?;
                ports.iter().try_for_each(|port| write!(f, ", port {port}"))
            }
            Self::Running(run) => write!(f, "{run} is running"),
            Self::Finished(run) => write!(f, "{run} finished"),
            Self::Failed { run, reason } => write!(f, "{run} failed for good: {}", Text(reason)),
            Self::Exited(setback) => setback.write(f, "ended"),
            Self::Preempted(setback) => setback.write(f, "was preempted"),
            Self::Lost(setback) => setback.write(f, "was lost"),
            Self::Dropped(setback) => setback.write(f, "never started"),
            Self::Unreachable(run) => write!(f, "{run} is out of the master's reach"),
            Self::Returned(run) => write!(f, "{run} is back"),
            Self::Killed { run, reason } => write!(f, "killed {run}: {reason}"),
            Self::Draining { host, .. } => write!(f, "draining {} for maintenance", Text(host)),
        }
    }
}

/// The first four count tasks and instances. The next two count attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Tally {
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

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queued, running, finished, failed, preempted, production_lost, .. } = self;
        write!(
            f,
            "{queued} queued, {running} running, {finished} finished, {failed} failed; {preempted} preempted, {production_lost} production lost"
        )
    }
}
