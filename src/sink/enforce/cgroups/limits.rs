//! The enforcer's way to cgroups.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use serde_json::{Value, json};
use tracing::error;

use super::super::order::Progress;
use super::super::{DemoteWith, EnforceSettings, Isolation, Restraint, Turnover};
use super::background::Background;
use super::ceilings::Ceilings;
use super::files::{FileState, LimitFiles, Undone, log_undone};
use super::kind::{Key, Kind, Placing, Wanted};
use super::kinds::{Cache, Freeze, kind_of};
use super::properties::unreadable_properties;
use super::subtrees::DemotedSubtrees;
use super::vacancies::Vacancies;
use super::{kill, turnover, vet};
use crate::linux::systemd::Transitions;
use crate::linux::{Cgroup, Dir, FileError};
use crate::model::{Action, Confinements, Resource, Slot, Time};
use crate::source::cgroups::CgroupSource;

pub(crate) struct CgroupLimits {
    pub(crate) source: CgroupSource,
    pub(crate) files: LimitFiles,
    pub(crate) ceilings: Ceilings,
    demote_with: DemoteWith,
    pub(super) in_force: Wanted,
    /// The files of departed jobs, for a round that is not whole.
    to_undo: Vec<Key>,
    /// As the last whole round found them.
    purity: BTreeMap<String, bool>,
    revision: u64,
    /// The files that the last round's orders wanted for more than a demotion.
    limited: Vec<Key>,
    vacancies: Vacancies,
    background: Background,
    said_stuck: bool,
    /// Followed from the first sample on which they are asked for.
    pub(super) transitions: LazyCell<Option<Transitions>>,
}

impl CgroupLimits {
    pub(crate) fn new(source: CgroupSource, files: LimitFiles, demote_with: DemoteWith) -> Self {
        let (in_force, to_undo, purity, vacancies) = Default::default();
        let (revision, said_stuck) = (0, false);
        Self {
            source,
            files,
            ceilings: Ceilings::default(),
            demote_with,
            in_force,
            to_undo,
            purity,
            revision,
            limited: Vec::new(),
            vacancies,
            background: Background::default(),
            said_stuck,
            transitions: LazyCell::new(Transitions::follow),
        }
    }

    /// Gives the files that must hold something, and notes in each order its own.
    fn place(
        &mut self,
        restraints: &mut [(Slot, &mut Restraint<Cgroup, Key>)],
        is_meant: impl Fn(Slot) -> bool,
        settings: &EnforceSettings,
        now: Time,
    ) -> (Wanted, Vec<bool>) {
        let mut orders: Vec<_> = restraints.iter_mut().flat_map(|(_, it)| it.active()).collect();
        let demoted = orders.iter().filter(|(_, order)| order.action == Action::Demote);
        let demoted = DemotedSubtrees {
            source: &self.source,
            demoted: demoted
                .filter_map(|(it, _)| Some(self.source.revocable(&it.id)?.id.clone()))
                .collect(),
            demote_with: self.demote_with,
            purity: &mut self.purity,
            vacancies: &mut self.vacancies,
        };
        let mut placing = Placing {
            host: self.source.host(),
            source: &self.source,
            caps_shared_writes: settings.cap_shared_writes,
            demoted,
            throttle_period: settings.throttle_period,
            in_force: &self.in_force,
        };
        let (mut wanted, mut are_placed) = (Wanted::new(), Vec::new());
        for (cgroup, order) in &mut orders {
            let place = |kind: &dyn Kind| kind.place(order.action, cgroup, &mut placing);
            let placed = kind_of(order.action).map(place);
            are_placed.push(!matches!(placed, Some(Err(_))));
            match placed {
                Some(Ok(files)) => {
                    order.places = files.iter().map(|(key, _)| key.clone()).collect();
                    for (key, mut limit) in files {
                        limit.action =
                            strictest(limit.action, wanted.get(&key).map(|it| it.action));
                        wanted.insert(key, limit);
                    }
                }
                Some(Err(why)) => order.conclude(Err(why), now, |_| String::new()),
                None => {}
            }
        }
        let limited = wanted.iter().filter(|(_, limit)| limit.action != Action::Demote);
        self.limited = limited.map(|(key, _)| key.clone()).collect();
        self.ceilings.place(&mut placing, &mut wanted, is_meant);
        (wanted, are_placed)
    }

