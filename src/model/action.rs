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
    /// One of each kind.
    pub(crate) const KINDS: [Self; 5] =
        [Self::Demote, Self::Throttle { cpus: Cpus(0.0) }, Self::Freeze, Self::Release, Self::Kill];

    /// The action's name, as JSON output spells it.
    pub fn verb(self) -> &'static str {
        self.words().0
    }

    /// Its verb, and the reason of its Kubernetes Event.
    pub(crate) fn words(self) -> (&'static str, &'static str) {
        match self {
            Action::Demote => ("demote", "Demoting"),
            Action::Throttle { .. } => ("throttle", "Throttling"),
            Action::Freeze => ("freeze", "Freezing"),
            Action::Release => ("release", "Releasing"),
            Action::Kill => ("kill", "Evicting"),
        }
    }

    /// The limit on CPU use that it leads to, if it sets or lifts one.
    pub(crate) fn limit(self) -> Option<Limit> {
        match self {
            Action::Throttle { cpus } => Some(Limit::Throttled(cpus)),
            Action::Freeze => Some(Limit::Frozen),
            Action::Release => Some(Limit::Free),
            Action::Demote | Action::Kill => None,
        }
    }

    /// Its amount, if that is in CPUs.
    pub(crate) fn cpus(self) -> Option<Cpus> {
        self.limit().filter(|&limit| limit != Limit::Frozen)?.cpus()
    }

    /// Whether it holds work back until a release.
    pub(crate) fn is_limit(self) -> bool {
        ![Action::Demote, Action::Release, Action::Kill].contains(&self)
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
    /// The most that may be used under it.
    pub(crate) fn cpus(self) -> Option<Cpus> {
        match self {
            Limit::Free => None,
            Limit::Throttled(cpus) => Some(cpus),
            Limit::Frozen => Some(Cpus(0.0)),
        }
    }

    pub(crate) fn is_stricter_than(self, other: Limit) -> bool {
        self.cpus().is_some_and(|own| other.cpus().is_none_or(|other| own < other))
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

impl State {
    /// The demotion and the limits that make it up.
    pub(crate) fn actions(self) -> impl Iterator<Item = Action> {
        let limit = Some(self.limit.action()).filter(|action| action.is_limit());
        self.demoted.then_some(Action::Demote).into_iter().chain(limit)
    }

    /// Each thing that an executor can be, and whether this one is.
    pub(crate) fn flags(self) -> impl Iterator<Item = (&'static str, bool)> {
        let flags = [
            ("demoted", self.demoted),
            ("throttled", matches!(self.limit, Limit::Throttled(_))),
            ("frozen", self.limit == Limit::Frozen),
            ("killed", self.killed),
        ];
        flags.into_iter()
    }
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
