//! The offers, operations and resources in a framework's record.

use std::collections::BTreeMap;

use super::Violation;
use crate::mesos::scheduler::{OperationState, OperationStatus};
use crate::mesos::{AgentId, FrameworkId, Resources, Role, Uuid};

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

    pub(super) fn has_role(&self, role: &Role) -> bool {
        self.roles.contains_key(role)
    }

    pub(super) fn change(&mut self, agent: &AgentId, change: impl FnOnce(&mut Resources)) {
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

    pub(super) fn subtract(
        &mut self,
        agent: &AgentId,
        resources: &Resources,
    ) -> Result<(), Violation> {
        if !resources.is_empty() && !self.on.get(agent).is_some_and(|held| held.contains(resources))
        {
            return Err(Violation::NotHeld(agent.clone()));
        }
        self.change(agent, |held| *held -= resources);
        Ok(())
    }
}

/// An agent with nothing is left out.
pub(super) fn sum_by_agent<'a>(
    parts: impl Iterator<Item = (&'a AgentId, &'a Resources)>,
) -> BTreeMap<AgentId, Resources> {
    let mut sums = BTreeMap::<_, Resources>::new();
    for (agent, resources) in parts.filter(|(_, resources)| !resources.is_empty()) {
        *sums.entry(agent.clone()).or_default() += resources;
    }
    sums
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
    pub(super) fn holding_on(&self) -> Result<Option<&AgentId>, Violation> {
        if self.is_speculative || self.status.state != OperationState::Pending {
            return Ok(None);
        }
        self.status.agent_id.as_ref().ok_or(Violation::OperationWithoutAgent(self.uuid)).map(Some)
    }
}
