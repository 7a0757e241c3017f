//! What all but revocable work uses, between readings of the node.
//!
//! Executors may be read far more often than the node, and their latest rates then tell of a moment,
//! such as one in which they were paused. Only means over the same time can be subtracted.

use crate::model::Time;
use crate::pipeline::{Frame, PerExecutor, Signal, Subject};

/// In seconds. The kernel counts the node's time in ticks, which make a shorter mean mostly noise.
const SHORTEST_WINDOW: f64 = 0.5;
/// In a shorter window it matters that the node and the executors are not read at one instant.
const SHORTEST_EXACT_WINDOW: f64 = 10.0;

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) seconds: f64,
    /// The mean CPUs in use, revocable work apart.
    pub(super) demand: f64,
}

/// One subject's CPU use.
#[derive(Default)]
struct Tally {
    read_at: Time,
    /// In the window under way.
    cpu_seconds: f64,
    seconds: f64,
    /// In the last window that it is known for.
    mean: Option<f64>,
}

impl Tally {
    /// `latest` stands in for a subject that was not read in this window.
    fn close(&mut self, latest: Option<f64>, least_seconds: f64) -> Option<f64> {
        let (used, seconds) =
            (std::mem::take(&mut self.cpu_seconds), std::mem::take(&mut self.seconds));
        let mean = if seconds > 0.0 { Some(used / seconds.max(least_seconds)) } else { latest };
        self.mean = mean.or(self.mean);
        mean
    }
}

#[derive(Default)]
pub(super) struct Demand {
    tallies: PerExecutor<Tally>,
    opened_at: Option<Time>,
    /// Somebody has come or gone in the window under way.
    has_turnover: bool,
    /// Of the window before: whether it had revocable work, and the use outside any executor.
    had_revocable: bool,
    outside: f64,
}

impl Demand {
    /// Takes every sample. Gives a window on a reading of the node that ends one.
    pub(super) fn run(&mut self, frame: &Frame<'_>, usage: Signal, node: Signal) -> Option<Window> {
        let now = frame.now();
        for signal in [usage, node] {
            let values = frame.values(signal);
            for &subject in frame.updated(signal) {
                let tally =
                    self.tallies.entry(subject, || Tally { read_at: now, ..Tally::default() });
                let seconds = frame.moment.secs_since(std::mem::replace(&mut tally.read_at, now));
                if let Some(used) = values.get(subject) {
                    tally.cpu_seconds += used * seconds;
                    tally.seconds += seconds;
                }
            }
        }
        self.has_turnover |= frame.roster.has_changed;
        let seconds = now.secs_since(*self.opened_at.get_or_insert(now));
        if frame.updated(node).is_empty() || seconds < SHORTEST_WINDOW {
            return None;
        }
        self.opened_at = Some(now);
        self.close(frame, usage, node, seconds).map(|demand| Window { seconds, demand })
    }

    /// The subject's use in the last window, or `latest` if it has had none. Without a latest value
    /// there is none.
    #[inline]
    pub(super) fn mean(&self, subject: Subject, latest: Option<f64>) -> Option<f64> {
        latest.map(|latest| self.tallies.get(subject).and_then(|it| it.mean).unwrap_or(latest))
    }

    fn close(&mut self, frame: &Frame<'_>, usage: Signal, node: Signal, secs: f64) -> Option<f64> {
        let node = self.tallies.get_mut(Subject::NODE)?.close(frame.node(node), 0.0);
        let (mut protected, mut revocable, values) = (0.0, 0.0, frame.values(usage));
        let (mut has_value, mut has_revocable) = (node.is_some(), false);
        let mut is_exact = !std::mem::take(&mut self.has_turnover) && secs >= SHORTEST_EXACT_WINDOW;
        for (subject, is_revocable) in frame.classed() {
            has_revocable |= is_revocable;
            // A newcomer's first moment is no peak.
            let least_seconds = if is_revocable { 0.0 } else { SHORTEST_WINDOW };
            let Some(tally) = self.tallies.get_mut(subject) else { continue };
            let used = tally.close(values.get(subject), least_seconds);
            has_value |= used.is_some();
            if is_revocable {
                is_exact &= used.is_some();
                revocable += used.unwrap_or(0.0);
            } else {
                protected += tally.mean.unwrap_or(0.0);
            }
        }
        is_exact |= !(std::mem::replace(&mut self.had_revocable, has_revocable) || has_revocable);
        let outside = node.map_or(self.outside, |used| (used - protected - revocable).max(0.0));
        let before = std::mem::replace(&mut self.outside, outside);
        // A job that starts, wakes or ends may show in the node's use alone, but not twice running.
        has_value.then_some(protected + if is_exact { outside } else { outside.min(before) })
    }
}
