//! Which cgroups are executors, and of which class.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Enrolment, Glob};
use crate::linux::{Controller, Dir, FileError, Host, Watch};
use crate::model::Class;

/// What systemd keeps the rest of the machine in.
const SYSTEM_GROUPS: [&str; 3] = ["system.slice", "user.slice", "init.scope"];

/// A cgroup across the hierarchies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cgroup {
    /// The path below the roots, which is the executor id.
    pub(crate) id: String,
    /// Its directory in each hierarchy of the host that has one.
    pub(crate) dirs: Vec<Option<Dir>>,
}

impl Cgroup {
    pub(crate) fn dir(&self, hierarchy: Option<usize>) -> Option<&Dir> {
        self.dirs.get(hierarchy?)?.as_ref()
    }

    /// The directory with the files of `controller`, and whether it is on v2.
    pub(crate) fn holding(&self, host: &Host, controller: Controller) -> Option<(&Dir, bool)> {
        Some((self.dir(host.holding(controller))?, host.v1(controller).is_none()))
    }

    /// The processes in or below it, in any hierarchy.
    pub(crate) fn processes(&self, host: &Host) -> Result<BTreeSet<i32>, FileError> {
        let mut found = BTreeSet::new();
        for (top, _) in self.each(host) {
            for dir in top.subtree()? {
                found.extend(dir.processes()?);
            }
        }
        Ok(found)
    }

    /// Each directory, and whether it is on v2.
    pub(crate) fn each<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = (&'a Dir, bool)> {
        self.dirs
            .iter()
            .zip(&host.hierarchies)
            .filter_map(|(dir, hierarchy)| Some((dir.as_ref()?, hierarchy.is_v2())))
    }
}

/// The operator's globs, and the cgroups that an orchestrator has listed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selection {
    pub(crate) production: Vec<Glob>,
    pub(crate) revocable: Vec<Glob>,
    pub(super) listed: BTreeMap<String, Enrolment>,
}

/// The cgroups that match, whether or not they have processes.
#[derive(Clone, Debug, Default)]
pub(super) struct Scan {
    pub(super) candidates: BTreeMap<String, (Class, Cgroup)>,
    /// Those that match a revocable glob and are never a target, each with the reason.
    pub(super) shielded: BTreeMap<String, String>,
    pub(super) residents: Vec<(String, &'static str)>,
}

/// The cgroups that hold the sidecar or PID 1, each with which of the two.
pub(super) fn residents(host: &Host) -> Result<Vec<(String, &'static str)>, FileError> {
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

    /// Fails if any directory cannot be listed, since production work might be in it.
    pub(super) fn scan(&self, host: &Host, watch: &mut Watch) -> Result<Scan, FileError> {
        let matches = self.walk(host, watch)?;
        let residents = residents(host)?;
        let mut holders = BTreeMap::new();
        for id in matches.keys().filter(|id| self.is_production(id)) {
            holders.extend(lineage(id).map(|ancestor| (ancestor.to_owned(), id.clone())));
        }
        let mut scan = Scan::default();
        for (id, cgroup) in matches {
            let is_production = self.is_production(&id);
            let shield = if !self.matches_revocable(&id) {
                None
            } else if is_production {
                Some("it matches a production glob too".into())
            } else if let Some(held) = holders.get(&id) {
                Some(format!("it holds the production cgroup {held}"))
            } else if let Some((_, who)) =
                residents.iter().find(|(cgroup, _)| is_within(cgroup, &id))
            {
                Some(format!("it holds {who}"))
            } else {
                is_system_group(&id).then(|| "it is a system slice as a whole".into())
            };
            let class = match (is_production, &shield) {
                (true, _) => Some(Class::Production),
                (false, None) => Some(Class::Revocable),
                (false, Some(_)) => None,
            };
            scan.shielded.extend(shield.map(|why| (id.clone(), why)));
            // A cgroup's figures include its children's, so only the outermost of a class counts.
            let is_inner = |class| {
                lineage(&id).any(|ancestor| {
                    scan.candidates.get(ancestor).is_some_and(|outer| outer.0 == class)
                })
            };
            if let Some(class) = class.filter(|&class| !is_inner(class)) {
                scan.candidates.insert(id, (class, cgroup));
            }
        }
        Ok(Scan { residents, ..scan })
    }

    fn walk(&self, host: &Host, watch: &mut Watch) -> Result<BTreeMap<String, Cgroup>, FileError> {
        let globs = || self.production.iter().chain(&self.revocable);
        let mut matches = BTreeMap::new();
        for (index, hierarchy) in host.hierarchies.iter().enumerate() {
            let mut add = |id: &str, dir| {
                let new = || Cgroup { id: id.into(), dirs: vec![None; host.hierarchies.len()] };
                matches.entry(id.to_owned()).or_insert_with(new).dirs[index] = Some(dir);
            };
            for id in self.listed.keys() {
                let path = hierarchy.mount.join(id);
                path.parent().into_iter().for_each(|parent| watch.add(parent));
                match Dir::at(path) {
                    Ok(dir) => add(id, dir),
                    Err(error) if error.is_gone() => {}
                    Err(error) => return Err(error),
                }
            }
            let mut pending = vec![Dir { path: hierarchy.mount.clone(), inode: 0 }];
            while let Some(parent) = pending.pop() {
                // Watched before it is listed, so that no child slips in between.
                watch.add(&parent.path);
                for dir in parent.children()? {
                    let id = dir
                        .path
                        .strip_prefix(&hierarchy.mount)
                        .unwrap_or(&dir.path)
                        .to_string_lossy()
                        .into_owned();
                    if globs().any(|glob| glob.may_match_below(&id)) {
                        pending.push(dir.clone());
                    }
                    if globs().any(|glob| glob.matches(&id)) {
                        add(&id, dir);
                    }
                }
            }
        }
        Ok(matches)
    }
}
