//! Who is running on the node.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Bytes, Text, is_default};

/// An executor's name. For a cgroup it is the path below the hierarchy's root, with no framework.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ExecutorId {
    framework_id: Option<Arc<str>>,
    executor_id: Arc<str>,
}

impl ExecutorId {
    /// The executor `executor_id`, of a framework where the platform has those.
    pub fn new(framework_id: Option<&str>, executor_id: &str) -> Self {
        Self { framework_id: framework_id.map(Arc::from), executor_id: executor_id.into() }
    }

    /// The framework that launched it.
    pub fn framework_id(&self) -> Option<&str> {
        self.framework_id.as_deref()
    }

    /// Its name within the framework, or its cgroup's path.
    pub fn executor_id(&self) -> &str {
        &self.executor_id
    }
}

impl fmt::Display for ExecutorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Text(&self.executor_id))?;
        match &self.framework_id {
            Some(framework) => write!(f, " ({})", Text(framework)),
            None => Ok(()),
        }
    }
}

/// Whether an executor is to be protected or may be corrected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display("{}", self.name())]
#[non_exhaustive]
pub enum Class {
    /// Work to protect.
    Production,
    /// Best-effort work, and the only kind that is ever corrected.
    Revocable,
    /// The source does not say. It is protected like production, but offers no slack.
    Unmarked,
}

impl Class {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Class::Production => "production",
            Class::Revocable => "revocable",
            Class::Unmarked => "unmarked",
        }
    }
}

/// One life of one executor. A change of class or instance is a departure and an arrival.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Executor {
    /// Its name.
    pub id: ExecutorId,
    /// Its class.
    pub class: Class,
    /// Its Mesos container id, where it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_id: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) terms: Terms,
}

/// What its orchestrator says of how an executor is to be treated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Terms {
    /// The share of its speed that it may lose, by its own word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) budget: Option<f64>,
    /// The memory slack that it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory: Option<Bytes>,
    /// It has the least weight already, so a demotion would change nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_lowest: bool,
    /// A freeze would break it, so the tightest throttle takes the place of one.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) never_freezes: bool,
}

impl Executor {
    /// An executor with no container id.
    pub fn new(id: ExecutorId, class: Class) -> Self {
        Self { id, class, container_id: None, terms: Terms::default() }
    }
}

/// The number by which samples refer to an executor between its arrival and its departure.
/// A source keeps these small by reusing them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(pub u16);
