//! The master's record of one framework: who it is, and how it is connected.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::held::{HeldOffer, Operation, PerAgent};
use super::{Accounting, Outbox, Output, Violation};
use crate::cluster::access::{Access, Permission};
use crate::cluster::allocator::FrameworkOptions;
use crate::cluster::task::{Executor, Task};
use crate::cluster::{Rejection, StreamId};
use crate::mesos::scheduler::Event;
use crate::mesos::{
    AgentId, Capability, ExecutorId, Form, FrameworkId, FrameworkInfo, InverseOffer, OfferId, Role,
    TaskId, TaskState, Uuid,
};
use crate::model::Time;

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) stream: StreamId,
    /// What its principal could do when it subscribed.
    pub(super) access: Access,
}

/// What a framework needs permission for.
pub(super) enum AclAction<'a> {
    Subscribe(&'a Role),
    RunAs(&'a str),
    /// Reserving or unreserving.
    Reserve(&'a Role),
}

impl AclAction<'_> {
    pub(super) fn check(&self, access: &Access) -> Result<(), Rejection> {
        match self {
            Self::Subscribe(role) => {
                access.check(Permission::Schedule).and(access.check_role(role))
            }
            Self::RunAs(user) => access.check(Permission::Schedule).and(access.check_user(user)),
            Self::Reserve(role) => access.check(Permission::Reserve).and(access.check_role(role)),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Framework {
    pub(super) id: FrameworkId,
    pub(super) info: FrameworkInfo,
    /// Those that it subscribes to.
    pub(super) roles: BTreeSet<Role>,
    pub(super) connection: Option<Connection>,
    pub(super) is_active: bool,
    /// Learnt from an agent, and not heard from since this master started.
    pub(super) is_recovered: bool,
    pub(super) registered: Time,
    pub(super) reregistered: Time,
    pub(super) unregistered: Time,
    pub(super) tasks: BTreeMap<TaskId, Task>,
    /// Oldest first.
    pub(super) unreachable_tasks: VecDeque<Task>,
    pub(super) completed_tasks: VecDeque<Task>,
    pub(super) executors: BTreeMap<AgentId, BTreeMap<ExecutorId, Executor>>,
    pub(super) operations: BTreeMap<Uuid, Operation>,
    pub(super) offers: BTreeMap<OfferId, HeldOffer>,
    pub(super) inverse_offers: BTreeMap<OfferId, InverseOffer>,
    pub(super) used: PerAgent,
    pub(super) offered: PerAgent,
    pub(super) events_sent: BTreeMap<&'static str, u64>,
    pub(super) tasks_ended: BTreeMap<TaskState, u64>,
}

impl Framework {
    /// One that has just subscribed.
    pub(super) fn subscribed(
        info: FrameworkInfo,
        options: FrameworkOptions,
        connection: Connection,
        now: Time,
        accounting: &mut Accounting,
    ) -> Result<Self, Violation> {
        let mut framework = Self::recovered(info, options, accounting)?;
        framework.connect(connection, now, &mut accounting.out)?;
        framework.set_active(true, accounting);
        Ok(framework)
    }

    pub(super) fn recovered(
        info: FrameworkInfo,
        options: FrameworkOptions,
        accounting: &mut Accounting,
    ) -> Result<Self, Violation> {
        let id = info.id.clone().ok_or(Violation::NoFrameworkId)?;
        let roles = options.roles.clone();
        roles.iter().try_for_each(|role| accounting.roles.check(role))?;
        roles.iter().try_for_each(|role| accounting.roles.track(role, &id))?;
        accounting.allocator.add_framework(&id, options);
        Ok(Self { id, info, roles, is_recovered: true, ..Self::default() })
    }

    pub(super) fn is_partition_aware(&self) -> bool {
        self.info.has(Capability::PartitionAware)
    }

    pub(super) fn failover_timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.info.failover_timeout).unwrap_or(Duration::MAX)
    }

    /// How it expects reservations to be written.
    pub(super) fn form(&self) -> Form {
        if self.info.has(Capability::ReservationRefinement) { Form::Refined } else { Form::Legacy }
    }

    /// Offers in the roles that it leaves must have been taken back.
    pub(super) fn update(
        &mut self,
        info: FrameworkInfo,
        options: FrameworkOptions,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        self.check_update(&info)?;
        options.roles.iter().try_for_each(|role| accounting.roles.check(role))?;
        let dropped = &self.roles - &options.roles;
        dropped.iter().try_for_each(|role| self.check_no_offers(role))?;
        (self.info, self.roles) = (info, options.roles.clone());
        self.track(&self.roles, accounting)?;
        accounting.allocator.update_framework(&self.id, options);
        self.untrack_if_idle(&dropped, accounting)
    }

    pub(super) fn check_update(&self, info: &FrameworkInfo) -> Result<(), Violation> {
        let changes = [
            ("id", info.id != self.info.id),
            ("principal", info.principal != self.info.principal),
            ("user", info.user != self.info.user),
            ("checkpoint", info.checkpoint != self.info.checkpoint),
        ];
        changes
            .iter()
            .find(|change| change.1)
            .map_or(Ok(()), |change| Err(Violation::FixedField(change.0)))
    }

    /// Returns whether that changed anything.
    pub(super) fn set_active(&mut self, is_active: bool, accounting: &mut Accounting) -> bool {
        accounting.allocator.set_framework_active(&self.id, is_active);
        std::mem::replace(&mut self.is_active, is_active) != is_active
    }

    pub(super) fn stream(&self) -> Option<StreamId> {
        self.connection.as_ref().map(|connection| connection.stream)
    }

    pub(super) fn connect(
        &mut self,
        connection: Connection,
        now: Time,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if self.stream() == Some(connection.stream) {
            return Err(Violation::SameStream);
        }
        self.disconnect(out);
        if std::mem::take(&mut self.is_recovered) {
            self.registered = now;
        }
        (self.connection, self.reregistered) = (Some(connection), now);
        Ok(())
    }

    /// Returns whether it was connected.
    pub(super) fn disconnect(&mut self, out: &mut Outbox) -> bool {
        let connection = self.connection.take();
        connection.map(|connection| out.push(Output::Close(connection.stream))).is_some()
    }

    /// Takes it out of its roles and the allocator. It must hold nothing.
    pub(super) fn retire(
        &mut self,
        now: Time,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        self.disconnect(&mut accounting.out);
        self.set_active(false, accounting);
        self.unregistered = now;
        accounting.allocator.remove_framework(&self.id);
        self.roles.iter().try_for_each(|role| accounting.roles.untrack(role, &self.id))
    }

    /// An event for a framework that is not connected is dropped. Returns whether it was sent.
    pub(super) fn send(&mut self, event: Event, out: &mut Outbox) -> bool {
        let Some(stream) = self.stream() else { return false };
        *self.events_sent.entry(event.name()).or_default() += 1;
        out.push(Output::Scheduler(stream, Box::new(event)));
        true
    }

    pub(super) fn authorize(&self, action: AclAction<'_>) -> Result<(), Rejection> {
        match &self.connection {
            Some(connection) => action.check(&connection.access),
            None => Err(Rejection::Forbidden("Framework is not subscribed".into())),
        }
    }
}
