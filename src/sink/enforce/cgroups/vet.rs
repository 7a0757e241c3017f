//! The last look at a cgroup before anything is done to it.

use crate::linux::selection::{is_within, lineage};
use crate::linux::{Cgroup, FileError};
use crate::source::cgroups::CgroupSource;

/// Refuses a cgroup that holds the sidecar, PID 1 or production work. The tree may have changed
/// since the sample, and on v1 a process can be revocable in one hierarchy and production in another.
pub(super) fn vet(source: &CgroupSource, cgroup: &Cgroup) -> Result<(), String> {
    let (host, selection) = (source.host(), source.selection());
    let unverified =
        |error: FileError| format!("refused, since its contents cannot be checked: {error}");
    for (top, is_v2) in cgroup.each(host) {
        if is_v2 && top.read("cgroup.type").is_ok_and(|kind| kind == "threaded") {
            return Err(
                "refused: it is a threaded cgroup, whose threads belong to processes outside it"
                    .into(),
            );
        }
        for dir in top.subtree().map_err(unverified)?.iter().skip(1) {
            let id = format!(
                "{}/{}",
                cgroup.id,
                dir.path.strip_prefix(&top.path).unwrap_or(&dir.path).display()
            );
            if selection.is_production(&id) {
                return Err(format!("refused: it holds the production cgroup {id}"));
            }
        }
    }
    for pid in cgroup.processes(host).map_err(unverified)? {
        if pid == 1 || pid == std::process::id().cast_signed() {
            return Err(format!(
                "refused: it holds {}",
                if pid == 1 { "PID 1" } else { "this sidecar" }
            ));
        }
        for elsewhere in host.cgroups_of(&pid.to_string()).map_err(unverified)? {
            // Revocable work may well be nested inside a production cgroup.
            let mut foreign = lineage(&elsewhere).filter(|id| !is_within(&cgroup.id, id));
            if let Some(id) = foreign.find(|id| selection.is_production(id)) {
                return Err(format!(
                    "refused: its process {pid} is in the production cgroup {id} in another hierarchy"
                ));
            }
        }
    }
    Ok(())
}
