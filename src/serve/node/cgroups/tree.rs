//! The agent's cgroups: in each hierarchy, `HOME/slackwater-UUID/{production,revocable}/CONTAINER`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use tracing::warn;

use super::delegation::{self, pass_controllers_on};
use super::directories::{make, remove_subtree};
use super::sizing;
use crate::linux::{Cgroup, Controller, Dir, FileError, Hierarchy, Host};
use crate::mesos::ContainerId;
use crate::serve::node::containerizer::Environment;
use crate::serve::node::notes::Notes;

pub(super) const PRODUCTION: &str = "production";
pub(super) const REVOCABLE: &str = "revocable";

pub(in crate::serve::node) struct Tree {
    /// Its roots are the agent's bases, so nothing outside them can be reached through it.
    pub(super) host: Host,
    /// Why its home passes no v2 controllers on.
    obstacle: Option<anyhow::Error>,
}

/// A container's path below the bases.
pub(super) fn id(container: &ContainerId, is_revocable: bool) -> String {
    format!("{}/{}", if is_revocable { REVOCABLE } else { PRODUCTION }, container.as_str())
}

impl Tree {
    pub(in crate::serve::node) fn create(environment: &Environment) -> anyhow::Result<Self> {
        let Environment { host, notes, .. } = environment;
        let counts_cpu_time = host.holding(Controller::CpuAccounting).is_some();
        ensure!(counts_cpu_time, "no cgroup hierarchy that counts CPU time is mounted");
        let name = delegation::new_base_name();
        let bases: Vec<_> = homes(host)?.into_iter().map(|home| home.join(&name)).collect();
        notes.write_bases(&bases)?;
        Self::reopen(environment, &bases).inspect_err(|_| drop(Self::remove(&bases, notes)))
    }

    /// Makes whatever is missing.
    pub(in crate::serve::node) fn reopen(
        environment: &Environment,
        bases: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let Environment { host, cpus, .. } = environment;
        let homes = homes(host).unwrap_or_default();
        let host =
            host.beneath(bases).context("the cgroup mounts have changed since the earlier run")?;
        let mut obstacle = None;
        for hierarchy in &host.hierarchies {
            let base = make(&hierarchy.mount)?;
            let parent = base.ancestors(&hierarchy.top).next().filter(|_| hierarchy.is_v2());
            // An earlier run's home is not this one's to change.
            if let Some(home) = parent.filter(|parent| homes.contains(&parent.path.to_path_buf())) {
                // Without controllers there is less to offer, which the node's capabilities then show.
                obstacle = delegation::take(&home).err();
            }
            let branches = [make(&base.path.join(PRODUCTION))?, make(&base.path.join(REVOCABLE))?];
            if hierarchy.is_v2() {
                [&base].into_iter().chain(&branches).try_for_each(pass_controllers_on)?;
            }
        }
        let tree = Self { host, obstacle };
        // A weight counts only among siblings, so the discount has to be on the branch as well.
        for (branch, is_revocable) in [(PRODUCTION, false), (REVOCABLE, true)] {
            if let Some((dir, is_v2)) = tree.find(branch)?.holding(&tree.host, Controller::Cpu) {
                sizing::weigh(dir, is_v2, *cpus, is_revocable)?;
            }
        }
        Ok(tree)
    }

    /// Whether `bases` are worth reopening. A service manager removes them with the unit that they
    /// were in, once that is empty.
    pub(in crate::serve::node) fn stands(bases: &[PathBuf]) -> bool {
        let found: Vec<_> =
            bases.iter().flat_map(|base| Dir::existing(base.clone()).transpose()).collect();
        // Either version of cgroups can be searched in the way of v1.
        let is_empty = |base: &Dir| base.is_populated(false) == Some(false);
        found.len() == bases.len() || !found.iter().all(|base| base.as_ref().is_ok_and(is_empty))
    }

    /// Removes bases that hold no process, what was done to their homes, and then the note of them.
    pub(in crate::serve::node) fn remove(
        bases: &[PathBuf],
        notes: &Notes,
    ) -> Result<(), FileError> {
        bases.iter().try_for_each(|base| remove_subtree(base))?;
        for home in bases.iter().filter_map(|base| base.parent()) {
            // No limit is at stake, so this keeps no agent from starting.
            if let Err(error) = delegation::give_back(home) {
                warn!("the agent's cgroup is not left as it was found: {error}");
            }
        }
        notes.remove_bases()
    }

    /// Why it has no cpu controller, if it has none.
    pub(in crate::serve::node) fn lack_of_cpu_controller(&self) -> Option<String> {
        let branch = self.find(REVOCABLE).ok();
        let dir = branch.as_ref().and_then(|branch| branch.holding(&self.host, Controller::Cpu));
        let is_there = dir.is_some_and(|(dir, is_v2)| !is_v2 || dir.has("cpu.weight"));
        (!is_there).then(|| match &self.obstacle {
            Some(obstacle) => format!("{obstacle:#}"),
            None => "the agent's cgroup is not given the cpu controller".into(),
        })
    }

    pub(super) fn bases(&self) -> Vec<PathBuf> {
        self.host.hierarchies.iter().map(|hierarchy| hierarchy.mount.clone()).collect()
    }

    /// The path of `id` in each hierarchy.
    pub(super) fn paths(&self, id: &str) -> impl Iterator<Item = PathBuf> {
        self.host.hierarchies.iter().map(move |hierarchy| hierarchy.mount.join(id))
    }

    /// The directories of `id` that exist.
    pub(super) fn find(&self, id: &str) -> Result<Cgroup, FileError> {
        let dirs = self.paths(id).map(Dir::existing).collect::<Result<_, _>>()?;
        Ok(Cgroup { id: id.into(), dirs })
    }

    pub(super) fn add(&self, id: &str) -> Result<Cgroup, FileError> {
        let dirs = self.paths(id).map(|path| make(&path).map(Some));
        Ok(Cgroup { id: id.into(), dirs: dirs.collect::<Result<_, _>>()? })
    }
}

/// In each hierarchy, the cgroup in which the agent was started.
fn homes(host: &Host) -> anyhow::Result<Vec<PathBuf>> {
    let own = host.cgroups_of("self")?;
    ensure!(
        own.len() == host.hierarchies.len(),
        "the agent's own cgroup is outside what is mounted"
    );
    let home = |(hierarchy, own): (&Hierarchy, String)| match hierarchy.is_v2() {
        true => delegation::home(&hierarchy.mount, &own),
        false => hierarchy.mount.join(own),
    };
    Ok(host.hierarchies.iter().zip(own).map(home).collect())
}
