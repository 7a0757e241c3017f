//! A scheduler's subscription to the master, kept up through redirects and broken connections.

mod reconcile;
mod refusal;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use self::reconcile::Reconciler;
use self::refusal::Recovery;
use super::demand::OfferDemand;
use super::{Connection, Incoming, Scheduler, Subscription, Transmit};
use crate::cluster::timers::earliest;
use crate::mesos::scheduler::{Acknowledge, Call, Event, Kill, Request, Subscribe, Subscribed};
use crate::mesos::{AgentId, Capability, FrameworkId, FrameworkInfo, Role, TaskId, TaskStatus};
use crate::model::{Backoff, Text, Time};

const RECONNECT: Backoff =
    Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(10) };
/// A subscription that lasted this long starts the back-off afresh.
const STEADY: Duration = Duration::from_secs(10);
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A master that has never answered is probably a wrong address. One that has is waited for.
const FIRST_CONTACT: Duration = Duration::from_secs(30);
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const MISSED_HEARTBEATS: f64 = 5.0;
const MOST_REDIRECTS: u32 = 5;
/// After this many short subscriptions in a row end in a 400, the fault is the call's.
const MOST_BAD_REQUESTS: u32 = 5;

/// Who a framework is to the master.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Profile {
    pub(crate) name: String,
    /// Empty for the agent's default.
    pub(crate) user: String,
    pub(crate) role: Role,
    /// The name in the driver's credentials, if it has any.
    pub(crate) principal: Option<String>,
    /// How long the master keeps the tasks of a scheduler that is away.
    pub(crate) failover_timeout: Duration,
}

