//! Finds workloads' cgroups by walking the tree, since no path can be told in advance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::warn;

use super::Listing;
use super::layout::{Layout, Named};
use crate::linux::{Dir, Host, Watch};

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
    watch: Watch,
    /// The keys in the listing. A pod's cgroup is known by its name alone, and needs none.
    wanted: BTreeSet<Arc<str>>,
    found: BTreeMap<String, BTreeSet<Place>>,
    has_failed: bool,
}

impl Finder {
    pub(super) fn new(layout: Layout, root: String) -> Self {
        let (wanted, found) = Default::default();
        Self { layout, root, watch: Watch::new(), wanted, found, has_failed: false }
    }

    pub(super) fn found(&self) -> impl Iterator<Item = (&str, &BTreeSet<Place>)> {
        self.found.iter().map(|(key, places)| (&**key, places))
    }

    /// Walks the tree if it has changed, or if `news` has other keys. Returns whether it did.
    pub(super) fn refresh(&mut self, host: &Host, news: Option<&Arc<Listing>>) -> bool {
        let mut is_due = self.watch.take_change();
        if let Some(listing) = news.filter(|_| self.layout == Layout::Containers) {
            let wanted = listing.workloads.values().map(|it| Arc::clone(&it.cgroup_key)).collect();
            is_due |= wanted != self.wanted;
            self.wanted = wanted;
        }
        if is_due {
            self.walk(host);
        }
        is_due
    }

    fn walk(&mut self, host: &Host) {
        self.found.clear();
        let mut failure = None;
        for hierarchy in &host.hierarchies {
            let top = hierarchy.mount.join(&self.root);
            // The root itself may be made later.
            for above in top.ancestors().take_while(|path| path.starts_with(&hierarchy.mount)) {
                self.watch.add(above);
            }
            let mut pending = vec![Dir { path: top, inode: 0 }];
            while let Some(parent) = pending.pop() {
                // Watched before it is listed, so that no child slips in between.
                self.watch.add(&parent.path);
                let children = parent.children().map_err(|error| failure = Some(error));
                for dir in children.unwrap_or_default() {
                    let id =
                        dir.path.strip_prefix(&hierarchy.mount).ok().and_then(|id| id.to_str());
                    let Some(id) = id.filter(|id| *id != USERS) else { continue };
                    // A pod may run a kubelet of its own, so nothing below a find is looked at.
                    match self.recognise(id) {
                        Some(Named { key, container }) => {
                            let place = Place { id: id.into(), container };
                            self.found.entry(key).or_default().insert(place);
                        }
                        None => pending.push(dir),
                    }
                }
            }
        }
        for places in self.found.values_mut() {
            // The pod's own cgroup is then empty.
            if places.iter().any(|place| place.container.is_some()) {
                places.retain(|place| place.container.is_some());
            }
        }
        let has_failed = failure.is_some();
        if let (Some(error), false) = (failure, std::mem::replace(&mut self.has_failed, has_failed))
        {
            warn!("{error}; no workload below it is found");
        }
    }

    fn recognise(&self, id: &str) -> Option<Named> {
        let named = self.layout.recognise(id)?;
        (self.layout == Layout::Pods || self.wanted.contains(&*named.key)).then_some(named)
    }
}
