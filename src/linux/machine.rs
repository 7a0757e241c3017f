//! Where the kernel keeps what is not in a [`Host`]'s hierarchies: sysfs, resctrl, and the v1
//! controllers that carry limits and say nothing of who is an executor.

use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use super::hierarchy::{mounts, unescape};
use super::resctrl::Resctrl;
use super::{Cgroup, Controller, Dir, Host};
use crate::model::Resource;

#[derive(Clone, Debug, Default)]
pub(crate) struct Machine {
    pub(crate) sys: Option<PathBuf>,
    pub(crate) resctrl: Option<Resctrl>,
    pub(crate) cpuset_v1: Option<PathBuf>,
    pub(crate) blkio_v1: Option<PathBuf>,
}

impl Machine {
    pub(crate) fn discover(host: &Host, resctrl: &Path) -> Self {
        let mut mounts = mounts(&host.proc).map(|it| it.0).unwrap_or_default();
        // Of several mounts of one hierarchy, the one that shows the most of it serves.
        mounts.sort_by_key(|mount| mount.root.len());
        let first = |is_it: &dyn Fn(&MountInfo) -> bool| {
            let mount = mounts.iter().find(|mount| is_it(mount))?;
            Some(PathBuf::from(unescape(&mount.mount_point.to_string_lossy())))
        };
        let v1 =
            |name: &str| first(&|it| it.fs_type == "cgroup" && it.super_options.contains_key(name));
        Self {
            sys: first(&|it| it.fs_type == "sysfs" && it.root == "/"),
            resctrl: Resctrl::at(resctrl),
            cpuset_v1: v1("cpuset"),
            blkio_v1: v1("blkio"),
        }
    }

    /// The directory that would carry a cgroup's limit on `resource`, and whether it is on v2. On v1
    /// it may hold other processes than the cgroup's, or none.
    pub(crate) fn dir(
        &self,
        host: &Host,
        cgroup: &Cgroup,
        resource: Resource,
    ) -> Option<(Dir, bool)> {
        let (v1, v2_file) = match resource {
            Resource::Cores => (&self.cpuset_v1, "cpuset.cpus"),
            Resource::Disk => (&self.blkio_v1, "io.max"),
            Resource::Memory => {
                let (dir, is_v2) = cgroup.holding(host, Controller::Memory)?;
                return dir.has("memory.stat").then(|| (dir.clone(), is_v2));
            }
            Resource::Cache => return Some((self.resctrl.as_ref()?.root.clone(), false)),
        };
        match v1 {
            Some(mount) => Some((Dir::at(mount.join(&cgroup.id)).ok()?, false)),
            None => {
                let dir =
                    cgroup.dir(host.v2()).filter(|dir| super::systemd::can_have(dir, v2_file));
                dir.map(|dir| (dir.clone(), true))
            }
        }
    }

    /// The resources on which a cgroup can be limited.
    pub(crate) fn limits(&self, host: &Host, cgroup: &Cgroup) -> Vec<Resource> {
        let has = |&resource: &Resource| self.dir(host, cgroup, resource).is_some();
        Resource::ALL.into_iter().filter(has).collect()
    }
}
