//! What can happen in a run.

use crate::cluster::framework::{Connection, Incoming};
use crate::cluster::{self, StreamId};

#[derive(Clone, Copy)]
pub(super) enum Process {
    Master,
    Agent(usize),
}

pub(super) enum Event {
    Start(Process),
    Crash(Process),
    Submit { job: usize },
    RunNode(usize),
    WakeMaster,
    WakeAgent(usize),
    WakeScheduler,
    AtMaster { life: u32, stream: StreamId, input: Box<cluster::master::Input> },
    AtAgent { node: usize, life: u32, input: Box<cluster::agent::Input> },
    AtScheduler(Connection, Box<Incoming>),
}
