//! A Mesos agent's replies: usage from `/monitor/statistics`, `/containers` or `GET_CONTAINERS`,
//! and from `/state` or `GET_STATE` what each executor was granted. It does no I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::census::Sighting;
use super::messages::{self, Id, Resource, Statistics};
use crate::model::{Class, Cpus, Executor, ExecutorId};

/// An id, which is a string in the older endpoints and an object in v1.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected an id such as \"web\" or {\"value\": \"web\"}")]
enum Name<'a> {
    Bare(#[serde(borrow)] Cow<'a, str>),
    Wrapped(#[serde(borrow)] Id<'a>),
}

impl Name<'_> {
    /// The older endpoints write an id that is not set as `""`.
    fn of<'n>(name: &'n Option<Name<'_>>) -> Option<&'n str> {
        let (Name::Bare(text) | Name::Wrapped(Id { value: text })) = name.as_ref()?;
        Some(&**text).filter(|text| !text.is_empty())
    }
}

/// One entry of a reply about usage.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a container")]
pub(crate) struct Container<'a> {
    #[serde(borrow, alias = "frameworkid")]
    framework_id: Option<Name<'a>>,
    #[serde(borrow, alias = "executorid")]
    executor_id: Option<Name<'a>>,
    #[serde(borrow, alias = "containerid")]
    container_id: Option<Name<'a>>,
    #[serde(alias = "resource_statistics", alias = "resourcestatistics")]
    statistics: Option<Statistics>,
}

impl Container<'_> {
    /// Every member is optional, so any object at all parses as a container.
    pub(super) fn has_known_member(&self) -> bool {
        self.executor_id.is_some() || self.container_id.is_some()
    }

    /// `None` for a nested or standalone container, which is no executor's own.
    pub(crate) fn sighting(&self) -> Option<Sighting> {
        let id = ExecutorId::new(Name::of(&self.framework_id), Name::of(&self.executor_id)?);
        let mut sighting = messages::sighting(id, self.statistics.as_ref());
        sighting.container_id = Name::of(&self.container_id).map(Arc::from);
        sighting.reading.allocation = sighting.reading.limit;
        Some(sighting)
    }
}

/// A reply that is an object. Its members tell which.
#[derive(Debug, Deserialize)]
#[serde(expecting = "an agent's reply")]
pub(crate) struct Reply<'a> {
    #[serde(borrow)]
    frameworks: Option<Vec<Framework<'a>>>,
    resources: Option<Summary>,
    #[serde(borrow, alias = "getstate")]
    get_state: Option<GetState<'a>>,
    #[serde(borrow, alias = "getcontainers")]
    get_containers: Option<GetContainers<'a>>,
    slaves: Option<IgnoredAny>,
}

pub(crate) enum Content<'a> {
    Usage(Vec<Container<'a>>),
    State(Grants),
    /// A master's state, which looks much like an agent's and joins with nothing.
    MasterState,
    Unknown,
}

impl<'a> Reply<'a> {
    pub(crate) fn content(self) -> Content<'a> {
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
struct GetContainers<'a> {
    #[serde(borrow, default)]
    containers: Vec<Container<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a framework")]
struct Framework<'a> {
    #[serde(borrow)]
    id: Option<Name<'a>>,
    #[serde(borrow, default)]
    executors: Vec<StateExecutor<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an executor")]
struct StateExecutor<'a> {
    #[serde(borrow)]
    id: Option<Name<'a>>,
    #[serde(borrow)]
    container: Option<Name<'a>>,
    /// Its own and its tasks'.
    resources: Option<Summary>,
}

