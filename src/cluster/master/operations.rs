//! Reserving and unreserving, by frameworks and by operators.

use std::time::Duration;

use tracing::{info, warn};

use super::framework::AclAction;
use super::held::{self, HeldOffer};
use super::{Framework, Master, Timer, Violation, validate};
use crate::cluster::Rejection;
use crate::cluster::access::Access;
use crate::mesos::scheduler::{
    AcknowledgeOperation, Event, Operation, OperationQuery, OperationState, OperationStatus,
    OperationUuid,
};
use crate::mesos::{AgentId, Capability, FrameworkId, OperationId, Resources, Uuid, operator};
use crate::model::Text;

const RETRY: Duration = Duration::from_secs(10);
const MOST_UNACKNOWLEDGED: usize = 1000;
/// Each distinct reservation is an entry of the agent's resources, and of each offer of them.
const MOST_ENTRIES: usize = 512;

/// Some resources turn into others.
struct Conversion {
    from: Resources,
    into: Resources,
}

impl Conversion {
    /// `principal` is who asks. A reservation may not be made in another's name.
    fn new(
        reserved: Resources,
        is_reserving: bool,
        principal: Option<&str>,
    ) -> Result<Self, String> {
        validate::reserved(&reserved)?;
        let is_foreign = |key: &crate::mesos::Key| {
            key.reservations.last().is_some_and(|last| last.principal.as_deref() != principal)
        };
        if let Some(principal) = principal.filter(|_| is_reserving && reserved.any(is_foreign)) {
            return Err(format!("the reservation's principal must be '{}'", Text(principal)));
        }
        let before = reserved.without_last_reservation();
        Ok(if is_reserving {
            Self { from: before, into: reserved }
        } else {
            Self { from: reserved, into: before }
        })
    }
}

fn status(id: OperationId, state: OperationState) -> OperationStatus {
    OperationStatus { operation_id: Some(id), state, ..OperationStatus::default() }
}

fn check(
    framework: &Framework,
    operation: &Operation,
    id: Option<&OperationId>,
    left: &HeldOffer,
) -> Result<Conversion, String> {
    let (Operation::Reserve(reserve) | Operation::Unreserve(reserve)) = operation else {
        return Err("operations on volumes and disks are not supported".into());
    };
    if let Some(id) = id {
        id.check().map_err(|fault| format!("an operation's id {fault}"))?;
        if framework.operation_named(id).is_some()
            || framework.operations.len() >= MOST_UNACKNOWLEDGED
        {
            return Err(format!(
                "operation {id}, or {MOST_UNACKNOWLEDGED} others, are still to be acknowledged"
            ));
        }
    }
    let is_reserving = matches!(operation, Operation::Reserve(_));
    let reserved = validate::resources(&reserve.resources, &left.role)?;
    for role in reserved.iter().filter_map(|entry| entry.key.reserved_for()) {
        if is_reserving && *role != left.role {
            return Err(format!("an offer to '{}' cannot be reserved for '{role}'", left.role));
        }
        framework.authorize(AclAction::Reserve(role)).map_err(|refusal| refusal.to_string())?;
    }
    if reserved.any(|key| key.reservations.len() > 1)
        && !framework.info.has(Capability::ReservationRefinement)
    {
        return Err("refining a reservation needs the capability RESERVATION_REFINEMENT".into());
    }
    let principal =
        framework.connection.as_ref().and_then(|connection| connection.access.principal());
    let conversion = Conversion::new(reserved, is_reserving, principal)?;
    if !left.resources.contains(&conversion.from) {
        return Err(format!(
            "it needs {}, but the offers have only [{}] left",
            conversion.from, left.resources
        ));
    }
    Ok(conversion)
}

impl Master {
    /// Applies an operation of an `ACCEPT` to what is left of its offers, if they were valid.
    pub(super) fn convert(
        &mut self,
        framework: &FrameworkId,
        operation: &Operation,
        id: Option<OperationId>,
        left: &mut Result<HeldOffer, String>,
    ) -> Result<(), Violation> {
        let checked = match left {
            Ok(left) => check(self.framework(framework)?.0, operation, id.as_ref(), left)
                .map(|it| (it, left)),
            Err(fault) => Err(format!("its offers are invalid: {fault}")),
        };
        let applied = checked.and_then(|(conversion, left)| {
            self.apply(&left.agent, &conversion)?;
            left.resources = left.resources.clone() - &conversion.from + &conversion.into;
            Ok((conversion, left.agent.clone()))
        });
        match (applied, id) {
            (Ok(_), None) => {}
            (Err(fault), None) => {
                warn!("an operation of framework {framework} is dropped: {fault}")
            }
            (Err(fault), Some(id)) => {
                let status =
                    OperationStatus { message: Some(fault), ..status(id, OperationState::Error) };
                self.send_to_framework(framework, Event::UpdateOperationStatus { status });
            }
            (Ok((Conversion { from, into }, agent)), Some(id)) => {
                let uuid = Uuid::random(&mut self.random);
                let (holder, accounting) = self.framework(framework)?;
                let status = OperationStatus {
                    converted_resources: into.to_wire(holder.form()),
                    uuid: Some(OperationUuid { value: uuid }),
                    agent_id: Some(agent),
                    ..status(id, OperationState::Finished)
                };
                let operation = held::Operation {
                    uuid,
                    framework: framework.clone(),
                    is_speculative: true,
                    consumed: from,
                    status,
                };
                holder.add_operation(operation, accounting)?;
                self.send_operation_status(framework, uuid);
            }
        }
        Ok(())
    }

