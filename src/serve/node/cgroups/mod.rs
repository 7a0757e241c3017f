//! Containers in cgroups, measured and restrained as the sidecar does it.

mod contents;
mod delegation;
mod directories;
mod sizing;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rustix::process::Signal;
use tracing::{info, warn};

pub(super) use self::tree::Tree;
use super::Capabilities;
use super::containerizer::{Containerizer, Environment};
use super::notes::Note;
use super::statistics::Statistics;
use crate::cluster::agent::container::Size;
use crate::linux::selection::Registration;
use crate::linux::survey::Kind;
use crate::linux::{Cgroup, Controller, FileError, ProcessId};
use crate::mesos::ContainerId;
use crate::model::{Executor, Sample, Time};
use crate::sink::enforce::cgroups::{CgroupLimits, LimitFiles, capabilities};
use crate::sink::enforce::{Enforce, Enforcer, Reprieve};
use crate::source::Source;
use crate::source::cgroups::CgroupSource;
use crate::source::figure::Figures;

struct ContainerCgroup {
    /// Its path below the bases.
    id: String,
    is_revocable: bool,
    supervisor: Option<ProcessId>,
    /// With only the limits that are enforced.
    size: Size,
    /// While it is watched.
    executor: Option<Executor>,
}

fn source(tree: &Tree, environment: &Environment) -> CgroupSource {
    let all_in = |branch| format!("{branch}/*").parse().into_iter().collect();
    let mut settings = environment.settings.source.clone();
    (settings.production, settings.revocable) = (all_in(tree::PRODUCTION), all_in(tree::REVOCABLE));
    CgroupSource::registered_only(tree.host.clone(), settings, environment.needs.clone())
}

pub(super) struct Cgroups {
    environment: Environment,
    tree: Tree,
    enforcer: Enforcer<CgroupLimits>,
    cgroups: BTreeMap<ContainerId, ContainerCgroup>,
}

impl Cgroups {
    pub(super) fn new(tree: Tree, environment: Environment, files: LimitFiles) -> Self {
        let enforce = environment.settings.enforce.clone();
        let limits = CgroupLimits::new(source(&tree, &environment), files, enforce.demote_with);
        Self {
            environment,
            enforcer: Enforcer::new(enforce, limits),
            tree,
            cgroups: BTreeMap::new(),
        }
    }

    /// Puts a container that is watched on the source's register, with its allocation.
    fn register(&mut self, container: &ContainerId, size: Size) {
        if let Some(ContainerCgroup { id, executor: Some(executor), .. }) =
            self.cgroups.get(container)
        {
            let registration =
                Registration { executor: executor.clone(), allocation: Some(size.cpus) };
            self.enforcer.isolation.source.register(id, registration);
        }
    }

    fn find(
        &self,
        container: &ContainerId,
    ) -> Result<Option<(&ContainerCgroup, Cgroup)>, FileError> {
        self.cgroups.get(container).map(|kept| Ok((kept, self.tree.find(&kept.id)?))).transpose()
    }
}

impl Containerizer for Cgroups {
    fn now(&self) -> Time {
        self.enforcer.isolation.source.now()
    }

    fn read(&mut self, sample: &mut Sample, figures: &mut Figures) {
        let Ok(_) = self.enforcer.isolation.source.read(sample);
        figures.add_to(sample, || self.enforcer.isolation.source.production());
    }

    fn enforcer(&mut self) -> &mut dyn Enforce {
        &mut self.enforcer
    }

    fn capabilities(&self) -> Capabilities {
        let found = capabilities(&self.tree.host);
        let names = |kind| {
            // An allocation is the container's size, whatever controllers there are.
            let given = ["cpu_allocation", "cpu_limit"];
            let there = found.iter().filter(|found| found.available || given.contains(&found.name));
            there.filter(|found| found.kind == kind).map(|found| found.name).collect()
        };
        let [signals, actions] = [Kind::Signal, Kind::Action].map(names);
        Capabilities { isolation: "cgroups", signals, actions }
    }

    /// A tree that was adopted in another unit's cgroup goes with that unit, when the last of its
    /// containers ends.
    fn make_room(&mut self) -> anyhow::Result<()> {
        let bases = self.tree.bases();
        // A new source would not tell of the old one's departures.
        if Tree::stands(&bases) || self.enforcer.isolation.source.ids().next().is_some() {
            return Ok(());
        }
        info!("the containers' cgroups have been removed, and are made again beneath the agent's");
        Tree::remove(&bases, &self.environment.notes)?;
        self.tree = Tree::create(&self.environment)?;
        self.enforcer.isolation.source = source(&self.tree, &self.environment);
        if let Some(why) = self.tree.lack_of_cpu_controller() {
            warn!("containers can be neither weighted nor throttled: {why}");
        }
        Ok(())
    }

