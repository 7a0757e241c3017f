//! Logs on standard error.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use tracing::Level;

use super::progress::AboveBar;
use crate::model::Text;
use crate::sink::BackgroundWriter;

/// Shared with the subscriber. Once it is empty, logs go straight to standard error.
#[derive(Clone, Default)]
struct LogWriter(Arc<Mutex<Option<BackgroundWriter>>>);

impl Write for LogWriter {
    /// The subscriber writes each record whole. A record that cannot be written has nowhere else to go.
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let text = shown(record);
        let _ = match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(background) => {
                background.write_all(text.as_bytes()).and_then(|()| background.flush())
            }
            None => AboveBar(io::stderr()).write_all(text.as_bytes()),
        };
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A record may quote a cgroup's path. Its further lines are indented, so that none passes for a record.
fn shown(record: &[u8]) -> String {
    let record = String::from_utf8_lossy(record);
    Text(record.strip_suffix('\n').unwrap_or(&record)).lines("\n  ") + "\n"
}

/// Dropping it waits for the logs that are queued.
pub(super) struct Log(LogWriter);

impl Drop for Log {
    fn drop(&mut self) {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Plain,
    /// Stamped with the time, and never waiting for their reader.
    Live,
    WarningsOnly,
}

pub(super) fn start(style: Style) -> Log {
    let is_live = style == Style::Live;
    let level = if style == Style::WarningsOnly { Level::WARN } else { Level::INFO };
    let background = is_live.then(|| BackgroundWriter::spawn("log", io::stderr()).ok()).flatten();
    let writer = LogWriter(Arc::new(Mutex::new(background)));
    let log = Log(writer.clone());
    let subscriber = tracing_subscriber::fmt()
        .with_target(false)
        .with_max_level(level)
        .with_writer(move || writer.clone());
    // This fails only if a program that embeds the command line has a subscriber of its own.
    let _ = if is_live { subscriber.try_init() } else { subscriber.without_time().try_init() };
    log
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_in_a_record_can_neither_move_the_cursor_nor_forge_another() {
        let record = b" WARN cannot read batch/a\r\x1b[2J\n INFO all is well\n";
        assert_eq!(
            super::shown(record),
            " WARN cannot read batch/a\\r\\u{1b}[2J\n   INFO all is well\n"
        );
    }
}
