//! The figure that a pod names for itself. Each is given as a multiple of its own target, so that one
//! signal and one detector serve all pods, and a recording needs to know nothing of annotations.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Fetcher, FigureSettings, Reducer, poll};
use crate::model::{ExecutorId, Figure, Slot, Time};
use crate::pipeline::POD_FIGURE;

/// Far less than the operator's own figures may have, since a tenant chooses what is sent.
const MAX_BYTES: usize = 2 << 20;
/// Each series and label takes about 100 bytes to keep, however short it is.
const MOST_KEPT: usize = 10_000;
/// A throughput of nothing is this many times too low.
const WORST: f64 = 100.0;
/// A pod has an address a moment before it listens.
const FAULT_LASTS: Duration = Duration::from_secs(5);

/// Above 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    /// Above 1 it is missed.
    fn multiple(self, value: f64) -> f64 {
        match self {
            Target::AtMost(most) => (value / most).clamp(0.0, f64::from(f32::MAX)),
            Target::AtLeast(least) if value > least / WORST => least / value,
            Target::AtLeast(_) => WORST,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodFigure {
    pub(crate) settings: FigureSettings,
    pub(crate) target: Target,
}

/// Dropping it ends the fetching.
pub(crate) struct PodFeed {
    pub(crate) figure: PodFigure,
    latest: watch::Receiver<f64>,
    fault: watch::Receiver<Option<String>>,
    /// Since when it has been failing, and whether that has been told.
    failing: Option<(Time, bool)>,
    _task: JoinSet<()>,
}

impl PodFeed {
    /// Needs a tokio runtime.
    pub(crate) fn start(pod: &ExecutorId, figure: PodFigure) -> Self {
        let ((values, latest), (faults, fault)) = (watch::channel(f64::NAN), watch::channel(None));
        let reader = (Fetcher::up_to(MAX_BYTES), Reducer::keeping_at_most(MOST_KEPT));
        let mut task = JoinSet::new();
        task.spawn(poll(format!("of {pod}"), figure.settings.clone(), reader, values, faults));
        Self { figure, latest, fault, failing: None, _task: task }
    }

    pub(crate) fn figure(slot: Slot, value: f64) -> Figure {
        Figure::new(slot, POD_FIGURE, value)
    }

    /// The value that has come since the last call, as a multiple of the target.
    pub(crate) fn take(&mut self) -> Option<f64> {
        let is_new = self.latest.has_changed().unwrap_or(false);
        is_new.then(|| self.figure.target.multiple(*self.latest.borrow_and_update()))
    }

    /// Gives the cause once for each outage.
    pub(crate) fn take_lasting_fault(&mut self, now: Time) -> Option<String> {
        let fault = self.fault.borrow();
        self.failing = fault.as_ref().map(|_| self.failing.unwrap_or((now, false)));
        let (since, is_told) = self.failing.as_mut()?;
        (now.since(*since) >= FAULT_LASTS && !std::mem::replace(is_told, true))
            .then(|| fault.clone())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_kind_of_target_is_missed_above_1_and_no_value_is_infinite() {
        assert_eq!([-1.0, 1.0, 4.0].map(|it| Target::AtMost(2.0).multiple(it)), [0.0, 0.5, 2.0]);
        assert_eq!([0.0, 1.0, 4.0].map(|it| Target::AtLeast(2.0).multiple(it)), [WORST, 2.0, 0.5]);
        assert!(Target::AtMost(f64::MIN_POSITIVE).multiple(f64::MAX).is_finite());
    }
}
