//! One request to an orchestrator, and the way back for its answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::model::Executor;

pub(super) const CALLED_OFF: &str = "called off by a pause or a stop";

/// What an orchestrator says to a request.
#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    /// The workload has been sent SIGKILL.
    Killed(String),
    /// The workload has been told to stop, and has a grace period to do it in.
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    Stopping(String),
    /// It is still revocable, but not of a kind that the orchestrator can kill.
    Unsupported(String),
    /// Nothing has been done to it.
    Refused { why: String, retry_after: Duration },
    /// The request has gone out, and may or may not have been carried out.
    Failed(String),
}

impl Answer {
    pub(crate) fn refused(why: impl Into<String>) -> Self {
        Answer::Refused { why: why.into(), retry_after: Duration::ZERO }
    }
}

pub(crate) trait Evictor {
    /// Checks again that `executor` is revocable and then evicts it, off the caller's thread.
    fn evict(&self, executor: &Executor, reply: Reply);
}

/// The evictor's end.
pub(crate) struct Reply {
    /// The workload is to get no grace period to speak of.
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    pub(crate) is_urgent: bool,
    answer: oneshot::Sender<Answer>,
    called_off: Arc<AtomicBool>,
}

impl Reply {
    /// The answer to give in place of a kill, if that is no longer wanted. Ask just before sending it.
    pub(crate) fn withdrawal(&self) -> Option<Answer> {
        let is_withdrawn = self.answer.is_closed() || self.called_off.load(Ordering::Relaxed);
        is_withdrawn.then(|| Answer::refused(CALLED_OFF))
    }

    pub(crate) fn send(self, answer: Answer) {
        // Nobody listens once the executor has left.
        let _ = self.answer.send(answer);
    }
}

/// The loop's end.
pub(super) struct Request {
    answer: oneshot::Receiver<Answer>,
    called_off: Arc<AtomicBool>,
}

impl Request {
    pub(super) fn make(evictor: &dyn Evictor, executor: &Executor, is_urgent: bool) -> Self {
        let ((sender, answer), called_off) = (oneshot::channel(), Arc::default());
        evictor.evict(
            executor,
            Reply { is_urgent, answer: sender, called_off: Arc::clone(&called_off) },
        );
        Self { answer, called_off }
    }

    /// A kill that has been sent already is still answered, so that it gets reported.
    pub(super) fn call_off(&self) {
        self.called_off.store(true, Ordering::Relaxed);
    }

    pub(super) fn answer(&mut self) -> Option<Answer> {
        match self.answer.try_recv() {
            Ok(answer) => Some(answer),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Closed) => Some(Answer::Failed("the request was lost".into())),
        }
    }
}
