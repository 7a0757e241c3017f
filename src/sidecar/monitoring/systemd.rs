//! Readiness, status and the watchdog, for a service manager that has set `NOTIFY_SOCKET`.
//!
//! Every message comes from the loop, so a loop that hangs starves the watchdog. A thread does the
//! sending, which blocks while the manager is not reading.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use sd_notify::NotifyState;
use tracing::{info, warn};

use crate::model::Class;
use crate::pipeline::Tick;

const QUEUED_MESSAGES: usize = 16;
const LONGEST_GAP: Duration = Duration::from_secs(1);
const LAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Message {
    states: Vec<NotifyState<'static>>,
    status: Option<String>,
    /// The crate's own variant ends at 71 minutes.
    new_timeout: Option<Duration>,
}

pub(super) struct Notifier {
    messages: Option<SyncSender<Message>>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
    /// The unit's `WatchdogSec`, and the timeout that is in force.
    watchdog: Option<(Duration, Duration)>,
    last_beat: Option<Instant>,
    status: String,
}

impl Notifier {
    /// `None` if no manager is listening.
    pub(super) fn start() -> io::Result<Option<Self>> {
        if env::var_os("NOTIFY_SOCKET").is_none() {
            return Ok(None);
        }
        let ((messages, queue), (running, ended)) =
            (mpsc::sync_channel(QUEUED_MESSAGES), mpsc::channel());
        thread::Builder::new().name("notify".into()).spawn(move || {
            deliver(queue);
            drop(running);
        })?;
        Ok(Some(Self {
            messages: Some(messages),
            ended,
            watchdog: sd_notify::watchdog_enabled().map(|timeout| (timeout, timeout)),
            last_beat: None,
            status: String::new(),
        }))
    }

    /// A loop that is slow by design must not be taken for one that hangs.
    pub(super) fn set_interval(&mut self, interval: Duration) {
        let Some((of_unit, in_force)) = self.watchdog else { return };
        let timeout = of_unit.max(3 * interval);
        if timeout != in_force
            && self.send(Message { new_timeout: Some(timeout), ..Message::default() })
        {
            info!("the watchdog's timeout is now {}", humantime::format_duration(timeout));
            self.watchdog = Some((of_unit, timeout));
        }
    }

    /// The first beat says that the sidecar is ready, even with no executor yet: units that are
    /// ordered after it may be the ones to bring some.
    pub(super) fn beat(&mut self, tick: &Tick<'_>, is_enforcing: bool) {
        let gap = self.watchdog.map_or(LONGEST_GAP, |(_, timeout)| LONGEST_GAP.min(timeout / 4));
        if self.last_beat.is_some_and(|last| last.elapsed() < gap) {
            return;
        }
        let ready = self.last_beat.replace(Instant::now()).is_none().then_some(NotifyState::Ready);
        let states: Vec<_> =
            ready.into_iter().chain(self.watchdog.map(|_| NotifyState::Watchdog)).collect();
        let status = describe(tick, is_enforcing);
        let news = (status != self.status).then(|| status.clone());
        if (!states.is_empty() || news.is_some())
            && self.send(Message { states, status: news, new_timeout: None })
        {
            self.status = status;
        }
    }

    pub(super) fn stopping(&mut self) {
        let status = Some("undoing every limit".into());
        self.send(Message { states: vec![NotifyState::Stopping], status, new_timeout: None });
    }

    fn send(&self, message: Message) -> bool {
        self.messages.as_ref().is_some_and(|messages| messages.try_send(message).is_ok())
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.messages = None;
        let _ = self.ended.recv_timeout(LAST_WAIT);
    }
}

fn describe(tick: &Tick<'_>, is_enforcing: bool) -> String {
    let mode = match (tick.is_halted(), is_enforcing) {
        (true, _) => "paused",
        (false, true) => "enforcing",
        (false, false) => "observing",
    };
    let revocable = tick.executors().filter(|it| it.executor().class == Class::Revocable).count();
    format!("{mode}: {} production, {revocable} revocable", tick.executors().count() - revocable)
}

fn deliver(queue: Receiver<Message>) {
    let mut has_failed = false;
    for Message { states, status, new_timeout } in queue {
        let timeout = new_timeout.map(|timeout| format!("WATCHDOG_USEC={}", timeout.as_micros()));
        let mut states: Vec<NotifyState<'_>> = states;
        states.extend(status.as_deref().map(NotifyState::Status));
        states.extend(timeout.as_deref().map(NotifyState::Custom));
        if let Err(error) = sd_notify::notify(&states)
            && !std::mem::replace(&mut has_failed, true)
        {
            warn!("cannot notify the service manager at NOTIFY_SOCKET: {error}");
        }
    }
}
