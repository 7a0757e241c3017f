//! What can be done to a revocable executor, and the state that it leads to.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Cpus;

/// A change to a revocable executor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Give it only the CPU time that nobody else wants.
    Demote,
    /// Cap its CPU use.
    Throttle {
        /// The cap.
        cpus: Cpus,
    },
    /// Stop it from running.
    Freeze,
    /// Lift a throttle or a freeze. A demotion stays.
    Release,
    /// End all of its processes.
    Kill,
}

impl Action {
    /// The action's name, as JSON output spells it.
    pub fn verb(self) -> &'static str {
        match self {
            Action::Demote => "demote",
            Action::Throttle { .. } => "throttle",
            Action::Freeze => "freeze",
            Action::Release => "release",
            Action::Kill => "kill",
        }
    }
}

/// How far an executor's CPU use is held down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "limit", content = "cpus", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Not at all.
    #[default]
    Free,
    /// To this rate.
    Throttled(Cpus),
    /// It does not run.
    Frozen,
}

impl Limit {
    pub(crate) fn is_stricter_than(self, other: Limit) -> bool {
        let allowed = |limit| match limit {
            Limit::Free => f64::INFINITY,
            Limit::Throttled(cpus) => cpus.0,
            Limit::Frozen => -1.0,
        };
        allowed(self) < allowed(other)
    }

    /// The action that leads to this limit.
    pub(crate) fn action(self) -> Action {
        match self {
            Limit::Free => Action::Release,
            Limit::Throttled(cpus) => Action::Throttle { cpus },
            Limit::Frozen => Action::Freeze,
        }
    }
}

/// The wanted state of one executor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct State {
    /// It is demoted.
    pub demoted: bool,
    /// Its throttle or freeze.
    #[serde(flatten)]
    pub limit: Limit,
    /// Its kill was ordered, and it has not left yet.
    pub killed: bool,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let demoted = if self.demoted { "demoted, " } else { "" };
        match self.limit {
            _ if self.killed => f.write_str("kill pending"),
            Limit::Free if self.demoted => f.write_str("demoted"),
            Limit::Free => f.write_str("free"),
            Limit::Throttled(cpus) => write!(f, "{demoted}throttled to {cpus}"),
            Limit::Frozen => write!(f, "{demoted}frozen"),
        }
    }
}