    /// Follows a whole round with what belongs to processes, and not to their cgroups.
    fn place_processes(
        &mut self,
        restraints: &mut [(Slot, &mut Restraint<Cgroup, Key>)],
        standings: &mut BTreeMap<Key, FileState>,
        settings: &EnforceSettings,
        now: Time,
    ) {
        let active = restraints.iter_mut().flat_map(|(_, it)| it.active());
        let capped = active.filter(|(_, order)| order.action.resource() == Some(Resource::Cache));
        let (capped, keys): (Vec<_>, Vec<_>) =
            capped.map(|(cgroup, order)| (cgroup, order.places.first())).unzip();
        let (group, count) = (
            keys.into_iter().flatten().next().and_then(|key| standings.get_mut(key)),
            capped.len(),
        );
        if let (Some(standing @ (FileState::Ours(_) | FileState::Reapplied(..))), Some(resctrl)) =
            (group, &self.source.machine().resctrl)
            && let Err(error) = Cache::enrol(resctrl, self.source.host(), &capped)
        {
            *standing = FileState::Failed(error.to_string());
        }
        let demoted = Vec::from_iter(
            restraints.iter().filter(|(_, it)| it.is_demoted()).map(|(_, it)| &it.target),
        );
        self.background.tend(
            (&demoted, count),
            settings.oom_first,
            &self.source,
            &mut self.files,
            now,
        );
    }

    /// A task that waits for a capped disk takes no signal.
    fn unblock(&mut self, cgroup: &Cgroup) {
        let Some((top, _)) = self.source.machine().dir(self.source.host(), cgroup, Resource::Disk)
        else {
            return;
        };
        let is_meant = |dir: &Dir| dir.path.starts_with(&top.path);
        self.in_force.retain(|(dir, knob), _| !(knob.kind.blocks_tasks() && is_meant(dir)));
        self.files.unblock(is_meant);
    }
}

impl Isolation for CgroupLimits {
    type Target = Cgroup;
    type Place = Key;

    fn target(&self, slot: Slot) -> Option<&Cgroup> {
        self.source.revocable_in(slot)
    }

    fn name(cgroup: &Cgroup) -> &str {
        &cgroup.id
    }

    fn vet(&self, cgroup: &Cgroup) -> Result<(), String> {
        vet::vet(&self.source, cgroup)
    }

    fn processes(&self, cgroup: &Cgroup) -> Result<BTreeSet<i32>, FileError> {
        cgroup.processes(self.source.host())
    }

    fn terminate(&mut self, cgroup: &Cgroup) -> Result<(), FileError> {
        kill::require_real(self.source.host(), cgroup)?;
        self.unblock(cgroup);
        cgroup.signal(self.source.host(), Signal::TERM, &BTreeSet::new()).map(drop)
    }

    fn kill(&mut self, cgroup: &Cgroup) -> Result<BTreeSet<i32>, FileError> {
        kill::require_real(self.source.host(), cgroup)?;
        self.unblock(cgroup);
        kill::kill(self.source.host(), cgroup, &mut self.files, &self.in_force)
    }

    fn retire(&mut self, cgroup: &Cgroup) {
        self.source.retire(&cgroup.id);
    }

    fn is_frozen(&self, cgroup: &Cgroup) -> bool {
        Freeze.is_complete(self.source.host(), cgroup)
    }

    fn disturbed(&mut self, turnover: Option<Turnover<'_, Self>>) -> Option<Vec<Slot>> {
        let is_calm = self.revision == self.source.revision()
            && !(self.vacancies.take_news() || self.ceilings.has_changed || self.said_stuck);
        let turnover = turnover.filter(|_| is_calm)?;
        let (restraints, has_changed) = (turnover.restraints, turnover.has_changed);
        let (slots, to_undo) = turnover::follow(turnover, &self.source, &self.purity)?;
        // Processes are placed in resctrl only by a whole round.
        let caps_cache = || {
            let mut orders = restraints.values().flat_map(|it| &it.orders);
            self.background.has_cache_cap()
                || orders.any(|it| it.action.resource() == Some(Resource::Cache))
        };
        if (has_changed || !slots.is_empty()) && caps_cache() {
            return None;
        }
        self.to_undo = to_undo;
        Some(slots)
    }

