//! What the master wants done.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::Value;

use crate::cluster::StreamId;
use crate::cluster::link::{Numbered, ToAgent};
use crate::cluster::stored::Change;
use crate::cluster::view::reply_v1;
use crate::mesos::scheduler::Event;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Output {
    Store(Change),
    Scheduler(StreamId, Box<Event>),
    Agent(StreamId, Numbered<ToAgent>),
    Operator(StreamId, Arc<Value>),
    /// Ends a stream after what has been sent on it.
    Close(StreamId),
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub(super) queue: VecDeque<Output>,
    /// The streams of operators who follow events.
    pub(super) watchers: BTreeSet<StreamId>,
}

impl Outbox {
    pub(super) fn push(&mut self, output: Output) {
        self.queue.push_back(output);
    }

    pub(super) fn store(&mut self, change: Change) {
        self.push(Output::Store(change));
    }

    /// Tells every watcher. With none, the event is not even made.
    pub(super) fn announce(&mut self, name: &str, payload: impl FnOnce() -> Value) {
        if !self.watchers.is_empty() {
            let event = Arc::new(reply_v1(name, payload()));
            self.queue.extend(
                self.watchers.iter().map(|stream| Output::Operator(*stream, event.clone())),
            );
        }
    }
}
