//! A container's size, as its cgroup's weight and hard limits.

use tracing::warn;

use crate::cluster::agent::container::Size;
use crate::linux::{Cgroup, Controller, Dir, FileError, Host};
use crate::model::{Cpus, Text};

/// The kernel's default period and its shortest quota, in microseconds.
const PERIOD: f64 = 100_000.0;
const LEAST_RUNTIME: f64 = 1000.0;

/// Mesos's weights, with its discount for revocable work, within the kernel's bounds.
fn weight(cpus: Cpus, is_v2: bool, is_revocable: bool) -> u64 {
    let (per_cpu, least, most) = match is_v2 {
        true => (if is_revocable { 1.0 } else { 100.0 }, 1, 10_000),
        false => (if is_revocable { 10.0 } else { 1024.0 }, 2, 1 << 18),
    };
    ((cpus.0 * per_cpu) as u64).clamp(least, most)
}

pub(super) fn weigh(
    dir: &Dir,
    is_v2: bool,
    cpus: Cpus,
    is_revocable: bool,
) -> Result<(), FileError> {
    let file = if is_v2 { "cpu.weight" } else { "cpu.shares" };
    set(dir, file, &weight(cpus, is_v2, is_revocable).to_string()).map(drop)
}

/// Returns whether the cgroup has such a file. Writing a quota refills it, so only changes are written.
fn set(dir: &Dir, file: &str, value: &str) -> Result<bool, FileError> {
    match dir.read(file) {
        Ok(current) if current == value => Ok(true),
        Err(error) if error.is_gone() => Ok(false),
        _ => dir.write(file, value).map(|()| true),
    }
}

fn limit_cpu(dir: &Dir, is_v2: bool, limit: Option<Cpus>) -> Result<bool, FileError> {
    // v1 refuses a quota above an ancestor's, which then limits the container anyway.
    let is_needless = |limit: &Cpus| {
        let mut above = dir.ancestors("/".as_ref()).map_while(|ancestor| ancestor.quota(false));
        !limit.0.is_finite()
            || (!is_v2 && above.any(|quota| quota.cpus().is_some_and(|cpus| cpus < limit.0)))
    };
    let runtime = limit
        .filter(|limit| !is_needless(limit))
        .map(|limit| (limit.0 * PERIOD).round().max(LEAST_RUNTIME));
    match (is_v2, runtime) {
        (true, Some(runtime)) => set(dir, "cpu.max", &format!("{runtime} {PERIOD}")),
        (true, None) => set(dir, "cpu.max", &format!("max {PERIOD}")),
        (false, runtime) => set(dir, "cpu.cfs_quota_us", &runtime.unwrap_or(-1.0).to_string()),
    }
}

/// Returns `size` without the limits that no controller is there to enforce.
pub(super) fn apply(
    host: &Host,
    cgroup: &Cgroup,
    size: Size,
    is_revocable: bool,
) -> Result<Size, FileError> {
    let (mut limits_cpu, mut limits_memory) = (false, false);
    if let Some((dir, is_v2)) = cgroup.holding(host, Controller::Cpu) {
        weigh(dir, is_v2, size.cpus, is_revocable)?;
        limits_cpu = limit_cpu(dir, is_v2, size.cpu_limit)?;
    }
    if let Some((dir, is_v2)) = cgroup.holding(host, Controller::Memory) {
        let (file, unlimited) =
            if is_v2 { ("memory.max", "max") } else { ("memory.limit_in_bytes", "-1") };
        let value = size.memory_limit.map_or(unlimited.into(), |limit| limit.0.to_string());
        limits_memory = set(dir, file, &value)?;
    }
    let enforced = Size {
        cpu_limit: size.cpu_limit.filter(|_| limits_cpu),
        memory_limit: size.memory_limit.filter(|_| limits_memory),
        ..size
    };
    if enforced != size {
        warn!("a limit of {} is not enforced: its cgroup lacks the controller", Text(&cgroup.id));
    }
    Ok(enforced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_those_of_mesos_within_the_kernels_bounds() {
        let weights = |is_v2, is_revocable| {
            [0.0, 2.0, 1e9].map(|cpus| weight(Cpus(cpus), is_v2, is_revocable))
        };
        assert_eq!(weights(false, false), [2, 2048, 262_144]);
        assert_eq!(weights(false, true), [2, 20, 262_144]);
        assert_eq!(weights(true, false), [1, 200, 10_000]);
        assert_eq!(weights(true, true), [1, 2, 10_000]);
    }
}
