//! What a framework holds: tasks, executors, operations and offers. Every change here also reaches
//! the allocator and the roles, so that their records cannot part from ours.

use std::collections::{BTreeSet, VecDeque};

use serde_json::json;

use super::held::{HeldOffer, Operation};
use super::{Accounting, Framework, Violation};
use crate::cluster::task::{Executor, Task};
use crate::mesos::{
    AgentId, ExecutorId, InverseOffer, OfferId, OperationId, Resources, Role, TaskId, TaskState,
    Uuid,
};

/// The length of the lists of completed and of unreachable tasks.
pub(super) const REMEMBERED: usize = 1000;

fn remember(list: &mut VecDeque<Task>, task: Task) {
    if list.len() == REMEMBERED {
        list.pop_front();
    }
    list.push_back(task);
}

fn check_allocated(resources: &Resources) -> Result<(), Violation> {
    if resources.any(|key| key.allocation.is_none()) { Err(Violation::Unallocated) } else { Ok(()) }
}

impl Framework {
    pub(super) fn add_task(
        &mut self,
        task: Task,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        let id = task.task_id.clone();
        check_allocated(&task.resources)?;
        if self.tasks.contains_key(&id) {
            return Err(Violation::DuplicateTask(id));
        } else if task.state.is_terminal() {
            *self.tasks_ended.entry(task.state).or_default() += 1;
        } else if !task.state.holds_resources() {
            return Err(Violation::UnreachableTask(id));
        } else if task.resources.is_empty() {
            return Err(Violation::EmptyTask(id));
        } else {
            self.charge(&task.agent_id, &task.resources, accounting)?;
        }
        accounting.out.announce("TASK_ADDED", || json!({"task": task.v1()}));
        self.tasks.insert(id, task);
        Ok(())
    }

    /// Releases the task's resources if this ends it or makes it unreachable. After that its state
    /// does not change. Returns whether it did now.
    pub(super) fn set_task_state(
        &mut self,
        id: &TaskId,
        state: TaskState,
        accounting: &mut Accounting,
    ) -> Result<bool, Violation> {
        let task = self.tasks.get(id).ok_or_else(|| Violation::UnknownTask(id.clone()))?;
        if !task.state.holds_resources() || task.state == state {
            return Ok(false);
        }
        if !state.holds_resources() {
            self.release(&task.agent_id.clone(), &task.resources.clone(), accounting)?;
        }
        if state.is_terminal() {
            *self.tasks_ended.entry(state).or_default() += 1;
        }
        self.tasks.entry(id.clone()).and_modify(|task| task.state = state);
        Ok(true)
    }

    pub(super) fn remove_task(
        &mut self,
        id: &TaskId,
        as_unreachable: bool,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        let task = self.tasks.get(id).ok_or_else(|| Violation::UnknownTask(id.clone()))?.clone();
        if task.state == TaskState::Unreachable && !as_unreachable {
            return Err(Violation::UnreachableTask(id.clone()));
        }
        if task.state.holds_resources() {
            self.release(&task.agent_id, &task.resources, accounting)?;
        }
        self.tasks.remove(id);
        if as_unreachable {
            self.unreachable_tasks.retain(|older| older.task_id != *id);
            remember(&mut self.unreachable_tasks, task);
        } else {
            self.complete(task);
        }
        Ok(())
    }

