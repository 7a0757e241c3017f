//! The system's service manager, and the cgroups that it owns.

mod bus;
mod transitions;

use std::path::Path;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

pub(crate) use self::bus::{Bus, BusError};
pub(crate) use self::transitions::{Transition, Transitions};
use super::{Cgroup, Dir, Host};

pub(crate) const RUNTIME_DIR: &str = "/run/systemd";
/// It is there before any D-Bus daemon and without one, and only root may use it.
const SOCKET: &str = "/run/systemd/private";
/// For a question from the control loop's thread, at a start or a reload.
const BRIEFLY: Duration = Duration::from_millis(250);

/// Whether systemd takes our calls, and we can remove the drop-ins that they make.
pub(crate) fn is_in_reach() -> bool {
    [SOCKET, RUNTIME_DIR].into_iter().all(|path| access(path, Access::WRITE_OK).is_ok())
}

/// A slice, a service or a scope, by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Unit(pub(crate) String);

impl Unit {
    /// The unit whose own cgroup on v2 this is, if systemd is in reach. The cgroup may be gone.
    pub(crate) fn owning(dir: &Dir) -> Option<Self> {
        let (unit, root) = Self::named_by(&dir.path)?;
        let is_root = root.join("cgroup.controllers").exists()
            && !root.with_file_name("cgroup.procs").exists();
        // A hybrid host has its controllers on v1, where their files are written directly.
        let is_unified = || !root.with_file_name("systemd").join("tasks").exists();
        let is_real = || Dir::at(root.into()).is_ok_and(|root| root.is_real());
        (is_root && is_unified() && is_real() && is_in_reach()).then_some(unit)
    }

    /// With the directory above its slices. Anything below a service or a scope is not systemd's.
    fn named_by(path: &Path) -> Option<(Self, &Path)> {
        let name = path.file_name()?.to_str()?;
        // systemd puts an underscore before a name that could be a controller's file.
        let unit = Self(name.strip_prefix('_').unwrap_or(name).into());
        unit.interface()?;
        let is_slice = |path: &&Path| path.extension().is_some_and(|it| it == "slice");
        Some((unit, path.ancestors().skip(1).find(|path| !is_slice(path))?))
    }

    /// The D-Bus interface that has its cgroup's properties.
    pub(crate) fn interface(&self) -> Option<&'static str> {
        match self.0.rsplit_once('.')?.1 {
            "slice" => Some("Slice"),
            "service" => Some("Service"),
            "scope" => Some("Scope"),
            _ => None,
        }
    }
}

/// Whether a cgroup has `file`, or gets it once systemd is asked for its controller.
pub(crate) fn can_have(dir: &Dir, file: &str) -> bool {
    let is_offered = || {
        let (controller, _) = file.split_once('.')?;
        let root = Dir::at(Unit::named_by(&dir.path)?.1.into()).ok()?;
        Some(root.read("cgroup.controllers").ok()?.split(' ').any(|it| it == controller))
    };
    dir.has(file) || (is_offered() == Some(true) && Unit::owning(dir).is_some())
}

/// Whether systemd is stuck on a command that it has begun to start in `cgroup`. Version 257
/// does nothing else until its child has called `exec`, which in a frozen cgroup is never.
pub(crate) fn is_stuck_on(host: &Host, cgroup: &Cgroup) -> bool {
    let stat = |pid: i32| Stat::from_read(host.proc_text(format!("{pid}/stat"))?.as_bytes()).ok();
    let Some(manager) = stat(1).filter(|manager| manager.state == 'D') else { return false };
    let mut all = cgroup.processes(host).unwrap_or_default().into_iter().filter_map(stat);
    all.any(|it| it.ppid == manager.pid && it.comm == manager.comm)
}

/// Those of `slices` in which systemd is set never to turn `controller` on, as far as it says in time.
pub(crate) fn refusing(mut slices: Vec<Dir>, controller: &str) -> Vec<Dir> {
    let mut bus = None;
    let mut disabled = |dir: &Dir| -> Option<Vec<String>> {
        let bus = bus.get_or_insert_with(|| Bus::connect(BRIEFLY).ok());
        let object =
            bus.as_mut()?.find(&Unit::owning(dir)?).inspect_err(|_| *bus = None).ok()??;
        bus.as_mut()?.get(&object, "Slice", "DisableControllers").inspect_err(|_| *bus = None).ok()
    };
    slices.retain(|dir| disabled(dir).is_some_and(|all| all.iter().any(|it| it == controller)));
    slices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_named_after_its_unit_and_lies_below_slices_only() {
        let named = |path| {
            Unit::named_by(Path::new(path)).map(|(unit, root)| (unit.0, root.to_str().unwrap()))
        };
        assert_eq!(
            named("/cg/a.slice/a-b.slice/_cpu.service"),
            Some(("cpu.service".into(), "/cg"))
        );
        assert_eq!(named(r"/cg/a\x2db.slice"), Some((r"a\x2db.slice".into(), "/cg")));
        assert_eq!(named("/cg/a.slice/job"), None);
        assert_eq!(named("/cg/user@7.service/a.scope").unwrap().1, "/cg/user@7.service");
    }

    #[test]
    fn a_directory_that_only_looks_like_a_units_cgroup_has_no_owner() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("cgroup.controllers"), "cpu\n").unwrap();
        let dir = Dir { path: root.path().join("batch.slice").into(), inode: 1 };
        assert!(Unit::owning(&dir).is_none() && !can_have(&dir, "cpu.max"));
    }
}
