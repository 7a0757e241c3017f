//! Scripted events, and a driver that feeds them to a scheduler in virtual time.

use std::time::Duration;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::{Connection, Incoming, Scheduler, Transmit};
use crate::mesos::scheduler::{Call, Event, InverseOffers, Offers, Operation, Step, Subscribed};
use crate::mesos::{
    AgentId, Form, FrameworkId, InverseOffer, Offer, OfferId, Reason, Resources, Source, TaskId,
    TaskInfo, TaskState, TaskStatus, Unavailability, Uuid, json,
};
use crate::model::Time;

pub(super) fn at(seconds: f64) -> Time {
    Time::from_secs(seconds)
}

/// The text syntax, with `slack` for revocable cpus.
pub(super) fn resources(text: &str) -> Resources {
    text.parse::<Resources>().unwrap().map(|key| {
        if &*key.name == "slack" {
            (key.name, key.revocable) = ("cpus".into(), true);
        }
    })
}

pub(super) fn offer(id: &str, agent: &str, text: &str) -> Offer {
    Offer {
        id: OfferId::new(id),
        framework_id: FrameworkId::new("F"),
        agent_id: AgentId::new(agent),
        hostname: format!("host-{agent}"),
        resources: resources(text).to_wire(Form::Legacy),
        ..Offer::default()
    }
}

pub(super) fn down_from(seconds: f64) -> Unavailability {
    Unavailability { start: at(seconds).into(), duration: None }
}

pub(super) fn inverse_offer(agent: &str, unavailability: Unavailability) -> Event {
    let inverse = InverseOffer {
        id: OfferId::new("inverse"),
        framework_id: FrameworkId::new("F"),
        agent_id: Some(AgentId::new(agent)),
        url: None,
        unavailability,
    };
    Event::InverseOffers(InverseOffers { inverse_offers: vec![inverse] })
}

pub(super) fn subscribed(heartbeat_interval_seconds: Option<f64>) -> Event {
    let framework_id = FrameworkId::new("F");
    Event::Subscribed(Subscribed { framework_id, heartbeat_interval_seconds, master_info: None })
}

/// As an agent sends it, to be acknowledged.
pub(super) fn status(task: &str, state: TaskState) -> TaskStatus {
    TaskStatus {
        agent_id: Some(AgentId::new("a")),
        uuid: Some(Uuid::random(&mut Pcg64Mcg::seed_from_u64(state as u64))),
        ..TaskStatus::new(TaskId::new(task), state, Source::Executor, at(0.0))
    }
}

pub(super) fn reconciled(task: &str, state: TaskState) -> TaskStatus {
    let status = TaskStatus { uuid: None, source: Some(Source::Master), ..status(task, state) };
    status.because(Reason::Reconciliation, "reconciled")
}

pub(super) fn preempted(task: &str) -> TaskStatus {
    status(task, TaskState::Gone).because(Reason::ContainerPreempted, "web stalls")
}

pub(super) fn launched(call: &Call) -> &[TaskInfo] {
    let Call::Accept(accept) = call else { return &[] };
    match &accept.operations[..] {
        [Step { operation: Operation::Launch(launch), .. }] => &launch.task_infos,
        other => panic!("not one launch: {other:?}"),
    }
}

/// A call in a few words.
pub(super) fn brief(call: &Call) -> String {
    fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
        items.into_iter().map(|item| format!(" {}", item.to_string())).collect()
    }
    match call {
        Call::Accept(accept) => {
            let tasks = launched(call).iter().map(|task| &task.task_id);
            format!("accept{}:{}", list(&accept.offer_ids), list(tasks))
        }
        Call::Decline(decline) => format!("decline{}", list(&decline.offer_ids)),
        Call::Kill(kill) => format!("kill {}", kill.task_id),
        Call::Shutdown(shutdown) => format!("shutdown {}", shutdown.executor_id),
        Call::Acknowledge(acknowledge) => format!("ack {}", acknowledge.task_id),
        Call::Reconcile(it) => format!("reconcile{}", list(it.tasks.iter().map(|it| &it.task_id))),
        other => json::type_of(other).to_lowercase(),
    }
}

pub(super) struct Rig<S> {
    pub(super) scheduler: S,
    pub(super) now: Time,
    connection: Connection,
    /// The address of each subscription.
    pub(super) masters: Vec<String>,
    pub(super) calls: Vec<Call>,
    /// Every task that was ever launched.
    pub(super) tasks: Vec<TaskInfo>,
}

impl<S: Scheduler> Rig<S> {
    pub(super) fn new(scheduler: S) -> Self {
        let mut rig = Self {
            scheduler,
            now: at(0.0),
            connection: Connection(0),
            masters: Vec::new(),
            calls: Vec::new(),
            tasks: Vec::new(),
        };
        rig.collect();
        rig
    }

    pub(super) fn collect(&mut self) {
        while let Some(transmit) = self.scheduler.poll_transmit() {
            match transmit {
                Transmit::Subscribe { connection, master, .. } => {
                    assert!(connection > self.connection);
                    self.connection = connection;
                    self.masters.push(master);
                }
                Transmit::Call { connection, request } => {
                    assert_eq!(connection, self.connection);
                    self.tasks.extend_from_slice(launched(&request.call));
                    self.calls.push(request.call);
                }
                Transmit::Close { connection } => assert_eq!(connection, self.connection),
            }
        }
    }

    pub(super) fn incoming(&mut self, incoming: Incoming) {
        self.scheduler.handle(self.now, self.connection, incoming);
        self.collect();
    }

    pub(super) fn event(&mut self, event: Event) {
        self.incoming(Incoming::Event(event));
    }

    pub(super) fn offers(&mut self, offers: impl Into<Vec<Offer>>) {
        self.event(Event::Offers(Offers { offers: offers.into() }));
    }

    pub(super) fn offer(&mut self, id: &str, agent: &str, text: &str) {
        self.offers([offer(id, agent, text)]);
    }

    pub(super) fn update(&mut self, status: TaskStatus) {
        self.event(Event::Update { status });
    }

    pub(super) fn wait(&mut self, seconds: f64) {
        let until = self.now + Duration::from_secs_f64(seconds);
        while let Some(deadline) = self.scheduler.next_deadline().filter(|at| *at <= until) {
            self.now = self.now.max(deadline);
            self.scheduler.handle_timeout(self.now);
            self.collect();
            assert!(self.scheduler.next_deadline().is_none_or(|next| next > self.now), "it spins");
        }
        self.now = until;
    }

    /// Breaks the connection, and answers the next subscription.
    pub(super) fn reconnect(&mut self) {
        self.incoming(Incoming::Broken("reset".into()));
        self.answer_next_subscription();
    }

    pub(super) fn answer_next_subscription(&mut self) {
        let before = self.masters.len();
        while self.masters.len() == before && self.scheduler.outcome().is_none() {
            self.wait(0.1);
        }
        self.event(subscribed(None));
    }

    pub(super) fn stop(&mut self) {
        self.scheduler.stop(self.now);
        self.collect();
    }

    /// The calls since the last look that start with one of `words`.
    pub(super) fn sent(&mut self, words: &str) -> Vec<String> {
        let all = self.calls.drain(..).map(|call| brief(&call));
        all.filter(|call| words.split(' ').any(|word| call.split(' ').next() == Some(word)))
            .collect()
    }
}
