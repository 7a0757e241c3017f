//! Empty cgroups under a demoted parent. A process that joins one would start out demoted.

use std::collections::BTreeSet;
use std::path::Path;

use crate::linux::{Change, Inotify, Interest, WatchId};

#[derive(Default)]
pub(super) struct Vacancies {
    /// Most hosts never have a vacancy, and inotify instances are few.
    inotify: Option<Inotify>,
    watched: BTreeSet<WatchId>,
    /// Those of the last round that this one has not asked for yet.
    lapsing: BTreeSet<WatchId>,
    /// A watch was refused, so anything may have happened.
    is_deaf: bool,
}

impl Vacancies {
    /// Ends the watches that the last round did not renew.
    pub(super) fn begin_round(&mut self) {
        self.take_news();
        if let Some(inotify) = &self.inotify {
            self.lapsing.difference(&self.watched).for_each(|&old| inotify.cancel(old));
        }
        (self.lapsing, self.is_deaf) = (std::mem::take(&mut self.watched), false);
    }

    /// It must come before the cgroup is read, so that no process slips in between.
    pub(super) fn watch(&mut self, cgroup: &Path) {
        let inotify = self.inotify.get_or_insert_default();
        // A process that is born into a cgroup writes to no file, and shows only in `cgroup.events`.
        for path in [cgroup, &cgroup.join("cgroup.events")] {
            match inotify.subscribe(path, Interest::Writes) {
                Ok(subscription) => self.watched.extend(subscription),
                Err(_) => self.is_deaf = true,
            }
        }
    }

    /// Whether a process may have come or gone since the last call.
    pub(super) fn take_news(&mut self) -> bool {
        let mut has_news = self.is_deaf;
        if let Some(inotify) = &self.inotify {
            inotify.drain(|change| {
                has_news |= !matches!(change, Change::Written(_, name) if name.starts_with(b"cpu"));
            });
        }
        has_news
    }
}
