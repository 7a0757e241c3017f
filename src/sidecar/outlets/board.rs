//! Where the loop leaves word for the HTTP routes. Neither side ever waits on a client there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::sidecar::status::Status;
use crate::sink::influx::Delivery;
use crate::sink::metrics::Totals;

/// A loop is late after three intervals and this, which a busy node may take from anybody.
const GRACE: Duration = Duration::from_secs(5);
/// However many ask, the loop makes no more bulletins than one in this time.
const LEAST_GAP: Duration = Duration::from_millis(200);
/// A reader cannot be made to wait for samples this far apart, so each of them makes a bulletin.
const SLOW_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Bulletin {
    pub(super) status: Status,
    pub(super) totals: Totals,
    pub(super) sinks: Vec<(String, Delivery)>,
}

/// A duration that threads share, to the millisecond.
#[derive(Default)]
struct Span(AtomicU64);

impl Span {
    fn get(&self) -> Duration {
        Duration::from_millis(self.0.load(Relaxed))
    }

    fn set(&self, span: Duration) {
        self.0.store(u64::try_from(span.as_millis()).unwrap_or(u64::MAX), Relaxed);
    }
}

pub(super) struct Board {
    /// The moments below count from this.
    opened: Instant,
    interval: Span,
    last_beat: Span,
    next_bulletin: Span,
    has_executors: AtomicBool,
    is_wanted: AtomicBool,
    bulletin: watch::Sender<Option<Arc<Bulletin>>>,
}

impl Board {
    pub(super) fn new(interval: Duration) -> Self {
        let board = Self {
            opened: Instant::now(),
            interval: Span::default(),
            last_beat: Span::default(),
            next_bulletin: Span::default(),
            has_executors: false.into(),
            // So that there is one to show, should the loop hang before anybody has asked.
            is_wanted: true.into(),
            bulletin: watch::Sender::new(None),
        };
        board.set_interval(interval);
        board
    }

    /// The loop's next sample is a whole new interval from now.
    pub(super) fn set_interval(&self, interval: Duration) {
        self.last_beat.set(self.opened.elapsed());
        self.interval.set(interval);
        self.is_wanted.store(true, Relaxed);
    }

    pub(super) fn beat(&self, has_executors: bool) {
        self.last_beat.set(self.opened.elapsed());
        self.has_executors.store(has_executors, Relaxed);
    }

    /// Whether the loop should post a bulletin now.
    pub(super) fn take_demand(&self) -> bool {
        let now = self.opened.elapsed();
        let is_due = self.interval.get() >= SLOW_INTERVAL
            || (now >= self.next_bulletin.get() && self.is_wanted.swap(false, Relaxed));
        if is_due {
            self.next_bulletin.set(now + LEAST_GAP);
        }
        is_due
    }

    pub(super) fn post(&self, bulletin: Bulletin) {
        self.bulletin.send_replace(Some(bulletin.into()));
    }

    /// How long the loop has been silent, if that is too long.
    pub(super) fn lateness(&self) -> Option<Duration> {
        let silence = self.opened.elapsed().saturating_sub(self.last_beat.get());
        (silence > 3 * self.interval.get() + GRACE).then_some(silence)
    }

    pub(super) fn has_executors(&self) -> bool {
        self.has_executors.load(Relaxed)
    }

    /// A new one if the loop can give it soon, and else the last.
    pub(super) async fn bulletin(&self) -> Option<Arc<Bulletin>> {
        let mut posted = self.bulletin.subscribe();
        let is_worth_waiting = self.interval.get() < SLOW_INTERVAL || posted.borrow().is_none();
        if is_worth_waiting && self.lateness().is_none() {
            self.is_wanted.store(true, Relaxed);
            let _ = tokio::time::timeout(LONGEST_WAIT, posted.changed()).await;
        }
        posted.borrow().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn let_pass(board: &mut Board, seconds: u64) {
        board.opened -= Duration::from_secs(seconds);
    }

    #[test]
    fn a_fast_loop_makes_bulletins_only_when_asked_and_not_on_every_sample() {
        let mut board = Board::new(Duration::from_millis(40));
        assert!(board.take_demand());
        let_pass(&mut board, 1);
        assert!(!board.take_demand(), "nobody has asked");
        board.is_wanted.store(true, Relaxed);
        assert!(board.take_demand());
        board.is_wanted.store(true, Relaxed);
        board.next_bulletin.set(Duration::from_secs(3600));
        assert!(!board.take_demand(), "it is too soon");
        board.set_interval(Duration::from_secs(1));
        assert!(board.take_demand() && board.take_demand());
    }

    #[test]
    fn lateness_is_judged_against_the_interval() {
        let mut board = Board::new(Duration::from_secs(60));
        let_pass(&mut board, 120);
        assert_eq!(board.lateness(), None);
        let_pass(&mut board, 66);
        assert!(board.lateness().is_some());
        board.beat(true);
        assert_eq!(board.lateness(), None);
    }
}
