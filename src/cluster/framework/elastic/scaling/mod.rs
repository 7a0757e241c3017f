//! Myriad's fine-grained scaling: a node's capacity follows its containers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Container, Ending, Guest, Size};
use crate::cluster::framework::demand::REFUSAL;
use crate::cluster::framework::need::{self, Kind};
use crate::cluster::framework::offers::{accept, decline};
use crate::mesos::json::Blob;
use crate::mesos::scheduler::Call;
use crate::mesos::{AgentId, ExecutorInfo, Form, Offer, OfferId, Resources, TaskId, TaskInfo};

/// One node as its guest knows it.
#[derive(Debug, Default)]
pub(super) struct Node {
    pub(super) agent: AgentId,
    /// Every task on the node must carry this, unchanged.
    pub(super) executor: ExecutorInfo,
    revocable: bool,
    /// `None` while the guest does not know the node.
    capacity: Option<Size>,
    containers: BTreeMap<String, Size>,
    queued: Vec<(OfferId, Resources)>,
    consumed: Vec<(OfferId, Resources)>,
    /// The containers that ran when this round began.
    snapshot: Option<BTreeSet<String>>,
}

/// What comes of a round.
#[derive(Debug, Default)]
pub(super) struct RoundResult {
    pub(super) calls: Vec<Call>,
    pub(super) launched: Vec<Container>,
    /// Containers that cannot be run, and why. The guest has been told.
    pub(super) refused: Vec<(String, String)>,
}

pub(super) fn placeholder_id(container: &str) -> TaskId {
    TaskId::new(format!("yarn_{container}"))
}

impl Node {
    pub(super) fn new(agent: AgentId, executor: ExecutorInfo, revocable: bool) -> Self {
        Self { agent, executor, revocable, ..Self::default() }
    }

    pub(super) fn name(&self) -> &str {
        self.executor.executor_id.as_str()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.capacity.is_some()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.containers.is_empty()
    }

    pub(super) fn used(&self) -> Size {
        self.containers.values().copied().sum()
    }

    pub(super) fn join(&mut self, guest: &mut impl Guest) {
        self.capacity = Some(guest.add_node(self.name()));
        self.set_capacity(guest, Size::default());
    }

    pub(super) fn set_capacity(&mut self, guest: &mut impl Guest, capacity: Size) {
        if self.capacity.is_some_and(|old| old != capacity) {
            self.capacity = Some(capacity);
            guest.set_capacity(self.name(), capacity);
        }
    }

    pub(super) fn queue(&mut self, offer: &Offer) {
        if self.queued.iter().all(|(id, _)| *id != offer.id) {
            self.queued.push((offer.id.clone(), need::usable(offer)));
        }
    }

    pub(super) fn rescind(&mut self, offer: &OfferId) {
        self.queued.retain(|(id, _)| id != offer);
    }

    /// Empties the queue, and gives the calls that hand its offers back.
    pub(super) fn decline_queued(&mut self, refusal: Duration) -> Vec<Call> {
        self.queued.drain(..).map(|(id, _)| decline(vec![id], refusal)).collect()
    }

    /// Raises the capacity by the queued offers, unless that would take it past `most`.
    pub(super) fn begin_round(&mut self, guest: &mut impl Guest, most: Option<Size>) {
        self.snapshot = Some(self.containers.keys().cloned().collect());
        self.consumed.append(&mut self.queued);
        let offered = self.offered();
        let cpus = need::amount(&offered, Kind::cpus(self.revocable));
        let raised = self.used() + Size { cpus, mem: need::amount(&offered, Kind::Mem) };
        if most.is_none_or(|most| most.contains(raised)) {
            self.set_capacity(guest, raised);
        }
    }

    /// Lets the guest schedule, holds what it placed, and hands back the rest.
    pub(super) fn end_round(&mut self, guest: &mut impl Guest) -> RoundResult {
        let snapshot = self.snapshot.take().unwrap_or_default();
        let mut result = RoundResult::default();
        if self.consumed.is_empty() {
            return result;
        }
        let (mut left, mut tasks) = (self.offered(), Vec::new());
        for container in guest.schedule(self.name()) {
            if snapshot.contains(&container.id) || self.containers.contains_key(&container.id) {
                continue;
            }
            match self.placeholder(&container, &mut left) {
                Ok(task) => {
                    tasks.push(task);
                    self.containers.insert(container.id.clone(), container.size);
                    result.launched.push(container);
                }
                Err(reason) => {
                    guest.container_ended(&container.id, Ending::Failed(reason.clone()));
                    result.refused.push((container.id, reason));
                }
            }
        }
        let offers = self.consumed.drain(..).map(|(id, _)| id);
        result.calls = if tasks.is_empty() {
            offers.map(|id| decline(vec![id], REFUSAL)).collect()
        } else {
            vec![accept(offers.collect(), tasks, REFUSAL)]
        };
        self.set_capacity(guest, self.used());
        result
    }

    /// The container has ended, or the guest has released it.
    pub(super) fn remove(&mut self, guest: &mut impl Guest, container: &str) {
        self.containers.remove(container);
        self.set_capacity(guest, self.used());
    }

    fn offered(&self) -> Resources {
        self.consumed.iter().map(|(_, resources)| resources).sum()
    }

    fn placeholder(&self, container: &Container, left: &mut Resources) -> Result<TaskInfo, String> {
        let id = placeholder_id(&container.id);
        id.check().map_err(|fault| format!("its placeholder's id {fault}"))?;
        if !container.size.is_runnable() {
            return Err("a container needs some cpus and some memory".into());
        }
        let share = container.size.need(self.revocable).carve(left);
        let share =
            share.map_err(|by| format!("it was placed beyond its node's capacity: {by}"))?;
        Ok(TaskInfo {
            executor: Some(self.executor.clone()),
            data: Some(Blob(container.command.clone().into_bytes())),
            ..TaskInfo::new(id, self.agent.clone(), share.to_wire(Form::Refined))
        })
    }
}

#[cfg(test)]
mod tests;
