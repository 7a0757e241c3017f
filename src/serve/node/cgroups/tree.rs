//! The agent's cgroups: in each hierarchy, `OWN/slackwater-UUID/{production,revocable}/CONTAINER`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::sizing;
use crate::linux::{Controller, Dir, FileError, Host};
use crate::mesos::ContainerId;
use crate::model::Cpus;
use crate::serve::node::notes::Notes;
use crate::source::cgroups::Cgroup;

pub(super) const PRODUCTION: &str = "production";
pub(super) const REVOCABLE: &str = "revocable";
const V2_CONTROLLERS: [&str; 2] = ["cpu", "memory"];

pub(in crate::serve::node) struct Tree {
    /// Its roots are the agent's bases, so nothing outside them can be reached through it.
    pub(super) host: Host,
}

/// A container's path below the bases.
pub(super) fn id(container: &ContainerId, is_revocable: bool) -> String {
    format!("{}/{}", if is_revocable { REVOCABLE } else { PRODUCTION }, container.as_str())
}

impl Tree {
    pub(in crate::serve::node) fn create(
        host: &Host,
        notes: &Notes,
        cpus: Cpus,
    ) -> anyhow::Result<Self> {
        let counts_cpu_time = host.holding(Controller::CpuAccounting).is_some();
        ensure!(counts_cpu_time, "no cgroup hierarchy that counts CPU time is mounted");
        let own = host.cgroups_of("self")?;
        ensure!(
            own.len() == host.hierarchies.len(),
            "the agent's own cgroup is outside what is mounted"
        );
        let name = format!("slackwater-{}", uuid::Uuid::new_v4().simple());
        let parents =
            host.hierarchies.iter().zip(own).map(|(hierarchy, own)| hierarchy.mount.join(own));
        let bases: Vec<_> = parents.map(|parent| parent.join(&name)).collect();
        notes.write_bases(&bases)?;
        Self::reopen(host, &bases, cpus).inspect_err(|_| drop(Self::remove(&bases, notes)))
    }

    /// Makes whatever is missing.
    pub(in crate::serve::node) fn reopen(
        host: &Host,
        bases: &[PathBuf],
        cpus: Cpus,
    ) -> anyhow::Result<Self> {
        let host =
            host.beneath(bases).context("the cgroup mounts have changed since the earlier run")?;
        for hierarchy in &host.hierarchies {
            let base = make(&hierarchy.mount)?;
            // Only the true root, which has no type, can both hold the agent and pass controllers on.
            let own = base.ancestors(&hierarchy.top).next();
            if let Some(root) = own.filter(|own| hierarchy.is_v2() && !own.has("cgroup.type")) {
                // Without them there is less to offer, which the node's abilities then show.
                let _ = pass_controllers_on(&root);
            }
            let branches = [make(&base.path.join(PRODUCTION))?, make(&base.path.join(REVOCABLE))?];
            if hierarchy.is_v2() {
                [&base].into_iter().chain(&branches).try_for_each(pass_controllers_on)?;
            }
        }
        let tree = Self { host };
        // A weight counts only among siblings, so the discount has to be on the branch as well.
        for (branch, is_revocable) in [(PRODUCTION, false), (REVOCABLE, true)] {
            if let Some((dir, is_v2)) = tree.find(branch)?.holding(&tree.host, Controller::Cpu) {
                sizing::weigh(dir, is_v2, cpus, is_revocable)?;
            }
        }
        Ok(tree)
    }

    /// Removes bases that hold no process, and then the note of them.
    pub(in crate::serve::node) fn remove(
        bases: &[PathBuf],
        notes: &Notes,
    ) -> Result<(), FileError> {
        bases.iter().try_for_each(|base| remove_subtree(base))?;
        notes.remove_bases()
    }

    pub(in crate::serve::node) fn has_cpu_controller(&self) -> bool {
        let branch = self.find(REVOCABLE).ok();
        let dir = branch.as_ref().and_then(|branch| branch.holding(&self.host, Controller::Cpu));
        dir.is_some_and(|(dir, is_v2)| !is_v2 || dir.has("cpu.weight"))
    }

    /// The path of `id` in each hierarchy.
    pub(super) fn paths(&self, id: &str) -> impl Iterator<Item = PathBuf> {
        self.host.hierarchies.iter().map(move |hierarchy| hierarchy.mount.join(id))
    }

    /// The directories of `id` that exist.
    pub(super) fn find(&self, id: &str) -> Result<Cgroup, FileError> {
        Ok(Cgroup { id: id.into(), dirs: self.paths(id).map(existing).collect::<Result<_, _>>()? })
    }

    pub(super) fn add(&self, id: &str) -> Result<Cgroup, FileError> {
        let dirs = self.paths(id).map(|path| make(&path).map(Some));
        Ok(Cgroup { id: id.into(), dirs: dirs.collect::<Result<_, _>>()? })
    }
}

fn existing(path: PathBuf) -> Result<Option<Dir>, FileError> {
    match Dir::at(path) {
        Err(error) if error.is_gone() => Ok(None),
        found => found.map(Some),
    }
}

fn make(path: &Path) -> Result<Dir, FileError> {
    match fs::create_dir(path) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
            Err(FileError::new("create the cgroup", path, cause))
        }
        _ => Dir::at(path.into()),
    }
}

fn pass_controllers_on(dir: &Dir) -> Result<(), FileError> {
    let (available, passed) =
        (dir.read("cgroup.controllers")?, dir.read("cgroup.subtree_control")?);
    let lists = |list: &str, name: &str| list.split(' ').any(|listed| listed == name);
    let mut wanted =
        V2_CONTROLLERS.into_iter().filter(|name| lists(&available, name) && !lists(&passed, name));
    wanted.try_for_each(|name| dir.write("cgroup.subtree_control", &format!("+{name}")))
}

/// The kernel refuses to remove a cgroup that holds a process.
pub(super) fn remove_subtree(top: &Path) -> Result<(), FileError> {
    let Some(top) = existing(top.into())? else { return Ok(()) };
    for dir in top.subtree()?.iter().rev() {
        match fs::remove_dir(&dir.path)
            .map_err(|cause| FileError::new("remove the cgroup", &dir.path, cause))
        {
            Err(error) if !error.is_gone() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
