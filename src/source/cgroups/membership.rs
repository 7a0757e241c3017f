//! Who arrives and departs, and whose settings are read again.

use std::collections::BTreeSet;
use std::sync::Arc;

use tracing::{info, warn};

use super::member::Member;
use super::reader::{self, CgroupReader};
use super::{CgroupSource, IDLE_SWEEPS, registration};
use crate::linux::selection::{Registration, lineage, residents};
use crate::linux::{Cgroup, FileError, Host};
use crate::model::{Arrival, Class, Cpus, Executor, ExecutorId, Nanos, Sample, Time};

/// How many of a newcomer's processes are asked for their age. The lowest ids tend to be the oldest.
const PROCESSES_FOR_AGE: usize = 4;
/// Once in so many sweeps the tree is walked, and each member's settings and processes are read,
/// although the kernel has told of no change.
const SWEEPS_PER_SCAN: u64 = 60;
const SWEEPS_PER_AUDIT: u64 = 300;

/// `cgroup` without the directories that have no process. Where that cannot be told, it is as it was
/// for `known`.
fn populated(host: &Host, cgroup: &Cgroup, known: Option<&Cgroup>) -> Cgroup {
    let dirs =
        cgroup.dirs.iter().zip(&host.hierarchies).enumerate().map(|(index, (dir, hierarchy))| {
            let was = || known.is_some_and(|known| known.dirs[index] == *dir);
            dir.clone().filter(|dir| dir.is_populated(hierarchy.is_v2()).unwrap_or_else(was))
        });
    Cgroup { id: cgroup.id.clone(), dirs: dirs.collect() }
}

/// One hierarchy answers for all, which is cheap.
fn seems_populated(host: &Host, cgroup: &Cgroup) -> bool {
    cgroup.each(host).next().is_some_and(|(dir, is_v2)| dir.is_populated(is_v2) == Some(true))
}

impl CgroupSource {
    /// Adds the departures and arrivals to a sample.
    pub(super) fn update_members(&mut self, is_sweep: bool, sample: &mut Sample) {
        let sweep = is_sweep.then(|| self.polling.count_sweep());
        let mut changed = BTreeSet::new();
        self.touched = self.rescan(sweep, &mut changed);
        self.touched.extend(changed.iter().cloned());
        for id in &changed {
            match self.scan.candidates.contains_key(id) {
                true => drop(self.dirty.altered.insert(id.clone())),
                false => self.changes.forget(id),
            }
        }
        self.changes.collect(&mut self.dirty);
        if is_sweep {
            self.recheck_unreported(sample.time);
        }
        let mut dirty = std::mem::take(&mut self.dirty);
        dirty.altered.retain(|id| self.scan.candidates.contains_key(id));
        for (_, cgroup) in dirty.altered.iter().filter_map(|id| self.scan.candidates.get(id)) {
            self.changes.follow(&self.host, cgroup);
        }
        dirty.moved.extend(dirty.altered.iter().cloned());
        if self.touched.contains("") || dirty.is_above || !self.changes.unwatched.is_empty() {
            self.revision += 1;
        }
        let revocable = dirty.moved.iter().filter(|id| self.revocable(id).is_some());
        self.touched.extend(revocable.cloned().collect::<Vec<_>>());

        // A process joins the hierarchies one by one, so only a sweep judges by all of them.
        self.to_verify.extend(dirty.moved.iter().cloned());
        let mut to_verify =
            if is_sweep { std::mem::take(&mut self.to_verify) } else { BTreeSet::new() };
        changed.extend(to_verify.iter().chain(&dirty.moved).cloned());
        self.remove_departed(&changed, &mut to_verify, sample);
        to_verify.append(&mut dirty.moved);
        let unwatched = self.changes.unwatched.iter().filter(|id| self.members.named(id).is_none());
        to_verify.extend(unwatched.cloned());
        for id in to_verify {
            if self.add_arrivals(&id, is_sweep, sample).is_some() {
                self.touched.insert(id.clone());
                dirty.altered.insert(id);
            }
        }
        dirty.altered.iter().for_each(|id| self.read_settings(id));
        if !sample.departures.is_empty() || !sample.arrivals.is_empty() {
            self.polling.knows_idle = false;
        }
    }

