//! The master: it offers agents' resources to frameworks, and keeps track of what they run.

mod accept;
mod accounting;
mod agent;
mod agents;
#[cfg(test)]
mod audit;
mod calls;
mod framework;
mod held;
mod holdings;
mod invariant;
mod maintenance;
mod offers;
mod operate;
mod operations;
mod outbox;
mod registration;
mod registry;
mod roles;
mod subscription;
mod tasks;
mod validate;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use serde_json::json;
use tracing::error;

use self::accounting::Accounting;
use self::agent::Agent;
use self::framework::Framework;
use self::invariant::Violation;
use self::outbox::Outbox;
pub(crate) use self::outbox::Output;
pub(crate) use self::registry::{FORMAT, Registry};
use self::roles::Roles;
pub(crate) use self::view::TaskPage;
use super::access::Access;
use super::allocator::{self, Allocator};
use super::link::{Numbered, Register, ToAgent, ToMaster};
use super::timers::{Timers, earliest};
use super::{Rejection, StreamId};
use crate::mesos::operator::MasterCall;
use crate::mesos::scheduler::{Call, Event, Subscribe};
use crate::mesos::{AgentId, FrameworkId, KillPolicy, OfferId, Role, TaskState, Uuid};
use crate::model::Time;

pub(crate) struct Settings {
    pub(crate) address: SocketAddr,
    /// The time between heartbeats on each stream.
    pub(crate) heartbeat: Duration,
    /// How long an offer may go unanswered before it is rescinded.
    pub(crate) offer_timeout: Option<Duration>,
    /// How long an agent may be silent, or away after a restart of ours, before it is unreachable.
    pub(crate) agent_timeout: Duration,
    /// The only roles that may be used, besides `*`.
    pub(crate) roles: Option<BTreeSet<Role>>,
    /// Its seed also makes the master's ids, so it must differ from start to start.
    pub(crate) allocator: allocator::Settings,
}

impl Settings {
    /// With Mesos's defaults.
    pub(crate) fn new(address: SocketAddr, seed: u64) -> Self {
        Self {
            address,
            heartbeat: Duration::from_secs(15),
            offer_timeout: None,
            agent_timeout: Duration::from_secs(75),
            roles: None,
            allocator: allocator::Settings { seed, ..allocator::Settings::default() },
        }
    }
}

#[derive(Debug)]
pub(crate) enum Input {
    /// A scheduler opens a stream.
    Subscribe {
        stream: StreamId,
        access: Access,
        subscribe: Box<Subscribe>,
    },
    /// Any other call of a scheduler, with the stream id that it gave.
    Call {
        framework: FrameworkId,
        stream: Option<StreamId>,
        access: Access,
        call: Box<Call>,
    },
    /// An operator opens a stream of events.
    Watch {
        stream: StreamId,
        access: Access,
    },
    /// An operator's call that changes something.
    Operate {
        access: Access,
        call: MasterCall,
    },
    /// An agent opens a session.
    Register {
        stream: StreamId,
        access: Access,
        register: Box<Register>,
    },
    FromAgent {
        stream: StreamId,
        message: Numbered<ToMaster>,
    },
    /// The other end has closed a stream, or has stopped reading it.
    Closed(StreamId),
}

/// Who is at the other end of a stream.
#[derive(Clone, Debug)]
enum Peer {
    Scheduler(FrameworkId),
    Agent(AgentId),
    Watcher,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Heartbeat(StreamId),
    OfferTimeout(OfferId),
    Failover(FrameworkId),
    AgentTimeout(AgentId),
    OperationRetry(FrameworkId, Uuid),
}

#[derive(Debug, Default)]
struct Counts {
    frameworks: u64,
    agents: u64,
    offers: u64,
    broken_invariants: u64,
    tasks_ended: BTreeMap<TaskState, u64>,
    /// By `state/source/reason`.
    endings: BTreeMap<String, u64>,
}

pub(crate) struct Master {
    id: String,
    settings: Settings,
    started: Time,
    /// The time of the input or deadline that is being handled.
    now: Time,
    accounting: Accounting,
    registry: Registry,
    frameworks: BTreeMap<FrameworkId, Framework>,
    completed_frameworks: VecDeque<Framework>,
    agents: BTreeMap<AgentId, Agent>,
    /// Those in the registry that have not come back since this master started.
    awaited: BTreeSet<AgentId>,
    /// Whose each offer and inverse offer is.
    offers: BTreeMap<OfferId, FrameworkId>,
    /// Kills, by launch, to be sent again if the agent's session breaks.
    kills: BTreeMap<Uuid, Option<KillPolicy>>,
    /// Launches whose end was told while their agent was away. Their older updates go no further.
    recalled: BTreeSet<Uuid>,
    peers: BTreeMap<StreamId, Peer>,
    timers: Timers<Timer>,
    random: Pcg64Mcg,
    counts: Counts,
}

