//! Writes a recording on a thread of its own, so that no disk can delay or stop protection.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::Serialize;
use tracing::{info, warn};

use super::recording::{Checkpoint, ConfigText, Line, Run};
use super::segments;
use crate::linux::FileError;
use crate::model::{Bytes, Sample, Time};
use crate::pipeline::{Pipeline, settings};

const QUEUED_LINES: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(2);

settings! {
    /// How `--record FILE` rotates. `FILE` is the newest part, in plain JSON Lines. At a quarter of
    /// `max_size`, or at 64 MiB, it becomes `FILE.part-000001.zst` and so on.
    pub(crate) struct RecorderSettings() {
        /// The most that all parts take together, at least 64 KiB. The oldest are deleted first.
        max_size: Bytes = Bytes(1 << 30),
    }
}

impl RecorderSettings {
    pub(crate) const LEAST_SIZE: Bytes = Bytes(64 << 10);

    fn part_size(&self) -> u64 {
        (self.max_size.0 / 4).min(segments::LARGEST_PART)
    }

    /// What is left for older parts beside the newest and one that is being compressed.
    fn room_for_older(&self) -> u64 {
        self.max_size.0 - 2 * self.part_size()
    }
}

enum Message {
    Line(Vec<u8>),
    /// Writing resumes here after a failure. With `room`, it goes into a new part.
    Checkpoint {
        line: Vec<u8>,
        room: Option<u64>,
    },
}

pub(crate) struct Recorder {
    /// Dropped before the writer, whose end it brings about.
    queue: SyncSender<Message>,
    _writer: WriterThread,
    /// Set by the writer when it has lost a line.
    has_failed: Arc<AtomicBool>,
    pub(crate) settings: RecorderSettings,
    run: Run,
    part_bytes: u64,
    /// Lines are left out until a checkpoint is written, which is not tried before this time.
    gap_until: Option<Time>,
}

/// The writer has the file's lock. Left to end in its own time, it would keep out the next start.
struct WriterThread(Option<JoinHandle<()>>);

impl Drop for WriterThread {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Recorder {
    /// A recording that is already at `path` is kept as an older part, unless it was cut before
    /// its first sample. Any other file is refused.
    pub(crate) fn create(
        path: &Path,
        run: Run,
        settings: RecorderSettings,
    ) -> Result<Self, FileError> {
        // Through a link, it is the file at the other end that rotates.
        let file = open(path)?;
        let path = &path.canonicalize().unwrap_or_else(|_| path.into());
        let has_failed = Arc::new(AtomicBool::new(false));
        let mut writer = Writer {
            file,
            path: path.into(),
            length: 0,
            is_broken: false,
            has_failed: Arc::clone(&has_failed),
        };
        if segments::is_stub(path) {
            writer.file.set_len(0).map_err(|cause| FileError::new("record to", path, cause))?;
        } else if writer.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            if segments::first_checkpoint(path).is_none() {
                let cause = "it holds something other than a recording; move it away";
                return Err(FileError::new("record to", path, io::Error::other(cause)));
            }
            writer.rotate(settings.room_for_older())?;
        }
        let (queue, messages) = mpsc::sync_channel(QUEUED_LINES);
        let writer =
            thread::Builder::new().name("recorder".into()).spawn(move || writer.serve(&messages));
        let writer = writer.map_err(|cause| FileError::new("start the writer of", path, cause))?;
        Ok(Self {
            queue,
            _writer: WriterThread(Some(writer)),
            has_failed,
            settings,
            run,
            part_bytes: 0,
            gap_until: Some(Time::default()),
        })
    }

    /// Records a sample that `pipeline` has not taken yet.
    pub(crate) fn sample(&mut self, sample: &Sample, pipeline: &Pipeline, config: &ConfigText) {
        if self.has_failed.swap(false, Ordering::Relaxed) {
            self.gap_until = Some(sample.time + RETRY_AFTER);
        }
        if self.gap_until.is_some_and(|until| sample.time < until) {
            return;
        }
        let line = encode(&Line::<_, ()>::Sample(sample));
        let is_full =
            self.part_bytes > 0 && self.part_bytes + line.len() as u64 > self.settings.part_size();
        if self.gap_until.take().is_some() || is_full {
            let line = encode(&Checkpoint::of(&self.run, pipeline, config));
            let length = line.len();
            let is_sent = self.send(
                Message::Checkpoint { line, room: is_full.then(|| self.settings.room_for_older()) },
                length,
            );
            if is_sent && is_full {
                self.part_bytes = length as u64;
            }
        }
        self.send_line(line);
    }

    pub(crate) fn reload(&mut self, config: &ConfigText) {
        self.send_line(encode(&Line::<(), _>::Reload(config)));
    }

    /// Waits until every line is written and the file is free, as any drop does.
    pub(crate) fn finish(self) {
        drop(self);
    }

    fn send_line(&mut self, line: Vec<u8>) {
        if self.gap_until.is_none() {
            let length = line.len();
            self.send(Message::Line(line), length);
        }
    }