impl Profile {
    pub(crate) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            user: String::new(),
            role: Role::default(),
            principal: None,
            failover_timeout: Duration::from_secs(600),
        }
    }

    fn into_info(self) -> FrameworkInfo {
        let capabilities = [
            Capability::PartitionAware,
            Capability::RevocableResources,
            Capability::ReservationRefinement,
        ];
        FrameworkInfo {
            name: self.name,
            user: self.user,
            role: Some(self.role.as_str().into()),
            principal: self.principal,
            failover_timeout: self.failover_timeout.as_secs_f64(),
            checkpoint: true,
            capabilities: capabilities.map(Into::into).into(),
            ..FrameworkInfo::default()
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Output {
    Subscription(Subscription),
    /// An update is to be passed to [`Session::acknowledge`] once it has been handled.
    Event(Box<Event>),
}

#[derive(Debug, PartialEq)]
pub(super) struct NotSubscribed;

#[derive(Debug)]
enum Link {
    BackingOff { until: Time },
    Subscribing { until: Time },
    Up { since: Time, heard: Time, longest_silence: Option<Duration> },
    Over(Result<(), String>),
}

#[derive(Debug)]
pub(super) struct Session {
    info: FrameworkInfo,
    /// The address that we were given, and the last one that took a subscription.
    given: String,
    leader: Option<String>,
    /// The address of the current connection.
    master: String,
    connection: Connection,
    link: Link,
    started: Time,
    retries_in_a_row: u32,
    redirects: u32,
    bad_requests: u32,
    /// A subscription that we gave up on may yet reach the master and displace its successor.
    has_stray_subscription: bool,
    /// The result to end with, and when to stop waiting for the teardown to be confirmed.
    leaving: Option<(Result<(), String>, Time)>,
    pub(super) reconciler: Reconciler,
    pub(super) demand: OfferDemand,
    pub(super) random: Pcg64Mcg,
    transmits: VecDeque<Transmit>,
    outputs: VecDeque<Output>,
}

impl Session {
    pub(super) fn new(now: Time, master: &str, profile: Profile, seed: u64) -> Self {
        let mut session = Self {
            info: profile.into_info(),
            given: master.into(),
            leader: None,
            master: master.into(),
            connection: Connection(0),
            link: Link::BackingOff { until: now },
            started: now,
            retries_in_a_row: 0,
            redirects: 0,
            bad_requests: 0,
            has_stray_subscription: false,
            leaving: None,
            reconciler: Reconciler::default(),
            demand: OfferDemand::default(),
            random: Pcg64Mcg::seed_from_u64(seed),
            transmits: VecDeque::new(),
            outputs: VecDeque::new(),
        };
        session.subscribe(now);
        session
    }

    pub(super) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Whether calls can be made.
    pub(super) fn is_subscribed(&self) -> bool {
        matches!(self.link, Link::Up { .. }) && self.leaving.is_none()
    }

    pub(super) fn is_ending(&self) -> bool {
        self.leaving.is_some() || matches!(self.link, Link::Over(_))
    }

    pub(super) fn framework(&self) -> Option<&FrameworkId> {
        self.info.id.as_ref()
    }

    pub(super) fn try_call(&mut self, call: Call) -> Result<(), NotSubscribed> {
        self.is_subscribed().then(|| self.post(call)).ok_or(NotSubscribed)
    }

    /// For a call that the next subscription makes needless, or makes us repeat.
    pub(super) fn call(&mut self, call: Call) {
        self.try_call(call).ok();
    }

    /// Suppresses or revives offers, if the master needs to be told.
    pub(super) fn set_demand(&mut self, now: Time, has_work: bool) {
        if let Some(call) = self.demand.update(now, has_work) {
            self.call(call);
        }
    }

    pub(super) fn kill(&mut self, task: &TaskId, agent: Option<&AgentId>) {
        let (task_id, agent_id) = (task.clone(), agent.cloned());
        self.call(Call::Kill(Kill { task_id, agent_id, kill_policy: None }));
    }

    /// Does nothing for an update that the master made up, which has no uuid.
    pub(super) fn acknowledge(&mut self, status: &TaskStatus) {
        if let (Some(uuid), Some(agent_id)) = (status.uuid, status.agent_id.clone()) {
            let task_id = status.task_id.clone();
            self.call(Call::Acknowledge(Acknowledge { agent_id, task_id, uuid }));
        }
    }

    /// Sends the questions that are due, so that those of one step go in one call.
    pub(super) fn reconcile(&mut self, now: Time) {
        if self.is_subscribed() {
            for call in self.reconciler.due_calls(now, &mut self.random) {
                self.post(call);
            }
        }
    }

    /// Tears the framework down, and then ends with `result`.
    pub(super) fn leave(&mut self, now: Time, result: Result<(), String>) {
        if self.is_ending() {
            return;
        }
        self.call(Call::Teardown);
        self.retries_in_a_row = 0;
        self.leaving = Some((result, now + TEARDOWN_TIMEOUT));
        match self.link {
            _ if self.info.id.is_none() => self.end(Ok(())),
            Link::BackingOff { .. } => self.subscribe(now),
            _ => {}
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.link, Link::Subscribing { .. } | Link::Up { .. })
    }

    fn link_deadline(&self) -> Option<Time> {
        match self.link {
            Link::BackingOff { until } | Link::Subscribing { until } => Some(until),
            Link::Up { heard, longest_silence, .. } => longest_silence.map(|span| heard + span),
            Link::Over(_) => None,
        }
    }

    fn request(&self, call: Call) -> Request {
        Request { framework_id: self.info.id.clone(), call }
    }

    fn post(&mut self, call: Call) {
        let request = self.request(call);
        self.transmits.push_back(Transmit::Call { connection: self.connection, request });
    }

    fn subscribe(&mut self, now: Time) {
        self.connection.0 += 1;
        self.link = Link::Subscribing { until: now + SUBSCRIBE_TIMEOUT };
        let call = Subscribe { framework_info: self.info.clone(), suppressed_roles: Vec::new() };
        self.transmits.push_back(Transmit::Subscribe {
            connection: self.connection,
            master: self.master.clone(),
            request: self.request(Call::Subscribe(call)),
        });
    }

    fn on_event(&mut self, now: Time, event: Event) {
        if let Link::Up { heard, .. } = &mut self.link {
            *heard = now;
        }
        match event {
            Event::Subscribed(subscribed) if matches!(self.link, Link::Subscribing { .. }) => {
                self.on_subscribed(now, subscribed);
            }
            Event::Error { message } => {
                let is_displaced = message.contains("failed over");
                if is_displaced && std::mem::take(&mut self.has_stray_subscription) {
                    self.retry(now, message);
                } else {
                    self.fail("ended the framework", &message);
                }
            }
            Event::Subscribed(_) | Event::Heartbeat | Event::Unknown => {}
            event if self.is_subscribed() => {
                if let Event::Update { status } = &event {
                    self.reconciler.answered(&status.task_id);
                }
                self.outputs.push_back(Output::Event(Box::new(event)));
            }
            _ => {}
        }
        self.reconcile(now);
    }

    fn on_subscribed(&mut self, now: Time, subscribed: Subscribed) {
        // A master that names no interval sends no heartbeats.
        let interval = subscribed.heartbeat_interval_seconds.filter(|seconds| *seconds > 0.0);
        let longest_silence = interval.map(|seconds| {
            Duration::from_secs_f64((seconds * MISSED_HEARTBEATS).clamp(1.0, 86_400.0))
        });
        self.link = Link::Up { since: now, heard: now, longest_silence };
        self.info.id = Some(subscribed.framework_id.clone());
        self.leader = Some(self.master.clone());
        self.redirects = 0;
        if self.leaving.is_some() {
            return self.post(Call::Teardown);
        }
        self.reconciler.begin_round(now);
        self.demand = OfferDemand::resubscribed();
        let (framework_id, master) = (subscribed.framework_id.as_str().into(), self.master.clone());
        self.outputs
            .push_back(Output::Subscription(Subscription::Subscribed { framework_id, master }));
    }

    fn on_refusal(&mut self, now: Time, status: u16, location: Option<&str>, body: &str) {
        let cause = refusal::describe(status, body);
        let is_up = matches!(self.link, Link::Up { .. });
        self.bad_requests += u32::from(status == 400);
        match refusal::recovery_for(status, location, is_up) {
            Recovery::Redirect(leader) if self.redirects < MOST_REDIRECTS => {
                self.close(now, "it no longer leads");
                self.redirects += 1;
                self.master = leader;
                self.subscribe(now);
            }
            Recovery::Redirect(_) => self.retry(now, "its redirects lead to no leader".into()),
            Recovery::Retry if self.bad_requests < MOST_BAD_REQUESTS => self.retry(now, cause),
            Recovery::Retry | Recovery::Fatal => self.fail("refused the framework", &cause),
        }
    }

    fn close(&mut self, now: Time, cause: &str) {
        if matches!(self.link, Link::Up { since, .. } if now.since(since) >= STEADY) {
            (self.retries_in_a_row, self.bad_requests) = (0, 0);
        }
        if self.is_subscribed() {
            let reason = cause.into();
            self.outputs.push_back(Output::Subscription(Subscription::Disconnected { reason }));
        }
        self.transmits.push_back(Transmit::Close { connection: self.connection });
    }

    /// While leaving, this tells a teardown that closed the stream from one that was lost: the
    /// master refuses a framework that it has removed.
    fn retry(&mut self, now: Time, cause: String) {
        if self.info.id.is_none() && now.since(self.started) >= FIRST_CONTACT {
            return self.fail("cannot be reached", &cause);
        }
        self.has_stray_subscription |= matches!(self.link, Link::Subscribing { .. });
        self.close(now, &cause);
        let leader = self.leader.as_ref().filter(|_| self.retries_in_a_row.is_multiple_of(2));
        self.master = leader.unwrap_or(&self.given).clone();
        self.link = Link::BackingOff {
            until: now + RECONNECT.wait(self.retries_in_a_row, &mut self.random),
        };
        self.retries_in_a_row = self.retries_in_a_row.saturating_add(1);
        self.redirects = 0;
    }

    fn fail(&mut self, what: &str, cause: &str) {
        self.end(Err(format!("the master at {} {what}: {}", Text(&self.master), Text(cause))));
    }

    /// The result that it was leaving with comes before `result`.
    fn end(&mut self, result: Result<(), String>) {
        if self.is_open() {
            self.transmits.push_back(Transmit::Close { connection: self.connection });
        }
        self.link = Link::Over(self.leaving.take().map_or(result, |(result, _)| result));
    }
}

/// By itself it is a scheduler with no tasks.
impl Scheduler for Session {
    fn handle(&mut self, now: Time, connection: Connection, incoming: Incoming) {
        if connection != self.connection || !self.is_open() {
            return;
        }
        match incoming {
            Incoming::Event(event) => self.on_event(now, event),
            Incoming::Refused { status, location, body } => {
                self.on_refusal(now, status, location.as_deref(), &body);
            }
            Incoming::Broken(cause) => self.retry(now, cause),
        }
    }

    fn handle_timeout(&mut self, now: Time) {
        if self.leaving.as_ref().is_some_and(|(_, until)| *until <= now) {
            self.end(Ok(()));
        }
        if self.link_deadline().is_some_and(|deadline| deadline <= now) {
            match self.link {
                Link::BackingOff { .. } => self.subscribe(now),
                Link::Subscribing { .. } => self.retry(now, "it did not answer".into()),
                Link::Up { .. } => self.retry(now, "its heartbeats stopped".into()),
                Link::Over(_) => {}
            }
        }
        self.reconcile(now);
    }

    fn poll_transmit(&mut self) -> Option<Transmit> {
        self.transmits.pop_front()
    }

    fn next_deadline(&self) -> Option<Time> {
        earliest([
            self.link_deadline(),
            self.leaving.as_ref().map(|(_, until)| *until),
            self.reconciler.next_deadline().filter(|_| self.is_subscribed()),
            self.demand.next_deadline().filter(|_| self.is_subscribed()),
        ])
    }

    fn stop(&mut self, now: Time) {
        self.leave(now, Ok(()));
    }

    fn outcome(&self) -> Option<Result<(), String>> {
        match &self.link {
            Link::Over(result) if self.transmits.is_empty() => Some(result.clone()),
            _ => None,
        }
    }
}
