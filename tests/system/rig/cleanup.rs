//! Undo actions that run on drop, or on a signal, which would skip every destructor.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

type Action = Box<dyn FnOnce() + Send>;

static PENDING: Mutex<BTreeMap<u64, Action>> = Mutex::new(BTreeMap::new());

/// Runs its action exactly once. The action must not panic, nor own another `Cleanup`.
pub(super) struct Cleanup(u64);

impl Cleanup {
    pub(super) fn new(action: impl FnOnce() + Send + 'static) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let key = NEXT.fetch_add(1, Ordering::Relaxed);
        lock(&PENDING).insert(key, Box::new(action));
        Self(key)
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Held throughout, so that a signal cannot end the process halfway through the action.
        let mut pending = lock(&PENDING);
        if let Some(action) = pending.remove(&self.0) {
            action();
        }
    }
}

/// Runs `work` unless a signal's cleanup has begun, which would miss what `work` creates.
pub(super) fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _pending = lock(&PENDING);
    work()
}

/// On SIGINT, SIGTERM or SIGHUP, runs every pending action, newest first, and exits.
pub(crate) fn clean_up_on_signals() {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).expect("signal handlers");
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            let mut pending = lock(&PENDING);
            while let Some((_, action)) = pending.pop_last() {
                action();
            }
            std::process::exit(128 + signal);
        }
    });
}

/// Ignores poisoning: cleanup matters most after a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
