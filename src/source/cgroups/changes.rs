//! Which cgroups' settings and processes have changed, so that the others need not be read again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::linux::selection::{lineage, within};
use crate::linux::{Cgroup, Change, Controller, Host, Inotify, Interest, WatchId};

/// These bear on every cgroup below as well.
const INHERITED: [&[u8]; 7] = [
    b"cpu.max",
    b"cpu.cfs_quota_us",
    b"cpu.cfs_period_us",
    b"cgroup.subtree_control",
    b"memory.max",
    b"memory.high",
    b"memory.limit_in_bytes",
];

/// The cgroups that need another look, by id.
#[derive(Debug, Default)]
pub(super) struct Dirty {
    /// A setting was written, or a cgroup was made or removed below it.
    pub(super) altered: BTreeSet<String>,
    /// It may have gained or lost processes.
    pub(super) moved: BTreeSet<String>,
    /// A file was written above the cgroups that are followed.
    pub(super) is_above: bool,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    pub(super) inotify: Inotify,
    /// The id of the cgroup behind each subscription, and how many hold it.
    places: BTreeMap<WatchId, (Box<str>, usize)>,
    followed: BTreeMap<String, Vec<WatchId>>,
    /// Those of which the kernel may not tell, for lack of inotify watches.
    pub(super) unwatched: BTreeSet<String>,
}

impl Changes {
    /// Subscribes to a cgroup, all below it, and all above it that can limit it. It must come
    /// before they are read, so that no change slips in between.
    pub(super) fn follow(&mut self, host: &Host, cgroup: &Cgroup) {
        let (mut held, mut is_watched) = (Vec::new(), true);
        let limiting = [Controller::Cpu, Controller::Memory].map(|it| host.holding(it));
        for (index, (top, hierarchy)) in cgroup.dirs.iter().zip(&host.hierarchies).enumerate() {
            let Some(top) = top else { continue };
            let mut add = |path: &Path, dir: &Path| {
                let Some(subscription) = self.inotify.subscribe(path, Interest::Writes).ok()?
                else {
                    return Some(());
                };
                let place = self.places.entry(subscription).or_default();
                let id = dir.strip_prefix(&hierarchy.mount).unwrap_or("".as_ref());
                *place = (id.to_string_lossy().into(), place.1 + 1);
                held.push(subscription);
                Some(())
            };
            let mut pending = vec![top.clone()];
            while let Some(dir) = pending.pop() {
                is_watched &= add(&dir.path, &dir.path).is_some();
                is_watched &= dir.children().map(|children| pending.extend(children)).is_ok();
            }
            if hierarchy.is_v2() {
                // The kernel's own changes are told only for a file that is in memory.
                is_watched &= add(&top.path.join("cgroup.events"), &top.path).is_some();
            }
            if limiting.contains(&Some(index)) {
                let above = top.path.ancestors().skip(1);
                for path in above.take_while(|path| path.starts_with(&hierarchy.top)) {
                    is_watched &= add(path, path).is_some();
                }
            }
        }
        self.forget(&cgroup.id);
        held.shrink_to_fit();
        self.followed.insert(cgroup.id.clone(), held);
        self.unwatched.extend((!is_watched).then(|| cgroup.id.clone()));
    }

    pub(super) fn forget(&mut self, id: &str) {
        self.unwatched.remove(id);
        for subscription in self.followed.remove(id).unwrap_or_default() {
            let Some((_, holders)) = self.places.get_mut(&subscription) else { continue };
            *holders -= 1;
            if *holders == 0 {
                self.places.remove(&subscription);
                self.inotify.cancel(subscription);
            }
        }
    }

    /// Adds what the kernel has told since the last call.
    pub(super) fn collect(&self, dirty: &mut Dirty) {
        self.inotify.drain(|change| {
            let is_write = matches!(change, Change::Written(..));
            let (subscription, is_setting, is_inherited) = match change {
                Change::Lost => {
                    dirty.is_above = true;
                    return dirty.altered.extend(self.followed.keys().cloned());
                }
                Change::Rearranged { parent: subscription, .. } => (subscription, true, false),
                Change::Written(subscription, name) if INHERITED.contains(&name) => {
                    (subscription, true, true)
                }
                Change::Written(subscription, name) => {
                    match name.split(|&byte| byte == b'.').next() {
                        Some(b"cpu") if !is_counter(name) => (subscription, true, false),
                        Some(b"" | b"cgroup" | b"freezer" | b"tasks") => {
                            (subscription, false, false)
                        }
                        _ => return,
                    }
                }
            };
            let Some((place, _)) = self.places.get(&subscription) else { return };
            let around = lineage(place).filter(|id| self.followed.contains_key(*id));
            let mut around = around.map(String::from).peekable();
            dirty.is_above |=
                is_write && (around.peek().is_none() || self.follows_any_below(place));
            if is_setting { &mut dirty.altered } else { &mut dirty.moved }.extend(around);
            if is_inherited {
                dirty.altered.extend(within(&self.followed, place).map(|(id, _)| id.clone()));
            }
        });
    }

    /// Revocable work can lie inside production.
    fn follows_any_below(&self, place: &str) -> bool {
        within(&self.followed, place).any(|(id, _)| id != place)
    }

    #[cfg(test)]
    pub(super) fn subscriptions(&self) -> usize {
        self.places.len()
    }
}

/// Whoever sets a pressure trigger writes to such a file.
fn is_counter(name: &[u8]) -> bool {
    name == b"cpu.pressure" || name == b"cpu.stat"
}
