//! Serenity's export to InfluxDB. The loop only hands things over, and never waits.

mod backlog;
mod courier;
mod line;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tracing::warn;

use self::courier::Courier;
use self::line::{Decision, points};
pub(crate) use self::settings::InfluxSettings;
use super::snapshot::Snapshot;
use crate::model::Time;
use crate::pipeline::Tick;

const QUEUED_SNAPSHOTS: usize = 4;
const QUEUED_DECISIONS: usize = 8192;

/// Points, since the sink started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Delivery {
    pub(super) written: u64,
    pub(super) dropped: u64,
}

#[derive(Default)]
struct Counts {
    written: AtomicU64,
    dropped: AtomicU64,
    /// Nothing has been written since the last drop.
    is_dropping: AtomicBool,
}

impl Counts {
    fn note_written(&self, points: u64) {
        self.written.fetch_add(points, Relaxed);
        self.is_dropping.store(false, Relaxed);
    }

    fn note_dropped(&self, sink: &str, points: u64) {
        self.dropped.fetch_add(points, Relaxed);
        if points > 0 && !self.is_dropping.swap(true, Relaxed) {
            warn!("sink {sink} is dropping points");
        }
    }
}

/// The loop's end. Once it is dropped, the task tries once more to write what is left, and ends.
pub(crate) struct InfluxSink {
    pub(crate) name: String,
    interval: Duration,
    settings: watch::Sender<InfluxSettings>,
    snapshots: mpsc::Sender<(Arc<Snapshot>, Time)>,
    decisions: mpsc::Sender<Decision>,
    counts: Arc<Counts>,
    last_export: Time,
}

impl InfluxSink {
    /// The sink, and the task that the caller must spawn.
    pub(crate) fn new(
        name: String,
        settings: InfluxSettings,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (interval, counts) = (settings.interval, Arc::<Counts>::default());
        let (settings, followed) = watch::channel(settings);
        let (snapshots, snapshot_queue) = mpsc::channel(QUEUED_SNAPSHOTS);
        let (decisions, decision_queue) = mpsc::channel(QUEUED_DECISIONS);
        let courier = Courier {
            name: name.clone(),
            settings: followed,
            counts: counts.clone(),
            backlog: Default::default(),
        };
        let last_export = Time::default();
        let sink = Self { name, interval, settings, snapshots, decisions, counts, last_export };
        (sink, courier.run(snapshot_queue, decision_queue))
    }

    /// What is queued goes wherever the new settings say.
    pub(crate) fn configure(&mut self, settings: InfluxSettings) {
        self.interval = settings.interval;
        self.settings.send_replace(settings);
    }

    pub(crate) fn note_corrections(&self, tick: &Tick<'_>, is_enforcing: bool) {
        for correction in tick.corrections().cloned() {
            let decision = Decision { correction, time: tick.time(), is_enforcing };
            if self.decisions.try_send(decision).is_err() {
                self.counts.note_dropped(&self.name, 1);
            }
        }
    }

    pub(crate) fn is_due(&self, now: Time) -> bool {
        now.since(self.last_export) >= self.interval
    }

    /// Has the snapshot written, with the corrections since the last.
    pub(crate) fn export(&mut self, snapshot: &Arc<Snapshot>) {
        let since = std::mem::replace(&mut self.last_export, snapshot.time);
        if self.snapshots.try_send((snapshot.clone(), since)).is_err() {
            self.counts.note_dropped(&self.name, points(snapshot, since).count() as u64);
        }
    }

    pub(crate) fn delivery(&self) -> Delivery {
        let Counts { written, dropped, .. } = &*self.counts;
        Delivery { written: written.load(Relaxed), dropped: dropped.load(Relaxed) }
    }
}