    /// All but the completed ones.
    pub(super) fn listed_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().chain(&self.unreachable_tasks)
    }

    /// Lists a task that holds nothing as completed.
    pub(super) fn complete(&mut self, task: Task) {
        remember(&mut self.completed_tasks, task);
    }

    /// Takes an ended task off the completed list, to be added again. Returns whether it was there.
    pub(super) fn recall(&mut self, task: &Task) -> bool {
        let at = self.completed_tasks.iter().position(|completed| completed.launch == task.launch);
        let Some(completed) = at.and_then(|at| self.completed_tasks.remove(at)) else {
            return false;
        };
        self.tasks_ended
            .entry(completed.state)
            .and_modify(|count| *count = count.saturating_sub(1));
        true
    }

    pub(super) fn executor(&self, agent: &AgentId, id: &ExecutorId) -> Option<&Executor> {
        self.executors.get(agent)?.get(id)
    }

    pub(super) fn each_executor(&self) -> impl Iterator<Item = (&AgentId, &Executor)> + Clone {
        self.executors.iter().flat_map(|(agent, all)| all.values().map(move |it| (agent, it)))
    }

    pub(super) fn add_executor(
        &mut self,
        agent: &AgentId,
        executor: Executor,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        let id = executor.info.executor_id.clone();
        if self.executor(agent, &id).is_some() {
            return Err(Violation::DuplicateExecutor(id));
        }
        self.charge(agent, &executor.resources, accounting)?;
        self.executors.entry(agent.clone()).or_default().insert(id, executor);
        Ok(())
    }

    pub(super) fn remove_executor(
        &mut self,
        agent: &AgentId,
        id: &ExecutorId,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        let executor =
            self.executor(agent, id).ok_or_else(|| Violation::UnknownExecutor(id.clone()))?;
        self.release(agent, &executor.resources.clone(), accounting)?;
        if let Some(executors) = self.executors.get_mut(agent) {
            executors.remove(id);
            if executors.is_empty() {
                self.executors.remove(agent);
            }
        }
        Ok(())
    }

    pub(super) fn operation_named(&self, id: &OperationId) -> Option<&Operation> {
        self.operations
            .values()
            .find(|operation| operation.status.operation_id.as_ref() == Some(id))
    }

    pub(super) fn add_operation(
        &mut self,
        operation: Operation,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        if operation.framework != self.id {
            return Err(Violation::ForeignOperation(operation.uuid));
        } else if self.operations.contains_key(&operation.uuid) {
            return Err(Violation::DuplicateOperation(operation.uuid));
        } else if let Some(agent) = operation.holding_on()? {
            self.charge(agent, &operation.consumed, accounting)?;
        }
        self.operations.insert(operation.uuid, operation);
        Ok(())
    }

    pub(super) fn remove_operation(
        &mut self,
        uuid: Uuid,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        let operation =
            self.operations.get(&uuid).ok_or(Violation::UnknownOperation(uuid))?.clone();
        if let Some(agent) = operation.holding_on()? {
            self.release(agent, &operation.consumed, accounting)?;
        }
        self.operations.remove(&uuid);
        Ok(())
    }

    /// The allocator has counted it already.
    pub(super) fn add_offer(&mut self, id: OfferId, offer: HeldOffer) -> Result<(), Violation> {
        if self.offers.contains_key(&id) {
            return Err(Violation::DuplicateOffer(id));
        }
        self.offered.change(&offer.agent, |held| *held += &offer.resources);
        self.offers.insert(id, offer);
        Ok(())
    }

    pub(super) fn remove_offer(
        &mut self,
        id: &OfferId,
        accounting: &mut Accounting,
    ) -> Result<HeldOffer, Violation> {
        let offer = self.offers.remove(id).ok_or_else(|| Violation::UnknownOffer(id.clone()))?;
        self.offered.subtract(&offer.agent, &offer.resources)?;
        accounting.allocator.withdraw_offer(&self.id, &offer.agent, &offer.resources);
        Ok(offer)
    }

    pub(super) fn add_inverse_offer(&mut self, offer: InverseOffer) -> Result<(), Violation> {
        if self.inverse_offers.contains_key(&offer.id) {
            return Err(Violation::DuplicateOffer(offer.id));
        }
        self.inverse_offers.insert(offer.id.clone(), offer);
        Ok(())
    }

    pub(super) fn remove_inverse_offer(&mut self, id: &OfferId) -> Result<InverseOffer, Violation> {
        self.inverse_offers.remove(id).ok_or_else(|| Violation::UnknownOffer(id.clone()))
    }

    fn charge(
        &mut self,
        agent: &AgentId,
        resources: &Resources,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        check_allocated(resources)?;
        let roles = resources.allocation_roles();
        roles.iter().try_for_each(|role| accounting.roles.check(role))?;
        self.track(roles, accounting)?;
        self.used.change(agent, |held| *held += resources);
        accounting.allocator.add_used(&self.id, agent, resources);
        Ok(())
    }

    fn release(
        &mut self,
        agent: &AgentId,
        resources: &Resources,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        self.used.subtract(agent, resources)?;
        accounting.allocator.remove_used(&self.id, agent, resources);
        self.untrack_if_idle(
            &resources.allocation_roles().into_iter().cloned().collect(),
            accounting,
        )
    }

    pub(super) fn track<'a>(
        &self,
        roles: impl IntoIterator<Item = &'a Role>,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        for role in roles {
            if !accounting.roles.is_tracked(role, &self.id) {
                accounting.roles.track(role, &self.id)?;
            }
        }
        Ok(())
    }

    pub(super) fn untrack_if_idle(
        &self,
        roles: &BTreeSet<Role>,
        accounting: &mut Accounting,
    ) -> Result<(), Violation> {
        for role in roles.difference(&self.roles).filter(|role| !self.used.has_role(role)) {
            self.check_no_offers(role)?;
            accounting.roles.untrack(role, &self.id)?;
        }
        Ok(())
    }

    pub(super) fn check_no_offers(&self, role: &Role) -> Result<(), Violation> {
        if self.offered.has_role(role) {
            Err(Violation::OffersInRole(role.clone()))
        } else {
            Ok(())
        }
    }
}
