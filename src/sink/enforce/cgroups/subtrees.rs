//! Where a demotion belongs. A weight ranks a cgroup only against its siblings, so that is the highest
//! cgroup that holds nothing but demoted work.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::Path;

use super::super::settings::DemoteWith;
use super::vacancies::Vacancies;
use crate::linux::selection::is_system_group;
use crate::linux::{Dir, FileError};
use crate::source::cgroups::CgroupSource;

pub(super) struct DemotedSubtrees<'a> {
    pub(super) source: &'a CgroupSource,
    pub(super) demoted: BTreeSet<String>,
    pub(super) demote_with: DemoteWith,
    /// Whether each cgroup that has been examined holds nothing but demoted work.
    pub(super) purity: &'a mut BTreeMap<String, bool>,
    pub(super) vacancies: &'a mut Vacancies,
}

impl DemotedSubtrees<'_> {
    /// The top of the subtree that holds the demoted cgroup `id`, whose directory is `own`.
    pub(super) fn top(&mut self, mut id: &str, own: &Dir) -> Result<Dir, FileError> {
        let mut path = &*own.path;
        while let Some(((parent_id, _), parent_path)) = id.rsplit_once('/').zip(path.parent())
            && self.is_pure(parent_id, parent_path)
        {
            (id, path) = (parent_id, parent_path);
        }
        if *path == *own.path { Ok(own.clone()) } else { Dir::at(path.into()) }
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
