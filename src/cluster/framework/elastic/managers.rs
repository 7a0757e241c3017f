//! Starts one node manager a host, follows it, and shuts it down.
//!
//! A node manager's first task has its executor's id and lives as long as it does. So updates and
//! reconciliation, unlike heartbeats, are reliable news of it.

use std::time::Duration;

use super::node_manager::HEARTBEAT;
use super::scaling::Node;
use super::scheduler::{Manager, Phase, Timer};
use super::{ElasticScheduler, Event, Guest, Size};
use crate::cluster::framework::demand::REFUSAL;
use crate::cluster::framework::need;
use crate::cluster::framework::offers::{accept, decline};
use crate::cluster::framework::outcome::{self, TaskOutcome};
use crate::mesos::scheduler::{Call, InverseAnswer, Message, Shutdown};
use crate::mesos::{
    CommandInfo, ExecutorId, ExecutorInfo, ExecutorType, Filters, Form, InverseOffer, Milli, Offer,
    TaskId, TaskInfo, TaskStatus,
};
use crate::model::{Backoff, Text, Time};

const EXECUTOR: Size = Size { cpus: Milli(40), mem: Milli(32_000) };
/// Every task needs some resources.
const FIRST_TASK: Size = Size { cpus: Milli(10), mem: Milli(1000) };
/// A few heartbeats. Meanwhile no other framework can have the offer.
const HOLD: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const SHUT_DOWN_AGAIN_AFTER: Duration = Duration::from_secs(5);
const RESTART: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
/// With no node up and this many failures in a row, the fault is the command's.
const MOST_FAILED_STARTS: u32 = 5;

impl<G: Guest> ElasticScheduler<G> {
    pub(super) fn on_offer(&mut self, now: Time, offer: &Offer) {
        let is_wanted =
            self.has_work() && !offer.unavailability.is_some_and(|window| window.is_open(now));
        let is_taken = is_wanted
            && match self.hosts.get(&offer.agent_id).cloned() {
                None => self.launch_manager(now, offer).is_some(),
                Some(id) => id.is_some_and(|id| self.queue_offer(now, id, offer)),
            };
        if !is_taken {
            self.session.call(decline(vec![offer.id.clone()], REFUSAL));
        }
    }

    fn queue_offer(&mut self, now: Time, id: ExecutorId, offer: &Offer) -> bool {
        let serving = self.managers.get_mut(&id).filter(|it| it.phase == Phase::Serving);
        let Some(manager) = serving else { return false };
        manager.node.queue(offer);
        self.timers.ensure(Timer::Hold(id), now + HOLD);
        true
    }

    /// With a short filter, since the guest has not seen them and may well want them.
    pub(super) fn hand_back_offers(&mut self, id: &ExecutorId) {
        let calls = self.managers.get_mut(id).map(|manager| manager.node.decline_queued(HOLD));
        calls.into_iter().flatten().for_each(|call| self.session.call(call));
    }

    /// Only where a waiting container would fit beside it, and no more of them than containers wait.
    fn launch_manager(&mut self, now: Time, offer: &Offer) -> Option<()> {
        let starting = self.managers.values().filter(|it| !it.node.has_joined()).count();
        self.guest.waiting().nth(starting)?;
        let (revocable, mut left) = (self.settings.revocable, need::usable(offer));
        self.guest.waiting().find(|size| {
            let shortfall = (*size + EXECUTOR + FIRST_TASK).need(revocable).check(&left).err();
            self.shortfall = self.shortfall.max(shortfall);
            shortfall.is_none()
        })?;
        let own = EXECUTOR.need(revocable).carve(&mut left).ok()?;
        let first = FIRST_TASK.need(revocable).carve(&mut left).ok()?;

        self.managers_launched += 1;
        let name = format!("node-manager.{}", self.managers_launched);
        let (id, task_id) = (ExecutorId::new(name.as_str()), TaskId::new(name.as_str()));
        let command = CommandInfo {
            value: self.settings.node_manager.first().cloned(),
            shell: Some(false),
            arguments: self.settings.node_manager.clone(),
            ..CommandInfo::default()
        };
        let executor = ExecutorInfo {
            framework_id: self.session.framework().cloned(),
            r#type: Some(ExecutorType::Custom),
            name: Some("node-manager".into()),
            command: Some(command),
            resources: own.to_wire(Form::Refined),
            executor_id: id.clone(),
            ..ExecutorInfo::default()
        };
        let (agent, host) = (offer.agent_id.clone(), offer.hostname.clone());
        let task = TaskInfo {
            executor: Some(executor.clone()),
            ..TaskInfo::new(task_id.clone(), agent.clone(), first.to_wire(Form::Refined))
        };
        // With no filter, since the rest is what the node will grow by.
        self.session.call(accept(vec![offer.id.clone()], vec![task], Duration::ZERO));
        self.session.reconciler.track(now, task_id, agent.clone());
        self.timers.set(Timer::Silence(id.clone()), now + LONGEST_SILENCE);
        self.hosts.insert(agent.clone(), Some(id.clone()));
        self.emit(now, Event::NodeLaunched { node: name, host: host.clone() });
        let node = Node::new(agent, executor, revocable);
        self.managers.insert(id, Manager { node, host, phase: Phase::Serving });
        Some(())
    }

