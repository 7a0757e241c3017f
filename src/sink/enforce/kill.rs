//! Empties a cgroup, over as many samples as that takes.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::ledger::{Ledger, Wanted};
use super::vet::vet;
use super::{Knob, placement};
use crate::linux::{Controller, FileError, Host};
use crate::model::{Slot, Time};
use crate::source::cgroups::{Cgroup, CgroupSource};

/// How long killed processes may take to exit. One that is waiting on a dead disk never does.
pub(crate) const EXIT_TIMEOUT: Duration = Duration::from_secs(20);
/// The v1 freezer can stick, so the wait for it is short, and the kill goes ahead without it.
const FREEZE_POLLS: u32 = 20;
const FREEZE_POLL: Duration = Duration::from_millis(1);
const MOST_ROUNDS: u32 = 100;

enum Phase {
    /// SIGTERM has been sent.
    Grace { until: Time },
    /// These got SIGKILL. Any other process in the cgroup has been started since, and is not meant.
    Struck { at: Time, processes: BTreeSet<i32> },
}

pub(super) struct Kill {
    /// `None` once the executor has departed.
    pub(super) slot: Option<Slot>,
    pub(super) cgroup: Cgroup,
    phase: Phase,
}

/// What a kill needs of its surroundings.
pub(super) struct Means<'a> {
    pub(super) source: &'a CgroupSource,
    pub(super) ledger: &'a mut Ledger,
    /// The limits that must stay as they are.
    pub(super) in_force: &'a Wanted,
    pub(super) now: Time,
}

impl Kill {
    pub(super) fn begin(
        slot: Slot,
        cgroup: &Cgroup,
        grace: Duration,
        means: &mut Means<'_>,
    ) -> Result<Self, String> {
        let mut kill = Self {
            slot: Some(slot),
            cgroup: cgroup.clone(),
            phase: Phase::Grace { until: means.now + grace },
        };
        let host = means.source.host();
        if !cgroup.each(host).all(|(dir, _)| dir.is_real() || !dir.path.exists()) {
            return Err("refused: its directory is not on a cgroup filesystem".into());
        }
        if grace.is_zero() {
            kill.press_on(means)?;
        } else {
            vet(means.source, cgroup)?;
            let terminate = |pid| host.signal_within(pid, &cgroup.id, Signal::TERM);
            cgroup
                .processes(host)
                .and_then(|all| all.into_iter().try_for_each(terminate))
                .map_err(|error| error.to_string())?;
        }
        Ok(kill)
    }

    pub(super) fn has_struck(&self) -> bool {
        matches!(self.phase, Phase::Struck { .. })
    }

    pub(super) fn struck_at(&self, time: Time) -> bool {
        matches!(self.phase, Phase::Struck { at, .. } if at == time)
    }

    /// Sends SIGKILL if the grace period is over.
    pub(super) fn press_on(&mut self, means: &mut Means<'_>) -> Result<(), String> {
        if matches!(self.phase, Phase::Grace { until } if means.now >= until) {
            vet(means.source, &self.cgroup)?;
            let processes = self.strike(means).map_err(|error| error.to_string())?;
            self.phase = Phase::Struck { at: means.now, processes };
        }
        Ok(())
    }

    /// How it ended, if it has.
    pub(super) fn result(&self, host: &Host, now: Time) -> Option<Result<String, String>> {
        let left = match self.cgroup.processes(host) {
            Ok(left) => left,
            Err(error) => return Some(Err(error.to_string())),
        };
        let Phase::Struck { at, processes } = &self.phase else {
            return left.is_empty().then(|| Ok("it exited on SIGTERM".into()));
        };
        match left.intersection(processes).count() {
            0 => Some(Ok("its processes are gone".into())),
            count if now.since(*at) > EXIT_TIMEOUT => {
                Some(Err(format!("{count} of its processes have outlived SIGKILL")))
            }
            _ => None,
        }
    }

    fn strike(&self, means: &mut Means<'_>) -> Result<BTreeSet<i32>, FileError> {
        let (host, cgroup) = (means.source.host(), &self.cgroup);
        // `cgroup.kill` is safe against forks. Old kernels lack it, and threaded groups refuse it.
        let is_killed =
            cgroup.dir(host.v2()).is_some_and(|dir| dir.write("cgroup.kill", "1").is_ok());
        // Without a freezer or a journal to note it in, the rounds below still catch up with forks.
        if let Some(freeze) = placement::freeze(host, cgroup).ok().filter(|_| !is_killed) {
            means.ledger.reconcile(&means.in_force.clone().into_iter().chain(freeze).collect());
            (0..FREEZE_POLLS)
                .take_while(|_| !placement::is_frozen(host, cgroup))
                .for_each(|_| thread::sleep(FREEZE_POLL));
        }
        let struck = self.signal_all(host);
        if !is_killed {
            means.ledger.reconcile(means.in_force);
        }
        let struck = struck?;
        // Under the v1 freezer even SIGKILL waits for a thaw, whoever froze the group.
        for dir in cgroup
            .dir(host.v1(Controller::Freezer))
            .map(|dir| dir.subtree())
            .transpose()?
            .unwrap_or_default()
        {
            if Knob::FreezerState.read(&dir).is_ok_and(|state| state == "FROZEN") {
                dir.write(Knob::FreezerState.file(), "THAWED")?;
            }
        }
        Ok(struck)
    }

    /// A process with SIGKILL pending cannot fork, so a round that finds nobody new is the last.
    fn signal_all(&self, host: &Host) -> Result<BTreeSet<i32>, FileError> {
        let mut struck = BTreeSet::new();
        for _ in 0..MOST_ROUNDS {
            let fresh = &self.cgroup.processes(host)? - &struck;
            if fresh.is_empty() {
                return Ok(struck);
            }
            fresh
                .iter()
                .try_for_each(|&pid| host.signal_within(pid, &self.cgroup.id, Signal::KILL))?;
            struck.extend(fresh);
        }
        Err(FileError::new(
            "empty",
            &self.cgroup.id,
            std::io::Error::other("it gains processes faster than they are killed"),
        ))
    }
}