/// Resources as a map, such as `{"cpus": 0.1, "cpus_revocable": 2, "ports": "[80-80]"}`.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct Summary(BTreeMap<String, Summed>);

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Summed {
    Scalar(messages::Amount),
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

impl Summary {
    fn amount(&self, name: &str) -> Option<f64> {
        match self.0.get(name)? {
            Summed::Scalar(amount) => amount.get(),
            Summed::Text(_) | Summed::Other(_) => None,
        }
    }

    fn grant(&self) -> Grant {
        let is_revocable = |(name, summed): (&String, &Summed)| {
            names_revocable(name)
                && match summed {
                    Summed::Scalar(amount) => amount.get() > Some(0.0),
                    Summed::Text(items) => {
                        !items.trim_matches(['[', ']', '{', '}', ' ']).is_empty()
                    }
                    Summed::Other(_) => false,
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

impl Framework<'_> {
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
struct GetState<'a> {
    #[serde(borrow, default, alias = "getexecutors")]
    get_executors: GetExecutors<'a>,
    #[serde(borrow, default, alias = "gettasks")]
    get_tasks: GetTasks<'a>,
    #[serde(alias = "getagents")]
    get_agents: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
struct GetExecutors<'a> {
    #[serde(borrow, default)]
    executors: Vec<ListedExecutor<'a>>,
}

#[derive(Debug, Deserialize)]
struct ListedExecutor<'a> {
    #[serde(borrow, alias = "executorinfo")]
    executor_info: Holder<'a>,
}

#[derive(Debug, Default, Deserialize)]
struct GetTasks<'a> {
    #[serde(borrow, default, alias = "queuedtasks")]
    queued_tasks: Vec<Holder<'a>>,
    #[serde(borrow, default, alias = "launchedtasks")]
    launched_tasks: Vec<Holder<'a>>,
}

/// A task or an executor in v1.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a task or an executor")]
struct Holder<'a> {
    #[serde(borrow, alias = "frameworkid")]
    framework_id: Option<Name<'a>>,
    #[serde(borrow, alias = "executorid")]
    executor_id: Option<Name<'a>>,
    #[serde(borrow, alias = "taskid")]
    task_id: Option<Name<'a>>,
    #[serde(borrow, default)]
    resources: Vec<Resource<'a>>,
}

impl GetState<'_> {
    /// A command executor's own resources are never revocable, so its tasks' count too.
    fn grants(self) -> Grants {
        let executors = self.get_executors.executors.into_iter().map(|listed| listed.executor_info);
        let mut held = BTreeMap::<_, Vec<_>>::new();
        for holder in
            executors.chain(self.get_tasks.queued_tasks).chain(self.get_tasks.launched_tasks)
        {
            // A command task names no executor, and gives its own id to the one that runs it.
            if let Some(name) = Name::of(&holder.executor_id).or(Name::of(&holder.task_id)) {
                let id = ExecutorId::new(Name::of(&holder.framework_id), name);
                held.entry(id).or_default().extend(holder.resources);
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
pub(super) struct Grant {
    class: Class,
    cpus: Option<Cpus>,
}

impl Grant {
    pub(super) fn apply(self, sighting: &mut Sighting) {
        sighting.class = Some(self.class);
        sighting.reading.allocation = self.cpus.or(sighting.reading.allocation);
    }

    /// Of two grants that may both be an executor's, the one that protects it.
    fn safer(self, other: Grant) -> Grant {
        if other.class == Class::Revocable { self } else { other }
    }
}

/// An executor, and its container if that is known.
type Life = (ExecutorId, Option<Arc<str>>);

/// What one or more states say.
#[derive(Clone, Debug, Default)]
pub(crate) struct Grants {
    executors: BTreeMap<Life, Grant>,
    /// The agent's size.
    pub(crate) cpus: Option<Cpus>,
}

impl Grants {
    pub(super) fn len(&self) -> usize {
        self.executors.len()
    }

    fn insert(&mut self, life: Life, grant: Grant) {
        self.executors.entry(life).and_modify(|old| *old = old.safer(grant)).or_insert(grant);
    }

    /// Adds a state from an unknown time. An executor stays revocable only if both say so.
    pub(crate) fn merge(&mut self, other: Grants) {
        other.executors.into_iter().for_each(|(life, grant)| self.insert(life, grant));
        self.cpus = other.cpus.or(self.cpus);
    }

    /// Moves on to a newer state. It may already lack executors that are `present` in the replies
    /// about usage, and those keep their grants.
    pub(crate) fn update(&mut self, newer: Grants, present: &BTreeSet<ExecutorId>) {
        self.executors
            .retain(|(id, _), _| present.contains(id) && newer.lives(id).next().is_none());
        self.executors.extend(newer.executors);
        self.cpus = newer.cpus.or(self.cpus);
    }

    fn lives(&self, id: &ExecutorId) -> impl Iterator<Item = (&Life, &Grant)> {
        self.executors.range((id.clone(), None)..).take_while(move |((other, _), _)| other == id)
    }

    /// Whether this very container of the executor is granted anything revocable.
    pub(crate) fn is_revocable(&self, executor: &Executor) -> bool {
        let grant = self.executors.get(&(executor.id.clone(), executor.container_id.clone()));
        executor.container_id.is_some()
            && grant.is_some_and(|grant| grant.class == Class::Revocable)
    }

    /// Gives a sighting its class and allocation, or says `false`.
    pub(crate) fn apply(&self, sighting: &mut Sighting) -> bool {
        self.of(sighting).inspect(|grant| grant.apply(sighting)).is_some()
    }

    /// An id can come back in a new container with another class, so containers must agree where
    /// both are known.
    pub(super) fn of(&self, sighting: &Sighting) -> Option<Grant> {
        let container = sighting.container_id.as_ref();
        let same = self.lives(&sighting.id).filter(|((_, granted), _)| {
            granted.as_ref().zip(container).is_none_or(|(granted, seen)| granted == seen)
        });
        same.map(|(_, grant)| *grant).reduce(Grant::safer)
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
        let mut sighting = Container::deserialize(&entry).unwrap().sighting().unwrap();
        grants.apply(&mut sighting);
        sighting.class.zip(sighting.reading.allocation)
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
