//! The progress of long work, drawn on standard error if that is a terminal.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle, WeakProgressBar};
use rustix::fs::{FileType, fstat};

use crate::source::Replay;

/// The bar that is on the screen. A command has one at a time.
static SHOWN: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

/// A bar of `length` steps, which goes when it is dropped.
pub(super) fn bar(label: impl Into<Cow<'static, str>>, length: u64) -> ProgressBar {
    let bar = ProgressBar::new(length)
        .with_style(style("{msg} {wide_bar} {percent:>3}% {eta} left"))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) =
        (!bar.is_hidden()).then(|| bar.downgrade());
    bar
}

/// For a command that prints as it goes. Into a pipe it shows nothing, since the program at the
/// other end may be writing to the same terminal.
pub(super) fn bar_beside_results(label: &'static str, length: u64) -> ProgressBar {
    match fstat(io::stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
        Ok(FileType::Fifo | FileType::Socket) => ProgressBar::hidden(),
        _ => bar(label, length),
    }
}

/// Follows the reading of a trace, and goes when it is dropped.
pub(super) struct TraceBar {
    bar: ProgressBar,
    bytes_read: u64,
}

impl TraceBar {
    pub(super) fn new(label: impl Into<Cow<'static, str>>) -> Self {
        Self { bar: bar(label, 0), bytes_read: 0 }
    }

    pub(super) fn beside_results(label: &'static str) -> Self {
        Self { bar: bar_beside_results(label, 0), bytes_read: 0 }
    }

    /// Cheap enough for every sample.
    pub(super) fn follow(&mut self, source: &Replay) {
        let (read, length) = source.bytes_read();
        if std::mem::replace(&mut self.bytes_read, read) == read {
            return;
        }
        match length {
            Some(length) => self.bar.update(|bar| {
                bar.set_len(length);
                bar.set_pos(read);
            }),
            None => {
                self.bar.set_style(style("{msg} {binary_bytes} so far"));
                self.bar.set_position(read);
            }
        }
    }
}

/// Takes any bar off the screen while it writes, so that lines come out above it and whole.
pub(super) struct AboveBar<W>(pub(super) W);

impl<W: Write> Write for AboveBar<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match shown.and_then(|bar| bar.upgrade()) {
            Some(bar) => bar.suspend(|| self.0.write_all(bytes)).map(|()| bytes.len()),
            None => self.0.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
