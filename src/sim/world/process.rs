//! The state of the master's, the agents' and the scheduler's processes, and of their connections.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::cluster::StreamId;
use crate::cluster::agent::{Agent, Session};
use crate::cluster::framework::Connection;
use crate::cluster::framework::jobs::JobScheduler;
use crate::cluster::stored::{Change, Contents};
use crate::config::scenario::Scenario;
use crate::model::Time;
use crate::sim::node::Node;
use crate::sim::queue::Timer;
use crate::sim::rng::{Rng, Stream};

/// Only a name, in a block that is kept for documentation. Nothing is ever sent to it.
pub(super) const MASTER_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 5050);

/// The master or an agent, with what outlives its crashes.
pub(super) struct Server<T> {
    pub(super) running: Option<T>,
    /// Counts its crashes. What was sent to an earlier life never arrives.
    pub(super) life: u32,
    pub(super) timer: Timer,
    /// `None` where nothing crashes, and so nothing is ever read back.
    store: Option<Contents>,
    /// Decides when it crashes.
    pub(super) rng: Rng,
}

impl<T> Server<T> {
    pub(super) fn new(scenario: &Scenario, seed: u64, index: u64) -> Self {
        let store = scenario.faults.crash_every.map(|_| Contents::new());
        let rng = Rng::new(seed, Stream::Crashes, index);
        Self { running: None, life: 0, timer: Timer::default(), store, rng }
    }

    pub(super) fn crash(&mut self) {
        self.running = None;
        self.life += 1;
    }

    pub(super) fn store(&mut self, change: Change) {
        if let Some(store) = &mut self.store {
            change.apply_to(store);
        }
    }

    pub(super) fn read<S: Default>(
        &self,
        read: fn(&Contents) -> Result<S, String>,
    ) -> anyhow::Result<S> {
        self.store.as_ref().map_or(Ok(S::default()), read).map_err(anyhow::Error::msg)
    }
}

/// A node, and the agent on it.
pub(super) struct Host {
    pub(super) node: Node,
    pub(super) agent: Server<Agent>,
    pub(super) link: Option<(Session, StreamId)>,
}

/// It keeps nothing on disk, so it is never made to crash.
pub(super) struct SchedulerProcess {
    pub(super) jobs: JobScheduler,
    pub(super) link: Option<(Connection, StreamId)>,
    pub(super) timer: Timer,
}

/// Who is at the other end from the master. Each life of an agent numbers its sessions afresh.
#[derive(Clone, Copy)]
pub(super) enum Peer {
    Agent { node: usize, life: u32, session: Session },
    Scheduler(Connection),
}

pub(super) struct Link {
    pub(super) peer: Peer,
    /// When the last message in each direction arrives.
    pub(super) at_master: Time,
    pub(super) at_peer: Time,
}
