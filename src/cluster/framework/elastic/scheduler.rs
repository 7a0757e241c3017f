//! The framework that hosts a guest.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::scaling::Node;
use super::{Counts, Event, Guest, Size};
use crate::cluster::framework::need::Shortfall;
use crate::cluster::framework::session::{Output, Session};
use crate::cluster::framework::{
    Connection, Incoming, Profile, Scheduler, Stamped, Subscription, Transmit,
};
use crate::cluster::timers::{Timers, earliest};
use crate::mesos::{AgentId, ExecutorId, TaskId, scheduler};
use crate::model::Time;

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) profile: Profile,
    /// The node manager's program, and then its arguments.
    pub(crate) node_manager: Vec<String>,
    /// Whether node managers and containers run on revocable cpus.
    pub(crate) revocable: bool,
    /// Offers that would take a node past this are declined whole.
    pub(crate) largest_node: Option<Size>,
}

impl Settings {
    pub(crate) fn new(node_manager: Vec<String>, revocable: bool) -> Self {
        let profile = Profile::named("slackwater-elastic");
        Self { profile, node_manager, revocable, largest_node: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A node's offers have waited too long for its heartbeat.
    Hold(ExecutorId),
    Silence(ExecutorId),
    ShutDownAgain(ExecutorId),
    KillAgain(TaskId),
    /// A host whose node manager failed may have another.
    BackedOff(AgentId),
    Explain,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Serving,
    ShuttingDown,
    /// Kept until each of its placeholders has had its own last update.
    Gone,
}

#[derive(Debug)]
pub(super) struct Manager {
    pub(super) node: Node,
    pub(super) host: String,
    pub(super) phase: Phase,
}

#[derive(Debug)]
pub(super) struct Placeholder {
    pub(super) manager: ExecutorId,
    pub(super) container: String,
    pub(super) is_running: bool,
    pub(super) is_released: bool,
}

#[derive(Debug)]
pub(crate) struct ElasticScheduler<G> {
    pub(super) guest: G,
    pub(super) settings: Settings,
    pub(super) session: Session,
    pub(super) managers: BTreeMap<ExecutorId, Manager>,
    /// The hosts that have a node manager, or with `None` are backing off after one.
    pub(super) hosts: BTreeMap<AgentId, Option<ExecutorId>>,
    pub(super) placeholders: BTreeMap<TaskId, Placeholder>,
    pub(super) managers_launched: u64,
    /// How many node managers have failed since one last came up.
    pub(super) failed_starts: u32,
    /// Why the best offer since the last placement could not start a node.
    pub(super) shortfall: Option<Shortfall>,
    has_explained: bool,
    /// The result to end with, once the node managers are down.
    pub(super) closing: Option<Result<(), String>>,
    pub(super) timers: Timers<Timer>,
    /// Only its running totals are kept up.
    pub(super) totals: Counts,
    events: VecDeque<Stamped<Event>>,
}

impl<G: Guest> ElasticScheduler<G> {
    /// Starts to subscribe to `master`, a `host:port`.
    pub(crate) fn new(now: Time, master: &str, settings: Settings, guest: G, seed: u64) -> Self {
        Self {
            guest,
            session: Session::new(now, master, settings.profile.clone(), seed),
            settings,

            managers: BTreeMap::new(),
            hosts: BTreeMap::new(),
            placeholders: BTreeMap::new(),
            managers_launched: 0,
            failed_starts: 0,
            shortfall: None,
            has_explained: false,
            closing: None,
            timers: Timers::default(),
            totals: Counts::default(),
            events: VecDeque::new(),
        }
    }

    pub(crate) fn guest(&self) -> &G {
        &self.guest
    }

    pub(crate) fn into_guest(self) -> G {
        self.guest
    }

    /// For giving the guest more work, or having it release some.
    #[cfg(test)]
    pub(crate) fn change_guest<T>(&mut self, now: Time, change: impl FnOnce(&mut G) -> T) -> T {
        let result = change(&mut self.guest);
        self.session.demand.revive_soon();
        self.advance(now);
        result
    }

    pub(crate) fn poll_event(&mut self) -> Option<Stamped<Event>> {
        self.events.pop_front()
    }

    pub(crate) fn counts(&self) -> Counts {
        let running = self.placeholders.values().filter(|it| it.is_running).count();
        Counts {
            nodes: self.managers.values().filter(|manager| manager.node.has_joined()).count(),
            queued: self.guest.waiting().count() + self.placeholders.len() - running,
            running,
            ..self.totals
        }
    }

    pub(super) fn emit(&mut self, time: Time, event: Event) {
        self.events.push_back(Stamped { event, time });
    }

    pub(super) fn has_work(&self) -> bool {
        self.closing.is_none() && self.guest.waiting().next().is_some()
    }

    /// Shuts every node manager down, and then ends with `result`.
    pub(super) fn close(&mut self, now: Time, result: Result<(), String>) {
        if self.closing.is_none() {
            self.closing = Some(result);
            self.timers.set(Timer::Stop, now + STOP_TIMEOUT);
            for id in self.managers.keys().cloned().collect::<Vec<_>>() {
                self.shut_down(now, &id);
            }
        }
    }

    fn drain_session(&mut self, now: Time) {
        while let Some(output) = self.session.poll_output() {
            match output {
                Output::Subscription(change) => self.on_subscription(now, change),
                Output::Event(event) => self.on_event(now, *event),
            }
        }
    }

    fn on_subscription(&mut self, now: Time, change: Subscription) {
        if let Subscription::Subscribed { .. } = change {
            self.resume_managers(now);
        } else {
            for manager in self.managers.values_mut() {
                // The offers are void, so the calls are not made.
                manager.node.decline_queued(Duration::ZERO);
            }
        }
        self.emit(now, Event::Subscription(change));
    }

    fn on_event(&mut self, now: Time, event: scheduler::Event) {
        use scheduler::Event::*;
        match event {
            Offers(list) => list.offers.iter().for_each(|offer| self.on_offer(now, offer)),
            Rescind { offer_id } => {
                self.managers.values_mut().for_each(|manager| manager.node.rescind(&offer_id));
                self.session.demand.revive_soon();
            }
            InverseOffers(list) => {
                list.inverse_offers.into_iter().for_each(|it| self.on_inverse_offer(now, it));
            }
            Message(message) => self.on_message(now, message),
            Update { status } => {
                let executor = ExecutorId::new(status.task_id.as_str());
                if self.placeholders.contains_key(&status.task_id) {
                    self.on_placeholder_update(now, &status);
                } else if self.managers.contains_key(&executor) {
                    self.on_manager_update(now, &executor, &status);
                } else if status.state.holds_resources() {
                    self.session.kill(&status.task_id, status.agent_id.as_ref());
                }
                self.session.acknowledge(&status);
            }
            Failure(scheduler::Failure { agent_id: Some(agent), .. }) => {
                if let Some(Some(id)) = self.hosts.get(&agent).cloned() {
                    self.ask_about_node(now, &id);
                }
            }
            _ => {}
        }
    }

    /// Does whatever the last change has made possible.
    fn advance(&mut self, now: Time) {
        while let Some(container) = self.guest.poll_released() {
            self.release(now, &container);
        }
        if let Some(result) = self.guest.outcome() {
            self.close(now, result);
        }
        if let Some(result) = self.closing.as_ref().filter(|_| self.managers.is_empty()) {
            self.session.leave(now, result.clone());
        }
        if !self.session.is_subscribed() {
            return;
        }
        self.session.reconcile(now);
        let has_work = self.has_work();
        if has_work && !self.has_explained {
            self.timers.ensure(Timer::Explain, now + EXPLAIN_AFTER);
        } else {
            self.timers.cancel(&Timer::Explain);
        }
        self.session.set_demand(now, has_work);
    }

    fn explain(&mut self, now: Time) {
        if self.session.is_subscribed() {
            self.has_explained = true;
            let reason = match self.shortfall {
                Some(by) => format!("with a node manager {by}"),
                None if self.failed_starts > 0 => {
                    "no node manager has started; the tasks' user must be able to run it".into()
                }
                None => "no node has been offered room for it".into(),
            };
            self.emit(now, Event::Unplaced { reason });
        }
    }

    fn stop_waiting(&mut self, now: Time) {
        let left = self.managers.len();
        let unseen = format!("{left} node managers were not seen to end and may still run");
        let result = self.closing.clone().unwrap_or(Ok(()));
        self.session.leave(now, if left == 0 { result } else { result.and(Err(unseen)) });
    }
}

impl<G: Guest> Scheduler for ElasticScheduler<G> {
    fn handle(&mut self, now: Time, connection: Connection, incoming: Incoming) {
        self.session.handle(now, connection, incoming);
        self.drain_session(now);
        self.advance(now);
    }

    fn handle_timeout(&mut self, now: Time) {
        self.session.handle_timeout(now);
        self.drain_session(now);
        while !self.session.is_ending()
            && let Some(timer) = self.timers.pop_due(now)
        {
            match timer {
                Timer::Hold(id) => self.hand_back_offers(&id),
                Timer::Silence(id) => self.on_silence(now, &id),
                Timer::ShutDownAgain(id) => self.shut_down(now, &id),
                Timer::KillAgain(id) => self.send_kill(now, &id),
                Timer::BackedOff(agent) => {
                    self.hosts.remove(&agent);
                    self.session.demand.revive_soon();
                }
                Timer::Explain => self.explain(now),
                Timer::Stop => self.stop_waiting(now),
            }
        }
        self.advance(now);
    }

    fn poll_transmit(&mut self) -> Option<Transmit> {
        self.session.poll_transmit()
    }

    fn next_deadline(&self) -> Option<Time> {
        earliest([
            self.session.next_deadline(),
            self.timers.next().filter(|_| !self.session.is_ending()),
        ])
    }

    fn stop(&mut self, now: Time) {
        if self.closing.is_some() {
            return self.stop_waiting(now);
        }
        let result = match self.guest.waiting().count() + self.placeholders.len() {
            0 => Ok(()),
            open => Err(format!("stopped with {open} of its containers still to run")),
        };
        self.close(now, result);
        self.advance(now);
    }

    fn outcome(&self) -> Option<Result<(), String>> {
        self.session.outcome()
    }
}
