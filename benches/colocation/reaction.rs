//! How soon the sidecar acts, going by the cgroup files. What it says only tells a limit from a probe.

use std::time::{Duration, Instant, SystemTime};

use crate::rig::Cgroup;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Times from the start of the job.
pub(crate) struct Reaction {
    /// The job's start, on the clock of the sidecar's events.
    start: Duration,
    /// Each time that a quota or a freeze was set or changed.
    restraints: Vec<Duration>,
    /// `None` is never.
    pub(crate) demotion: Option<Duration>,
}

impl Reaction {
    /// When a limit that was decided at this event time showed in the files.
    pub(crate) fn limit(&self, decided: Duration) -> Option<Duration> {
        self.restraints.iter().copied().find(|&seen| self.start + seen >= decided)
    }
}

/// Polls the job's cgroup and its parent until `end`.
pub(crate) fn watch(cgroups: &[Cgroup; 2], job_start: Instant, end: Instant) -> Reaction {
    let start = SystemTime::UNIX_EPOCH.elapsed().expect("a clock") - job_start.elapsed();
    let mut seen = Reaction { start, restraints: Vec::new(), demotion: None };
    let free = [(None, false); 2];
    let mut before = free;
    while Instant::now() < end {
        let now = cgroups.each_ref().map(|cgroup| (cgroup.quota().cpus(), cgroup.is_frozen()));
        if now != std::mem::replace(&mut before, now) && now != free {
            seen.restraints.push(job_start.elapsed());
        }
        if seen.demotion.is_none() && cgroups.iter().any(Cgroup::is_demoted) {
            seen.demotion = Some(job_start.elapsed());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    seen
}