    fn take(&mut self, container: &ContainerId, note: &Note, _: &Path) {
        let Note { is_revocable, supervisor, .. } = *note;
        let id = tree::id(container, is_revocable);
        let kept =
            ContainerCgroup { id, is_revocable, supervisor, size: Size::default(), executor: None };
        self.cgroups.insert(container.clone(), kept);
    }

    fn enclose(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError> {
        let Some(kept) = self.cgroups.get_mut(container) else { return Ok(()) };
        let cgroup = self.tree.add(&kept.id)?;
        kept.size = sizing::apply(&self.tree.host, &cgroup, size, kept.is_revocable)?;
        kept.supervisor.map_or(Ok(()), |supervisor| self.join(container, supervisor))
    }

    fn join(&mut self, parent: &ContainerId, supervisor: ProcessId) -> Result<(), FileError> {
        let Some((_, cgroup)) = self.find(parent)? else { return Ok(()) };
        // The supervisor is a child that has not been reaped, so its id is still its own.
        let mut dirs = cgroup.dirs.iter().flatten();
        dirs.try_for_each(|dir| dir.write("cgroup.procs", &supervisor.pid.to_string()))
    }

    fn watch(&mut self, container: &ContainerId, executor: Executor, size: Size) {
        let Some(kept) = self.cgroups.get_mut(container) else { return };
        kept.executor = Some(executor);
        self.register(container, size);
    }

    fn resize(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError> {
        self.register(container, size);
        let Some(kept) = self.cgroups.get_mut(container) else { return Ok(()) };
        let cgroup = self.tree.find(&kept.id)?;
        if let Some((dir, _)) = cgroup.holding(&self.tree.host, Controller::Cpu) {
            self.enforcer.isolation.files.yield_cpu_settings(dir)?;
        }
        kept.size = sizing::apply(&self.tree.host, &cgroup, size, kept.is_revocable)?;
        Ok(())
    }

    fn set_stopping(&mut self, container: &ContainerId, is_stopping: bool) {
        let Some(kept) = self.cgroups.get(container) else { return };
        if is_stopping {
            self.enforcer.reprieves.insert(kept.id.clone(), Reprieve::Stopping);
        } else {
            self.enforcer.reprieves.remove(&kept.id);
        }
    }

    fn signal(&mut self, container: &ContainerId, signal: Signal) -> Result<(), FileError> {
        let Some((kept, cgroup)) = self.find(container)? else { return Ok(()) };
        let spared = kept.supervisor.iter().map(|supervisor| supervisor.pid).collect();
        cgroup.signal(&self.tree.host, signal, &spared).map(drop)
    }

    fn kill(&mut self, container: &ContainerId) -> Result<bool, FileError> {
        let Some(kept) = self.cgroups.get_mut(container) else { return Ok(true) };
        // That ends its limits: exiting takes CPU time, and under the v1 freezer SIGKILL waits.
        kept.executor = None;
        self.enforcer.isolation.source.unregister(&kept.id);
        let (host, cgroup) = (&self.tree.host, self.tree.find(&kept.id)?);
        // `cgroup.kill` is safe against forks. Without it, repeated calls catch up with them.
        let _ = cgroup.dir(host.v2()).map(|dir| dir.write("cgroup.kill", "1"));
        let is_populated =
            || cgroup.each(host).any(|(dir, is_v2)| dir.is_populated(is_v2) == Some(true));
        Ok(cgroup.signal(host, Signal::KILL, &BTreeSet::new())?.is_empty() && !is_populated())
    }

    fn has_run_out_of_memory(&self, container: &ContainerId) -> bool {
        let found = self.find(container).ok().flatten();
        found.is_some_and(|(_, cgroup)| contents::has_run_out_of_memory(&self.tree.host, &cgroup))
    }

    fn remove(&mut self, container: &ContainerId) -> Result<(), FileError> {
        let Some(kept) = self.cgroups.get(container) else { return Ok(()) };
        self.tree.paths(&kept.id).try_for_each(|path| directories::remove_subtree(&path))?;
        self.set_stopping(container, false);
        self.cgroups.remove(container);
        Ok(())
    }

    fn statistics(&self, container: &ContainerId) -> Statistics {
        let Ok(Some((kept, cgroup))) = self.find(container) else { return Statistics::default() };
        Statistics {
            cpus_limit: kept.size.cpu_limit.filter(|limit| limit.0.is_finite()),
            mem_limit_bytes: kept.size.memory_limit,
            ..contents::statistics(&self.tree.host, &cgroup)
        }
    }

    fn dismantle(&mut self) -> Result<(), FileError> {
        Tree::remove(&self.tree.bases(), &self.environment.notes)
    }
}
