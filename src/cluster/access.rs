//! What a caller may do.

use std::collections::BTreeSet;

use derive_more::Display;
use serde::Deserialize;

use super::Rejection;
use crate::mesos::Role;
use crate::model::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub(crate) enum Permission {
    /// See state and metrics.
    Read,
    /// Subscribe frameworks and run tasks.
    Schedule,
    /// Reserve and unreserve.
    Reserve,
    /// Change quota, weights and maintenance, tear frameworks down, and kill containers.
    Operate,
    /// Join as an agent.
    Agent,
}

/// A principal that has proved who it is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Principal {
    pub(crate) name: String,
    pub(crate) may: BTreeSet<Permission>,
    /// Each stands for its descendants too. `None` allows any.
    pub(crate) roles: Option<Vec<Role>>,
    /// Those that its tasks may run as, besides the agent's default.
    pub(crate) users: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Access {
    /// No credentials are set, so whoever can connect may do anything.
    Open,
    As(Principal),
}

impl Access {
    pub(crate) fn principal(&self) -> Option<&str> {
        match self {
            Self::Open => None,
            Self::As(principal) => Some(&principal.name),
        }
    }

    pub(crate) fn check(&self, permission: Permission) -> Result<(), Rejection> {
        let what = || format!("lacks the permission '{permission}'");
        self.allow(|principal| principal.may.contains(&permission), what)
    }

    pub(super) fn check_role(&self, role: &Role) -> Result<(), Rejection> {
        let covers = |roles: &Vec<Role>| roles.iter().any(|allowed| role.is_within(allowed));
        let what = || format!("may not use the role '{role}'");
        self.allow(|principal| principal.roles.as_ref().is_none_or(covers), what)
    }

    pub(super) fn check_user(&self, user: &str) -> Result<(), Rejection> {
        let what = || format!("may not run tasks as '{}'", Text(user));
        self.allow(
            |principal| user.is_empty() || principal.users.iter().any(|name| name == user),
            what,
        )
    }

    fn allow(
        &self,
        may: impl Fn(&Principal) -> bool,
        what: impl Fn() -> String,
    ) -> Result<(), Rejection> {
        match self {
            Self::As(principal) if !may(principal) => Err(Rejection::Forbidden(format!(
                "the principal '{}' {}",
                Text(&principal.name),
                what()
            ))),
            _ => Ok(()),
        }
    }
}
