//! A labelled trace: a recording of one node, with the ground truth in members that `replay` skips.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::linux::FileError;
use crate::model::Sample;
use crate::pipeline::Pipeline;
use crate::scoring::Truth;
use crate::sink::{Sink, write_json_line};
use crate::trace::{Checkpoint, ConfigText, Line, Run};

const OPENING: &[u8] = b"{\"slackwater_truth\":";

#[derive(Serialize)]
pub(crate) struct Origin {
    pub(crate) scenario: String,
    pub(crate) seed: u64,
    pub(crate) node: usize,
}

pub(crate) struct TraceWriter {
    out: BufWriter<File>,
    path: PathBuf,
    origin: Origin,
    config: ConfigText,
    /// Each restart of the node's agent begins another.
    runs: u32,
}

impl TraceWriter {
    /// Replaces an earlier labelled trace, and refuses any other file that holds something.
    pub(crate) fn create(
        path: &Path,
        origin: Origin,
        config: ConfigText,
    ) -> Result<Self, FileError> {
        let refuse = |cause| FileError::new("record to", path, cause);
        if path.is_file() {
            let mut opening = Vec::new();
            File::open(path)
                .and_then(|file| file.take(OPENING.len() as u64).read_to_end(&mut opening))
                .map_err(refuse)?;
            if !opening.is_empty() && opening != OPENING {
                let cause = "it holds something other than a simulated trace; move it away";
                return Err(refuse(io::Error::other(cause)));
            }
        }
        let out = BufWriter::new(File::create(path).map_err(refuse)?);
        Ok(Self { out, path: path.into(), origin, config, runs: 0 })
    }

    /// Comes before the first sample that `pipeline` takes.
    pub(super) fn begin(&mut self, pipeline: &Pipeline) -> Result<(), FileError> {
        #[derive(Serialize)]
        struct Header<'a> {
            slackwater_truth: u32,
            #[serde(flatten)]
            checkpoint: Checkpoint,
            simulated: &'a Origin,
        }
        self.runs += 1;
        let run = Run { id: format!("simulated-{}", self.runs), is_observing: false };
        let checkpoint = Checkpoint::of(&run, pipeline, &self.config);
        let header =
            Header { slackwater_truth: Truth::VERSION, checkpoint, simulated: &self.origin };
        write_json_line(&mut self.out, &header).map_err(|cause| self.error(cause))
    }

    pub(super) fn write(&mut self, sample: &Sample, truth: &Truth) -> Result<(), FileError> {
        #[derive(Serialize)]
        struct Labelled<'a> {
            #[serde(flatten)]
            sample: &'a Sample,
            truth: &'a Truth,
        }
        let line = Line::<_, ()>::Sample(Labelled { sample, truth });
        write_json_line(&mut self.out, &line).map_err(|cause| self.error(cause))
    }

    pub(crate) fn finish(mut self) -> Result<(), FileError> {
        self.out.flush().map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: io::Error) -> FileError {
        FileError::new("write to", &self.path, cause)
    }
}

/// Where one node's ticks go.
pub(crate) struct Observer<'a> {
    pub(crate) node: usize,
    pub(crate) sink: &'a mut dyn Sink,
    pub(crate) trace: Option<&'a mut TraceWriter>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Replay;

    #[test]
    fn a_newer_version_of_the_truth_is_refused_by_name() {
        let newer = include_str!("../../fixtures/simulated-v1.jsonl").replace("h\":1,", "h\":2,");
        let mut source = Replay::from_reader("newer", io::Cursor::new(newer)).unwrap();
        source.next_item(&mut Sample::default()).unwrap();
        let error = Truth::follows(&source).unwrap_err().to_string();
        assert!(error.contains("ground truth has format version 2"), "{error}");
    }
}
