//! What a framework holds: tasks, executors, operations and offers. Every change here also reaches
//! the allocator and the roles, so that their books cannot part from ours.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::json;

use super::{Books, Broken, Framework};
use crate::cluster::task::{Executor, Task};
use crate::mesos::scheduler::{OperationState, OperationStatus};
use crate::mesos::{
    AgentId, ExecutorId, FrameworkId, InverseOffer, OfferId, OperationId, Resources, Role, TaskId,
    TaskState, Uuid,
};

/// The length of the lists of completed and of unreachable tasks.
pub(super) const REMEMBERED: usize = 1000;

/// Resources by agent. Ports on two agents are not the same ports, so there is no one total to
/// subtract from.
#[derive(Debug, Default)]
pub(super) struct PerAgent {
    pub(super) on: BTreeMap<AgentId, Resources>,
    /// In how many agents' entries each role appears.
    roles: BTreeMap<Role, usize>,
}

impl PerAgent {
    pub(super) fn total(&self) -> Resources {
        self.on.values().sum()
    }

    fn has_role(&self, role: &Role) -> bool {
        self.roles.contains_key(role)
    }

    fn change(&mut self, agent: &AgentId, change: impl FnOnce(&mut Resources)) {
        let mut held = self.on.remove(agent).unwrap_or_default();
        for role in held.allocation_roles() {
            if let Some(count) = self.roles.remove(role).filter(|count| *count > 1) {
                self.roles.insert(role.clone(), count - 1);
            }
        }
        change(&mut held);
        for role in held.allocation_roles() {
            *self.roles.entry(role.clone()).or_default() += 1;
        }
        if !held.is_empty() {
            self.on.insert(agent.clone(), held);
        }
    }

