//! Carries out what the master asks for.

use crate::cluster::StreamId;
use crate::cluster::master::{Input, Master, Output};
use crate::cluster::stored::Change;
use crate::model::Time;
use crate::serve::actor::Driver;
use crate::serve::api::Served;
use crate::serve::stream::Streams;

/// One small call can bring an event for each of a framework's tasks, and until they are delivered
/// no limit on backlogs counts them.
const MOST_OUTPUTS_IN_A_BATCH: usize = 4096;

pub(super) struct MasterDriver {
    pub(super) master: Master,
    streams: Streams,
    held: Vec<Output>,
    is_stopped: bool,
}

impl MasterDriver {
    pub(super) fn new(master: Master) -> Self {
        Self { master, streams: Streams::default(), held: Vec::new(), is_stopped: false }
    }
}

impl Served for MasterDriver {
    const CHALLENGE: &str = "Basic realm=\"mesos-master\"";
    const PREFIXES: &[&str] = &["/master"];

    fn streams(&mut self) -> &mut Streams {
        &mut self.streams
    }

    fn closed(&mut self, now: Time, stream: StreamId) {
        // The master logs a fault of its own, and nobody is left to tell.
        let _ = self.master.handle(now, Input::Closed(stream));
    }
}

impl Driver for MasterDriver {
    fn next_deadline(&self) -> Option<Time> {
        self.master.next_deadline()
    }

    fn handle_timeout(&mut self, now: Time) {
        self.master.handle_timeout(now);
    }

    fn resume(&mut self, now: Time) {
        self.master.excuse_silence(now);
    }

    fn is_full(&self) -> bool {
        self.master.outputs_waiting() >= MOST_OUTPUTS_IN_A_BATCH
    }

    fn collect(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        while let Some(output) = self.master.poll_output() {
            match output {
                Output::Store(change) => changes.push(change),
                other => self.held.push(other),
            }
        }
        changes
    }

    fn deliver(&mut self, _: Time) {
        for output in self.held.drain(..) {
            match output {
                Output::Scheduler(stream, event) => self.streams.send(stream, &event),
                Output::Agent(stream, message) => self.streams.send(stream, &message),
                Output::Operator(stream, event) => self.streams.send(stream, &event),
                Output::Close(stream) => self.streams.close(stream),
                Output::Store(_) => {}
            }
        }
    }

    fn outcome(&self) -> Option<Result<(), String>> {
        self.is_stopped.then_some(Ok(()))
    }

    /// At once, so that the closing of its streams is not taken for frameworks going away.
    fn stop(&mut self, _: Time) {
        self.is_stopped = true;
    }
}