    fn impose(
        &mut self,
        restraints: &mut [(Slot, &mut Restraint<Cgroup, Key>)],
        is_whole: bool,
        settings: &EnforceSettings,
        now: Time,
    ) -> bool {
        let slots: BTreeSet<_> = restraints.iter().map(|(slot, _)| *slot).collect();
        if is_whole {
            self.source.set_restrained(|slot| slots.contains(&slot));
            self.revision = self.source.revision();
            self.purity.clear();
            self.vacancies.begin_round();
        }
        let is_meant = |slot| is_whole || slots.contains(&slot);
        let mut over = std::mem::take(&mut self.limited);
        over.append(&mut self.to_undo);
        let (wanted, are_placed) = self.place(restraints, is_meant, settings, now);
        let standings = if is_whole {
            let mut standings = self.files.reconcile(&wanted);
            self.in_force = wanted;
            self.place_processes(restraints, &mut standings, settings, now);
            standings
        } else {
            slots.iter().for_each(|slot| self.source.restrain(*slot));
            over.iter().for_each(|key| _ = self.in_force.remove(key));
            let standings = self.files.reconcile_some(&wanted, over);
            self.in_force.extend(wanted);
            standings
        };
        self.ceilings.conclude(&standings, is_meant);
        let orders = restraints.iter_mut().flat_map(|(_, it)| it.active()).zip(are_placed);
        for ((cgroup, order), _) in orders.filter(|(_, is_placed)| *is_placed) {
            let is_complete =
                |kind: &dyn Kind| order.is_done() || kind.is_complete(self.source.host(), cgroup);
            let progress = progress(&order.places, &standings).map(|progress| {
                if kind_of(order.action).is_none_or(is_complete) {
                    progress
                } else {
                    Progress::Pending
                }
            });
            order.conclude(progress, now, |keys| describe(keys, &standings));
        }
        let stuck = standings.iter().find_map(|(key, standing)| match standing {
            FileState::Failed(why) if !self.in_force.contains_key(key) => Some(why),
            _ => None,
        });
        if let (Some(why), false) =
            (stuck, std::mem::replace(&mut self.said_stuck, stuck.is_some()))
        {
            error!("a limit cannot be undone, and that is tried again on every sample: {why}");
        }
        let is_pending = standings.values().any(|standing| *standing == FileState::Pending);
        !(self.said_stuck || is_pending || self.files.is_stale())
    }

    fn limits(&self) -> Vec<Value> {
        let limits = self.files.in_force().map(|entry| {
            let (cgroup, value) = (entry.cgroup.to_string_lossy(), entry.ours.last());
            json!({"cgroup": cgroup, "file": entry.file.file, "value": value, "original": entry.original})
        });
        limits.collect()
    }

    fn mend_journal(&mut self) {
        self.files.mend_journal();
    }

    fn lift_all(&mut self) -> Result<usize, FileError> {
        let undone = self.files.undo_all();
        let left = undone.iter().filter(|(_, result)| result.is_err()).count();
        log_undone(undone, "on exit");
        Ok(left + unreadable_properties())
    }
}

/// Several jobs can ask for a limit in one file, as in that of the resctrl group.
fn strictest(action: Action, other: Option<Action>) -> Action {
    let (Action::Confine(own), Some(Action::Confine(other))) = (action, other) else {
        return action;
    };
    Confinements::from(vec![own, other]).get(own.resource()).map_or(action, Action::Confine)
}

fn progress(keys: &[Key], standings: &BTreeMap<Key, FileState>) -> Result<Progress, String> {
    let mut standings = keys.iter().filter_map(|key| standings.get(key));
    standings.try_fold(Progress::InForce, |progress, standing| match standing {
        FileState::Failed(why) => Err(why.clone()),
        FileState::Reapplied(..) => Ok(Progress::Reapplied),
        FileState::Pending if progress == Progress::InForce => Ok(Progress::Pending),
        FileState::Pending => Ok(progress),
        FileState::Ours(_) | FileState::OwnersSuffices(_) | FileState::Undone(_) => Ok(progress),
    })
}

/// Tells of the files that have changed, or else of those whose owner is as strict.
fn describe(keys: &[Key], standings: &BTreeMap<Key, FileState>) -> String {
    let (mut changed, mut left) = (Vec::new(), Vec::new());
    for (key @ (dir, knob), standing) in keys.iter().filter_map(|key| standings.get_key_value(key))
    {
        let path = dir.path.join(knob.file);
        let path = path.display();
        match standing {
            FileState::Ours(value) => changed.push(format!("{path} is {value}")),
            FileState::Reapplied(theirs, value) => {
                changed.push(format!("{path} was overwritten with {theirs}, and is {value} again"));
            }
            FileState::Undone(Undone::Gone) => {
                changed.push(format!("{} is gone", key.0.path.display()))
            }
            FileState::Undone(_) => changed.push(format!("{path} is its owner's again")),
            FileState::OwnersSuffices(value) => {
                left.push(format!("{path} stays at its owner's {value}"))
            }
            FileState::Pending | FileState::Failed(_) => {}
        }
    }
    let parts = if changed.is_empty() { left } else { changed };
    if parts.is_empty() { "no file had to change".into() } else { parts.join("; ") }
}
