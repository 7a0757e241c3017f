//! Ends an executor's processes, over as many samples as that takes.

use std::collections::BTreeSet;
use std::time::Duration;

use super::isolation::Isolation;
use crate::model::{Slot, Time};

/// How long killed processes may take to exit. One that is waiting on a dead disk never does.
pub(crate) const EXIT_TIMEOUT: Duration = Duration::from_secs(20);

enum Phase {
    /// SIGTERM has been sent.
    Grace { until: Time },
    /// These got SIGKILL. Any other process of the target has been started since, and is not meant.
    Struck { at: Time, processes: BTreeSet<i32> },
}

pub(super) struct Kill<I: Isolation> {
    /// `None` once the executor has departed.
    pub(super) slot: Option<Slot>,
    pub(super) target: I::Target,
    phase: Phase,
}

impl<I: Isolation> Kill<I> {
    pub(super) fn begin(
        (slot, target): (Slot, I::Target),
        grace: Duration,
        isolation: &mut I,
        now: Time,
    ) -> Result<Self, String> {
        let mut kill =
            Self { slot: Some(slot), target, phase: Phase::Grace { until: now + grace } };
        if grace.is_zero() {
            kill.press_on(isolation, now)?;
        } else {
            isolation.vet(&kill.target)?;
            isolation.terminate(&kill.target).map_err(|error| error.to_string())?;
        }
        Ok(kill)
    }

    /// When SIGKILL was sent.
    pub(super) fn struck_at(&self) -> Option<Time> {
        if let Phase::Struck { at, .. } = self.phase { Some(at) } else { None }
    }

    /// Sends SIGKILL if the grace period is over.
    pub(super) fn press_on(&mut self, isolation: &mut I, now: Time) -> Result<(), String> {
        if matches!(self.phase, Phase::Grace { until } if now >= until) {
            isolation.vet(&self.target)?;
            let processes = isolation.kill(&self.target).map_err(|error| error.to_string())?;
            self.phase = Phase::Struck { at: now, processes };
        }
        Ok(())
    }

    /// How it ended, if it has.
    pub(super) fn result(&self, isolation: &I, now: Time) -> Option<Result<String, String>> {
        let left = match isolation.processes(&self.target) {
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
}