impl Master {
    pub(crate) fn new(settings: Settings, registry: Registry, now: Time) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(settings.allocator.seed);
        let mut allocator = Allocator::new(settings.allocator.clone());
        registry.quotas.iter().for_each(|(role, it)| allocator.set_quota(role, it.quota()));
        registry.weights.iter().for_each(|(role, weight)| allocator.set_weight(role, *weight));
        let present = registry.agents.values().filter(|agent| agent.absent_since.is_none());
        let awaited: BTreeSet<_> = present.map(|agent| agent.id.clone()).collect();
        let roles = Roles::new(settings.roles.clone());
        let mut master = Self {
            id: Uuid::random(&mut random).to_string(),
            settings,
            started: now,
            now,
            accounting: Accounting { roles, allocator, out: Outbox::default() },
            registry,
            frameworks: BTreeMap::new(),
            completed_frameworks: VecDeque::new(),
            agents: BTreeMap::new(),
            awaited,
            offers: BTreeMap::new(),
            kills: BTreeMap::new(),
            recalled: BTreeSet::new(),
            peers: BTreeMap::new(),
            timers: Timers::default(),
            random,
            counts: Counts::default(),
        };
        master.excuse_silence(now);
        master
    }

    pub(crate) fn handle(&mut self, now: Time, input: Input) -> Result<(), Rejection> {
        self.now = now;
        let result = match input {
            Input::Subscribe { stream, access, subscribe } => {
                self.subscribe(stream, access, *subscribe)
            }
            Input::Call { framework, stream, access, call } => {
                self.call(&framework, stream, &access, *call)
            }
            Input::Watch { stream, access } => self.watch(stream, &access),
            Input::Operate { access, call } => self.operate(&access, call),
            Input::Register { stream, access, register } => {
                self.register(stream, &access, *register)
            }
            Input::FromAgent { stream, message } => self.on_agent_message(stream, message),
            Input::Closed(stream) => self.close(stream).map_err(Into::into),
        };
        if let Err(Rejection::Internal(fault)) = &result {
            self.log_violation(fault);
        }
        result
    }

    pub(crate) fn handle_timeout(&mut self, now: Time) {
        self.now = now;
        while let Some(timer) = self.timers.pop_due(now) {
            let result = match timer {
                Timer::Heartbeat(stream) => {
                    self.send_heartbeat(stream);
                    Ok(())
                }
                Timer::OfferTimeout(id) => self.rescind([id]),
                Timer::Failover(id) => {
                    self.remove_framework(&id, "it did not come back within its failover timeout")
                }
                Timer::AgentTimeout(id) => self.give_up_on(&id, false),
                Timer::OperationRetry(framework, uuid) => {
                    self.send_operation_status(&framework, uuid);
                    Ok(())
                }
            };
            if let Err(violation) = result {
                self.log_violation(&violation);
            }
        }
        if self.next_allocation().is_some_and(|due| due <= now)
            && let Err(violation) = self.allocate()
        {
            self.log_violation(&violation);
        }
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.accounting.out.queue.pop_front()
    }

    pub(crate) fn outputs_waiting(&self) -> usize {
        self.accounting.out.queue.len()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        earliest([self.timers.next(), self.next_allocation()])
    }

    /// After a time in which the master could hear nobody, everybody's time to speak starts again.
    pub(crate) fn excuse_silence(&mut self, now: Time) {
        for id in self.agents.keys().chain(&self.awaited) {
            self.timers.set(Timer::AgentTimeout(id.clone()), now + self.settings.agent_timeout);
        }
        for (id, framework) in &self.frameworks {
            if self.timers.cancel(&Timer::Failover(id.clone())) {
                self.timers.set(Timer::Failover(id.clone()), now + framework.failover_timeout());
            }
        }
    }

    fn log_violation(&mut self, fault: &impl std::fmt::Display) {
        self.counts.broken_invariants += 1;
        error!("the master refused a change to its own books, which is a bug: {fault}");
    }

    /// A listed framework, with what its record changes.
    fn framework(
        &mut self,
        id: &FrameworkId,
    ) -> Result<(&mut Framework, &mut Accounting), Violation> {
        let framework =
            self.frameworks.get_mut(id).ok_or_else(|| Violation::UnknownFramework(id.clone()))?;
        Ok((framework, &mut self.accounting))
    }

    fn send_to_framework(&mut self, framework: &FrameworkId, event: Event) {
        if let Some(framework) = self.frameworks.get_mut(framework) {
            framework.send(event, &mut self.accounting.out);
        }
    }

    /// Sends a stream its heartbeat, and sets the time of the next.
    fn send_heartbeat(&mut self, stream: StreamId) {
        let mut interval = self.settings.heartbeat;
        match self.peers.get(&stream).cloned() {
            Some(Peer::Scheduler(id)) => self.send_to_framework(&id, Event::Heartbeat),
            Some(Peer::Agent(id)) => {
                interval = interval.min(self.settings.agent_timeout / 5);
                self.send_to_agent(&id, ToAgent::Ping);
            }
            Some(Peer::Watcher) => {
                let event = Arc::new(json!({"type": "HEARTBEAT"}));
                self.accounting.out.push(Output::Operator(stream, event));
            }
            None => return,
        }
        self.timers
            .set(Timer::Heartbeat(stream), self.now + interval.max(Duration::from_millis(1)));
    }

    fn forget_stream(&mut self, stream: StreamId) -> Option<Peer> {
        self.timers.cancel(&Timer::Heartbeat(stream));
        self.accounting.out.watchers.remove(&stream);
        self.peers.remove(&stream)
    }

    fn close(&mut self, stream: StreamId) -> Result<(), Violation> {
        match self.forget_stream(stream) {
            Some(Peer::Scheduler(id)) => self.disconnect_framework(&id),
            Some(Peer::Agent(id)) => self.disconnect_agent(&id),
            Some(Peer::Watcher) | None => Ok(()),
        }
    }
}
