//! The operator's calls that change something, quota and weights among them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tracing::info;

use super::{Master, Output, Peer, Violation};
use crate::cluster::access::{Access, Permission};
use crate::cluster::view::reply_v1;
use crate::cluster::{Rejection, StreamId, invalid};
use crate::mesos::operator::{MasterCall, QuotaConfig, QuotaRequest, WeightInfo};
use crate::mesos::scheduler::Event;
use crate::mesos::{FrameworkId, Key, Milli, Quantities, Resources, Role};

impl Master {
    pub(super) fn watch(&mut self, stream: StreamId, access: &Access) -> Result<(), Rejection> {
        access.check(Permission::Read)?;
        let subscribed = json!({"get_state": self.state_v1(), "heartbeat_interval_seconds": self.settings.heartbeat.as_secs_f64()});
        self.accounting
            .out
            .push(Output::Operator(stream, Arc::new(reply_v1("SUBSCRIBED", subscribed))));
        self.accounting.out.watchers.insert(stream);
        self.peers.insert(stream, Peer::Watcher);
        self.send_heartbeat(stream);
        Ok(())
    }

    pub(super) fn operate(&mut self, access: &Access, call: MasterCall) -> Result<(), Rejection> {
        // A reservation needs a permission of its own, which is checked role by role.
        if !matches!(call, MasterCall::ReserveResources(_) | MasterCall::UnreserveResources(_)) {
            access.check(Permission::Operate)?;
        }
        match call {
            MasterCall::ReserveResources(call) => self.reserve_for_operator(access, &call, true),
            MasterCall::UnreserveResources(call) => self.reserve_for_operator(access, &call, false),
            MasterCall::UpdateWeights(weights) => {
                self.update_weights(access, &weights.weight_infos)
            }
            MasterCall::UpdateQuota(update) => {
                self.update_quota(access, &update.quota_configs, update.force)
            }
            MasterCall::SetQuota { quota_request } => self.set_quota(access, quota_request),
            MasterCall::RemoveQuota { role } if !self.registry.quotas.contains_key(&role) => {
                Err(invalid(format!("the role '{role}' has no quota")))
            }
            MasterCall::RemoveQuota { role } => {
                let none = QuotaConfig { role, ..QuotaConfig::default() };
                self.update_quota(access, &[none], Some(true))
            }
            MasterCall::UpdateMaintenanceSchedule { schedule } => self.update_schedule(schedule),
            MasterCall::StartMaintenance(call) => self.start_maintenance(call.machines),
            MasterCall::StopMaintenance(call) => self.stop_maintenance(call.machines),
            MasterCall::Teardown { framework_id } => self.tear_down(access, &framework_id),
            _ => Err(Rejection::Unsupported("this call is not supported".into())),
        }
    }

    fn tear_down(&mut self, access: &Access, id: &FrameworkId) -> Result<(), Rejection> {
        let Some(framework) = self.frameworks.get(id) else {
            return Err(invalid(format!("no framework has the id {id}")));
        };
        for role in framework.used.total().allocation_roles().into_iter().chain(&framework.roles) {
            access.check_role(role)?;
        }
        self.send_to_framework(id, Event::Error { message: "Framework has been removed".into() });
        Ok(self.remove_framework(id, "an operator tore it down")?)
    }

    pub(super) fn check_role(&self, role: &Role) -> Result<(), Rejection> {
        self.accounting
            .roles
            .check(role)
            .map_err(|_| invalid(format!("the role '{role}' is not among the master's --roles")))
    }

