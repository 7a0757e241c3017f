//! A Mesos agent's replies: usage from `/monitor/statistics`, `/containers` or `GET_CONTAINERS`,
//! and from `/state` or `GET_STATE` what each executor was granted. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::messages::{self, Id, Resource, Statistics};
use super::number::Amount;
use super::scrape::Observation;
use crate::model::{Class, Cpus, Executor, ExecutorId};

/// An id, which is a string in the older endpoints and an object in v1.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected an id such as \"web\" or {\"value\": \"web\"}")]
enum Name {
    Bare(String),
    Wrapped(Id),
}

impl Name {
    /// The older endpoints write an id that is not set as `""`.
    fn of(name: &Option<Name>) -> Option<&str> {
        let (Name::Bare(text) | Name::Wrapped(Id { value: text })) = name.as_ref()?;
        Some(&**text).filter(|text| !text.is_empty())
    }
}

/// One entry of a reply about usage.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a container")]
pub(crate) struct Container {
    #[serde(alias = "frameworkid")]
    framework_id: Option<Name>,
    #[serde(alias = "executorid")]
    executor_id: Option<Name>,
    #[serde(alias = "containerid")]
    container_id: Option<Name>,
    #[serde(alias = "resource_statistics", alias = "resourcestatistics")]
    statistics: Option<Statistics>,
}

impl Container {
    /// Every member is optional, so any object at all parses as a container.
    pub(super) fn has_known_member(&self) -> bool {
        self.executor_id.is_some() || self.container_id.is_some()
    }

    /// `None` for a nested or standalone container, which is no executor's own.
    pub(crate) fn observation(&self) -> Option<Observation> {
        let id = ExecutorId::new(Name::of(&self.framework_id), Name::of(&self.executor_id)?);
        let mut observation = messages::observation(id, self.statistics.as_ref());
        observation.container_id = Name::of(&self.container_id).map(Arc::from);
        observation.reading.allocation = observation.reading.limit;
        Some(observation)
    }
}

/// A reply that is an object. Its members tell which.
#[derive(Debug, Deserialize)]
#[serde(expecting = "an agent's reply")]
pub(crate) struct Reply {
    frameworks: Option<Vec<Framework>>,
    resources: Option<ResourceMap>,
    #[serde(alias = "getstate")]
    get_state: Option<GetState>,
    #[serde(alias = "getcontainers")]
    get_containers: Option<GetContainers>,
    slaves: Option<IgnoredAny>,
}

pub(crate) enum Content {
    Usage(Vec<Container>),
    State(Grants),
    /// A master's state, which looks much like an agent's and joins with nothing.
    MasterState,
    Unknown,
}

impl Reply {
    pub(crate) fn content(self) -> Content {
        match self {
            Reply { slaves: Some(_), .. }
            | Reply { get_state: Some(GetState { get_agents: Some(_), .. }), .. } => {
                Content::MasterState
            }
            Reply { get_containers: Some(usage), .. } => Content::Usage(usage.containers),
            Reply { get_state: Some(state), .. } => Content::State(state.grants()),
            Reply { frameworks: Some(frameworks), resources, .. } => {
                let cpus = resources.and_then(|node| node.amount("cpus")).map(Cpus);
                Content::State(Grants { cpus, ..Framework::grants(&frameworks) })
            }
            _ => Content::Unknown,
        }
    }
}

#[derive(Debug, Deserialize)]
struct GetContainers {
    #[serde(default)]
    containers: Vec<Container>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a framework")]
struct Framework {
    id: Option<Name>,
    #[serde(default)]
    executors: Vec<StateExecutor>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an executor")]
struct StateExecutor {
    id: Option<Name>,
    container: Option<Name>,
    /// Its own and its tasks'.
    resources: Option<ResourceMap>,
}

/// Resources as a map, such as `{"cpus": 0.1, "cpus_revocable": 2, "ports": "[80-80]"}`.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct ResourceMap(BTreeMap<String, ResourceValue>);

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum ResourceValue {
    Scalar(Amount),
    /// Ranges or a set.
    Text(String),
    Other(IgnoredAny),
}

/// Mesos adds `_revocable` to a resource's name. In camelCase that has lost its `_`, and only the
/// standard names can be told from a word that merely ends so.
fn names_revocable(key: &str) -> bool {
    match key.strip_suffix("_revocable") {
        Some(name) => !matches!(name.rsplit(['_', '-']).next(), Some("" | "non" | "not")),
        None => matches!(
            key.strip_suffix("revocable"),
            Some("cpus" | "mem" | "disk" | "gpus" | "ports")
        ),
    }
}

impl ResourceMap {
    fn amount(&self, name: &str) -> Option<f64> {
        match self.0.get(name)? {
            ResourceValue::Scalar(amount) => amount.0,
            ResourceValue::Text(_) | ResourceValue::Other(_) => None,
        }
    }

