//! Handing the cgroup v2 CPU and memory controllers down to a cgroup's children.

use std::fs;
use std::path::Path;

use super::cgroup::{read, write};
use super::cleanup::Cleanup;

const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

pub(super) fn enable_controllers(directory: &Path) {
    if !controllers_are_enabled(directory) {
        write(&directory.join(SUBTREE_CONTROL), "+cpu +memory");
    }
}

/// Enables the controllers beneath this process's own cgroup, until the result is dropped.
///
/// Only the root may hold processes and hand controllers down. Anywhere else this process
/// steps aside into a leaf named `refuge`, which is enough only if it was alone.
pub(super) fn delegate(own: &Path, refuge: &str) -> Option<Cleanup> {
    let is_root = !own.join("cgroup.type").exists();
    if is_root || controllers_are_enabled(own) {
        enable_controllers(own);
        return None;
    }
    assert_eq!(
        read(&own.join("cgroup.procs")),
        std::process::id().to_string(),
        "on cgroup v2 this process needs a cgroup to itself; give cargo the runner \
         `systemd-run --scope --property Delegate=yes`"
    );
    let refuge = own.join(refuge);
    let cleanup = Cleanup::new({
        let (own, refuge) = (own.to_owned(), refuge.clone());
        move || {
            let undone = fs::write(own.join(SUBTREE_CONTROL), "-cpu -memory")
                .and_then(|()| fs::write(own.join("cgroup.procs"), "0"))
                .and_then(|()| fs::remove_dir(&refuge));
            if let Err(error) = undone {
                eprintln!("cannot leave {}: {error}", refuge.display());
            }
        }
    });
    fs::create_dir(&refuge).expect("a leaf cgroup for this process");
    write(&refuge.join("cgroup.procs"), 0);
    enable_controllers(own);
    Some(cleanup)
}

fn controllers_are_enabled(directory: &Path) -> bool {
    let enabled = read(&directory.join(SUBTREE_CONTROL));
    ["cpu", "memory"].iter().all(|wanted| enabled.split(' ').any(|name| name == *wanted))
}
