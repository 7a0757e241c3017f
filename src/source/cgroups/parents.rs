//! Tells from one file whether any of a cgroup's idle children has run.
//!
//! A cgroup's CPU time is the sum of its children's, and of what it ran itself or in children that
//! are gone. So while the active children account for all of its growth, the others have not run.
//! Its pressure would not serve: that is a mean over CPUs, in which busy children drown a victim.
//!
//! A child that comes or goes takes CPU time along that nobody has read. Reading all the idle
//! children for that would make each short job cost as much as there are of them, so a few take turns.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::member::{Member, Members};
use super::reader::UsageFile;
use crate::linux::{DescriptorBudget, Dir, Host};
use crate::model::{Nanos, Slot, Time};

/// The nanoseconds that the idle children may run in all before they are read.
const LEEWAY: i128 = 500_000;
/// Children that are this far ahead of their parent show that its counter is stuck, or was reset.
const MOST_SHORTFALL: i128 = 50_000_000;
/// A child that is no executor counts as active for so many readings after it last ran.
const ACTIVE_READINGS: u8 = 25;
/// How many idle children are read when one that has come or gone may explain the parent's growth.
const READ_IN_TURN: usize = 16;

/// A child that is no executor.
#[derive(Debug)]
struct Sibling {
    file: UsageFile,
    used: Option<Nanos>,
    active_for: u8,
}

impl Sibling {
    fn new(path: Arc<Path>, is_v2: bool, active_for: u8) -> (Arc<Path>, Self) {
        let file = UsageFile::new(path.clone(), is_v2);
        (path, Self { file, used: None, active_for })
    }

    fn read(&mut self, budget: &DescriptorBudget) {
        let before = std::mem::replace(&mut self.used, self.file.read(budget));
        let has_run = before.is_some() && before != self.used;
        self.active_for = if has_run { ACTIVE_READINGS } else { self.active_for.saturating_sub(1) };
    }
}

/// The parents of all members that have a CPU time.
#[derive(Debug, Default)]
pub(super) struct Parents(BTreeMap<PathBuf, Parent>);

/// The cgroup that has a member's CPU time, its parent, and whether they are on v2.
fn place(member: &Member) -> Option<(&Arc<Path>, &Path, bool)> {
    let usage = member.reader.usage.as_ref()?;
    Some((usage.cgroup(), usage.cgroup().parent()?, usage.is_v2))
}

impl Parents {
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Parent> {
        self.0.values_mut()
    }

    pub(super) fn add(&mut self, host: &Host, member: &Member) {
        let Some((own, path, is_v2)) = place(member) else { return };
        let parent = self.0.entry(path.into()).or_insert_with(|| {
            let is_root = host.hierarchies.iter().any(|hierarchy| hierarchy.mount == path);
            Parent {
                file: (!is_root).then(|| UsageFile::new(path.into(), is_v2)),
                ..Parent::default()
            }
        });
        parent.children.insert(own.clone(), member.slot);
        parent.note_change(own);
    }

    pub(super) fn remove(&mut self, member: &Member) {
        let Some((own, path, _)) = place(member) else { return };
        let Some(parent) = self.0.get_mut(path) else { return };
        parent.children.remove(own);
        parent.note_change(own);
        if parent.children.is_empty() {
            self.0.remove(path);
        }
    }

    /// Takes in that the cgroup at `path` was made or removed.
    pub(super) fn note_change(&mut self, path: &Path) {
        let parent = path.parent().and_then(|parent| self.0.get_mut(parent));
        parent.into_iter().for_each(|parent| parent.note_change(path));
    }

    /// For when any cgroup may have been made or removed.
    pub(super) fn forget_siblings(&mut self) {
        self.iter_mut().for_each(|parent| (parent.siblings, parent.usual_rest) = (None, None));
    }
}

#[derive(Debug, Default)]
pub(super) struct Parent {
    /// A root has none that is the sum of its children's.
    file: Option<UsageFile>,
    children: BTreeMap<Arc<Path>, Slot>,
    /// They are listed once that can save reads.
    siblings: Option<BTreeMap<Arc<Path>, Sibling>>,
    /// A child has come or gone since the last look.
    has_changed: bool,
    /// Where in `idle` the next turn begins.
    turn: usize,
    active: Vec<Slot>,
    pub(super) idle: Vec<Slot>,
    idle_total: i128,
    /// Its CPU time at the start of this look, if that was read.
    used: Option<Nanos>,
    /// What its children did not account for when they were all read.
    usual_rest: Option<i128>,
    /// The time until which the idle children are known not to have run.
    pub(super) looked: Time,
}

