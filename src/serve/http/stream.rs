//! Responses that stay open, and carry RecordIO.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use hyper::header::{self, HeaderValue};
use serde::Serialize;
use tokio::sync::mpsc;
use tracing::warn;

use super::server::Connection;
use super::{JSON, Reply, Request, STREAM_ID};
use crate::cluster::StreamId;
use crate::mesos::recordio;

/// How far a reader may fall behind.
const MOST_QUEUED: usize = 16 << 20;

/// The writing end.
pub(in crate::serve) struct Outlet {
    id: StreamId,
    records: mpsc::UnboundedSender<Bytes>,
    queued: Arc<AtomicUsize>,
    connection: Arc<Connection>,
}

/// The reading end, which is the response's body.
pub(in crate::serve) struct Stream {
    pub(in crate::serve) id: StreamId,
    records: mpsc::UnboundedReceiver<Bytes>,
    queued: Arc<AtomicUsize>,
    on_close: Option<Box<dyn FnOnce(StreamId) + Send>>,
}

impl Stream {
    /// `on_close` is called when the stream has gone, whichever end closed it.
    pub(in crate::serve) fn open(
        request: &Request,
        on_close: impl FnOnce(StreamId) + Send + 'static,
    ) -> (Self, Outlet) {
        let (id, queued) = (uuid::Uuid::new_v4().into(), Arc::<AtomicUsize>::default());
        let (sender, records) = mpsc::unbounded_channel();
        let outlet = Outlet {
            id,
            records: sender,
            queued: queued.clone(),
            connection: request.connection.clone(),
        };
        (Self { id, records, queued, on_close: Some(Box::new(on_close)) }, outlet)
    }

    pub(in crate::serve) fn into_reply(self) -> Reply {
        let id = HeaderValue::try_from(self.id.to_string());
        let mut reply = Reply::new(self.boxed_unsync());
        reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        id.into_iter().for_each(|id| drop(reply.headers_mut().insert(STREAM_ID, id)));
        reply
    }
}

/// Each record is one frame, and so one HTTP chunk, which some clients rely on.
impl Body for Stream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.records.poll_recv(context).map(|record| {
            let record = record?;
            self.queued.fetch_sub(record.len(), Ordering::Relaxed);
            Some(Ok(Frame::data(record)))
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.on_close.take().into_iter().for_each(|on_close| on_close(self.id));
    }
}

/// A server's open streams.
#[derive(Default)]
pub(in crate::serve) struct Outlets(BTreeMap<StreamId, Outlet>);

impl Outlets {
    pub(in crate::serve) fn add(&mut self, outlet: Outlet) {
        self.0.insert(outlet.id, outlet);
    }

    /// The stream ends after what is queued.
    pub(in crate::serve) fn close(&mut self, id: StreamId) {
        self.0.remove(&id);
    }

    /// Never waits. A reader that is too far behind is hung up on.
    pub(in crate::serve) fn send(&mut self, id: StreamId, message: &impl Serialize) {
        let Some(outlet) = self.0.get(&id) else { return };
        let record = recordio::encode(message);
        if outlet.queued.fetch_add(record.len(), Ordering::Relaxed) > MOST_QUEUED {
            warn!("a subscriber is {} MiB behind, and is dropped", MOST_QUEUED >> 20);
            outlet.connection.hang_up.notify_one();
            self.close(id);
        } else {
            let _ = outlet.records.send(record.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_is_dropped_once_it_is_too_far_behind_and_not_before() {
        let (id, (records, unread)) = (uuid::Uuid::new_v4().into(), mpsc::unbounded_channel());
        let mut outlets = Outlets::default();
        outlets.add(Outlet { id, records, queued: Arc::default(), connection: Arc::default() });
        let quarter = "x".repeat(MOST_QUEUED / 4);
        (0..4).for_each(|_| outlets.send(id, &quarter));
        assert_eq!((unread.len(), unread.is_closed()), (4, false));
        outlets.send(id, &"more");
        assert_eq!((unread.len(), unread.is_closed()), (4, true));
    }
}