    /// Returns the tops of the subtrees that were walked, and adds the candidates that this has changed to
    /// `changed`. While the tree cannot be read, nobody is revocable.
    fn rescan(&mut self, sweep: Option<u64>, changed: &mut BTreeSet<String>) -> BTreeSet<String> {
        let is_routine = sweep.is_some_and(|sweep| sweep.is_multiple_of(SWEEPS_PER_SCAN));
        let mut tops = std::mem::take(&mut self.unscanned);
        match self.watch.take_changes().filter(|_| !is_routine && !self.scan_has_failed) {
            Some(paths) => {
                for path in &paths {
                    self.polling.parents.note_change(path);
                    let mounts = self.host.hierarchies.iter().map(|hierarchy| &hierarchy.mount);
                    let ids = mounts.filter_map(|mount| path.strip_prefix(mount).ok());
                    // A name that is not text cannot be found again from its id.
                    tops.extend(ids.map(|id| id.to_str().unwrap_or_default().to_owned()));
                }
            }
            None => {
                self.polling.parents.forget_siblings();
                tops.insert(String::new());
            }
        }
        if tops.is_empty() && sweep.is_none() {
            return tops;
        }
        match self.walk(&mut tops, changed) {
            Ok(()) if std::mem::take(&mut self.scan_has_failed) => {
                info!("the cgroup tree can be read again");
            }
            Ok(()) => {}
            Err(error) => {
                if !std::mem::replace(&mut self.scan_has_failed, true) {
                    warn!("{error}; nothing is corrected until the cgroup tree can be read");
                }
                self.scan.drop_revocable(changed);
            }
        }
        if is_routine {
            let empty = self.scan.candidates.keys().filter(|id| self.members.named(id).is_none());
            self.to_verify.extend(empty.cloned());
        }
        tops
    }

    /// Walks the subtrees at `tops`, or the whole tree if the sidecar or PID 1 has moved.
    fn walk(
        &mut self,
        tops: &mut BTreeSet<String>,
        changed: &mut BTreeSet<String>,
    ) -> Result<(), FileError> {
        let residents = residents(&self.host)?;
        if residents != self.scan.residents || tops.contains("") {
            (self.scan.residents, *tops) = (residents, BTreeSet::from([String::new()]));
        }
        let is_outermost = |top: &&String| lineage(top).all(|id| id == *top || !tops.contains(id));
        for top in tops.iter().filter(is_outermost) {
            let found = self.selection.walk(&self.host, &mut self.watch, top)?;
            self.scan.replace(&self.selection, (top, found), changed);
        }
        Ok(())
    }

    /// Adds, on a sweep, those who may have changed without word from the kernel. Cgroup v1 does not
    /// tell when processes exit, or move away.
    fn recheck_unreported(&mut self, now: Time) {
        self.dirty.altered.extend(self.changes.unwatched.iter().cloned());
        for member in self.members.iter() {
            let Member { slot, cgroup, .. } = member;
            if self.polling.is_turn(*slot, SWEEPS_PER_AUDIT) {
                self.dirty.altered.insert(cgroup.id.clone());
            }
            let is_read = !member.is_idle() || self.polling.is_turn(*slot, IDLE_SWEEPS);
            let is_on_v1 = cgroup.dir(self.host.v2()).is_none();
            let may_be_limited = !member.is_production() && now < member.full_rate_until;
            if may_be_limited || (is_on_v1 && is_read && !seems_populated(&self.host, cgroup)) {
                self.to_verify.insert(cgroup.id.clone());
            }
        }
    }

