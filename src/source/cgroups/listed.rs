//! What the source offers to one that adds an orchestrator's workloads to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::CgroupSource;
use crate::linux::selection::Registration;
use crate::model::{CpuSet, Cpus, Resource, Slot, Slots};

/// What a member's cgroup can tell.
pub(crate) struct Visibility {
    pub(crate) has_cpu_time: bool,
    pub(crate) has_counters: bool,
}

impl CgroupSource {
    /// Makes these cgroups executors, beside any that the globs match. One whose executor has
    /// changed departs in the next sample, and arrives as the new one.
    pub(crate) fn set_listed(&mut self, listed: BTreeMap<String, Registration>) {
        if listed == self.selection.listed {
            return;
        }
        for id in self.selection.listed.keys().chain(listed.keys()) {
            let [before, now] = [&self.selection.listed, &listed].map(|it| it.get(id));
            if before == now {
                continue;
            }
            if let Some(member) = self.members.named_mut(id) {
                member.must_depart |= before.map(|it| &it.executor) != now.map(|it| &it.executor);
                self.dirty.altered.insert(id.clone());
            }
            self.unscanned.insert(id.clone());
        }
        self.selection.listed = listed;
    }

    /// The container id of the listed executor in `slot`.
    pub(crate) fn listed_in(&self, slot: Slot) -> Option<(&Arc<str>, Visibility)> {
        let member = self.members.at(slot)?;
        let listed = self.selection.listed.get(&member.cgroup.id)?;
        let visibility = Visibility {
            has_cpu_time: member.reader.usage.is_some(),
            has_counters: member.counts.is_counted(),
        };
        Some((listed.executor.container_id.as_ref()?, visibility))
    }

    /// The CPUs of those containers of an executor that are pinned to `most` or fewer.
    pub(crate) fn pinned_cpus(&self, slot: Slot, most: usize) -> CpuSet {
        let member = self.members.at(slot);
        let top = member.and_then(|it| self.machine.dir(&self.host, &it.cgroup, Resource::Cores));
        let dirs = top.and_then(|(top, _)| top.subtree().ok()).unwrap_or_default();
        let sets =
            dirs.iter().filter_map(|dir| dir.read("cpuset.cpus").ok()?.parse::<CpuSet>().ok());
        sets.filter(|set| set.len() <= most).collect()
    }

    /// For executors that have no cgroup, and share the samples with those that do.
    pub(crate) fn slots(&mut self) -> &mut Slots {
        &mut self.slots
    }

    /// The node's size, if the config gives it.
    pub(crate) fn given_cpus(&self) -> Option<Cpus> {
        self.settings.cpus.map(|cpus| Cpus(cpus.0))
    }
}
