//! What the loop shares with the HTTP routes. Neither side ever waits on a client here.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::sidecar::status::Status;
use crate::sink::metrics::Metrics;

/// A loop is late after three intervals and this, which a busy node may take from anybody.
const GRACE: Duration = Duration::from_secs(5);
/// However many ask, the loop makes no more reports than one in this time.
const LEAST_GAP: Duration = Duration::from_millis(200);
/// A reader cannot be made to wait for samples this far apart, so each of them makes a report.
const SLOW_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Report {
    pub(super) status: Status,
    pub(super) metrics: Metrics,
}

pub(super) struct Progress {
    interval: Duration,
    last_sample: Instant,
    next_report: Instant,
    is_report_wanted: bool,
    pub(super) has_executors: bool,
}

impl Progress {
    /// The loop's next sample is a whole new interval from now.
    pub(super) fn set_interval(&mut self, now: Instant, interval: Duration) {
        (self.last_sample, self.interval, self.is_report_wanted) = (now, interval, true);
    }

    /// Returns whether the loop should make a report now.
    pub(super) fn note_sample(&mut self, now: Instant, has_executors: bool) -> bool {
        (self.last_sample, self.has_executors) = (now, has_executors);
        let is_due = self.interval >= SLOW_INTERVAL
            || (now >= self.next_report && std::mem::take(&mut self.is_report_wanted));
        if is_due {
            self.next_report = now + LEAST_GAP;
        }
        is_due
    }

    /// How long the loop has been silent, if that is too long.
    pub(super) fn lateness(&self, now: Instant) -> Option<Duration> {
        let silence = now.saturating_duration_since(self.last_sample);
        (silence > 3 * self.interval + GRACE).then_some(silence)
    }
}

pub(super) struct LoopState {
    progress: Mutex<Progress>,
    pub(super) report: watch::Sender<Option<Arc<Report>>>,
}

impl LoopState {
    pub(super) fn new(now: Instant, interval: Duration) -> Self {
        let progress = Progress {
            interval,
            last_sample: now,
            next_report: now,
            // So that there is one to show, should the loop hang before anybody has asked.
            is_report_wanted: true,
            has_executors: false,
        };
        Self { progress: progress.into(), report: watch::Sender::new(None) }
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new one if the loop can give it soon, and else the last.
    pub(super) async fn fresh_report(&self) -> Option<Arc<Report>> {
        let mut report = self.report.subscribe();
        let is_worth_waiting =
            self.progress().interval < SLOW_INTERVAL || report.borrow().is_none();
        if is_worth_waiting && self.progress().lateness(Instant::now()).is_none() {
            self.progress().is_report_wanted = true;
            let _ = tokio::time::timeout(LONGEST_WAIT, report.changed()).await;
        }
        report.borrow().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_fast_loop_makes_reports_only_when_asked_and_not_on_every_sample() {
        let start = Instant::now();
        let state = LoopState::new(start, Duration::from_millis(40));
        let (mut progress, later) = (state.progress(), start + SECOND);
        assert!(progress.note_sample(start, true));
        assert!(!progress.note_sample(later, true), "nobody has asked");
        progress.is_report_wanted = true;
        assert!(progress.note_sample(later, true));
        progress.is_report_wanted = true;
        assert!(!progress.note_sample(later + LEAST_GAP / 2, true), "it is too soon");
        progress.set_interval(later, SECOND);
        assert!(progress.note_sample(later, true) && progress.note_sample(later, true));
    }

    #[test]
    fn lateness_is_judged_against_the_interval() {
        let start = Instant::now();
        let state = LoopState::new(start, 60 * SECOND);
        let (mut progress, late) = (state.progress(), start + 186 * SECOND);
        assert_eq!(progress.lateness(start + 120 * SECOND), None);
        assert_eq!(progress.lateness(late), Some(186 * SECOND));
        progress.note_sample(late, true);
        assert_eq!(progress.lateness(late), None);
    }
}
