//! What a scheduler asks of its driver, and what it hears back.
//!
//! The driver keeps the stream id and posts calls in order. Any call or event can be lost when a
//! connection breaks, and an update can come twice or late.

use crate::mesos::scheduler;
use crate::model::Time;

/// Numbers each attempt to subscribe, so that news of an old one is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Connection(pub(crate) u64);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Transmit {
    Subscribe {
        connection: Connection,
        /// As `host:port`.
        master: String,
        request: scheduler::Request,
    },
    Call {
        connection: Connection,
        request: scheduler::Request,
    },
    Close {
        connection: Connection,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Incoming<E = scheduler::Event> {
    Event(E),
    /// The subscription or a call got this status.
    Refused {
        status: u16,
        location: Option<String>,
        body: String,
    },
    /// It cannot connect, the stream ended, or a call could not be delivered.
    Broken(String),
}

pub(crate) trait Scheduler {
    fn handle(&mut self, now: Time, connection: Connection, incoming: Incoming);
    fn handle_timeout(&mut self, now: Time);
    fn poll_transmit(&mut self) -> Option<Transmit>;
    fn next_deadline(&self) -> Option<Time>;
    /// Kills its tasks, waits a bounded time for their ends, and tears down. A second call cuts
    /// the wait short.
    fn stop(&mut self, now: Time);
    /// `Some` once it is over and nothing is left to send.
    fn outcome(&self) -> Option<Result<(), String>>;
}
