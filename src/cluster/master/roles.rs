//! Which frameworks are in which role.

use std::collections::{BTreeMap, BTreeSet};

use super::Violation;
use crate::mesos::{FrameworkId, Role};

#[derive(Debug, Default)]
pub(super) struct Roles {
    /// The only roles that may be used, besides `*`. `None` allows any.
    listed: Option<BTreeSet<Role>>,
    pub(super) frameworks: BTreeMap<Role, BTreeSet<FrameworkId>>,
}

impl Roles {
    pub(super) fn new(listed: Option<BTreeSet<Role>>) -> Self {
        Self { listed, frameworks: BTreeMap::new() }
    }

    pub(super) fn check(&self, role: &Role) -> Result<(), Violation> {
        let is_allowed =
            role.is_default() || self.listed.as_ref().is_none_or(|listed| listed.contains(role));
        if is_allowed { Ok(()) } else { Err(Violation::UnlistedRole(role.clone())) }
    }

    pub(super) fn is_tracked(&self, role: &Role, framework: &FrameworkId) -> bool {
        self.frameworks.get(role).is_some_and(|members| members.contains(framework))
    }

    pub(super) fn track(&mut self, role: &Role, framework: &FrameworkId) -> Result<(), Violation> {
        self.check(role)?;
        let is_new = self.frameworks.entry(role.clone()).or_default().insert(framework.clone());
        if is_new { Ok(()) } else { Err(Violation::TrackedTwice(role.clone())) }
    }

    pub(super) fn untrack(
        &mut self,
        role: &Role,
        framework: &FrameworkId,
    ) -> Result<(), Violation> {
        let not_tracked = || Violation::NotTracked(role.clone());
        let members = self.frameworks.get_mut(role).ok_or_else(not_tracked)?;
        members.take(framework).ok_or_else(not_tracked)?;
        if members.is_empty() {
            self.frameworks.remove(role);
        }
        Ok(())
    }
}