    fn grant(&self) -> Grant {
        let is_revocable = |(name, value): (&String, &ResourceValue)| {
            names_revocable(name)
                && match value {
                    ResourceValue::Scalar(amount) => amount.0 > Some(0.0),
                    ResourceValue::Text(items) => {
                        !items.trim_matches(['[', ']', '{', '}', ' ']).is_empty()
                    }
                    ResourceValue::Other(_) => false,
                }
        };
        let class =
            if self.0.iter().any(is_revocable) { Class::Revocable } else { Class::Production };
        let cpus = ["cpus", "cpus_revocable", "cpusrevocable"]
            .into_iter()
            .filter_map(|name| self.amount(name));
        Grant { class, cpus: cpus.reduce(|sum, cpus| sum + cpus).map(Cpus) }
    }
}

impl Framework {
    fn grants(frameworks: &[Self]) -> Grants {
        let mut grants = Grants::default();
        for framework in frameworks {
            for executor in &framework.executors {
                if let (Some(name), Some(resources)) = (Name::of(&executor.id), &executor.resources)
                {
                    let id = ExecutorId::new(Name::of(&framework.id), name);
                    grants.insert(
                        (id, Name::of(&executor.container).map(Arc::from)),
                        resources.grant(),
                    );
                }
            }
        }
        grants
    }
}

#[derive(Debug, Deserialize)]
struct GetState {
    #[serde(default, alias = "getexecutors")]
    get_executors: GetExecutors,
    #[serde(default, alias = "gettasks")]
    get_tasks: GetTasks,
    #[serde(alias = "getagents")]
    get_agents: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
struct GetExecutors {
    #[serde(default)]
    executors: Vec<ListedExecutor>,
}

#[derive(Debug, Deserialize)]
struct ListedExecutor {
    #[serde(alias = "executorinfo")]
    executor_info: TaskOrExecutor,
}

#[derive(Debug, Default, Deserialize)]
struct GetTasks {
    #[serde(default, alias = "queuedtasks")]
    queued_tasks: Vec<TaskOrExecutor>,
    #[serde(default, alias = "launchedtasks")]
    launched_tasks: Vec<TaskOrExecutor>,
}

/// As v1 lists them.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a task or an executor")]
struct TaskOrExecutor {
    #[serde(alias = "frameworkid")]
    framework_id: Option<Name>,
    #[serde(alias = "executorid")]
    executor_id: Option<Name>,
    #[serde(alias = "taskid")]
    task_id: Option<Name>,
    #[serde(default)]
    resources: Vec<Resource>,
}

impl GetState {
    /// A command executor's own resources are never revocable, so its tasks' count too.
    fn grants(self) -> Grants {
        let executors = self.get_executors.executors.into_iter().map(|listed| listed.executor_info);
        let mut held = BTreeMap::<_, Vec<_>>::new();
        for owner in
            executors.chain(self.get_tasks.queued_tasks).chain(self.get_tasks.launched_tasks)
        {
            // A command task names no executor, and gives its own id to the one that runs it.
            if let Some(name) = Name::of(&owner.executor_id).or(Name::of(&owner.task_id)) {
                let id = ExecutorId::new(Name::of(&owner.framework_id), name);
                held.entry(id).or_default().extend(owner.resources);
            }
        }
        let grant = |(id, resources): (_, Vec<_>)| {
            (
                (id, None),
                Grant { class: messages::class(&resources), cpus: messages::cpus(&resources) },
            )
        };
        Grants { executors: held.into_iter().map(grant).collect(), cpus: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Grant {
    class: Class,
    cpus: Option<Cpus>,
}

impl Grant {
    /// Of two grants that may both be an executor's, the one that protects it.
    fn safer(self, other: Grant) -> Grant {
        if other.class == Class::Revocable { self } else { other }
    }
}

/// An executor, and its container if that is known.
type Instance = (ExecutorId, Option<Arc<str>>);

/// What one or more states say.
#[derive(Clone, Debug, Default)]
pub(crate) struct Grants {
    executors: BTreeMap<Instance, Grant>,
    /// The agent's size.
    pub(crate) cpus: Option<Cpus>,
}

impl Grants {
    pub(super) fn len(&self) -> usize {
        self.executors.len()
    }

    fn insert(&mut self, instance: Instance, grant: Grant) {
        self.executors.entry(instance).and_modify(|old| *old = old.safer(grant)).or_insert(grant);
    }

    /// Adds a state from an unknown time. An executor stays revocable only if both say so.
    pub(crate) fn merge(&mut self, other: Grants) {
        other.executors.into_iter().for_each(|(instance, grant)| self.insert(instance, grant));
        self.cpus = other.cpus.or(self.cpus);
    }

    /// Moves on to a newer state. It may already lack executors that are `present` in the replies
    /// about usage, and those keep their grants.
    pub(crate) fn update(&mut self, newer: Grants, present: &BTreeSet<ExecutorId>) {
        self.executors
            .retain(|(id, _), _| present.contains(id) && newer.instances(id).next().is_none());
        self.executors.extend(newer.executors);
        self.cpus = newer.cpus.or(self.cpus);
    }

    fn instances(&self, id: &ExecutorId) -> impl Iterator<Item = (&Instance, &Grant)> {
        self.executors.range((id.clone(), None)..).take_while(move |((other, _), _)| other == id)
    }

    /// Whether this very container of the executor is granted anything revocable.
    pub(crate) fn is_revocable(&self, executor: &Executor) -> bool {
        let grant = self.executors.get(&(executor.id.clone(), executor.container_id.clone()));
        executor.container_id.is_some()
            && grant.is_some_and(|grant| grant.class == Class::Revocable)
    }

    /// Gives an observation its class and allocation, or says `false`. An id can come back in a new
    /// container with another class, so containers must agree where both are known.
    pub(crate) fn apply(&self, observation: &mut Observation) -> bool {
        let container = observation.container_id.as_ref();
        let same = self.instances(&observation.id).filter(|((_, granted), _)| {
            granted.as_ref().zip(container).is_none_or(|(granted, seen)| granted == seen)
        });
        let Some(grant) = same.map(|(_, grant)| *grant).reduce(Grant::safer) else { return false };
        observation.class = Some(grant.class);
        observation.reading.allocation = grant.cpus.or(observation.reading.allocation);
        true
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn grants(reply: &Value) -> Grants {
        match Reply::deserialize(reply).unwrap().content() {
            Content::State(grants) => grants,
            _ => panic!("{reply} is no state"),
        }
    }

    fn state(container: &str, resources: Value) -> Grants {
        let executor = json!({"id": "job", "container": container, "resources": resources});
        grants(&json!({"frameworks": [{"id": "fw", "executors": [executor]}]}))
    }

    fn granted(grants: &Grants, container: Option<&str>) -> Option<(Class, Cpus)> {
        let entry = json!({"framework_id": "fw", "executor_id": "job", "container_id": container});
        let mut observation = Container::deserialize(&entry).unwrap().observation().unwrap();
        grants.apply(&mut observation);
        observation.class.zip(observation.reading.allocation)
    }

    #[test]
    fn any_revocable_resource_above_zero_makes_an_executor_revocable() {
        for (resources, expected) in [
            (json!({"cpus": 0.5, "cpus_revocable": 2}), (Class::Revocable, Cpus(2.5))),
            (json!({"cpus": 1, "mem_revocable": "64"}), (Class::Revocable, Cpus(1.0))),
            (
                json!({"cpus": 1, "cpus_revocable": 0, "ports": "[1-2]"}),
                (Class::Production, Cpus(1.0)),
            ),
        ] {
            assert_eq!(granted(&state("c", resources), None), Some(expected));
        }
    }

    #[test]
    fn a_resource_that_only_sounds_revocable_leaves_an_executor_in_production() {
        let class = |name: &str, value: Value| {
            granted(&state("c", json!({"cpus": 1, name: value})), None).unwrap().0
        };
        for name in
            ["nonrevocable", "irrevocable", "revocable", "non_revocable", "cpus_non_revocable"]
        {
            assert_eq!(class(name, json!(1)), Class::Production, "{name}");
        }
        for nothing in [json!(null), json!(false), json!(-1), json!("[]")] {
            assert_eq!(class("ports_revocable", nothing.clone()), Class::Production, "{nothing}");
        }
        for (name, value) in [
            ("tape_revocable", json!(1)),
            ("memrevocable", json!(1)),
            ("ports_revocable", json!("[1-2]")),
        ] {
            assert_eq!(class(name, value), Class::Revocable, "{name}");
        }
    }

    #[test]
    fn a_grant_does_not_pass_to_another_container() {
        let mut grants = state("old", json!({"cpus_revocable": 1}));
        assert_eq!(granted(&grants, Some("new")), None);
        grants.merge(state("new", json!({"cpus": 2})));
        let classes =
            [Some("old"), Some("new"), None].map(|seen| granted(&grants, seen).unwrap().0);
        assert_eq!(classes, [Class::Revocable, Class::Production, Class::Production]);
    }

    #[test]
    fn a_newer_state_forgets_only_those_who_are_gone() {
        let mut grants = state("c", json!({"cpus": 1}));
        grants.update(Grants::default(), &[ExecutorId::new(Some("fw"), "job")].into());
        assert_eq!(grants.len(), 1);
        grants.update(Grants::default(), &BTreeSet::new());
        assert_eq!(grants.len(), 0);
    }

    #[test]
    fn in_v1_a_command_task_makes_its_executor_revocable() {
        let (fw, job) = (json!({"value": "fw"}), json!({"value": "job"}));
        let own = json!([{"name": "cpus", "scalar": {"value": 0.5}}]);
        let lent = json!([{"name": "cpus", "scalar": {"value": 2}, "revocable": {}}]);
        let grants = grants(&json!({"get_state": {
            "get_executors": {"executors": [{"executor_info": {"framework_id": fw, "executor_id": job, "resources": own}}]},
            "get_tasks": {"launched_tasks": [{"framework_id": fw, "task_id": job, "resources": lent}]},
        }}));
        assert_eq!(granted(&grants, Some("c")), Some((Class::Revocable, Cpus(2.5))));
    }
}
