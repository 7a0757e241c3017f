//! The calls of a subscribed scheduler.

use std::collections::BTreeSet;

use tracing::warn;

use super::{Framework, Master};
use crate::cluster::access::Access;
use crate::cluster::link::{self, ToAgent};
use crate::cluster::{Rejection, StreamId};
use crate::mesos::scheduler::{Call, Message, Roles, Shutdown};
use crate::mesos::{Filters, FrameworkId, Role, TaskId};

impl Master {
    pub(super) fn call(
        &mut self,
        id: &FrameworkId,
        stream: Option<StreamId>,
        access: &Access,
        call: Call,
    ) -> Result<(), Rejection> {
        let Some(framework) = self.frameworks.get(id) else {
            return Err(Rejection::Invalid("Framework cannot be found".into()));
        };
        if access.principal().is_some() && access.principal() != framework.info.principal.as_deref()
        {
            return Err(Rejection::Forbidden("the framework belongs to another principal".into()));
        } else if framework.connection.is_none() {
            return Err(Rejection::Forbidden("Framework is not subscribed".into()));
        } else if stream != framework.stream() {
            let fault = "the 'Mesos-Stream-Id' header is missing, or is not that of the framework's subscription";
            return Err(Rejection::Invalid(fault.into()));
        }
        match call {
            Call::UpdateFramework(update) => self.update_framework(id, access, update)?,
            Call::Teardown => self.remove_framework(id, "it asked for that")?,
            Call::Accept(accept) => self.accept(id, accept)?,
            Call::Decline(decline) => {
                self.decline(id, &decline.offer_ids, Filters::refusal(decline.filters))?
            }
            Call::AcceptInverseOffers(answer) => self.answer_inverse_offers(id, &answer, true)?,
            Call::DeclineInverseOffers(answer) => self.answer_inverse_offers(id, &answer, false)?,
            Call::Revive(roles) => {
                if let Some(roles) = own_roles(framework, roles) {
                    self.accounting.allocator.revive(id, &roles);
                }
            }
            Call::Suppress(roles) => {
                if let Some(roles) = own_roles(framework, roles) {
                    self.accounting.allocator.suppress(id, &roles);
                }
            }
            Call::Kill(kill) => self.kill(id, kill)?,
            Call::Shutdown(Shutdown { executor_id, agent_id }) => {
                let custom =
                    framework.executor(&agent_id, &executor_id).map(|executor| executor.container);
                let task = framework.tasks.get(&TaskId::new(executor_id.as_str()));
                let command =
                    task.filter(|task| task.executor_id.is_none()).map(|task| task.container);
                if let Some(container) = custom.or(command) {
                    self.send_to_agent(&agent_id, ToAgent::ShutDownExecutor { container });
                }
            }
            Call::Acknowledge(acknowledge) => self.acknowledge(id, &acknowledge)?,
            Call::Reconcile(reconcile) => self.reconcile(id, reconcile.tasks)?,
            Call::AcknowledgeOperationStatus(acknowledge) => {
                self.acknowledge_operation(id, &acknowledge)?
            }
            Call::ReconcileOperations(reconcile) => {
                self.reconcile_operations(id, reconcile.operations)?
            }
            Call::Message(Message { agent_id, executor_id, data }) => {
                let message = link::Message { framework_id: id.clone(), executor_id, data };
                self.send_to_agent(&agent_id, ToAgent::Message(message));
            }
            // It has no effect in Mesos either.
            Call::Request(_) => {}
            Call::Subscribe(_) => {
                return Err(Rejection::Invalid("the framework is subscribed".into()));
            }
            Call::Unknown => {
                return Err(Rejection::Unsupported("this call is not supported".into()));
            }
        }
        Ok(())
    }
}

/// The roles that a call names, or all if it names none. With one that the framework lacks, the
/// whole call is dropped.
fn own_roles(framework: &Framework, named: Option<Roles>) -> Option<BTreeSet<Role>> {
    let Framework { id, roles: own, .. } = framework;
    let Some(Roles { roles }) = named.filter(|named| !named.roles.is_empty()) else {
        return Some(own.clone());
    };
    let checked = roles.iter().map(|name| Role::new(name).ok().filter(|role| own.contains(role)));
    let roles = checked.collect::<Option<_>>();
    if roles.is_none() {
        warn!(
            "framework {id} revives or suppresses a role that it does not have; the call is dropped"
        );
    }
    roles
}
