//! What goes with a demotion: a job's place in the kernel's choice of whom to kill, and its monitoring
//! group. Both take a look at every process, so each job gets one only now and then.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::warn;

use super::files::{FileState, LimitFiles};
use super::kind::{Key, Wanted};
use super::kinds::{Cache, OomScore};
use super::vet::vet;
use crate::linux::Cgroup;
use crate::model::{Action, Time};
use crate::source::cgroups::CgroupSource;

/// Children inherit both, so a later look is only for processes that are put there from outside.
const LOOK_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Background {
    looked_at: BTreeMap<Key, Time>,
    /// The jobs that were last given monitoring groups, by cgroup, and how many were capped.
    monitored: (Vec<String>, usize),
    has_warned: bool,
}

impl Background {
    pub(super) fn has_cache_cap(&self) -> bool {
        self.monitored.1 > 0
    }

    /// `capped` of the `demoted` are in our resctrl group.
    pub(super) fn tend(
        &mut self,
        (demoted, capped): (&[&Cgroup], usize),
        is_oom_first: bool,
        source: &CgroupSource,
        files: &mut LimitFiles,
        now: Time,
    ) {
        let (host, resctrl) = (source.host(), source.machine().resctrl.as_ref());
        let is_due =
            |key: &Key| self.looked_at.get(key).is_none_or(|at| now.since(*at) >= LOOK_EVERY);
        let (mut wanted, mut due) = (Wanted::new(), Wanted::new());
        for cgroup in demoted.iter().filter(|_| is_oom_first) {
            let Some(key) = OomScore::key(host, cgroup) else { continue };
            // A demotion is vetted once, and processes may have joined it since.
            let is_safe =
                || !OomScore::is_incomplete(&key.0).unwrap_or(false) || vet(source, cgroup).is_ok();
            if !is_due(&key) {
                wanted.insert(key, Action::Demote.into());
            } else if is_safe() {
                due.insert(key, Action::Demote.into());
            }
        }
        let monitors = resctrl.filter(|_| !demoted.is_empty()).and_then(Cache::monitors_key);
        let jobs = (
            Vec::from_iter(demoted.iter().filter(|_| monitors.is_some()).map(|it| it.id.clone())),
            capped,
        );
        if let Some(key) = monitors.clone() {
            let all = if is_due(&key) || jobs != self.monitored { &mut due } else { &mut wanted };
            all.insert(key, Action::Demote.into());
        }
        wanted.extend(due.clone());
        self.looked_at.retain(|key, _| wanted.contains_key(key));
        self.looked_at.extend(due.keys().map(|key| (key.clone(), now)));
        self.monitored = jobs;

        let standings = files.reconcile_background(&wanted, &due);
        let mut failure = standings.values().find_map(|standing| match standing {
            FileState::Failed(why) => Some(why.clone()),
            _ => None,
        });
        let is_journalled = |key| {
            matches!(standings.get(&key), Some(FileState::Ours(_) | FileState::Reapplied(..)))
        };
        if let Some(resctrl) = resctrl.filter(|_| monitors.is_some_and(is_journalled)) {
            failure = failure
                .or(Cache::monitor(resctrl, host, demoted).err().map(|error| error.to_string()));
        }
        if let Some(why) = failure.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
            warn!("{why}; the demotion itself is in force, and this is said only once");
        }
    }
}
