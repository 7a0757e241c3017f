//! `ACCEPT`: using up offers, and launching tasks on them.

use super::framework::AclAction;
use super::held::HeldOffer;
use super::tasks::Cause;
use super::{Master, Violation, validate};
use crate::cluster::Rejection;
use crate::cluster::link::{Launch, ToAgent};
use crate::cluster::task::{Executor, Task};
use crate::mesos::scheduler::{Accept, Operation, Step};
use crate::mesos::{
    ExecutorInfo, Filters, Form, FrameworkId, OfferId, Reason, Resources, TaskInfo, TaskState, Uuid,
};

/// A framework that never acknowledges would otherwise fill the master with ended tasks.
const MOST_TASKS: usize = 100_000;
/// Its registration, which describes them all, must fit in one request.
const MOST_TASKS_ON_AN_AGENT: usize = 1000;
/// Each stores its agent's resources anew.
const MOST_CONVERSIONS: usize = 100;

type Refusal = (Reason, String);

fn invalid(message: impl Into<String>) -> Refusal {
    (Reason::TaskInvalid, message.into())
}

/// The faults for which no operation is applied.
fn check_whole(steps: &[Step]) -> Result<(), Rejection> {
    let (mut tasks, mut conversions) = (0, 0);
    for step in steps {
        match &step.operation {
            Operation::Launch(launch) => tasks += launch.task_infos.len(),
            Operation::LaunchGroup(launch) => tasks += launch.task_group.tasks.len(),
            // Without an id there is no event that could tell of its failure.
            Operation::Unknown if step.id.is_none() => {
                let cause = "only the operations LAUNCH, RESERVE and UNRESERVE are supported; none was applied";
                return Err(Rejection::Unsupported(cause.into()));
            }
            _ => conversions += 1,
        }
    }
    if tasks > MOST_TASKS_ON_AN_AGENT || conversions > MOST_CONVERSIONS {
        let cause = format!(
            "an ACCEPT has at most {MOST_TASKS_ON_AN_AGENT} tasks and {MOST_CONVERSIONS} other operations"
        );
        return Err(Rejection::Invalid(cause));
    }
    Ok(())
}

impl Master {
    pub(super) fn accept(
        &mut self,
        framework: &FrameworkId,
        accept: Accept,
    ) -> Result<(), Rejection> {
        let Accept { offer_ids, operations, filters } = accept;
        if let Err(refusal) = check_whole(&operations) {
            let own = offer_ids.into_iter().filter(|id| self.offers.get(id) == Some(framework));
            self.rescind(own.collect::<Vec<_>>())?;
            return Err(refusal);
        }
        let mut left = self.merge_offers(framework, &offer_ids)?;
        let tasks = self.frameworks.values().flat_map(|framework| framework.tasks.values());
        let on_agent = left
            .as_ref()
            .map_or(0, |left| tasks.filter(|task| task.agent_id == left.agent).count());
        let mut room = MOST_TASKS_ON_AN_AGENT.saturating_sub(on_agent);
        for Step { operation, id } in operations {
            match (operation, &mut left) {
                (Operation::Launch(launch), Ok(left)) => {
                    for task in launch.task_infos {
                        self.launch(framework, task, left, &mut room)?;
                    }
                }
                (Operation::Launch(launch), Err(fault)) => {
                    let message = format!("Task launched with invalid offers: {fault}");
                    let cause = Cause(TaskState::Dropped, Reason::InvalidOffers, &message);
                    for task in &launch.task_infos {
                        self.refuse_task(framework, task, cause)?;
                    }
                }
                (Operation::LaunchGroup(launch), _) => {
                    let message = "task groups are not supported";
                    let cause = Cause(TaskState::Error, Reason::TaskGroupInvalid, message);
                    for task in &launch.task_group.tasks {
                        self.refuse_task(framework, task, cause)?;
                    }
                }
                (operation, left) => self.convert(framework, &operation, id, left)?,
            }
        }
        if let Ok(left) = &left {
            self.add_filter(framework, left, Filters::refusal(filters));
        }
        Ok(())
    }

    /// Uses up each offer that is outstanding, even if together they are not valid.
    fn merge_offers(
        &mut self,
        framework: &FrameworkId,
        ids: &[OfferId],
    ) -> Result<Result<HeldOffer, String>, Violation> {
        let mut merged = None;
        for id in ids {
            merged = Some(match (merged, self.take_offer(framework, id)?) {
                (Some(Err(fault)), _) => Err(fault),
                (_, None) => Err(format!("Offer {id} is no longer valid")),
                (None, Some(first)) => Ok(first),
                (Some(Ok(HeldOffer { agent, role, resources })), Some(next)) => {
                    if (&agent, &role) == (&next.agent, &next.role) {
                        Ok(HeldOffer { resources: resources + &next.resources, ..next })
                    } else {
                        Err("the offers are not all of one agent and one role".into())
                    }
                }
            });
        }
        Ok(merged.unwrap_or_else(|| Err("no offers are given".into())))
    }

