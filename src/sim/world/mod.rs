//! The cluster in virtual time: the driver of the master, the agents and the job scheduler.

mod agents;
mod master;
mod network;
mod process;
mod scheduler;

use std::collections::BTreeMap;

use self::process::{Host, Link, MASTER_ADDRESS, SchedulerProcess, Server};
use super::event::{Event, Process};
use super::node::Node;
use super::queue::{EventQueue, Timer};
use super::rng::{Rng, Stream};
use super::tasks::Tasks;
use super::{Observer, Scores};
use crate::cluster::StreamId;
use crate::cluster::agent::container::Report;
use crate::cluster::framework::jobs::{JobScheduler, Settings};
use crate::cluster::master::Master;
use crate::config::scenario::Scenario;
use crate::model::{Cpus, Sample, Time};
use crate::scoring::AlarmScorer;
use crate::trace::ConfigText;

/// How long a crashed process stays down, in seconds.
const DOWNTIME: (f64, f64) = (1.0, 10.0);

pub(super) struct World<'a, 'w> {
    scenario: &'a Scenario,
    config: &'a ConfigText,
    observer: Option<Observer<'w>>,
    /// One for each node, or none.
    scorers: &'a mut [AlarmScorer],
    queue: EventQueue<Event>,
    links: BTreeMap<StreamId, Link>,
    network_rng: Rng,
    tasks: Tasks<'a>,
    master: Server<Master>,
    scheduler: SchedulerProcess,
    hosts: Vec<Host>,
    /// What each node must lend for all batch tasks to run.
    batch_cpus: Cpus,
    lost_messages: u32,
    // Buffers.
    reports: Vec<Report>,
    sample: Sample,
}

impl<'a, 'w> World<'a, 'w> {
    pub(super) fn new(
        scenario: &'a Scenario,
        config: &'a ConfigText,
        seed: u64,
        observer: Option<Observer<'w>>,
        scorers: &'a mut [AlarmScorer],
    ) -> Self {
        let host = |index: usize| Host {
            node: Node::new(scenario, seed, index),
            agent: Server::new(scenario, seed, index as u64 + 1),
            link: None,
        };
        let jobs_seed = Rng::new(seed, Stream::Scheduler, 0).bits();
        let master = MASTER_ADDRESS.to_string();
        let jobs = JobScheduler::new(Time::default(), &master, Settings::default(), jobs_seed);
        let batch = scenario.workloads.iter().filter(|it| it.batch().is_some());
        let batch_cpus: f64 = batch.map(|it| it.behaviour.count.0 * it.behaviour.cpus.0).sum();
        Self {
            scenario,
            config,
            observer,
            scorers,
            queue: EventQueue::new(),
            links: BTreeMap::new(),
            network_rng: Rng::new(seed, Stream::Network, 0),
            tasks: Tasks::new(scenario, seed),
            master: Server::new(scenario, seed, 0),
            scheduler: SchedulerProcess { jobs, link: None, timer: Timer::default() },
            hosts: (0..scenario.run.nodes.0 as usize).map(host).collect(),
            // An agent rounds what it lends down to a tenth.
            batch_cpus: Cpus(batch_cpus + 0.099),
            lost_messages: 0,
            reports: Vec::new(),
            sample: Sample::default(),
        }
    }

    pub(super) fn run(mut self) -> anyhow::Result<Scores> {
        self.start(Process::Master)?;
        for node in 0..self.hosts.len() {
            self.start(Process::Agent(node))?;
            self.queue.schedule(self.hosts[node].node.next_deadline(), Event::RunNode(node));
        }
        for (job, it) in self.tasks.jobs.iter().enumerate() {
            self.queue.schedule(Time::from_secs(it.start), Event::Submit { job });
        }
        self.serve_scheduler()?;
        let end = self.scenario.run.duration.0;
        while let Some(event) = self.queue.next_until(Time::from_secs(end)) {
            self.handle(event)?;
        }
        let crashes = self.master.life + self.hosts.iter().map(|it| it.agent.life).sum::<u32>();
        let of_nodes = self.hosts.into_iter().map(|it| it.node.finish(&mut self.tasks)).sum();
        let mut scores = Scores { crashes, lost_messages: self.lost_messages, ..of_nodes };
        self.tasks.judge(end, &mut scores);
        Ok(scores)
    }

    fn handle(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Start(process) => self.start(process)?,
            Event::Crash(process) => self.crash(process),
            Event::Submit { job } => self.submit(job)?,
            Event::RunNode(node) => self.run_node(node)?,
            Event::WakeMaster => self.wake_master(),
            Event::WakeAgent(node) => self.wake_agent(node)?,
            Event::WakeScheduler => self.wake_scheduler()?,
            Event::AtMaster { life, stream, input } if life == self.master.life => {
                self.tell_master(stream, *input)?;
            }
            Event::AtAgent { node, life, input } if life == self.hosts[node].agent.life => {
                self.tell_agent(node, *input)?;
            }
            Event::AtMaster { .. } | Event::AtAgent { .. } => {}
            Event::AtScheduler(connection, incoming) => {
                self.tell_scheduler(connection, *incoming)?
            }
        }
        Ok(())
    }

    fn rng_of(&mut self, process: Process) -> &mut Rng {
        match process {
            Process::Master => &mut self.master.rng,
            Process::Agent(node) => &mut self.hosts[node].agent.rng,
        }
    }

    fn start(&mut self, process: Process) -> anyhow::Result<()> {
        if let Some(mean) = self.scenario.faults.crash_every {
            let lifetime = self.rng_of(process).wait(mean.0);
            self.queue.schedule(self.queue.after(lifetime), Event::Crash(process));
        }
        let seed = self.rng_of(process).bits();
        match process {
            Process::Master => self.start_master(seed),
            Process::Agent(node) => self.start_agent(node, seed),
        }
    }

    fn crash(&mut self, process: Process) {
        match process {
            Process::Master => self.crash_master(),
            Process::Agent(node) => self.crash_agent(node),
        }
        let downtime = self.rng_of(process).uniform(DOWNTIME.0, DOWNTIME.1);
        self.queue.schedule(self.queue.after(downtime), Event::Start(process));
    }
}