    fn update_weights(&mut self, access: &Access, weights: &[WeightInfo]) -> Result<(), Rejection> {
        for WeightInfo { role, weight } in weights {
            self.check_role(role)?;
            access.check_role(role)?;
            if !(*weight > 0.0 && weight.is_finite()) {
                return Err(invalid(format!(
                    "the weight of '{role}' is {weight}, and must be above 0"
                )));
            }
        }
        for info in weights {
            info!("the role '{}' now has a weight of {}", info.role, info.weight);
            self.registry.put_weight(info, &mut self.accounting.out);
            self.accounting.allocator.set_weight(&info.role, info.weight);
        }
        let mut in_use = self.accounting.roles.frameworks.keys();
        if in_use.any(|role| weights.iter().any(|info| role.is_within(&info.role))) {
            let offers = self.offers.keys().filter(|id| self.offer(id).is_some());
            self.rescind(offers.cloned().collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn set_quota(&mut self, access: &Access, request: QuotaRequest) -> Result<(), Rejection> {
        let QuotaRequest { force, role, guarantee } = request;
        let resources =
            Resources::from_wire(&guarantee).map_err(|error| invalid(error.to_string()))?;
        if resources.iter().any(|entry| !entry.key.is_plain() || entry.value.as_scalar().is_none())
        {
            return Err(invalid(
                "a quota holds only scalars that are neither reserved nor revocable",
            ));
        } else if self.registry.quotas.contains_key(&role) {
            return Err(invalid(format!("the role '{role}' has a quota already")));
        }
        let (guarantees, limits) = (resources.quantities(), resources.quantities());
        self.update_quota(access, &[QuotaConfig { role, guarantees, limits }], force)
    }

    fn update_quota(
        &mut self,
        access: &Access,
        configs: &[QuotaConfig],
        force: Option<bool>,
    ) -> Result<(), Rejection> {
        let is_forced = force == Some(true);
        let (consumed, mut roles) = (self.accounting.allocator.consumed(), BTreeSet::new());
        let mut promised = Quantities::default();
        for QuotaConfig { role, guarantees, limits } in configs {
            self.check_role(role)?;
            access.check_role(role)?;
            if role.is_default() || role.parent().is_some() {
                return Err(invalid(format!(
                    "'{role}' cannot have a quota: only a top-level role other than '*' can"
                )));
            } else if !roles.insert(role) {
                return Err(invalid(format!("'{role}' is given twice")));
            } else if !guarantees.is_within(limits) {
                return Err(invalid(format!(
                    "the guarantees of '{role}' ({guarantees}) exceed its limits ({limits})"
                )));
            } else if let Some(consumed) =
                consumed.get(role).filter(|it| !is_forced && !it.is_within(limits))
            {
                return Err(invalid(format!(
                    "'{role}' consumes {consumed}, which exceeds the limits {limits}; 'force' allows that"
                )));
            }
            promised += guarantees;
        }
        let adds_guarantees = !promised.is_empty();
        let others = self.registry.quotas.iter().filter(|(role, _)| !roles.contains(role));
        others.for_each(|(_, quota)| promised += &quota.guarantees);
        let present = self.registry.agents.values().filter(|agent| agent.absent_since.is_none());
        let capacity = present.map(|agent| &agent.total).sum::<Resources>().quantities();
        if adds_guarantees && !is_forced && !capacity.contains(&promised) {
            return Err(invalid(format!(
                "the guarantees come to {promised}, but the cluster has {capacity}; 'force' allows that"
            )));
        }
        for config in configs {
            info!(
                "the role '{}' is now guaranteed {}, and limited in {}",
                config.role, config.guarantees, config.limits
            );
            self.registry.put_quota(config, &mut self.accounting.out);
            self.accounting.allocator.set_quota(&config.role, config.quota());
        }
        Ok(self.rescind_for_quota()?)
    }

    /// Takes back the offers that would let a role pass its limits, and then enough of the rest to
    /// meet every guarantee.
    fn rescind_for_quota(&mut self) -> Result<(), Violation> {
        let common = |resources: &Resources| resources.filter(Key::is_plain).quantities();
        let consumed = self.accounting.allocator.consumed();
        let offers = self.offers.keys().filter_map(|id| Some((id.clone(), self.offer(id)?)));
        let offers: Vec<_> =
            offers.map(|(id, it)| (id, it.role.clone(), common(&it.resources))).collect();
        let (mut over_limit, mut owed, mut spoken_for) =
            (Vec::new(), Quantities::default(), BTreeSet::new());
        for (role, quota) in &self.registry.quotas {
            let mut charged = consumed.get(role).cloned().unwrap_or_default();
            for (id, _, amounts) in offers.iter().filter(|(_, to, _)| to.is_within(role)) {
                let mut with_offer = charged.clone();
                with_offer += amounts;
                if !with_offer.is_within(&quota.limits) {
                    over_limit.push(id.clone());
                    continue;
                }
                if !charged.contains(&quota.guarantees) {
                    spoken_for.insert(id);
                }
                charged = with_offer;
            }
            let mut unmet = quota.guarantees.clone();
            unmet -= &charged;
            owed += &unmet;
        }
        self.rescind(over_limit)?;
        self.agents
            .keys()
            .for_each(|agent| owed -= &common(&self.accounting.allocator.available(agent)));
        for (id, _, amounts) in offers.iter().filter(|(id, ..)| !spoken_for.contains(id)) {
            let helps = owed.iter().any(|(name, _)| amounts.get(name) > Some(Milli::ZERO));
            if helps && self.offers.contains_key(id) {
                owed -= amounts;
                self.rescind([id.clone()])?;
            }
        }
        Ok(())
    }
}