    fn send(&mut self, message: Message, length: usize) -> bool {
        let is_sent = self.queue.try_send(message).is_ok();
        if is_sent {
            self.part_bytes += length as u64;
        } else {
            warn!(
                "the recording's disk is too slow; the recording has a gap, and protection goes on"
            );
            self.gap_until = Some(Time::default());
            self.has_failed.store(true, Ordering::Relaxed);
        }
        is_sent
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    // These types have only string keys and write to memory, so this cannot fail.
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

fn open(path: &Path) -> Result<File, FileError> {
    let refuse = |cause| FileError::new("record to", path, cause);
    let file = OpenOptions::new().append(true).create(true).open(path).map_err(refuse)?;
    let is_file = file.metadata().is_ok_and(|metadata| metadata.is_file());
    if is_file && matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        return Err(refuse(io::Error::other("another sidecar is recording there")));
    }
    Ok(file)
}

struct Writer {
    file: File,
    path: PathBuf,
    /// The end of the last whole line.
    length: u64,
    is_broken: bool,
    has_failed: Arc<AtomicBool>,
}

/// A child that is between its fork and its exec shares the lock, which closing would not end.
impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl Writer {
    fn serve(mut self, messages: &Receiver<Message>) {
        let mut lines_since_failure = None;
        for message in messages {
            let written = match message {
                Message::Line(_) if self.is_broken => continue,
                Message::Line(line) => self.append(&line),
                Message::Checkpoint { line, room } => {
                    let rotated =
                        room.filter(|_| self.length > 0).map_or(Ok(()), |room| self.rotate(room));
                    rotated.and_then(|()| self.append(&line))
                }
            };
            self.is_broken = written.is_err();
            lines_since_failure = lines_since_failure.map(|lines: u32| lines + 1);
            match written {
                Err(error) => {
                    self.has_failed.store(true, Ordering::Relaxed);
                    if lines_since_failure.replace(0).is_none() {
                        warn!(
                            "{error}; the recording has a gap until that is mended, and protection goes on"
                        );
                    }
                }
                // A line or two may fit into the last block of a disk that is still full.
                Ok(()) if lines_since_failure == Some(16) => {
                    lines_since_failure = None;
                    info!("the recording goes on");
                }
                Ok(()) => {}
            }
        }
    }

    fn append(&mut self, line: &[u8]) -> Result<(), FileError> {
        match self.file.write_all(line) {
            Ok(()) => {
                self.length += line.len() as u64;
                Ok(())
            }
            Err(cause) => {
                // Half a line in the middle would make all that follows it unreadable.
                let _ = self.file.set_len(self.length);
                Err(FileError::new("write to", &self.path, cause))
            }
        }
    }

    fn rotate(&mut self, room: u64) -> Result<(), FileError> {
        // A pipe or a device is not ours to rename.
        if !self.path.symlink_metadata().map_or(true, |metadata| metadata.is_file()) {
            return Ok(());
        }
        // The file may be missing because its successor could not be made last time.
        let retired = self.path.exists().then(|| segments::retire(&self.path)).transpose()?;
        (self.file, self.length) = (open(&self.path)?, 0);
        let compressed = retired.map_or(Ok(()), |retired| segments::compress(&self.path, &retired));
        if let Err(error) = segments::prune(&self.path, room).and(compressed) {
            warn!("{error}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn create(path: &Path) -> Result<Recorder, FileError> {
        Recorder::create(
            path,
            Run::starting_now(false),
            RecorderSettings { max_size: Bytes(1 << 30) },
        )
    }

    fn record_a_sample(path: &Path) -> Recorder {
        let mut recorder = create(path).unwrap();
        let pipeline = Pipeline::builder().build().unwrap();
        recorder.sample(&Sample::default(), &pipeline, &ConfigText::default());
        recorder
    }

    #[test]
    fn a_recorder_that_is_dropped_has_written_everything_and_freed_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("node.jsonl");
        let mut recorder = record_a_sample(&path);
        assert!(create(&path).err().unwrap().to_string().contains("another sidecar"));
        // Enough to keep the writer busy.
        let line = [vec![b' '; 16 << 20], vec![b'\n']].concat();
        recorder.send_line(line);
        drop(recorder);
        let file = File::open(&path).unwrap();
        file.try_lock().unwrap();
        assert!(file.metadata().unwrap().len() > 16 << 20);
    }

    #[test]
    fn a_file_that_was_cut_before_its_first_sample_is_begun_again() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("node.jsonl");
        record_a_sample(&path).finish();
        let whole = fs::read(&path).unwrap();
        let first_line = whole.iter().position(|byte| *byte == b'\n').unwrap();
        for (length, zeros) in [(0, 0), (1, 0), (12, 0), (first_line - 1, 0), (0, 4096), (30, 4066)]
        {
            fs::write(&path, [&whole[..length], &vec![0; zeros]].concat()).unwrap();
            record_a_sample(&path).finish();
            assert_eq!(segments::first_checkpoint(&path).unwrap().index, 0);
            assert_eq!(fs::read_to_string(&path).unwrap().lines().count(), 2);
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        }
    }

    #[test]
    fn any_other_file_is_refused_and_left_as_it_is() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in ["notes", "{\"slack\":1}", "\0\0\0data", "{\n\"a\":1}"] {
            fs::write(&file, text).unwrap();
            assert!(create(file.path()).err().unwrap().to_string().contains("move it away"));
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
