//! What a framework asks of the allocator, and what it is granted.

use std::collections::{BTreeMap, BTreeSet};

use crate::mesos::{AgentId, FrameworkId, Quantities, Resources, Role, Unavailability};

/// What a framework wants to be offered.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FrameworkOptions {
    pub(crate) roles: BTreeSet<Role>,
    pub(crate) suppressed: BTreeSet<Role>,
    pub(crate) takes_revocable: bool,
    pub(crate) takes_refined: bool,
    pub(crate) takes_gpus: bool,
    /// Replaces the allocator's own in these roles.
    pub(crate) least_offers: BTreeMap<Role, Vec<Quantities>>,
}

/// Resources that count as offered from now on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Grant {
    pub(crate) framework: FrameworkId,
    pub(crate) agent: AgentId,
    pub(crate) role: Role,
    /// Allocated to `role`.
    pub(crate) resources: Resources,
}

/// A request to leave an agent. The pair gets no other until this one is closed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InverseGrant {
    pub(crate) framework: FrameworkId,
    pub(crate) agent: AgentId,
    pub(crate) unavailability: Unavailability,
}

#[derive(Debug, Default)]
pub(super) struct Framework {
    pub(super) id: FrameworkId,
    pub(super) options: FrameworkOptions,
    pub(super) is_active: bool,
}
