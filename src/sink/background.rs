//! Output that cannot hold up the control loop.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread;
use std::time::Duration;

const QUEUED_FLUSHES: usize = 4096;
/// How long the end of the program waits for a reader that has stopped reading.
const LAST_WAIT: Duration = Duration::from_secs(5);

/// Hands what was written since the last flush to a thread. When the reader has fallen too far
/// behind, `flush` drops that text and fails with `WouldBlock`. A closed pipe is `BrokenPipe`; any
/// other failure costs only the text that met it.
pub(crate) struct BackgroundWriter {
    pending: Vec<u8>,
    queue: Option<SyncSender<Vec<u8>>>,
    /// Gives the thread's failures, and disconnects when it ends.
    failures: Receiver<io::Error>,
}

impl BackgroundWriter {
    pub(crate) fn spawn(name: &str, mut out: impl Write + Send + 'static) -> io::Result<Self> {
        let (queue, chunks) = mpsc::sync_channel::<Vec<u8>>(QUEUED_FLUSHES);
        let (report, failures) = mpsc::sync_channel(1);
        thread::Builder::new().name(name.into()).spawn(move || {
            for chunk in chunks {
                match out.write_all(&chunk).and_then(|()| out.flush()) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return,
                    Err(error) => drop(report.try_send(error)),
                    Ok(()) => {}
                }
            }
        })?;
        Ok(Self { pending: Vec::new(), queue: Some(queue), failures })
    }
}

impl Write for BackgroundWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = std::mem::take(&mut self.pending);
        let queue = self.queue.as_ref().filter(|_| !chunk.is_empty());
        if let Some(Err(TrySendError::Full(_))) = queue.map(|queue| queue.try_send(chunk)) {
            let cause = "its reader has stopped reading";
            return Err(io::Error::new(io::ErrorKind::WouldBlock, cause));
        }
        match self.failures.try_recv() {
            Ok(error) => Err(error),
            Err(mpsc::TryRecvError::Empty) => Ok(()),
            Err(mpsc::TryRecvError::Disconnected) => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

impl Drop for BackgroundWriter {
    fn drop(&mut self) {
        let _ = self.flush();
        self.queue = None;
        while self.failures.recv_timeout(LAST_WAIT).is_ok() {}
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_reader_that_stops_reading_costs_lines_and_blocks_nobody() {
        let (mut reader, pipe) = io::pipe().unwrap();
        let mut writer = BackgroundWriter::spawn("test", pipe).unwrap();
        let flushes =
            std::iter::repeat_with(|| writer.write_all(&[b'x'; 100]).and_then(|()| writer.flush()));
        let accepted = flushes.take(100_000).take_while(Result::is_ok).count();
        assert!((QUEUED_FLUSHES..100_000).contains(&accepted));
        let reading = thread::spawn(move || reader.read_to_end(&mut Vec::new()).unwrap());
        drop(writer);
        assert_eq!(reading.join().unwrap(), accepted * 100);
    }
}
