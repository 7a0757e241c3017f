//! Keeps what a trace's reader warns of, for a page or a screen to show.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracing::subscriber::DefaultGuard;
use tracing::{Level, warn};

const MOST_KEPT: usize = 25;

#[derive(Default)]
struct WarningLines {
    lines: Vec<String>,
    more: u64,
}

#[derive(Clone, Default)]
pub(super) struct Warnings(Arc<Mutex<WarningLines>>);

impl Warnings {
    fn kept(&self) -> MutexGuard<'_, WarningLines> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes this thread's warnings in place of the log, until the guard is dropped.
    pub(super) fn collect(&self) -> DefaultGuard {
        let writer = self.clone();
        let format = tracing_subscriber::fmt().with_target(false).with_level(false).without_time();
        let subscriber = format.with_max_level(Level::WARN).with_writer(move || writer.clone());
        tracing::subscriber::set_default(subscriber.finish())
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let WarningLines { lines, more } = &*self.kept();
        let more = (*more > 0).then(|| format!("and {more} more warnings, which `replay` prints"));
        lines.iter().cloned().chain(more).collect()
    }

    #[cfg(feature = "top")]
    pub(super) fn clear(&self) {
        *self.kept() = WarningLines::default();
    }

    pub(super) fn log(&self) {
        self.lines().iter().for_each(|line| warn!("{line}"));
    }
}

impl Write for Warnings {
    /// The subscriber writes each record whole.
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let mut kept = self.kept();
        if kept.lines.len() < MOST_KEPT {
            kept.lines.push(String::from_utf8_lossy(record).trim().into());
        } else {
            kept.more += 1;
        }
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
