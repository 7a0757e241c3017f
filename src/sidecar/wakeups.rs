//! What the loop waits for. It sleeps on its own thread: a timer of the runtime would wake the
//! worker first, and every wake-up costs about as much as a calm sample.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::control::{Call, MOST_CLIENTS};

pub(super) enum Wakeup {
    Sample,
    Call(Call),
    Reload,
    Stop,
}

struct ThreadWaker {
    sleeper: Thread,
    is_woken: AtomicBool,
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.sleeper.unpark();
    }
}

pub(super) struct Wakeups {
    reload: Signal,
    stop: [Signal; 3],
    pub(super) caller: mpsc::Sender<Call>,
    calls: mpsc::Receiver<Call>,
    /// Does what SIGHUP does.
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    pub(super) reloader: mpsc::Sender<()>,
    reloads: mpsc::Receiver<()>,
    /// The run's whole length, until it has begun.
    duration: Option<Duration>,
    waker: Arc<ThreadWaker>,
    interval: Duration,
    next_sample: Instant,
    end: Option<Instant>,
    /// Samples and calls take turns when there is no time for both.
    was_call: bool,
}

impl Wakeups {
    /// Needs a tokio runtime, and must be made on the thread that waits.
    pub(super) fn listen(duration: Option<Duration>) -> io::Result<Self> {
        let ((caller, calls), (reloader, reloads)) =
            (mpsc::channel(MOST_CLIENTS), mpsc::channel(1));
        let stop = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::quit())?,
        ];
        // By default these would end the sidecar with its limits in force.
        let too_large = SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw());
        for ignored in [SignalKind::user_defined1(), SignalKind::user_defined2(), too_large] {
            drop(signal(ignored)?);
        }
        Ok(Self {
            reload: signal(SignalKind::hangup())?,
            stop,
            caller,
            calls,
            reloader,
            reloads,
            duration,
            waker: Arc::new(ThreadWaker { sleeper: thread::current(), is_woken: true.into() }),
            interval: Duration::ZERO,
            next_sample: Instant::now(),
            end: None,
            was_call: false,
        })
    }

    /// The next sample is a whole new interval from now.
    pub(super) fn set_interval(&mut self, interval: Duration) {
        (self.interval, self.next_sample) = (interval, Instant::now() + interval);
    }

    pub(super) fn skip_sample(&mut self) {
        self.next_sample += self.interval;
    }

    /// Starts the clock of the run's duration, unless it is running.
    pub(super) fn begin(&mut self) {
        self.end = self.end.or(self.duration.take().and_then(|it| Instant::now().checked_add(it)));
    }

    pub(super) fn wait(&mut self) -> Wakeup {
        loop {
            let now = Instant::now();
            if self.end.is_some_and(|end| now >= end) {
                return Wakeup::Stop;
            }
            let late = now.checked_duration_since(self.next_sample);
            if !(late.is_some() && self.was_call)
                && let Some(wakeup) = self.poll_events()
            {
                self.was_call = matches!(wakeup, Wakeup::Call(_));
                return wakeup;
            }
            if let Some(late) = late {
                // Catching up would give rates over slivers of time.
                let from = if late < self.interval / 8 { self.next_sample } else { now };
                (self.next_sample, self.was_call) = (from + self.interval, false);
                return Wakeup::Sample;
            }
            let until = self.end.map_or(self.next_sample, |end| end.min(self.next_sample));
            thread::park_timeout(until - now);
        }
    }

    fn poll_events(&mut self) -> Option<Wakeup> {
        if !self.waker.is_woken.swap(false, Ordering::Acquire) {
            return None;
        }
        let waker = Waker::from(Arc::clone(&self.waker));
        let context = &mut Context::from_waker(&waker);
        let wakeup = if self.stop.iter_mut().any(|stop| stop.poll_recv(context).is_ready()) {
            Wakeup::Stop
        } else if self.reload.poll_recv(context).is_ready()
            || self.reloads.poll_recv(context).is_ready()
        {
            Wakeup::Reload
        } else if let Poll::Ready(Some(call)) = self.calls.poll_recv(context) {
            Wakeup::Call(call)
        } else {
            return None;
        };
        // More may be waiting behind it.
        self.waker.is_woken.store(true, Ordering::Release);
        Some(wakeup)
    }
}
