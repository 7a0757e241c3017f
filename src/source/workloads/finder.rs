//! Finds workloads' cgroups by walking the tree, since no path can be told in advance.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use super::layout::{CgroupName, Layout};
use super::listing::Listing;
use crate::linux::{Dir, FileError, Host, TreeWatch};

/// Users can make cgroups there, and give them any name.
const USERS: &str = "user.slice";

/// One cgroup of a workload.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) id: String,
    /// Set where it holds only one container of a pod.
    pub(super) container: Option<String>,
}

pub(super) struct Finder {
    layout: Layout,
    root: String,
    watch: TreeWatch,
    /// The keys in the listing. A pod's cgroup is known by its name alone, and needs none.
    wanted: BTreeSet<Arc<str>>,
    /// Each directory that was recognised, with its id.
    named: BTreeMap<PathBuf, (String, CgroupName)>,
    found: BTreeMap<String, BTreeSet<Place>>,
    has_failed: bool,
}

impl Finder {
    pub(super) fn new(layout: Layout, root: String) -> Self {
        let (watch, wanted, named, found) = Default::default();
        Self { layout, root, watch, wanted, named, found, has_failed: false }
    }

    pub(super) fn found(&self) -> impl Iterator<Item = (&str, &BTreeSet<Place>)> {
        self.found.iter().map(|(key, places)| (&**key, places))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.found.contains_key(key)
    }

    /// Walks what has changed of the tree, or all of it if `news` has other keys. Returns whether it did.
    pub(super) fn refresh(&mut self, host: &Host, news: Option<&Arc<Listing>>) -> bool {
        let mut changes = self.watch.take_changes();
        if let Some(listing) = news.filter(|_| self.layout == Layout::Containers) {
            let wanted = listing.workloads.values().map(|it| Arc::clone(&it.cgroup_key)).collect();
            changes.take_if(|_| wanted != self.wanted);
            self.wanted = wanted;
        }
        if changes.as_ref().is_some_and(BTreeSet::is_empty) {
            return false;
        }
        changes.take_if(|_| self.has_failed);
        let mut failure = None;
        for hierarchy in &host.hierarchies {
            let (mount, root) = (&hierarchy.mount, hierarchy.mount.join(&self.root));
            let is_partial = |paths: &&BTreeSet<_>| !paths.iter().any(|it| root.starts_with(it));
            if let Some(paths) = changes.as_ref().filter(is_partial) {
                for top in paths.iter().filter(|path| path.starts_with(&root)) {
                    self.walk(mount, top, &mut failure);
                }
                continue;
            }
            // The root itself may be made later.
            for above in root.ancestors().take_while(|path| path.starts_with(mount)) {
                self.watch.add(above);
            }
            self.walk(mount, &root, &mut failure);
        }
        let has_failed = failure.is_some();
        if let (Some(error), false) = (failure, std::mem::replace(&mut self.has_failed, has_failed))
        {
            warn!("{error}; no workload below it is found");
        }
        self.gather();
        true
    }

    fn walk(&mut self, mount: &Path, top: &Path, failure: &mut Option<FileError>) {
        let old = self.named.range(top.to_path_buf()..).map(|(path, _)| path);
        for path in old.take_while(|path| path.starts_with(top)).cloned().collect::<Vec<_>>() {
            self.named.remove(&path);
        }
        let mut pending = Vec::from_iter(top.is_dir().then(|| Dir { path: top.into(), inode: 0 }));
        while let Some(dir) = pending.pop() {
            let Some(id) = dir.path.strip_prefix(mount).ok().and_then(Path::to_str) else {
                continue;
            };
            let is_root = Path::new(id) == Path::new(&self.root);
            // A pod may run a kubelet of its own, so nothing below a find is looked at.
            if let Some(named) = self.recognise(id).filter(|_| !is_root) {
                self.named.insert(dir.path.to_path_buf(), (id.into(), named));
            } else if is_root || id != USERS {
                // Watched before it is listed, so that no child slips in between.
                self.watch.add(&dir.path);
                let children = dir.children().map_err(|error| *failure = Some(error));
                pending.extend(children.unwrap_or_default());
            }
        }
    }

    fn gather(&mut self) {
        self.found.clear();
        for (id, CgroupName { key, container }) in self.named.values() {
            let place = Place { id: id.clone(), container: container.clone() };
            self.found.entry(key.clone()).or_default().insert(place);
        }
        for places in self.found.values_mut() {
            // The pod's own cgroup is then empty.
            if places.iter().any(|place| place.container.is_some()) {
                places.retain(|place| place.container.is_some());
            }
        }
    }

    fn recognise(&self, id: &str) -> Option<CgroupName> {
        let named = self.layout.recognise(id)?;
        (self.layout == Layout::Pods || self.wanted.contains(&*named.key)).then_some(named)
    }
}
