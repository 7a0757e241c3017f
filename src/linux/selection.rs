//! Which cgroups are executors, and of which class.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::path::{Path, PathBuf};

use super::{Cgroup, Dir, FileError, Host, TreeWatch};
use crate::model::{Class, Cpus, Executor, Glob};

/// What systemd keeps the rest of the machine in.
const SYSTEM_GROUPS: [&str; 3] = ["system.slice", "user.slice", "init.scope"];

/// What the maker of a cgroup knows of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Registration {
    pub(crate) executor: Executor,
    /// Without one, the cgroup's own settings tell.
    pub(crate) allocation: Option<Cpus>,
}

/// The operator's globs, and the cgroups that an orchestrator has listed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selection {
    pub(crate) production: Vec<Glob>,
    pub(crate) revocable: Vec<Glob>,
    pub(crate) listed: BTreeMap<String, Registration>,
}

/// The cgroups that hold the sidecar or PID 1, each with which of the two.
pub(crate) fn residents(host: &Host) -> Result<Vec<(String, &'static str)>, FileError> {
    let mut residents = Vec::new();
    for (process, who) in [("self", "this sidecar"), ("1", "PID 1")] {
        // With `hidepid`, PID 1 is hidden from all but root, who alone could harm it.
        let cgroups = host
            .cgroups_of(process)
            .or_else(|error| if process == "1" { Ok(Vec::new()) } else { Err(error) })?;
        residents.extend(cgroups.into_iter().map(|cgroup| (cgroup, who)));
    }
    Ok(residents)
}

pub(crate) fn is_within(id: &str, ancestor: &str) -> bool {
    Path::new(id).starts_with(ancestor)
}

/// The entries for the cgroup `top` and all below it, parents first. The root's id is empty.
pub(crate) fn within<'a, T>(
    by_id: &'a BTreeMap<String, T>,
    top: &str,
) -> impl DoubleEndedIterator<Item = (&'a String, &'a T)> + use<'a, T> {
    let below = match top {
        "" => (Excluded(String::new()), Unbounded),
        // `0` is the character after `/`.
        _ => (Included(format!("{top}/")), Excluded(format!("{top}0"))),
    };
    by_id.get_key_value(top).into_iter().chain(by_id.range(below))
}

pub(crate) fn is_system_group(id: &str) -> bool {
    id.rsplit('/').next().is_some_and(|name| SYSTEM_GROUPS.contains(&name))
}

/// `id`'s ancestors from the top down, and then `id` itself.
pub(crate) fn lineage(id: &str) -> impl Iterator<Item = &str> {
    id.match_indices('/').map(|(end, _)| &id[..end]).chain([id])
}

impl Selection {
    pub(crate) fn is_production(&self, id: &str) -> bool {
        self.production.iter().any(|glob| glob.matches(id))
            || self.listed.get(id).is_some_and(|listed| listed.executor.class != Class::Revocable)
    }

    pub(crate) fn matches_revocable(&self, id: &str) -> bool {
        self.revocable.iter().any(|glob| glob.matches(id))
            || self.listed.get(id).is_some_and(|listed| listed.executor.class == Class::Revocable)
    }

    /// The cgroups that match, at or below `top`. Fails if any directory cannot be listed, since
    /// production work might be in it.
    pub(crate) fn walk(
        &self,
        host: &Host,
        watch: &mut TreeWatch,
        top: &str,
    ) -> Result<BTreeMap<String, Cgroup>, FileError> {
        let globs = || self.production.iter().chain(&self.revocable);
        let listed = || within(&self.listed, top).map(|(id, _)| id);
        let above_listed: BTreeSet<_> =
            listed().flat_map(|id| Path::new(id).ancestors().skip(1)).collect();
        let mut matches = BTreeMap::new();
        for (index, hierarchy) in host.hierarchies.iter().enumerate() {
            let mut add = |id: &str, dir| {
                let new = || Cgroup { id: id.into(), dirs: vec![None; host.hierarchies.len()] };
                matches.entry(id.to_owned()).or_insert_with(new).dirs[index] = Some(dir);
            };
            let path_of = |id: &Path| hierarchy.mount.join(id).components().collect::<PathBuf>();
            // A directory is watched before it is looked into, so that no child slips in between.
            above_listed.iter().for_each(|id| watch.add(&path_of(id)));
            for id in listed() {
                Dir::existing(path_of(id.as_ref()))?.into_iter().for_each(|dir| add(id, dir));
            }
            let mut pending = Vec::from_iter(match top {
                "" => Some(Dir { path: hierarchy.mount.as_path().into(), inode: 0 }),
                _ => Dir::existing(path_of(top.as_ref()))?,
            });
            while let Some(dir) = pending.pop() {
                let id = dir.path.strip_prefix(&hierarchy.mount).unwrap_or(&dir.path);
                let id = id.to_string_lossy().into_owned();
                if id.is_empty() || globs().any(|glob| glob.may_match_below(&id)) {
                    watch.add(&dir.path);
                    pending.extend(dir.children()?);
                }
                if globs().any(|glob| glob.matches(&id)) {
                    add(&id, dir);
                }
            }
        }
        Ok(matches)
    }
}
