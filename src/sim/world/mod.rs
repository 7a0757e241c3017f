//! The cluster in virtual time: the driver of the master, the agents and the job scheduler.

mod agents;
mod master;
mod scheduler;

use std::net::{Ipv4Addr, SocketAddr};

use self::agents::Host;
use self::master::MasterProcess;
use self::scheduler::SchedulerProcess;
use super::agenda::Agenda;
use super::cast::Cast;
use super::dice::{Dice, Purpose};
use super::network::Network;
use super::node::Node;
use super::{Referee, Scores, Watch};
use crate::cluster::agent::container::Report;
use crate::cluster::framework::{Connection, News};
use crate::cluster::stored::{Change, Contents};
use crate::cluster::{self, StreamId};
use crate::config::scenario::Scenario;
use crate::model::{Cpus, Sample, Time};
use crate::trace::ConfigText;

/// Only a name, in a block that is kept for documentation. Nothing is ever sent to it.
const MASTER_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 5050);
/// How long a crashed process stays down, in seconds.
const DOWNTIME: (f64, f64) = (1.0, 10.0);

#[derive(Clone, Copy)]
pub(super) enum Process {
    Master,
    Agent(usize),
}

pub(super) enum Happening {
    Start(Process),
    Crash(Process),
    Submit { role: usize },
    RunNode(usize),
    WakeMaster,
    WakeAgent(usize),
    WakeScheduler,
    AtMaster { life: u32, stream: StreamId, input: Box<cluster::master::Input> },
    AtAgent { node: usize, life: u32, input: Box<cluster::agent::Input> },
    AtScheduler(Connection, Box<News>),
}

/// What outlives a process's crash, and its luck with crashes.
struct Durable {
    /// `None` where nothing crashes, and so nothing is ever read back.
    store: Option<Contents>,
    dice: Dice,
}

impl Durable {
    fn new(scenario: &Scenario, seed: u64, index: u64) -> Self {
        let store = scenario.faults.crash_every.map(|_| Contents::new());
        Self { store, dice: Dice::new(seed, Purpose::Crashes, index) }
    }

    fn apply(&mut self, Change { key, value }: Change) {
        match (&mut self.store, value) {
            (Some(store), Some(value)) => drop(store.insert(key, value)),
            (Some(store), None) => drop(store.remove(&key)),
            (None, _) => {}
        }
    }

    fn read<T: Default>(&self, read: fn(&Contents) -> Result<T, String>) -> anyhow::Result<T> {
        self.store.as_ref().map_or(Ok(T::default()), read).map_err(anyhow::Error::msg)
    }
}

pub(super) struct World<'a, 'w> {
    scenario: &'a Scenario,
    config: &'a ConfigText,
    watch: Option<Watch<'w>>,
    /// One for each node, or none.
    referees: &'a mut [Referee],
    agenda: Agenda<Happening>,
    network: Network<'a>,
    cast: Cast<'a>,
    master: MasterProcess,
    scheduler: SchedulerProcess,
    hosts: Vec<Host>,
    /// What each node must lend for all batch tasks to run.
    batch_cpus: Cpus,
    crashes: u32,
    // Buffers.
    reports: Vec<Report>,
    sample: Sample,
}

impl<'a, 'w> World<'a, 'w> {
    pub(super) fn new(
        scenario: &'a Scenario,
        config: &'a ConfigText,
        seed: u64,
        watch: Option<Watch<'w>>,
        referees: &'a mut [Referee],
    ) -> Self {
        let host = |index: usize| {
            Host::new(
                Node::new(scenario, seed, index),
                Durable::new(scenario, seed, index as u64 + 1),
            )
        };
        let batch = scenario.workloads.iter().filter(|it| it.batch().is_some());
        let batch_cpus: f64 = batch.map(|it| it.behaviour.count.0 * it.behaviour.cpus.0).sum();
        Self {
            scenario,
            config,
            watch,
            referees,
            agenda: Agenda::new(),
            network: Network::new(&scenario.faults, seed),
            cast: Cast::new(scenario, seed),
            master: MasterProcess::new(Durable::new(scenario, seed, 0)),
            scheduler: SchedulerProcess::new(Dice::new(seed, Purpose::Scheduler, 0).bits()),
            hosts: (0..scenario.outline.nodes.0 as usize).map(host).collect(),
            // An agent rounds what it lends down to a tenth.
            batch_cpus: Cpus(batch_cpus + 0.099),
            crashes: 0,
            reports: Vec::new(),
            sample: Sample::default(),
        }
    }

