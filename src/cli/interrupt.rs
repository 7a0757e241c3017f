//! Waiting for the operator to say stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use crate::http::Runtime;

const POLL: Duration = Duration::from_millis(20);

/// From its making on, no usual signal ends the process before it has cleaned up.
pub(super) struct Interrupts {
    count: Arc<AtomicUsize>,
    _runtime: Arc<Runtime>,
}

/// As SIGHUP is under `nohup`.
fn is_ignored(kind: SignalKind) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| (status.sigign >> (kind.as_raw_value() - 1)) & 1 == 1)
}

impl Interrupts {
    pub(super) fn listen() -> anyhow::Result<Self> {
        let (count, runtime) = (Arc::<AtomicUsize>::default(), Runtime::start(1)?);
        let context = runtime.handle.enter();
        let stops = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()];
        for kind in
            stops.into_iter().chain(Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind)))
        {
            let (mut signals, count) =
                (signal(kind).context("cannot listen for signals")?, count.clone());
            runtime.handle.spawn(async move {
                while signals.recv().await.is_some() {
                    count.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let too_large = SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw());
        for ignored in [SignalKind::user_defined1(), SignalKind::user_defined2(), too_large] {
            drop(signal(ignored).context("cannot listen for signals")?);
        }
        drop(context);
        Ok(Self { count, _runtime: runtime })
    }

    /// How many have come.
    pub(super) fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    pub(super) fn wait_unless(&self, has_ended: impl Fn() -> bool) {
        while self.count() == 0 && !has_ended() {
            thread::sleep(POLL);
        }
    }
}
