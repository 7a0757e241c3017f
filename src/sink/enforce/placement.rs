//! Which files of which cgroups carry an executor's demotion, throttle or freeze.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::Path;

use super::Knob;
use super::knob::tightest_above;
use super::ledger::Key;
use super::vacancies::Vacancies;
use crate::linux::{Controller, Dir, Host, parse};
use crate::model::Cpus;
use crate::pipeline::choice;
use crate::source::cgroups::{Cgroup, CgroupSource, is_system_group};

choice! {
    pub(crate) enum DemoteWith {
        Idle = "idle",
        Weight = "weight",
    }
}

/// Files with their caps, or why there are none.
pub(super) type Placed = Result<Vec<(Key, Cpus)>, String>;

const NO_CAP: Cpus = Cpus(0.0);

fn cpu_dir<'a>(host: &Host, cgroup: &'a Cgroup) -> Result<(&'a Dir, bool), String> {
    cgroup
        .holding(host, Controller::Cpu)
        .ok_or_else(|| "it has no process in the hierarchy of the cpu controller".into())
}

fn no_controller(dir: &Dir, file: &str) -> String {
    format!(
        "{} has no {file}; enable the cpu controller in its parent's cgroup.subtree_control",
        dir.path.display()
    )
}

pub(super) fn throttle(host: &Host, cgroup: &Cgroup, cap: Cpus) -> Placed {
    let (dir, is_v2) = cpu_dir(host, cgroup)?;
    let (quota, burst) =
        if is_v2 { (Knob::Max, Knob::MaxBurst) } else { (Knob::CfsQuota, Knob::CfsBurst) };
    if !dir.has(quota.file()) {
        return Err(no_controller(dir, quota.file()));
    }
    let mut files = Vec::new();
    for (dir, cap) in if is_v2 { vec![(dir.clone(), cap)] } else { v1_quota_holders(dir, cap)? } {
        files.extend(dir.has(burst.file()).then(|| ((dir.clone(), burst), NO_CAP)));
        files.extend((!is_v2).then(|| ((dir.clone(), Knob::CfsPeriod), cap)));
        files.push(((dir, quota), cap));
    }
    Ok(files)
}

/// v1 refuses a child a larger quota than its parent's, so a quota on a pod would keep its next
/// container from starting. The cap is therefore split among the topmost cgroups that hold
/// processes themselves. Any quota below those has to be lowered with them.
fn v1_quota_holders(dir: &Dir, cap: Cpus) -> Result<Vec<(Dir, Cpus)>, String> {
    let (mut tops, mut below) = (Vec::<Dir>::new(), Vec::new());
    for member in dir.subtree().map_err(|error| error.to_string())? {
        if tops.iter().any(|top| member.path.starts_with(&top.path)) {
            below.extend(member.quota(false).and_then(|quota| quota.runtime).map(|_| member));
        } else if !member.processes().map_err(|error| error.to_string())?.is_empty() {
            tops.push(member);
        }
    }
    let share = Cpus(cap.0 / tops.len().max(1) as f64);
    // Under an owner's tighter quota ours is needless, and v1 would refuse it.
    tops.retain(|top| tightest_above(top).is_none_or(|owners| owners > share.0));
    Ok(tops.into_iter().chain(below).map(|holder| (holder, share)).collect())
}

fn freezer<'a>(host: &Host, cgroup: &'a Cgroup) -> Option<(&'a Dir, Knob)> {
    let v2 = cgroup
        .dir(host.v2())
        .filter(|dir| dir.has(Knob::Freeze.file()))
        .map(|dir| (dir, Knob::Freeze));
    v2.or_else(|| Some((cgroup.dir(host.v1(Controller::Freezer))?, Knob::FreezerState)))
}

pub(super) fn freeze(host: &Host, cgroup: &Cgroup) -> Placed {
    let (dir, knob) =
        freezer(host, cgroup).ok_or("it has no process in a hierarchy with a freezer")?;
    Ok(vec![((dir.clone(), knob), NO_CAP)])
}

