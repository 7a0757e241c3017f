//! Holds pods to the slack that they have asked for. That is no decision of the policy's, whose limits
//! lie on top, but it is journalled and undone like them.

use std::collections::BTreeMap;

use super::files::FileState;
use super::kind::{FileLimit, Key, Kind, Placing, Wanted, cpu_dir};
use super::kinds::{MemoryCeiling, Quota};
use super::vet::vet;
use crate::model::{Action, Confinement, Slot};
use crate::source::workloads::Ceiling;

struct Held {
    ceiling: Ceiling,
    is_vetted: bool,
    /// Its files, and what has kept it from having others.
    places: (Vec<Key>, Option<String>),
    has_failed: bool,
}

#[derive(Default)]
pub(crate) struct Ceilings {
    held: BTreeMap<Slot, Held>,
    /// Since the last whole round.
    pub(super) has_changed: bool,
    /// Each is given once, with its cause, and has yet to be collected.
    pub(crate) failures: Vec<(Slot, String)>,
}

impl Ceilings {
    /// Comes before the slot can be another's.
    pub(crate) fn forget(&mut self, slot: Slot) {
        self.has_changed |= self.held.remove(&slot).is_some();
    }

    pub(crate) fn set(&mut self, slot: Slot, ceiling: Ceiling) {
        if ceiling == Ceiling::default() {
            self.forget(slot);
        } else if self.held.get(&slot).is_none_or(|held| held.ceiling != ceiling) {
            let held =
                Held { ceiling, is_vetted: false, places: Default::default(), has_failed: false };
            self.held.insert(slot, held);
            self.has_changed = true;
        }
    }

    /// Adds their files to those of a round, where the policy wants nothing tighter.
    pub(super) fn place(
        &mut self,
        placing: &mut Placing<'_>,
        wanted: &mut Wanted,
        is_meant: impl Fn(Slot) -> bool,
    ) {
        self.has_changed = false;
        for (&slot, held) in self.held.iter_mut().filter(|(slot, _)| is_meant(**slot)) {
            let mut files = Vec::new();
            let fault = held.gather(slot, placing, &mut files).err();
            held.places = (files.iter().map(|(key, _)| key.clone()).collect(), fault);
            for (key, limit) in files {
                let other = wanted.entry(key).or_insert(limit);
                if limit.action.cpus() < other.action.cpus() {
                    *other = limit;
                }
            }
        }
    }

    pub(super) fn conclude(
        &mut self,
        standings: &BTreeMap<Key, FileState>,
        is_meant: impl Fn(Slot) -> bool,
    ) {
        for (&slot, held) in self.held.iter_mut().filter(|(slot, _)| is_meant(**slot)) {
            let failure = |key| {
                if let FileState::Failed(why) = standings.get(key)? { Some(why) } else { None }
            };
            let why = held.places.1.as_ref().or_else(|| held.places.0.iter().find_map(failure));
            // Only a whole round comes back to a pod that has no other limit.
            self.has_changed |=
                held.places.0.iter().any(|key| standings.get(key) == Some(&FileState::Pending));
            let is_news = !std::mem::replace(&mut held.has_failed, why.is_some());
            self.failures.extend(why.filter(|_| is_news).map(|why| (slot, why.clone())));
        }
    }
}

impl Held {
    fn gather(
        &mut self,
        slot: Slot,
        placing: &mut Placing<'_>,
        files: &mut Vec<(Key, FileLimit)>,
    ) -> Result<(), String> {
        let source = placing.source;
        let Some(cgroup) = source.revocable_in(slot) else { return Ok(()) };
        if !self.is_vetted {
            vet(source, cgroup)?;
            self.is_vetted = true;
        }
        if let Some(cpus) = self.ceiling.cpus {
            files.extend(Quota::on(cpu_dir(placing.host, cgroup)?.0, cpus));
            if files.is_empty() {
                return Err("its cgroup has no CPU quota".into());
            }
        }
        if let Some(cache_bytes) = self.ceiling.memory {
            let action = Action::Confine(Confinement::CapMemory { cache_bytes });
            files.extend(MemoryCeiling.place(action, cgroup, placing)?);
        }
        Ok(())
    }
}
