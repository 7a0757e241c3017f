//! The resctrl filesystem, through which the last-level cache and memory bandwidth are watched and shared out.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Cgroup, Dir, parse};

/// The one control group for all revocable work. The hardware has few.
pub(crate) const GROUP: &str = "slackwater";

#[derive(Clone, Debug)]
pub(crate) struct Resctrl {
    pub(crate) root: Dir,
}

impl Resctrl {
    pub(crate) const USUAL_ROOT: &str = "/sys/fs/resctrl";

    /// `None` unless it is mounted there.
    pub(crate) fn at(root: &Path) -> Option<Self> {
        let root = Dir::at(root.canonicalize().ok()?).ok()?;
        root.has("info").then_some(Self { root })
    }

    /// Whether the hardware counts `event` for monitoring groups.
    pub(crate) fn counts(&self, event: &str) -> bool {
        let features = self.root.read("info/L3_MON/mon_features");
        features.is_ok_and(|features| features.lines().any(|line| line == event))
    }

    /// The name of a cgroup's monitoring group.
    pub(crate) fn monitor_of(cgroup: &Cgroup) -> String {
        format!("{GROUP}-{}", cgroup.dirs.iter().flatten().next().map_or(0, |dir| dir.inode))
    }

    /// The control groups that a job may be in: the default one, and ours.
    pub(crate) fn parents(&self) -> [PathBuf; 2] {
        [self.root.path.to_path_buf(), self.root.path.join(GROUP)]
    }

    /// A cgroup's count of `event` over all caches. A cache that gives a word and no number makes it unknown.
    pub(crate) fn count(&self, cgroup: &Cgroup, event: &str) -> Option<u64> {
        let data = format!("mon_groups/{}/mon_data", Self::monitor_of(cgroup));
        let caches = self.parents().into_iter().find_map(|it| fs::read_dir(it.join(&data)).ok())?;
        let caches =
            caches.flatten().filter(|it| it.file_name().to_string_lossy().starts_with("mon_L3_"));
        let mut counts =
            caches.map(|it| parse::number(&fs::read_to_string(it.path().join(event)).ok()?));
        counts.try_fold(0u64, |sum, count| Some(sum.saturating_add(count?)))
    }
}
