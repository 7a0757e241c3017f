//! The state of the master's, the agents' and the scheduler's processes.

use crate::cluster::StreamId;
use crate::cluster::agent::{Agent, Session};
use crate::cluster::framework::Connection;
use crate::cluster::framework::jobs::{JobScheduler, Settings};
use crate::cluster::master::Master;
use crate::cluster::stored::{Change, Contents};
use crate::config::scenario::Scenario;
use crate::model::Time;
use crate::sim::network::MASTER_ADDRESS;
use crate::sim::node::Node;
use crate::sim::queue::Timer;
use crate::sim::rng::{Rng, Stream};

/// What outlives a process's crash, and the stream that decides when it crashes.
pub(super) struct Durable {
    /// `None` where nothing crashes, and so nothing is ever read back.
    store: Option<Contents>,
    pub(super) rng: Rng,
}

impl Durable {
    pub(super) fn new(scenario: &Scenario, seed: u64, index: u64) -> Self {
        let store = scenario.faults.crash_every.map(|_| Contents::new());
        Self { store, rng: Rng::new(seed, Stream::Crashes, index) }
    }

    pub(super) fn apply(&mut self, Change { key, value }: Change) {
        match (&mut self.store, value) {
            (Some(store), Some(value)) => drop(store.insert(key, value)),
            (Some(store), None) => drop(store.remove(&key)),
            (None, _) => {}
        }
    }

    pub(super) fn read<T: Default>(
        &self,
        read: fn(&Contents) -> Result<T, String>,
    ) -> anyhow::Result<T> {
        self.store.as_ref().map_or(Ok(T::default()), read).map_err(anyhow::Error::msg)
    }
}

/// A node, and the agent on it.
pub(super) struct Host {
    pub(super) node: Node,
    pub(super) agent: Option<Agent>,
    /// Counts the agent's crashes.
    pub(super) life: u32,
    pub(super) durable: Durable,
    pub(super) link: Option<(Session, StreamId)>,
    pub(super) timer: Timer,
}

impl Host {
    pub(super) fn new(node: Node, durable: Durable) -> Self {
        Self { node, agent: None, life: 0, durable, link: None, timer: Timer::default() }
    }
}

pub(super) struct MasterProcess {
    pub(super) running: Option<Master>,
    pub(super) durable: Durable,
    pub(super) timer: Timer,
}

impl MasterProcess {
    pub(super) fn new(durable: Durable) -> Self {
        Self { running: None, durable, timer: Timer::default() }
    }

    pub(super) fn is_up(&self) -> bool {
        self.running.is_some()
    }
}

/// It keeps nothing on disk, so it is never made to crash.
pub(super) struct SchedulerProcess {
    pub(super) jobs: JobScheduler,
    pub(super) link: Option<(Connection, StreamId)>,
    pub(super) timer: Timer,
}

impl SchedulerProcess {
    pub(super) fn new(seed: u64) -> Self {
        let master = MASTER_ADDRESS.to_string();
        let jobs = JobScheduler::new(Time::default(), &master, Settings::default(), seed);
        Self { jobs, link: None, timer: Timer::default() }
    }

    pub(super) fn stream(&self, connection: Connection) -> Option<StreamId> {
        self.link.filter(|(open, _)| *open == connection).map(|(_, stream)| stream)
    }
}