    fn subtract(&mut self, agent: &AgentId, resources: &Resources) -> Result<(), Broken> {
        if !resources.is_empty() && !self.on.get(agent).is_some_and(|held| held.contains(resources))
        {
            return Err(Broken::NotHeld(agent.clone()));
        }
        self.change(agent, |held| *held -= resources);
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(super) struct HeldOffer {
    pub(super) agent: AgentId,
    pub(super) role: Role,
    pub(super) resources: Resources,
}

/// An operation whose status its framework has not acknowledged.
#[derive(Clone, Debug)]
pub(super) struct Operation {
    pub(super) uuid: Uuid,
    pub(super) framework: FrameworkId,
    /// A speculative one, such as a reservation, takes effect when it is accepted.
    pub(super) is_speculative: bool,
    pub(super) consumed: Resources,
    pub(super) status: OperationStatus,
}

impl Operation {
    /// Where it holds what it consumes, if it does.
    fn holding_on(&self) -> Result<Option<&AgentId>, Broken> {
        if self.is_speculative || self.status.state != OperationState::Pending {
            return Ok(None);
        }
        self.status.agent_id.as_ref().ok_or(Broken::OperationWithoutAgent(self.uuid)).map(Some)
    }
}

fn remember(list: &mut VecDeque<Task>, task: Task) {
    if list.len() == REMEMBERED {
        list.pop_front();
    }
    list.push_back(task);
}

fn check_allocated(resources: &Resources) -> Result<(), Broken> {
    if resources.any(|key| key.allocation.is_none()) { Err(Broken::Unallocated) } else { Ok(()) }
}

impl Framework {
    pub(super) fn add_task(&mut self, task: Task, books: &mut Books) -> Result<(), Broken> {
        let id = task.task_id.clone();
        check_allocated(&task.resources)?;
        if self.tasks.contains_key(&id) {
            return Err(Broken::DuplicateTask(id));
        } else if task.state.is_terminal() {
            *self.tasks_ended.entry(task.state).or_default() += 1;
        } else if !task.state.holds_resources() {
            return Err(Broken::UnreachableTask(id));
        } else if task.resources.is_empty() {
            return Err(Broken::EmptyTask(id));
        } else {
            self.charge(&task.agent_id, &task.resources, books)?;
        }
        books.out.announce("TASK_ADDED", || json!({"task": task.v1()}));
        self.tasks.insert(id, task);
        Ok(())
    }

    /// Releases the task's resources if this ends it or makes it unreachable. After that its state
    /// does not change. Returns whether it did now.
    pub(super) fn set_task_state(
        &mut self,
        id: &TaskId,
        state: TaskState,
        books: &mut Books,
    ) -> Result<bool, Broken> {
        let task = self.tasks.get(id).ok_or_else(|| Broken::UnknownTask(id.clone()))?;
        if !task.state.holds_resources() || task.state == state {
            return Ok(false);
        }
        if !state.holds_resources() {
            self.release(&task.agent_id.clone(), &task.resources.clone(), books)?;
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
        books: &mut Books,
    ) -> Result<(), Broken> {
        let task = self.tasks.get(id).ok_or_else(|| Broken::UnknownTask(id.clone()))?.clone();
        if task.state == TaskState::Unreachable && !as_unreachable {
            return Err(Broken::UnreachableTask(id.clone()));
        }
        if task.state.holds_resources() {
            self.release(&task.agent_id, &task.resources, books)?;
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

    pub(super) fn add_executor(
        &mut self,
        agent: &AgentId,
        executor: Executor,
        books: &mut Books,
    ) -> Result<(), Broken> {
        let id = executor.info.executor_id.clone();
        if self.executor(agent, &id).is_some() {
            return Err(Broken::DuplicateExecutor(id));
        }
        self.charge(agent, &executor.resources, books)?;
        self.executors.entry(agent.clone()).or_default().insert(id, executor);
        Ok(())
    }

    pub(super) fn remove_executor(
        &mut self,
        agent: &AgentId,
        id: &ExecutorId,
        books: &mut Books,
    ) -> Result<(), Broken> {
        let executor =
            self.executor(agent, id).ok_or_else(|| Broken::UnknownExecutor(id.clone()))?;
        self.release(agent, &executor.resources.clone(), books)?;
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
        books: &mut Books,
    ) -> Result<(), Broken> {
        if operation.framework != self.id {
            return Err(Broken::ForeignOperation(operation.uuid));
        } else if self.operations.contains_key(&operation.uuid) {
            return Err(Broken::DuplicateOperation(operation.uuid));
        } else if let Some(agent) = operation.holding_on()? {
            self.charge(agent, &operation.consumed, books)?;
        }
        self.operations.insert(operation.uuid, operation);
        Ok(())
    }

    pub(super) fn remove_operation(&mut self, uuid: Uuid, books: &mut Books) -> Result<(), Broken> {
        let operation = self.operations.get(&uuid).ok_or(Broken::UnknownOperation(uuid))?.clone();
        if let Some(agent) = operation.holding_on()? {
            self.release(agent, &operation.consumed, books)?;
        }
        self.operations.remove(&uuid);
        Ok(())
    }

    /// The allocator has counted it already.
    pub(super) fn add_offer(&mut self, id: OfferId, offer: HeldOffer) -> Result<(), Broken> {
        if self.offers.contains_key(&id) {
            return Err(Broken::DuplicateOffer(id));
        }
        self.offered.change(&offer.agent, |held| *held += &offer.resources);
        self.offers.insert(id, offer);
        Ok(())
    }

    pub(super) fn remove_offer(
        &mut self,
        id: &OfferId,
        books: &mut Books,
    ) -> Result<HeldOffer, Broken> {
        let offer = self.offers.remove(id).ok_or_else(|| Broken::UnknownOffer(id.clone()))?;
        self.offered.subtract(&offer.agent, &offer.resources)?;
        books.allocator.withdraw_offer(&self.id, &offer.agent, &offer.resources);
        Ok(offer)
    }

    pub(super) fn add_inverse_offer(&mut self, offer: InverseOffer) -> Result<(), Broken> {
        if self.inverse_offers.contains_key(&offer.id) {
            return Err(Broken::DuplicateOffer(offer.id));
        }
        self.inverse_offers.insert(offer.id.clone(), offer);
        Ok(())
    }

    pub(super) fn remove_inverse_offer(&mut self, id: &OfferId) -> Result<InverseOffer, Broken> {
        self.inverse_offers.remove(id).ok_or_else(|| Broken::UnknownOffer(id.clone()))
    }

    fn charge(
        &mut self,
        agent: &AgentId,
        resources: &Resources,
        books: &mut Books,
    ) -> Result<(), Broken> {
        check_allocated(resources)?;
        let roles = resources.allocation_roles();
        roles.iter().try_for_each(|role| books.roles.check(role))?;
        self.track(roles, books)?;
        self.used.change(agent, |held| *held += resources);
        books.allocator.add_used(&self.id, agent, resources);
        Ok(())
    }

    fn release(
        &mut self,
        agent: &AgentId,
        resources: &Resources,
        books: &mut Books,
    ) -> Result<(), Broken> {
        self.used.subtract(agent, resources)?;
        books.allocator.remove_used(&self.id, agent, resources);
        self.untrack_if_idle(&resources.allocation_roles().into_iter().cloned().collect(), books)
    }

    pub(super) fn track<'a>(
        &self,
        roles: impl IntoIterator<Item = &'a Role>,
        books: &mut Books,
    ) -> Result<(), Broken> {
        for role in roles {
            if !books.roles.is_tracked(role, &self.id) {
                books.roles.track(role, &self.id)?;
            }
        }
        Ok(())
    }

    pub(super) fn untrack_if_idle(
        &self,
        roles: &BTreeSet<Role>,
        books: &mut Books,
    ) -> Result<(), Broken> {
        for role in roles.difference(&self.roles).filter(|role| !self.used.has_role(role)) {
            self.check_no_offers(role)?;
            books.roles.untrack(role, &self.id)?;
        }
        Ok(())
    }

    pub(super) fn check_no_offers(&self, role: &Role) -> Result<(), Broken> {
        if self.offered.has_role(role) { Err(Broken::OffersInRole(role.clone())) } else { Ok(()) }
    }
}