    pub(super) fn reserve_for_operator(
        &mut self,
        access: &Access,
        call: &operator::Reserve,
        is_reserving: bool,
    ) -> Result<(), Rejection> {
        let agent = &call.agent_id;
        let reserved = Resources::from_wire(&call.resources)
            .map_err(|error| Rejection::Invalid(error.to_string()))?;
        let conversion = Conversion::new(reserved.unallocated(), is_reserving, access.principal())
            .map_err(Rejection::Invalid)?;
        for role in reserved.iter().filter_map(|entry| entry.key.reserved_for()) {
            AclAction::Reserve(role).check(access)?;
            if is_reserving {
                self.check_role(role)?;
            }
        }
        if !self.agents.contains_key(agent) {
            return Err(Rejection::Invalid(format!("no agent has the id {agent}")));
        }
        // Offers give way, but only as many as must, and only if that is enough.
        let mut missing = conversion.from.clone() - &self.accounting.allocator.available(agent);
        let mut in_the_way = self.offers_on(agent);
        in_the_way.retain(|id| {
            let before = missing.clone();
            self.offer(id).into_iter().for_each(|offer| missing -= &offer.resources.unallocated());
            missing != before
        });
        if !missing.is_empty() {
            return Err(Rejection::Conflict(format!("agent {agent} does not have {missing} free")));
        }
        self.rescind(in_the_way)?;
        self.apply(agent, &conversion).map_err(Rejection::Conflict)
    }

    fn apply(&mut self, agent: &AgentId, conversion: &Conversion) -> Result<(), String> {
        let mut entry = self.registry.agents.get(agent).ok_or("the agent is gone")?.clone();
        let (from, into) = (conversion.from.unallocated(), conversion.into.unallocated());
        let entries = entry.total.iter().len();
        entry.total = entry.total - &from + &into;
        if entry.total.iter().len() > MOST_ENTRIES.max(entries) {
            return Err(format!(
                "an agent has at most {MOST_ENTRIES} differently reserved resources"
            ));
        }
        info!("on agent {agent}, {from} become {into}");
        self.registry.put_agent(entry, &mut self.accounting.out);
        self.publish_total(agent);
        Ok(())
    }

    /// Sends it, and again later until it is acknowledged.
    pub(super) fn send_operation_status(&mut self, framework: &FrameworkId, uuid: Uuid) {
        let holder = self.frameworks.get(framework);
        if let Some(operation) = holder.and_then(|holder| holder.operations.get(&uuid)) {
            let status = operation.status.clone();
            self.send_to_framework(framework, Event::UpdateOperationStatus { status });
            self.timers.set(Timer::OperationRetry(framework.clone(), uuid), self.now + RETRY);
        }
    }

    pub(super) fn acknowledge_operation(
        &mut self,
        id: &FrameworkId,
        call: &AcknowledgeOperation,
    ) -> Result<(), Violation> {
        let (framework, accounting) = self.framework(id)?;
        if framework
            .operation_named(&call.operation_id)
            .is_some_and(|operation| operation.uuid == call.uuid)
        {
            framework.remove_operation(call.uuid, accounting)?;
            self.timers.cancel(&Timer::OperationRetry(id.clone(), call.uuid));
        }
        Ok(())
    }

    pub(super) fn reconcile_operations(
        &mut self,
        id: &FrameworkId,
        mut queries: Vec<OperationQuery>,
    ) -> Result<(), Violation> {
        queries.sort_by(|a, b| a.operation_id.cmp(&b.operation_id));
        queries.dedup_by(|a, b| a.operation_id == b.operation_id);
        let (framework, accounting) = self.framework(id)?;
        let answer = |query: OperationQuery| match framework.operation_named(&query.operation_id) {
            Some(operation) => operation.status.clone(),
            None => OperationStatus {
                agent_id: query.agent_id,
                ..status(query.operation_id, OperationState::Unknown)
            },
        };
        let answers: Vec<_> = match queries.is_empty() {
            true => {
                framework.operations.values().map(|operation| operation.status.clone()).collect()
            }
            false => queries.into_iter().map(answer).collect(),
        };
        for answer in answers {
            let status = OperationStatus { uuid: None, ..answer };
            framework.send(Event::UpdateOperationStatus { status }, &mut accounting.out);
        }
        Ok(())
    }
}