fn total(members: &Members, slots: &[Slot]) -> i128 {
    let times = slots.iter().filter_map(|&slot| members.at(slot)?.latest.cpu_time);
    times.map(|time| i128::from(time.0)).sum()
}

impl Parent {
    fn note_change(&mut self, child: &Path) {
        self.has_changed = true;
        let Some((siblings, file)) = self.siblings.as_mut().zip(self.file.as_ref()) else {
            return;
        };
        siblings.remove(child);
        if !self.children.contains_key(child) && child.exists() {
            siblings.extend([Sibling::new(child.into(), file.is_v2, ACTIVE_READINGS)]);
        }
    }

    fn list_siblings(&self) -> Option<BTreeMap<Arc<Path>, Sibling>> {
        let file = self.file.as_ref()?;
        let listed = Dir { path: file.cgroup().clone(), inode: 0 }.children().unwrap_or_default();
        let others = listed.into_iter().filter(|dir| !self.children.contains_key(&dir.path));
        Some(others.map(|dir| Sibling::new(dir.path, file.is_v2, 0)).collect())
    }

    fn siblings(&mut self, are_active: bool) -> impl Iterator<Item = &mut Sibling> {
        let all = self.siblings.iter_mut().flat_map(BTreeMap::values_mut);
        all.filter(move |sibling| (sibling.active_for > 0) == are_active)
    }

    /// Must follow any change of who is idle, and any reading of an idle child.
    pub(super) fn regroup(&mut self, members: &Members) {
        self.active.clear();
        self.idle.clear();
        for &slot in self.children.values() {
            let is_idle = members.at(slot).is_some_and(|member| member.is_idle());
            if is_idle { &mut self.idle } else { &mut self.active }.push(slot);
        }
        self.idle_total = total(members, &self.idle);
    }

    /// Comes before the active children are read. What they run meanwhile then cannot pass for an
    /// idle child's.
    pub(super) fn begin_look(&mut self, budget: &DescriptorBudget) {
        if self.siblings.is_none() && self.idle.len() > 1 {
            self.siblings = self.list_siblings();
        }
        let saves_reads = self.idle.len() > 1 + self.siblings(true).count();
        self.used = self.file.as_mut().filter(|_| saves_reads).and_then(|file| file.read(budget));
    }

    /// The part of `idle` that has to be read, now that the active children have been. While it
    /// `is_urgent` to know who runs, nobody waits for a turn.
    pub(super) fn due(
        &mut self,
        members: &Members,
        budget: &DescriptorBudget,
        is_urgent: bool,
    ) -> Range<usize> {
        let (all, has_changed) = (0..self.idle.len(), std::mem::take(&mut self.has_changed));
        if self.used.is_none() {
            self.usual_rest = None;
            return all;
        }
        self.siblings(true).for_each(|sibling| sibling.read(budget));
        if has_changed && self.usual_rest.take().is_some() && !is_urgent {
            let start = if self.turn < all.end { self.turn } else { 0 };
            self.turn = start + READ_IN_TURN;
            return start..self.turn.min(all.end);
        }
        let growth = self.rest(members).zip(self.usual_rest).map(|(rest, usual)| rest - usual);
        if growth.is_some_and(|growth| (-MOST_SHORTFALL..LEEWAY).contains(&growth)) {
            return 0..0;
        }
        self.siblings(false).for_each(|sibling| sibling.read(budget));
        all
    }

    /// Follows the reading of idle children.
    pub(super) fn settle(&mut self, members: &Members) {
        self.regroup(members);
        // The order of reading only ever makes the rest look smaller than it is.
        self.usual_rest = match (self.rest(members), self.usual_rest) {
            (Some(rest), Some(usual)) if rest - usual >= -MOST_SHORTFALL => Some(rest.max(usual)),
            (rest, _) => rest,
        };
    }

    fn rest(&self, members: &Members) -> Option<i128> {
        let siblings = self.siblings.iter().flatten().filter_map(|(_, sibling)| sibling.used);
        let siblings: i128 = siblings.map(|time| i128::from(time.0)).sum();
        Some(i128::from(self.used?.0) - self.idle_total - total(members, &self.active) - siblings)
    }
}
