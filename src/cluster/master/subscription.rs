//! A framework's coming, changing and going.

use std::collections::BTreeSet;

use serde_json::json;
use tracing::info;

use super::framework::{AclAction, Connection};
use super::registry::{MOST_FRAMEWORKS, Owner};
use super::tasks::Cause;
use super::{Framework, Master, Output, Peer, Timer, Violation, validate};
use crate::cluster::access::{Access, Permission};
use crate::cluster::allocator::FrameworkOptions;
use crate::cluster::link::ToAgent;
use crate::cluster::{Rejection, StreamId};
use crate::mesos::scheduler::{Event, Subscribe, Subscribed};
use crate::mesos::{AgentId, FrameworkId, FrameworkInfo, Reason, TaskState};
use crate::model::Text;

const COMPLETED_FRAMEWORKS: usize = 50;

impl Master {
    pub(super) fn subscribe(
        &mut self,
        stream: StreamId,
        access: Access,
        subscribe: Subscribe,
    ) -> Result<(), Rejection> {
        access.check(Permission::Schedule)?;
        let Subscribe { framework_info: mut info, suppressed_roles } = subscribe;
        sign(&mut info, &access)?;
        // Clients send an empty id for none.
        info.id.take_if(|id| id.as_str().is_empty());
        let is_new = info.id.as_ref().is_none_or(|id| !self.frameworks.contains_key(id));
        if is_new && self.frameworks.len() >= MOST_FRAMEWORKS {
            return Err(Rejection::Unavailable(format!(
                "the master has its limit of {MOST_FRAMEWORKS} frameworks"
            )));
        }
        let options = match self.vet(&info, &suppressed_roles, &access) {
            Ok(options) => options,
            // As in Mesos, the stream opens and then says what is wrong.
            Err(refusal) => {
                let error = Event::Error { message: refusal.to_string() };
                self.accounting.out.push(Output::Scheduler(stream, Box::new(error)));
                self.accounting.out.push(Output::Close(stream));
                return Ok(());
            }
        };
        let id = info.id.get_or_insert_with(|| self.new_framework_id()).clone();
        info!("framework {id} ({}) has subscribed", Text(&info.name));
        if !self.registry.owners.contains_key(&id) {
            self.note_owner(&id, info.principal.clone(), false);
        }
        let connection = Connection { stream, access };
        if is_new {
            let framework =
                Framework::subscribed(info, options, connection, self.now, &mut self.accounting)?;
            self.frameworks.insert(id.clone(), framework);
        } else {
            self.reconnect(&id, info, options, connection)?;
        }
        self.announce_framework(if is_new { "FRAMEWORK_ADDED" } else { "FRAMEWORK_UPDATED" }, &id);
        let subscribed = Subscribed {
            framework_id: id.clone(),
            heartbeat_interval_seconds: Some(self.settings.heartbeat.as_secs_f64()),
            master_info: Some(self.info()),
        };
        self.send_to_framework(&id, Event::Subscribed(subscribed));
        self.peers.insert(stream, Peer::Scheduler(id.clone()));
        self.send_heartbeat(stream);
        Ok(self.update_agents_of(&id)?)
    }

    pub(super) fn update_framework(
        &mut self,
        id: &FrameworkId,
        access: &Access,
        update: Subscribe,
    ) -> Result<(), Rejection> {
        let Subscribe { framework_info: mut info, suppressed_roles } = update;
        sign(&mut info, access)?;
        if let Err(Violation::FixedField(field)) = self.framework(id)?.0.check_update(&info) {
            return Err(Rejection::Invalid(format!("'framework_info.{field}' cannot be changed")));
        }
        let options = self.vet(&info, &suppressed_roles, access)?;
        let offers = self.framework(id)?.0.offers.iter().filter(|(_, offer)| {
            !options.roles.contains(&offer.role)
                || (offer.resources.has_revocable() && !options.takes_revocable)
        });
        let unwanted: Vec<_> = offers.map(|(id, _)| id.clone()).collect();
        self.rescind(unwanted)?;
        let (framework, accounting) = self.framework(id)?;
        framework.update(info, options, accounting)?;
        self.announce_framework("FRAMEWORK_UPDATED", id);
        Ok(self.update_agents_of(id)?)
    }

    fn vet(
        &self,
        info: &FrameworkInfo,
        suppressed: &[String],
        access: &Access,
    ) -> Result<FrameworkOptions, Rejection> {
        let options = validate::framework(info, suppressed).map_err(Rejection::Invalid)?;
        for role in &options.roles {
            self.check_role(role)?;
            AclAction::Subscribe(role).check(access)?;
        }
        let Some(id) = &info.id else { return Ok(options) };
        let listed = self.frameworks.get(id).map(|framework| &framework.info.principal);
        let principal = listed.or(self.registry.owners.get(id).map(|owner| &owner.principal));
        if self.registry.is_removed(id) {
            Err(Rejection::Invalid("Framework has been removed".into()))
        } else if principal.is_some_and(|principal| *principal != info.principal) {
            Err(Rejection::Forbidden("Changing framework's principal is not allowed".into()))
        } else {
            Ok(options)
        }
    }

    fn new_framework_id(&mut self) -> FrameworkId {
        loop {
            let id = FrameworkId::new(format!("{}-{:04}", self.id, self.counts.frameworks));
            self.counts.frameworks += 1;
            // A framework may choose its own id, and so take one that was still to come.
            if !self.registry.owners.contains_key(&id) && !self.frameworks.contains_key(&id) {
                return id;
            }
        }
    }

