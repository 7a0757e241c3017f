//! Tells from one file whether any of a cgroup's idle children has run.
//!
//! A cgroup's CPU time is the sum of its children's, and of what it ran itself or in children that
//! are gone. So while the active children account for all of its growth, the others have not run.
//! Its pressure would not serve: that is a mean over CPUs, in which busy children drown a victim.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::member::Members;
use super::probe::UsageFile;
use crate::linux::{Dir, Host, Ration};
use crate::model::{Nanos, Slot, Time};

/// The nanoseconds that the idle children may run in all before they are read.
const LEEWAY: i128 = 500_000;
/// Children that are this far ahead of their parent show that its counter is stuck, or was reset.
const MOST_SHORTFALL: i128 = 50_000_000;
/// A child that is no executor counts as active for so many readings after it last ran.
const ACTIVE_READINGS: u8 = 25;

/// A child that is no executor.
#[derive(Debug)]
struct Stranger {
    file: UsageFile,
    used: Option<Nanos>,
    active_for: u8,
}

impl Stranger {
    fn read(&mut self, ration: &Ration) {
        let before = std::mem::replace(&mut self.used, self.file.read(ration));
        let has_run = before.is_some() && before != self.used;
        self.active_for = if has_run { ACTIVE_READINGS } else { self.active_for.saturating_sub(1) };
    }
}

#[derive(Debug)]
pub(super) struct Parent {
    /// A root has none that is the sum of its children's.
    file: Option<UsageFile>,
    children: Vec<Slot>,
    strangers: Vec<Stranger>,
    active: Vec<Slot>,
    pub(super) idle: Vec<Slot>,
    idle_total: i128,
    /// Its CPU time at the start of this look, if that was read.
    used: Option<Nanos>,
    /// What its children did not account for when they were all read.
    usual_rest: Option<i128>,
    /// The time of the last look, until which the idle children had not run.
    pub(super) looked: Time,
}

fn total(members: &Members, slots: &[Slot]) -> i128 {
    let times = slots.iter().filter_map(|&slot| members.at(slot)?.latest.cpu_time);
    times.map(|time| i128::from(time.0)).sum()
}

impl Parent {
    /// The parents of all members that have a CPU time, which were last looked at at `looked`.
    pub(super) fn of_all(host: &Host, members: &Members, looked: Time) -> Vec<Self> {
        let mut families = BTreeMap::<_, (Vec<Slot>, BTreeSet<&Path>)>::new();
        for member in members.iter() {
            let Some(usage) = &member.probe.usage else { continue };
            let Some((own, parent)) = usage.cgroup().and_then(|own| Some((own, own.parent()?)))
            else {
                continue;
            };
            let (slots, paths) = families.entry((parent, usage.is_v2)).or_default();
            slots.push(member.slot);
            paths.insert(own);
        }
        let parent =
            |((path, is_v2), (children, paths)): ((&Path, bool), (_, BTreeSet<&Path>))| {
                let is_root = host.hierarchies.iter().any(|hierarchy| hierarchy.mount == path);
                let has_use = !is_root && paths.len() > 1;
                let listed = has_use.then(|| Dir { path: path.into(), inode: 0 }.children().ok());
                let others = listed.flatten().into_iter().flatten();
                let strangers = others.filter(|dir| !paths.contains(&*dir.path)).map(|dir| {
                    Stranger { file: UsageFile::new(&dir.path, is_v2), used: None, active_for: 0 }
                });
                Self {
                    file: has_use.then(|| UsageFile::new(path, is_v2)),
                    children,
                    strangers: strangers.collect(),
                    active: Vec::new(),
                    idle: Vec::new(),
                    idle_total: 0,
                    used: None,
                    usual_rest: None,
                    looked,
                }
            };
        families.into_iter().map(parent).collect()
    }

    /// Must follow any change of who is idle, and any reading of an idle child.
    pub(super) fn regroup(&mut self, members: &Members) {
        self.active.clear();
        self.idle.clear();
        for &slot in &self.children {
            let is_idle = members.at(slot).is_some_and(|member| member.is_idle());
            if is_idle { &mut self.idle } else { &mut self.active }.push(slot);
        }
        self.idle_total = total(members, &self.idle);
    }

    /// Comes before the active children are read. What they run meanwhile then cannot pass for an
    /// idle child's.
    pub(super) fn begin_look(&mut self, ration: &Ration) {
        let active = || self.strangers.iter().filter(|stranger| stranger.active_for > 0);
        let saves_reads = self.idle.len() > 1 + active().count();
        self.used = self.file.as_mut().filter(|_| saves_reads).and_then(|file| file.read(ration));
    }

    /// Whether the idle children have to be read, now that the active ones have been.
    pub(super) fn may_have_woken(&mut self, members: &Members, ration: &Ration) -> bool {
        if self.used.is_none() {
            return !self.idle.is_empty();
        }
        let active = self.strangers.iter_mut().filter(|stranger| stranger.active_for > 0);
        active.for_each(|stranger| stranger.read(ration));
        let growth = self.rest(members).zip(self.usual_rest).map(|(rest, usual)| rest - usual);
        growth.is_none_or(|growth| !(-MOST_SHORTFALL..LEEWAY).contains(&growth))
    }

    /// Follows the reading of the idle children.
    pub(super) fn settle(&mut self, members: &Members, ration: &Ration) {
        self.regroup(members);
        if self.used.is_some() {
            let idle = self.strangers.iter_mut().filter(|stranger| stranger.active_for == 0);
            idle.for_each(|stranger| stranger.read(ration));
        }
        // The order of reading only ever makes the rest look smaller than it is.
        self.usual_rest = match (self.rest(members), self.usual_rest) {
            (Some(rest), Some(usual)) if rest - usual >= -MOST_SHORTFALL => Some(rest.max(usual)),
            (rest, _) => rest,
        };
    }

    fn rest(&self, members: &Members) -> Option<i128> {
        let strangers = self.strangers.iter().filter_map(|stranger| stranger.used);
        let strangers: i128 = strangers.map(|time| i128::from(time.0)).sum();
        Some(i128::from(self.used?.0) - self.idle_total - total(members, &self.active) - strangers)
    }
}