/// A freeze completes some time after it is asked for.
pub(super) fn is_frozen(host: &Host, cgroup: &Cgroup) -> bool {
    match freezer(host, cgroup) {
        Some((dir, Knob::Freeze)) => {
            dir.read("cgroup.events").is_ok_and(|events| parse::field(&events, "frozen") == Some(1))
        }
        Some((dir, knob)) => dir.read(knob.file()).is_ok_and(|state| state == "FROZEN"),
        None => false,
    }
}

/// A weight ranks a cgroup only against its siblings, so a demotion belongs on the highest cgroup
/// that holds nothing but demoted work.
pub(super) struct Demotions<'a> {
    source: &'a CgroupSource,
    demoted: BTreeSet<&'a str>,
    with: DemoteWith,
    /// Of the cgroups that have been examined.
    pub(super) purity: BTreeMap<String, bool>,
    vacancies: &'a mut Vacancies,
}

impl<'a> Demotions<'a> {
    pub(super) fn new(
        source: &'a CgroupSource,
        demoted: BTreeSet<&'a str>,
        with: DemoteWith,
        vacancies: &'a mut Vacancies,
    ) -> Self {
        Self { source, demoted, with, purity: BTreeMap::new(), vacancies }
    }

    pub(super) fn place(&mut self, cgroup: &Cgroup) -> Placed {
        let (own, _) = cpu_dir(self.source.host(), cgroup)?;
        let (mut id, mut path) = (&*cgroup.id, &*own.path);
        while let Some(((parent_id, _), parent_path)) = id.rsplit_once('/').zip(path.parent()) {
            if !self.is_pure(parent_id, parent_path) {
                break;
            }
            (id, path) = (parent_id, parent_path);
        }
        let dir = if id == cgroup.id {
            own.clone()
        } else {
            Dir::at(path.into()).map_err(|error| error.to_string())?
        };
        let knob = if self.with == DemoteWith::Idle && dir.has(Knob::Idle.file()) {
            Knob::Idle
        } else {
            Knob::weight_of(&dir).0
        };
        if !dir.has(knob.file()) {
            return Err(no_controller(&dir, Knob::Weight.file()));
        }
        Ok(vec![((dir, knob), NO_CAP)])
    }

    /// Whether nothing but demoted work is in a cgroup, or can be expected there. Even an empty
    /// cgroup of unknown purpose spoils it, since its first process would start out demoted.
    fn is_pure(&mut self, id: &str, path: &Path) -> bool {
        if self.demoted.contains(id) {
            return true;
        }
        if let Some(&known) = self.purity.get(id) {
            return known;
        }
        let is_pure = self.examine(id, path).unwrap_or(false);
        self.purity.insert(id.into(), is_pure);
        is_pure
    }

    fn examine(&mut self, id: &str, path: &Path) -> Option<bool> {
        let (source, selection) = (self.source, self.source.selection());
        if selection.is_production(id)
            || is_system_group(id)
            || source.is_shielded(id)
            || source.revocable(id).is_some()
        {
            return Some(false);
        }
        if selection.matches_revocable(id) {
            return Some(true);
        }
        if !selection.revocable.iter().any(|glob| glob.may_match_below(id)) {
            return Some(false);
        }
        // The source hears only of cgroups that have an executor below them.
        let below = format!("{id}/");
        let from_here = (Bound::Included(&*below), Bound::Unbounded);
        if !self.demoted.range::<str, _>(from_here).next().is_some_and(|it| it.starts_with(&below))
        {
            self.vacancies.watch(path);
        }
        let dir = Dir::at(path.into()).ok()?;
        if !dir.processes().ok()?.is_empty() {
            return Some(false);
        }
        let mut children = dir.children().ok()?.into_iter();
        Some(children.all(|child| {
            let child_id =
                format!("{id}/{}", child.path.file_name().unwrap_or_default().to_string_lossy());
            self.is_pure(&child_id, &child.path)
        }))
    }
}
