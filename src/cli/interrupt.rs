//! Waiting for the operator to say stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::Signals;

const POLL: Duration = Duration::from_millis(20);
/// These are caught, and change nothing.
const HARMLESS: [i32; 3] = [SIGUSR1, SIGUSR2, SIGXFSZ];

/// From its making on, no usual signal ends the process before it has cleaned up.
pub(super) struct Interrupts(Arc<AtomicUsize>);

/// As SIGHUP is under `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| (status.sigign >> (signal - 1)) & 1 == 1)
}

impl Interrupts {
    pub(super) fn listen() -> anyhow::Result<Self> {
        let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let caught = [SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup).chain(HARMLESS);
        let mut signals = Signals::new(caught).context("cannot listen for signals")?;
        let count = Arc::<AtomicUsize>::default();
        let interrupts = Self(count.clone());
        let listen = move || {
            for _ in signals.forever().filter(|signal| !HARMLESS.contains(signal)) {
                count.fetch_add(1, Ordering::Relaxed);
            }
        };
        thread::Builder::new().spawn(listen).context("cannot listen for signals")?;
        Ok(interrupts)
    }

    /// How many have come.
    pub(super) fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn wait_unless(&self, has_ended: impl Fn() -> bool) {
        while self.count() == 0 && !has_ended() {
            thread::sleep(POLL);
        }
    }
}