    fn note_owner(&mut self, id: &FrameworkId, principal: Option<String>, is_removed: bool) {
        let owner = Owner { id: id.clone(), principal, is_removed, changed: self.now };
        let is_listed = |id: &FrameworkId| self.frameworks.contains_key(id);
        self.registry.put_owner(owner, is_listed, &mut self.accounting.out);
    }

    fn reconnect(
        &mut self,
        id: &FrameworkId,
        mut info: FrameworkInfo,
        options: FrameworkOptions,
        connection: Connection,
    ) -> Result<(), Violation> {
        self.send_to_framework(id, Event::Error { message: "Framework failed over".into() });
        self.cut_off(id)?;
        self.timers.cancel(&Timer::Failover(id.clone()));
        let now = self.now;
        let (framework, accounting) = self.framework(id)?;
        (info.user, info.checkpoint) = (framework.info.user.clone(), framework.info.checkpoint);
        framework.update(info, options, accounting)?;
        framework.connect(connection, now, &mut accounting.out)?;
        framework.set_active(true, accounting);
        Ok(())
    }

    /// Closes its stream and takes back its offers.
    fn cut_off(&mut self, id: &FrameworkId) -> Result<(), Violation> {
        let (framework, accounting) = self.framework(id)?;
        let stream = framework.stream();
        framework.disconnect(&mut accounting.out);
        framework.set_active(false, accounting);
        let offers: Vec<_> =
            framework.offers.keys().chain(framework.inverse_offers.keys()).cloned().collect();
        stream.and_then(|stream| self.forget_stream(stream));
        self.rescind(offers)
    }

    pub(super) fn disconnect_framework(&mut self, id: &FrameworkId) -> Result<(), Violation> {
        self.cut_off(id)?;
        let timeout = self.framework(id)?.0.failover_timeout();
        info!("framework {id} has disconnected, and has {} s to come back", timeout.as_secs_f64());
        self.timers.set(Timer::Failover(id.clone()), self.now + timeout);
        self.announce_framework("FRAMEWORK_UPDATED", id);
        Ok(())
    }

    pub(super) fn remove_framework(
        &mut self,
        id: &FrameworkId,
        why: &str,
    ) -> Result<(), Violation> {
        info!("framework {id} is removed, and its tasks are killed: {why}");
        // Stored first, so that an agent which misses the order is given it again by any master.
        let principal = self.framework(id)?.0.info.principal.clone();
        self.note_owner(id, principal, true);
        self.cut_off(id)?;
        self.timers.cancel(&Timer::Failover(id.clone()));
        for agent in self.agents_of(id)? {
            self.send_to_agent(&agent, ToAgent::RemoveFramework(id.clone()));
        }
        let message = format!("Framework {id} removed");
        let cause = Cause(TaskState::Killed, Reason::FrameworkRemoved, &message);
        let tasks: Vec<_> = self.framework(id)?.0.tasks.keys().cloned().collect();
        for task in tasks {
            self.write_off(id, &task, cause)?;
        }
        let unreachable = std::mem::take(&mut self.framework(id)?.0.unreachable_tasks);
        for task in unreachable {
            self.end_unreachable(task, cause)?;
        }
        let now = self.now;
        let (framework, accounting) = self.framework(id)?;
        for (agent, executors) in framework.executors.clone() {
            executors
                .keys()
                .try_for_each(|executor| framework.remove_executor(&agent, executor, accounting))?;
        }
        let operations: Vec<_> = framework.operations.keys().copied().collect();
        operations.into_iter().try_for_each(|uuid| framework.remove_operation(uuid, accounting))?;
        framework.retire(now, accounting)?;
        accounting.out.announce("FRAMEWORK_REMOVED", || json!({"framework_info": framework.info}));
        if self.completed_frameworks.len() == COMPLETED_FRAMEWORKS {
            self.completed_frameworks.pop_front();
        }
        self.completed_frameworks.extend(self.frameworks.remove(id));
        for agent in self.agents.values_mut() {
            agent.inverse_answers.remove(id);
        }
        Ok(())
    }

    fn agents_of(&mut self, id: &FrameworkId) -> Result<BTreeSet<AgentId>, Violation> {
        let (framework, _) = self.framework(id)?;
        let of_tasks = framework.tasks.values().map(|task| &task.agent_id);
        Ok(of_tasks.chain(framework.executors.keys()).cloned().collect())
    }

    fn update_agents_of(&mut self, id: &FrameworkId) -> Result<(), Violation> {
        let info = self.framework(id)?.0.info.clone();
        for agent in self.agents_of(id)? {
            self.send_to_agent(&agent, ToAgent::UpdateFramework(Box::new(info.clone())));
        }
        Ok(())
    }
}

/// Gives a framework the principal that it has proved to be.
fn sign(info: &mut FrameworkInfo, access: &Access) -> Result<(), Rejection> {
    info.principal.take_if(|principal| principal.is_empty());
    let Some(proved) = access.principal() else { return Ok(()) };
    match info.principal.get_or_insert_with(|| proved.into()) {
        claimed if claimed == proved => Ok(()),
        claimed => Err(Rejection::Invalid(format!(
            "'framework_info.principal' is '{}', but the credentials are those of '{}'",
            Text(claimed),
            Text(proved)
        ))),
    }
}
