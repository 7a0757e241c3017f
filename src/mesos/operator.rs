//! The calls of `POST /api/v1`, on a master and on an agent.

use super::{AgentId, ContainerId, FrameworkId, Quantities, Resource, Role, Unavailability, json};

/// What a role is promised, and what it may not exceed. A name with no limit is unbounded.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Quota {
    pub(crate) guarantees: Quantities,
    pub(crate) limits: Quantities,
}

message! {
    #[derive(Default)]
    pub(crate) struct QuotaConfig {
        role: Role,
        #[serde(default, skip_serializing_if = "Quantities::is_empty")]
        guarantees: Quantities,
        #[serde(default, skip_serializing_if = "Quantities::is_empty")]
        limits: Quantities,
    }

    pub(crate) struct UpdateQuota { force: Option<bool>, quota_configs: Vec<QuotaConfig> }

    /// The older form, in which the guarantee is also the limit.
    pub(crate) struct QuotaRequest { force: Option<bool>, role: Role, guarantee: Vec<Resource> }

    pub(crate) struct WeightInfo { role: Role, weight: f64 }

    pub(crate) struct Weights { weight_infos: Vec<WeightInfo> }

    /// The resources are in their reserved form, whichever way the change goes.
    pub(crate) struct Reserve { agent_id: AgentId, resources: Vec<Resource> }

    #[derive(Eq, PartialOrd, Ord)]
    pub(crate) struct MachineId { hostname: Option<String>, ip: Option<String> }

    pub(crate) struct Window { machine_ids: Vec<MachineId>, unavailability: Unavailability }

    #[derive(Default)]
    pub(crate) struct Schedule { windows: Vec<Window> }

    pub(crate) struct Machines { machines: Vec<MachineId> }

    pub(crate) struct KillContainer { container_id: ContainerId, signal: Option<i32> }
}

tagged! {
    pub(crate) enum MasterCall {
        GetHealth,
        GetVersion,
        GetFlags,
        GetMaster,
        GetMetrics {},
        GetState,
        GetAgents,
        GetFrameworks,
        GetExecutors,
        GetTasks,
        GetRoles,
        GetWeights,
        GetQuota,
        GetMaintenanceStatus,
        GetMaintenanceSchedule,
        Subscribe,
        UpdateWeights(Weights),
        UpdateQuota(UpdateQuota),
        SetQuota { quota_request: QuotaRequest },
        RemoveQuota { role: Role },
        ReserveResources(Reserve),
        UnreserveResources(Reserve),
        UpdateMaintenanceSchedule { schedule: Schedule },
        StartMaintenance(Machines),
        StopMaintenance(Machines),
        Teardown { framework_id: FrameworkId },
        #[serde(other)]
        Unknown,
    }

    pub(crate) enum AgentCall {
        GetHealth,
        GetVersion,
        GetFlags,
        GetMetrics {},
        GetAgent,
        GetState,
        GetContainers,
        GetFrameworks,
        GetExecutors,
        GetTasks,
        KillContainer(KillContainer),
        #[serde(other)]
        Unknown,
    }
}

impl MasterCall {
    pub(crate) fn is_read(&self) -> bool {
        json::type_of(self).starts_with("GET_")
    }
}

impl Quota {
    pub(crate) fn is_unset(&self) -> bool {
        self.guarantees.is_empty() && self.limits.is_empty()
    }
}

impl QuotaConfig {
    pub(crate) fn quota(&self) -> Quota {
        Quota { guarantees: self.guarantees.clone(), limits: self.limits.clone() }
    }
}
