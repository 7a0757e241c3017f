//! How soon the sidecar acts, going by the cgroup files and not by what it says.

use std::time::{Duration, Instant};

use crate::rig::Cgroup;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Times from the start of the job. `None` is never.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reaction {
    /// The first quota or freeze.
    pub(crate) limit: Option<Duration>,
    pub(crate) demotion: Option<Duration>,
}

/// Polls the job's cgroup and its parent until `end`, or until both reactions are seen.
pub(crate) fn watch(cgroups: &[Cgroup], job_start: Instant, end: Instant) -> Reaction {
    let is_limited = |cgroup: &Cgroup| cgroup.quota().runtime_us.is_some() || cgroup.is_frozen();
    let mut seen = Reaction::default();
    while Instant::now() < end && (seen.limit.is_none() || seen.demotion.is_none()) {
        if seen.limit.is_none() && cgroups.iter().any(is_limited) {
            seen.limit = Some(job_start.elapsed());
        }
        if seen.demotion.is_none() && cgroups.iter().any(Cgroup::is_demoted) {
            seen.demotion = Some(job_start.elapsed());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    seen
}
