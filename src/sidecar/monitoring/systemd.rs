//! Readiness, status and the watchdog, for a service manager that has set `NOTIFY_SOCKET`.
//!
//! Every message comes from the loop, so a loop that hangs starves the watchdog. A thread does the
//! sending, which blocks while the manager is not reading.

use std::fmt::Write;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use sd_notify::NotifyState;
use tracing::{info, warn};

use crate::model::Class;
use crate::pipeline::{Mode, Tick};

const QUEUED_MESSAGES: usize = 16;
const LONGEST_GAP: Duration = Duration::from_secs(1);
const LAST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Notifier {
    messages: Option<SyncSender<String>>,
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
        // The crate's own variant ends at 71 minutes.
        let state = format!("WATCHDOG_USEC={}", timeout.as_micros());
        if timeout != in_force && self.send([NotifyState::Custom(&state)]) {
            info!("the watchdog's timeout is now {}", humantime::format_duration(timeout));
            self.watchdog = Some((of_unit, timeout));
        }
    }

    /// The first beat says that the sidecar is ready, even with no executor yet: units that are
    /// ordered after it may be the ones to bring some.
    pub(super) fn beat(&mut self, tick: &Tick<'_>, mode: Mode) {
        let gap = self.watchdog.map_or(LONGEST_GAP, |(_, timeout)| LONGEST_GAP.min(timeout / 4));
        if self.last_beat.is_some_and(|last| last.elapsed() < gap) {
            return;
        }
        let ready = self.last_beat.replace(Instant::now()).is_none().then_some(NotifyState::Ready);
        let status = describe(tick, mode);
        let news = (status != self.status).then_some(NotifyState::Status(&status));
        let watchdog = self.watchdog.map(|_| NotifyState::Watchdog);
        let states = [ready, watchdog, news];
        if states.iter().any(Option::is_some) && self.send(states.into_iter().flatten()) {
            self.status = status;
        }
    }

    pub(super) fn stopping(&mut self) {
        self.send([NotifyState::Stopping, NotifyState::Status("undoing every limit")]);
    }

    fn send<'a>(&self, states: impl IntoIterator<Item = NotifyState<'a>>) -> bool {
        let mut message = String::with_capacity(128);
        // Writing to a string cannot fail.
        let _ = states.into_iter().try_for_each(|state| writeln!(message, "{state}"));
        self.messages.as_ref().is_some_and(|messages| messages.try_send(message).is_ok())
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.messages = None;
        let _ = self.ended.recv_timeout(LAST_WAIT);
    }
}

fn describe(tick: &Tick<'_>, mode: Mode) -> String {
    let mode = if tick.is_halted() { "paused".into() } else { mode.to_string() };
    let revocable = tick.executors().filter(|it| it.executor().class == Class::Revocable).count();
    format!("{mode}: {} production, {revocable} revocable", tick.executors().count() - revocable)
}

fn deliver(queue: Receiver<String>) {
    let mut has_failed = false;
    for message in queue {
        if let Err(error) = sd_notify::notify(&[NotifyState::Custom(message.trim_end())])
            && !std::mem::replace(&mut has_failed, true)
        {
            warn!("cannot notify the service manager at NOTIFY_SOCKET: {error}");
        }
    }
}