    pub(super) fn on_message(&mut self, now: Time, message: Message) {
        let Message { agent_id, executor_id: id, data } = message;
        if data.0 != HEARTBEAT {
            return;
        }
        let ours = self.managers.get_mut(&id).filter(|it| it.node.agent == agent_id);
        let Some(manager) = ours.filter(|manager| manager.phase != Phase::Gone) else {
            // It is back from being lost, or a late placeholder started it anew.
            return self.session.call(Call::Shutdown(Shutdown { executor_id: id, agent_id }));
        };
        if manager.phase == Phase::ShuttingDown {
            return;
        }
        if !manager.node.has_joined() {
            manager.node.join(&mut self.guest);
            let event = Event::NodeJoined { node: id.as_str().into(), host: manager.host.clone() };
            self.emit(now, event);
            self.failed_starts = 0;
            self.session.demand.revive_soon();
        }
        self.timers.set(Timer::Silence(id.clone()), now + LONGEST_SILENCE);
        self.timers.cancel(&Timer::Hold(id.clone()));
        self.run_round(now, &id);
    }

    /// Heartbeats are best effort, so their absence never costs a running container.
    pub(super) fn on_silence(&mut self, now: Time, id: &ExecutorId) {
        let Some(manager) = self.managers.get(id) else { return };
        if self.session.is_subscribed() && manager.node.is_idle() {
            self.shut_down(now, id);
        } else {
            self.timers.set(Timer::Silence(id.clone()), now + LONGEST_SILENCE);
            self.ask_about_node(now, id);
        }
    }

    /// No heartbeat came in, and no shutdown went out, while the master was away.
    pub(super) fn resume_managers(&mut self, now: Time) {
        for (id, manager) in &self.managers {
            match manager.phase {
                Phase::Serving => {
                    self.timers.set(Timer::Silence(id.clone()), now + LONGEST_SILENCE)
                }
                Phase::ShuttingDown => self.timers.set(Timer::ShutDownAgain(id.clone()), now),
                Phase::Gone => {}
            }
        }
    }

    /// A node is given up once it is idle. It gets no more work after its maintenance begins.
    pub(super) fn on_inverse_offer(&mut self, now: Time, inverse: InverseOffer) {
        let id = inverse.agent_id.and_then(|agent| self.hosts.get(&agent)?.clone());
        let manager = id.as_ref().and_then(|id| self.managers.get(id));
        let filters = Some(Filters::refusing(REFUSAL));
        let answer = InverseAnswer { inverse_offer_ids: vec![inverse.id], filters };
        if manager.is_some_and(|manager| !manager.node.is_idle()) {
            return self.session.call(Call::DeclineInverseOffers(answer));
        }
        self.session.call(Call::AcceptInverseOffers(answer));
        if let Some(id) = id.filter(|_| inverse.unavailability.is_open(now)) {
            self.shut_down(now, &id);
        }
    }

    pub(super) fn shut_down(&mut self, now: Time, id: &ExecutorId) {
        self.hand_back_offers(id);
        if let Some(manager) = self.managers.get_mut(id).filter(|it| it.phase != Phase::Gone) {
            manager.phase = Phase::ShuttingDown;
            let (executor_id, agent_id) = (id.clone(), manager.node.agent.clone());
            self.session.call(Call::Shutdown(Shutdown { executor_id, agent_id }));
            self.timers.set(Timer::ShutDownAgain(id.clone()), now + SHUT_DOWN_AGAIN_AFTER);
        }
    }

    pub(super) fn ask_about_node(&mut self, now: Time, id: &ExecutorId) {
        self.session.reconciler.ask(now, &TaskId::new(id.as_str()));
        for (task, _) in self.placeholders.iter().filter(|(_, it)| it.manager == *id) {
            self.session.reconciler.ask(now, task);
        }
    }

    pub(super) fn on_manager_update(&mut self, now: Time, id: &ExecutorId, status: &TaskStatus) {
        let Some(manager) = self.managers.get_mut(id) else { return };
        if status.state.holds_resources() || manager.phase == Phase::Gone {
            return;
        }
        let was_told = std::mem::replace(&mut manager.phase, Phase::Gone) == Phase::ShuttingDown;
        let reason = if was_told { "it was shut down".into() } else { outcome::reason(status) };
        let is_at_fault = was_told
            || matches!(TaskOutcome::of(status), TaskOutcome::Failed | TaskOutcome::Invalid);
        self.failed_starts += u32::from(is_at_fault && !manager.node.has_joined());
        let (agent, host) = (manager.node.agent.clone(), manager.host.clone());
        let rest = RESTART.wait(self.failed_starts, &mut self.session.random);
        self.hosts.insert(agent.clone(), None);
        self.timers.set(Timer::BackedOff(agent), now + rest);
        self.session.reconciler.forget(&status.task_id);
        self.hand_back_offers(id);
        let is_hopeless = self.failed_starts >= MOST_FAILED_STARTS
            && !self.managers.values().any(|manager| manager.node.has_joined());
        if is_hopeless {
            let cause = format!("no node manager starts; on {}: {}", Text(&host), Text(&reason));
            self.close(now, Err(cause));
        }
        self.emit(now, Event::NodeLeft { node: id.as_str().into(), host, reason });
        // Their own updates say how they ended, so they get time to come before we ask.
        self.timers.set(Timer::Silence(id.clone()), now + LONGEST_SILENCE);
        self.drop_if_gone(id);
    }

    pub(super) fn drop_if_gone(&mut self, id: &ExecutorId) {
        if self.managers.get(id).is_some_and(|manager| manager.phase == Phase::Gone)
            && self.placeholders.values().all(|placeholder| placeholder.manager != *id)
            && let Some(manager) = self.managers.remove(id)
            && manager.node.has_joined()
        {
            self.guest.remove_node(id.as_str());
        }
    }
}
