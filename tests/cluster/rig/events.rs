//! A RecordIO stream, held to the framing that the strictest clients need.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::Value;

use super::{Connection, PATIENCE, Request};

pub(crate) struct Events {
    pub(crate) stream_id: String,
    connection: Connection,
    /// Those that were read past, but for heartbeats.
    pub(super) unclaimed: VecDeque<Value>,
}

/// Every event of every case passes these checks.
fn record(chunk: &[u8]) -> Value {
    let text = String::from_utf8_lossy(chunk);
    assert!(text.is_ascii(), "a record is not ASCII: {text}");
    let (length, payload) = text.split_once('\n').expect("a length, and a line feed");
    assert_eq!(length.parse(), Ok(payload.len()), "a chunk is not one whole record: {text}");
    assert!(!payload.contains('\n'), "a record holds a line feed: {text}");
    serde_json::from_str(payload).expect("a record of JSON")
}

impl Events {
    #[track_caller]
    pub(crate) fn open(request: &Request) -> Self {
        let (response, connection) = request.open();
        let response = response.expect(200);
        assert_eq!(response.header("Content-Type"), Some("application/json"));
        assert_eq!(response.header("Transfer-Encoding"), Some("chunked"));
        let stream_id = response.header("Mesos-Stream-Id").unwrap_or_default().into();
        Self { stream_id, connection, unclaimed: VecDeque::new() }
    }

    /// The very next from the wire, or `None` at the end.
    pub(crate) fn read(&mut self) -> Option<Value> {
        self.connection.chunk().map(|chunk| record(&chunk))
    }

    /// The payload of the earliest event of this type that has not been returned yet.
    #[track_caller]
    pub(crate) fn next(&mut self, kind: &str) -> Value {
        self.next_where(kind, |_| true)
    }

    #[track_caller]
    pub(crate) fn next_where(&mut self, kind: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let (key, started) = (kind.to_lowercase(), Instant::now());
        let is_it = |event: &Value| event["type"] == kind && wanted(&event[&key]);
        if let Some(index) = self.unclaimed.iter().position(is_it) {
            return self.unclaimed.remove(index).unwrap()[&key].take();
        }
        while let Some(mut event) = self.read().filter(|_| started.elapsed() < PATIENCE) {
            if is_it(&event) {
                return event[&key].take();
            } else if event["type"] != "HEARTBEAT" {
                self.unclaimed.push_back(event);
            }
        }
        panic!("no such {kind} came, only {}", Value::from_iter(self.unclaimed.clone()));
    }

    /// Waits for the stream to end.
    #[track_caller]
    pub(crate) fn expect_end(&mut self) {
        let started = Instant::now();
        while self.read().is_some() {
            assert!(started.elapsed() < PATIENCE, "the stream stays open");
        }
    }
}