    pub(super) fn run(mut self) -> anyhow::Result<Scores> {
        self.start(Process::Master)?;
        for node in 0..self.hosts.len() {
            self.start(Process::Agent(node))?;
            self.agenda.book(self.hosts[node].node.next_deadline(), Happening::RunNode(node));
        }
        for (role, it) in self.cast.roles.iter().enumerate() {
            self.agenda.book(Time::from_secs(it.start), Happening::Submit { role });
        }
        self.serve_scheduler()?;
        let end = self.scenario.outline.duration.0;
        while let Some(happening) = self.agenda.next_until(Time::from_secs(end)) {
            self.handle(happening)?;
        }
        let of_nodes: Vec<_> =
            self.hosts.into_iter().map(|it| it.node.finish(&mut self.cast)).collect();
        let (crashes, lost_messages) = (self.crashes, self.network.lost_messages);
        let mut scores = Scores { crashes, lost_messages, ..of_nodes.iter().sum() };
        self.cast.judge(end, &mut scores);
        Ok(scores)
    }

    fn handle(&mut self, happening: Happening) -> anyhow::Result<()> {
        match happening {
            Happening::Start(process) => self.start(process)?,
            Happening::Crash(process) => self.crash(process),
            Happening::Submit { role } => self.submit(role)?,
            Happening::RunNode(node) => self.run_node(node)?,
            Happening::WakeMaster => self.wake_master(),
            Happening::WakeAgent(node) => self.wake_agent(node)?,
            Happening::WakeScheduler => self.wake_scheduler()?,
            Happening::AtMaster { life, stream, input } if life == self.network.master_life => {
                self.tell_master(stream, *input)?;
            }
            Happening::AtAgent { node, life, input } if life == self.hosts[node].life => {
                self.tell_agent(node, *input)?;
            }
            Happening::AtMaster { .. } | Happening::AtAgent { .. } => {}
            Happening::AtScheduler(connection, news) => self.tell_scheduler(connection, *news)?,
        }
        Ok(())
    }

    fn dice_of(&mut self, process: Process) -> &mut Dice {
        match process {
            Process::Master => &mut self.master.durable.dice,
            Process::Agent(node) => &mut self.hosts[node].durable.dice,
        }
    }

    fn start(&mut self, process: Process) -> anyhow::Result<()> {
        if let Some(mean) = self.scenario.faults.crash_every {
            let lifetime = self.dice_of(process).wait(mean.0);
            self.agenda.book(self.agenda.after(lifetime), Happening::Crash(process));
        }
        let seed = self.dice_of(process).bits();
        match process {
            Process::Master => self.start_master(seed),
            Process::Agent(node) => self.start_agent(node, seed),
        }
    }

    fn crash(&mut self, process: Process) {
        self.crashes += 1;
        match process {
            Process::Master => self.crash_master(),
            Process::Agent(node) => self.crash_agent(node),
        }
        let downtime = self.dice_of(process).between(DOWNTIME.0, DOWNTIME.1);
        self.agenda.book(self.agenda.after(downtime), Happening::Start(process));
    }

    /// Sends the first message of a new connection, which fails if no master is listening.
    fn call_master(&mut self, stream: StreamId, input: cluster::master::Input) {
        match self.master.is_up() {
            true => self.network.send_to_master(stream, input, &mut self.agenda),
            false => self.network.close(stream, "the connection is refused", &mut self.agenda),
        }
    }
}
