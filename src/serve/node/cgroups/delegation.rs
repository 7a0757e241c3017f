//! Getting the cgroup v2 controllers out of the cgroup in which the agent was started, its home.
//!
//! Only the true root can both hold a process and pass controllers on. In any other home the agent
//! steps aside into a leaf. All that there is to know is in the cgroups themselves, so it holds
//! for several nodes and after a crash: a leaf says that the home passed nothing on before, and
//! each base beside it is a node that still needs the controllers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::ensure;
use tracing::info;

use super::directories::{make, remove};
use crate::linux::{Dir, FileError};
use crate::model::Text;
use crate::sidecar::watcher;

const LEAF: &str = "slackwater-leaf";
const BASE_PREFIX: &str = "slackwater-";
const CONTROLLERS: [&str; 2] = ["cpu", "memory"];
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

/// Keeps one node from giving the home back while another takes it.
fn one_at_a_time() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn new_base_name() -> String {
    format!("{BASE_PREFIX}{}", uuid::Uuid::new_v4().simple())
}

fn is_base(dir: &Dir) -> bool {
    let id = dir.path.file_name().and_then(|name| name.to_str()?.strip_prefix(BASE_PREFIX));
    id.is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
}

fn is_true_root(dir: &Dir) -> bool {
    !dir.has("cgroup.type")
}

/// The home of a process whose cgroup is `own`, below `mount`.
pub(super) fn home(mount: &Path, own: &str) -> PathBuf {
    let own = Path::new(own);
    mount.join(own.parent().filter(|_| own.ends_with(LEAF)).unwrap_or(own))
}

/// Those of `CONTROLLERS` that are in a cgroup's list.
fn listed(dir: &Dir, file: &str) -> Result<Vec<&'static str>, FileError> {
    let list = dir.read(file)?;
    Ok(CONTROLLERS.into_iter().filter(|name| list.split(' ').any(|it| it == *name)).collect())
}

pub(super) fn pass_controllers_on(dir: &Dir) -> Result<(), FileError> {
    let (available, passed) = (listed(dir, "cgroup.controllers")?, listed(dir, SUBTREE_CONTROL)?);
    let mut wanted = available.into_iter().filter(|name| !passed.contains(name));
    wanted.try_for_each(|name| dir.write(SUBTREE_CONTROL, &format!("+{name}")))
}

fn own_id() -> i32 {
    std::process::id().cast_signed()
}

/// To the kernel 0 is the writer with all of its threads, so no other process can be moved.
fn move_self_to(dir: &Dir) -> Result<(), FileError> {
    dir.write("cgroup.procs", "0")
}

/// Has `home`, in which the caller has made its base, pass the controllers on. Or says why not.
pub(super) fn take(home: &Dir) -> anyhow::Result<()> {
    let _turn = one_at_a_time();
    watcher::with_ids(|watchers| take_along(home, watchers))
}

fn take_along(home: &Dir, watchers: &BTreeSet<i32>) -> anyhow::Result<()> {
    let shown = home.path.to_string_lossy();
    let (watchers, processes): (Vec<_>, Vec<_>) =
        home.processes()?.into_iter().partition(|id| watchers.contains(id));
    let shown = Text(&shown);
    // An empty home means that the agent is in the leaf already.
    if !is_true_root(home) && !processes.is_empty() {
        let has_controllers = !listed(home, "cgroup.controllers")?.is_empty();
        ensure!(has_controllers, "the agent's cgroup {shown} is not given the cpu controller");
        ensure!(
            processes == [own_id()],
            "the agent shares its cgroup {shown} with other processes"
        );
        let is_plain = home.read("cgroup.type")? == "domain";
        ensure!(is_plain, "the agent's cgroup {shown} is threaded");
        let leaf = make(&home.path.join(LEAF))?;
        move_self_to(&leaf)?;
        watchers.iter().try_for_each(|id| leaf.write("cgroup.procs", &id.to_string()))?;
        info!("the agent has moved from {shown} into {LEAF} below it, until it shuts down");
    }
    Ok(pass_controllers_on(home)?)
}

/// Undoes `take`, this run's or an earlier one's, once no base is left in `home`.
pub(super) fn give_back(home: &Path) -> Result<(), FileError> {
    let _turn = one_at_a_time();
    let (Some(home), Some(leaf)) = (Dir::existing(home.into())?, Dir::existing(home.join(LEAF))?)
    else {
        return Ok(());
    };
    if is_true_root(&home) || home.children()?.iter().any(is_base) {
        return Ok(());
    }
    for name in listed(&home, SUBTREE_CONTROL)? {
        home.write(SUBTREE_CONTROL, &format!("-{name}"))?;
    }
    if leaf.processes()?.contains(&own_id()) {
        move_self_to(&home)?;
    }
    remove(&leaf)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::fixture::Fixture;

    /// The cgroup `unit`, with `processes` in it.
    fn unit(processes: &str) -> (Fixture, Dir) {
        let fixture = Fixture::new(true);
        fixture.create("unit");
        for (file, text) in [
            ("cgroup.procs", processes),
            ("cgroup.type", "domain"),
            ("cgroup.controllers", "cpu io"),
            (SUBTREE_CONTROL, ""),
        ] {
            fixture.set("unit", file, text);
        }
        let home = Dir::at(fixture.path("unit")).unwrap();
        (fixture, home)
    }

    #[test]
    fn an_agent_in_the_leaf_is_at_home_above_it() {
        let own = ["", "a", LEAF, "a/slackwater-leaf", "a/my-slackwater-leaf"];
        let homes = ["/cg", "/cg/a", "/cg", "/cg/a", "/cg/a/my-slackwater-leaf"];
        assert_eq!(own.map(|own| home("/cg".as_ref(), own)), homes.map(Path::new));
    }

    #[test]
    fn a_process_of_another_pid_namespace_counts_as_company() {
        let (fixture, home) = unit(&format!("{}\n0", own_id()));
        assert!(take(&home).unwrap_err().to_string().contains("with other processes"));
        assert_eq!(home.children().unwrap(), []);
        assert_eq!(fixture.get("unit", SUBTREE_CONTROL), "");
    }

    #[test]
    fn controllers_stay_on_where_there_is_no_leaf_or_still_a_base() {
        let (fixture, home) = unit("");
        fixture.set("unit", SUBTREE_CONTROL, "cpu");
        give_back(&home.path).unwrap();
        fixture.create(&format!("unit/{LEAF}"));
        fixture.create(&format!("unit/{}", new_base_name()));
        give_back(&home.path).unwrap();
        assert_eq!(fixture.get("unit", SUBTREE_CONTROL), "cpu");
    }
}
