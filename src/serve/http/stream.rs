//! Responses that stay open, and carry RecordIO.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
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
use crate::model::Bytes as Size;

/// How far all readers together may fall behind. One burst can be a word on each of a framework's
/// tasks. A limit for each reader would be no limit, with thousands of them.
const MOST_QUEUED: usize = 64 << 20;

/// What one reader has not taken yet.
struct Backlog {
    bytes: AtomicUsize,
    connection: Arc<Connection>,
}

/// The writing end.
pub(in crate::serve) struct Outlet {
    id: StreamId,
    records: mpsc::UnboundedSender<Bytes>,
    backlog: Arc<Backlog>,
}

/// The reading end, which is the response's body.
pub(in crate::serve) struct Stream {
    pub(in crate::serve) id: StreamId,
    records: mpsc::UnboundedReceiver<Bytes>,
    backlog: Arc<Backlog>,
    on_close: Option<Box<dyn FnOnce(StreamId) + Send>>,
}

impl Stream {
    /// `on_close` is called when the stream has gone, whichever end closed it.
    pub(in crate::serve) fn open(
        request: &Request,
        on_close: impl FnOnce(StreamId) + Send + 'static,
    ) -> (Self, Outlet) {
        Self::on(request.connection.clone(), on_close)
    }

    fn on(
        connection: Arc<Connection>,
        on_close: impl FnOnce(StreamId) + Send + 'static,
    ) -> (Self, Outlet) {
        let (id, (sender, records)) = (uuid::Uuid::new_v4().into(), mpsc::unbounded_channel());
        let backlog = Arc::new(Backlog { bytes: AtomicUsize::new(0), connection });
        let outlet = Outlet { id, records: sender, backlog: backlog.clone() };
        (Self { id, records, backlog, on_close: Some(Box::new(on_close)) }, outlet)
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
            self.backlog.bytes.fetch_sub(record.len(), Ordering::Relaxed);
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
pub(in crate::serve) struct Outlets {
    open: BTreeMap<StreamId, Outlet>,
    /// With those of closed streams, which a slow reader can keep for as long as it likes.
    backlogs: Vec<(StreamId, Weak<Backlog>)>,
    /// No less than their sum, so that they need adding up only when this passes the limit.
    at_most: usize,
}

impl Outlets {
    pub(in crate::serve) fn add(&mut self, outlet: Outlet) {
        if self.backlogs.len() == self.backlogs.capacity() {
            self.backlogs.retain(|(_, backlog)| backlog.strong_count() > 0);
        }
        self.backlogs.push((outlet.id, Arc::downgrade(&outlet.backlog)));
        self.open.insert(outlet.id, outlet);
    }

    /// The stream ends after what is queued.
    pub(in crate::serve) fn close(&mut self, id: StreamId) {
        self.open.remove(&id);
    }

    /// Never waits. When too much is unread, the readers furthest behind are hung up on.
    pub(in crate::serve) fn send(&mut self, id: StreamId, message: &impl Serialize) {
        if self.open.contains_key(&id) {
            self.queue(id, recordio::encode(message).into());
        }
    }

    fn queue(&mut self, id: StreamId, record: Bytes) {
        if self.at_most > MOST_QUEUED {
            self.shed();
        }
        let Some(outlet) = self.open.get(&id) else { return };
        outlet.backlog.bytes.fetch_add(record.len(), Ordering::Relaxed);
        self.at_most += record.len();
        let _ = outlet.records.send(record);
    }

    fn shed(&mut self) {
        let measure = |(id, backlog): &(StreamId, Weak<Backlog>)| {
            let backlog = backlog.upgrade()?;
            Some((backlog.bytes.load(Ordering::Relaxed), *id, backlog))
        };
        let mut backlogs: Vec<_> = self.backlogs.iter().filter_map(measure).collect();
        backlogs.sort_unstable_by_key(|&(bytes, ..)| bytes);
        self.at_most = backlogs.iter().map(|&(bytes, ..)| bytes).sum();
        while self.at_most > MOST_QUEUED
            && let Some((bytes, id, backlog)) = backlogs.pop()
        {
            warn!(
                "subscribers are {} behind in all; the furthest, at {}, is dropped",
                Size(self.at_most as u64),
                Size(bytes as u64)
            );
            backlog.connection.hang_up.notify_one();
            self.close(id);
            self.backlogs.retain(|(other, _)| *other != id);
            self.at_most -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(outlets: &mut Outlets) -> Stream {
        let (stream, outlet) = Stream::on(Arc::default(), |_| {});
        outlets.add(outlet);
        stream
    }

    fn queue_eighths(outlets: &mut Outlets, stream: &Stream, count: usize) {
        let eighth = Bytes::from(vec![0; MOST_QUEUED / 8]);
        (0..count).for_each(|_| outlets.queue(stream.id, eighth.clone()));
    }

    fn context() -> Context<'static> {
        Context::from_waker(std::task::Waker::noop())
    }

    fn is_hung_up_on(stream: &Stream) -> bool {
        std::pin::pin!(stream.backlog.connection.hang_up.notified()).poll(&mut context()).is_ready()
    }

    #[test]
    fn a_reader_is_dropped_once_it_is_too_far_behind_and_not_before() {
        let mut outlets = Outlets::default();
        let stream = open(&mut outlets);
        queue_eighths(&mut outlets, &stream, 9);
        assert_eq!((stream.records.len(), is_hung_up_on(&stream)), (9, false));
        outlets.send(stream.id, &"more");
        assert_eq!((stream.records.len(), is_hung_up_on(&stream)), (9, true));
    }

    #[test]
    fn the_limit_is_shared_and_the_furthest_behind_goes_even_if_its_stream_is_closed() {
        let mut outlets = Outlets::default();
        let streams = [(); 3].map(|()| open(&mut outlets));
        queue_eighths(&mut outlets, &streams[0], 3);
        queue_eighths(&mut outlets, &streams[1], 4);
        outlets.close(streams[1].id);
        queue_eighths(&mut outlets, &streams[2], 3);
        assert_eq!(streams.each_ref().map(is_hung_up_on), [false, true, false]);
        assert_eq!(streams[2].records.len(), 3);
    }

    #[test]
    fn what_has_been_read_does_not_count_and_streams_that_have_gone_are_forgotten() {
        let mut outlets = Outlets::default();
        let mut attentive = open(&mut outlets);
        for _ in 0..100 {
            let passing = open(&mut outlets);
            queue_eighths(&mut outlets, &passing, 1);
            outlets.close(passing.id);
            queue_eighths(&mut outlets, &attentive, 1);
            assert!(Pin::new(&mut attentive).poll_frame(&mut context()).is_ready());
        }
        assert!(!is_hung_up_on(&attentive) && outlets.backlogs.len() < 10);
    }
}