    /// A change of class, of inode or of the hierarchies that hold its processes is a new executor.
    /// Whoever departs is added to `to_verify`, and may arrive again at once.
    fn remove_departed(
        &mut self,
        ids: &BTreeSet<String>,
        to_verify: &mut BTreeSet<String>,
        sample: &mut Sample,
    ) {
        let stays = |member: &Member| {
            let is_same = |(class, cgroup): &(Class, Arc<Cgroup>)| {
                let is_there =
                    |(known, now): (&Option<_>, &Option<_>)| known.is_none() || known == now;
                *class == member.class
                    && member.cgroup.dirs.iter().zip(&cgroup.dirs).all(is_there)
                    && (!to_verify.contains(&cgroup.id)
                        || populated(&self.host, cgroup, Some(&member.cgroup)) == member.cgroup)
            };
            !member.must_depart && self.scan.candidates.get(&member.cgroup.id).is_some_and(is_same)
        };
        let members = ids.iter().filter_map(|id| self.members.named(id));
        let leaving: BTreeSet<_> = members.filter(|it| !stays(it)).map(|it| it.slot).collect();
        for member in leaving.into_iter().filter_map(|slot| self.members.remove(slot)) {
            sample.departures.push(member.slot);
            self.slots.give_back(member.slot);
            self.polling.parents.remove(&member);
            self.touched.insert(member.cgroup.id.clone());
            to_verify.insert(member.cgroup.id);
        }
    }

    /// Makes a candidate a member, if it is not one and has processes.
    fn add_arrivals(&mut self, id: &str, is_sweep: bool, sample: &mut Sample) -> Option<()> {
        let (class, candidate) = self.scan.candidates.get(id)?;
        let registration = registration(&self.registered, &self.selection, id);
        let is_unknown = self.registered.is_some() && registration.is_none();
        if is_unknown
            || self.members.named(id).is_some()
            || !(is_sweep || seems_populated(&self.host, candidate))
        {
            return None;
        }
        let cgroup = populated(&self.host, candidate, None);
        let (dir, _) = cgroup.each(&self.host).next()?;
        let slot = self.slots.take()?;
        let subtree = dir.subtree().unwrap_or_default();
        let processes = subtree.iter().flat_map(|dir| dir.processes().unwrap_or_default());
        let ages = processes.take(PROCESSES_FOR_AGE).filter_map(|pid| self.host.process_age(pid));
        let age = ages.max().unwrap_or_default();
        sample.arrivals.push(Arrival {
            slot,
            executor: match registration {
                // A production glob overrules an orchestrator.
                Some(Registration { executor, .. }) if executor.class == Class::Revocable => {
                    Executor { class: *class, ..executor.clone() }
                }
                Some(registration) => registration.executor.clone(),
                None => Executor::new(ExecutorId::new(None, id), *class),
            },
            age: Nanos::from_secs(age.as_secs_f64()),
        });
        let reader = CgroupReader::new(&self.host, &cgroup);
        let member = Member::new(slot, *class, cgroup, reader);
        self.polling.parents.add(&self.host, &member);
        self.members.insert(member);
        Some(())
    }

    fn read_settings(&mut self, id: &str) {
        let Some(member) = self.members.named_mut(id) else { return };
        let given =
            registration(&self.registered, &self.selection, id).and_then(|it| it.allocation);
        let rule = || self.allocations.iter().find(|rule| rule.executor.matches(id));
        let own = || reader::allocation(&self.host, &member.cgroup);
        let allocation = given.or_else(|| Some(Cpus(rule()?.cpus.0)));
        let allocation = if member.is_restrained { allocation } else { allocation.or_else(own) };
        if allocation.is_some() && allocation != member.allocation {
            // So that the next sweep tells of it.
            self.polling.knows_idle &= !member.is_idle();
            member.activate(Time::default());
            member.allocation = allocation;
        }
        member.is_unwatched = self.changes.unwatched.contains(id);
        member.reader.find_quotas(&self.host, &member.cgroup);
        self.perf.follow(&self.host, &member.cgroup, &mut member.counts);
        member.reader.memory_files.iter_mut().for_each(|files| files.find_limits(&self.host));
    }
}