    fn launch(
        &mut self,
        id: &FrameworkId,
        info: TaskInfo,
        left: &mut HeldOffer,
        room: &mut usize,
    ) -> Result<(), Violation> {
        let uuid = Uuid::random(&mut self.random);
        let epoch = self.registry.agents.get(&left.agent).map_or(0, |agent| agent.epoch);
        let (framework, accounting) = self.framework(id)?;
        let launch = match prepare(framework, info.clone(), left, uuid, epoch, *room) {
            Ok(launch) => launch,
            Err((reason, message)) => {
                return self.refuse_task(id, &info, Cause(TaskState::Error, reason, &message));
            }
        };
        if let Some(executor) = &launch.executor {
            framework.add_executor(&left.agent, executor.clone(), accounting)?;
            left.resources -= &executor.resources;
        }
        framework.add_task(launch.task.clone(), accounting)?;
        left.resources -= &launch.task.resources;
        *room -= 1;
        self.send_to_agent(&left.agent, ToAgent::Launch(Box::new(launch)));
        Ok(())
    }
}

/// Checks a task against its framework and what is left of the offers.
fn prepare(
    framework: &super::Framework,
    mut info: TaskInfo,
    left: &HeldOffer,
    uuid: Uuid,
    epoch: u32,
    room: usize,
) -> Result<Launch, Refusal> {
    let resources = validate::task(&info, &framework.id, &left.role).map_err(invalid)?;
    if framework.tasks.contains_key(&info.task_id) {
        return Err(invalid(format!("Task has duplicate ID: {}", info.task_id)));
    } else if framework.tasks.len() >= MOST_TASKS {
        return Err(invalid(format!(
            "the framework has its limit of {MOST_TASKS} live or unacknowledged tasks"
        )));
    } else if info.agent_id != left.agent {
        return Err(invalid(format!(
            "the task names agent {}, but the offer is of {}",
            info.agent_id, left.agent
        )));
    }
    let command = info.command.as_ref().or_else(|| info.executor.as_ref()?.command.as_ref());
    let named = command.and_then(|command| command.user.as_ref()).filter(|user| !user.is_empty());
    let user = named.unwrap_or(&framework.info.user).clone();
    framework
        .authorize(AclAction::RunAs(&user))
        .map_err(|refusal| (Reason::TaskUnauthorized, refusal.to_string()))?;

    let custom = info.executor.take();
    let executor =
        custom.map(|it| executor_for(framework, it, &resources, left, uuid)).transpose()?;
    let container = executor.as_ref().map_or(uuid, |executor| executor.container);
    let together =
        executor.iter().fold(resources.clone(), |sum, executor| sum + &executor.resources);
    validate::revocability(&together).map_err(invalid)?;
    let needed = if container == uuid { &together } else { &resources };
    if !left.resources.contains(needed) {
        return Err(invalid(format!(
            "the task needs {needed}, but the offers have only [{}] left",
            left.resources
        )));
    } else if room == 0 {
        return Err(invalid(format!(
            "the agent has its limit of {MOST_TASKS_ON_AN_AGENT} live or unacknowledged tasks"
        )));
    }
    info.executor = executor.as_ref().map(|executor| executor.info.clone());
    info.resources = resources.to_wire(Form::Both);
    let task = Task {
        launch: uuid,
        container,
        epoch,
        survives_partition: framework.is_partition_aware(),
        name: info.name.clone(),
        task_id: info.task_id.clone(),
        framework_id: framework.id.clone(),
        agent_id: left.agent.clone(),
        executor_id: executor.as_ref().map(|executor| executor.info.executor_id.clone()),
        user,
        resources,
        labels: info.labels.clone(),
        state: TaskState::Staging,
        statuses: Vec::new(),
    };
    // JSON has no infinity, and an infinite limit is none.
    info.limits.retain(|_, limit| limit.value.is_finite());
    Ok(Launch {
        framework: framework.info.clone(),
        task,
        info,
        executor: executor.filter(|_| container == uuid),
    })
}

/// The executor that runs already, or a new one whose container is `uuid`.
fn executor_for(
    framework: &super::Framework,
    mut info: ExecutorInfo,
    task: &Resources,
    left: &HeldOffer,
    uuid: Uuid,
) -> Result<Executor, Refusal> {
    let resources = validate::resources(&info.resources, &left.role).map_err(invalid)?;
    (info.framework_id, info.resources) =
        (Some(framework.id.clone()), resources.to_wire(Form::Both));
    let is_revocable = resources.has_revocable() || task.has_revocable();
    match framework.executor(&left.agent, &info.executor_id) {
        None => Ok(Executor {
            container: uuid,
            framework_id: framework.id.clone(),
            info,
            resources,
            is_revocable,
        }),
        Some(running) if running.info != info => Err(invalid(format!(
            "executor {} runs already, with another ExecutorInfo",
            info.executor_id
        ))),
        Some(running) if running.is_revocable != is_revocable => Err(invalid(format!(
            "revocable and ordinary tasks cannot share executor {}, since a preemption ends all of its tasks",
            info.executor_id
        ))),
        Some(running) => Ok(running.clone()),
    }
}
