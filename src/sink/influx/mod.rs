//! Serenity's export to InfluxDB. The loop only hands things over, and never waits.

mod backlog;
mod line;
mod settings;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use self::line::{Decision, points};
pub(crate) use self::settings::InfluxSettings;
pub(crate) use self::writer::Delivery;
use self::writer::{Counts, Writer};
use super::Sink;
use super::snapshot::Snapshot;
use crate::model::Time;
use crate::pipeline::Tick;

const QUEUED_SNAPSHOTS: usize = 4;
const QUEUED_DECISIONS: usize = 8192;

/// The loop's end. Once it is dropped, the task tries once more to write what is left, and ends.
pub(crate) struct InfluxSink {
    pub(crate) name: String,
    is_enforcing: bool,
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
        is_enforcing: bool,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let counts = Arc::<Counts>::default();
        let (settings, followed) = watch::channel(settings);
        let (snapshots, snapshot_queue) = mpsc::channel(QUEUED_SNAPSHOTS);
        let (decisions, decision_queue) = mpsc::channel(QUEUED_DECISIONS);
        let writer = Writer {
            name: name.clone(),
            settings: followed,
            counts: counts.clone(),
            backlog: Default::default(),
        };
        let last_export = Time::default();
        let sink = Self { name, is_enforcing, settings, snapshots, decisions, counts, last_export };
        (sink, writer.run(snapshot_queue, decision_queue))
    }

    /// What is queued goes wherever the new settings say.
    pub(crate) fn configure(&mut self, settings: InfluxSettings) {
        self.settings.send_replace(settings);
    }

    pub(crate) fn is_due(&self, now: Time) -> bool {
        now.since(self.last_export) >= self.settings.borrow().interval
    }

    /// Has the snapshot written, with the corrections since the last.
    pub(crate) fn export(&mut self, snapshot: &Arc<Snapshot>) {
        let since = std::mem::replace(&mut self.last_export, snapshot.time);
        if self.snapshots.try_send((snapshot.clone(), since)).is_err() {
            self.counts.note_dropped(&self.name, points(snapshot, since).count() as u64);
        }
    }

    pub(crate) fn delivery(&self) -> Delivery {
        self.counts.delivery()
    }
}

impl Sink for InfluxSink {
    /// Queues the corrections other than probes. They go out with the next snapshot.
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        for correction in tick.corrections().filter(|it| !it.probe).cloned() {
            let decision =
                Decision { correction, time: tick.time(), is_enforcing: self.is_enforcing };
            if self.decisions.try_send(decision).is_err() {
                self.counts.note_dropped(&self.name, 1);
            }
        }
        Ok(())
    }
}
