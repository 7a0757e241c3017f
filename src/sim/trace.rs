//! A labelled trace: a recording of one node, with the ground truth in members that `replay` skips.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::scores::TOLERATED;
use crate::linux::FileError;
use crate::model::{Sample, Slot};
use crate::pipeline::Pipeline;
use crate::sink::write_json_line;
use crate::source::{Replay, TraceError};
use crate::trace::{Checkpoint, ConfigText, Line, Run};

const VERSION: u32 = 1;
const OPENING: &[u8] = b"{\"slackwater_truth\":";

/// What no controller is shown.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Truth {
    /// The antagonists whose onset has come.
    pub(crate) guilty: Vec<Slot>,
    services: Vec<Loss>,
}

/// What revocable work has cost one service since the sample before.
#[derive(Serialize, Deserialize)]
struct Loss {
    slot: Slot,
    ipc_lost: f64,
    stall: f64,
}

impl Truth {
    pub(super) fn add_service(&mut self, slot: Slot, ipc_lost: f64, stall: f64) {
        let [ipc_lost, stall] = [ipc_lost, stall].map(|share| (share * 1e4).round() / 1e4);
        self.services.push(Loss { slot, ipc_lost, stall });
    }

    pub(super) fn harmed(&self) -> impl Iterator<Item = Slot> {
        let is_harm = |loss: &&Loss| loss.ipc_lost.max(loss.stall) > TOLERATED;
        self.services.iter().filter(is_harm).map(|loss| loss.slot)
    }

    /// Whether the checkpoint that `source` gave last starts a labelled trace.
    pub(crate) fn follows(source: &Replay) -> Result<bool, TraceError> {
        #[derive(Deserialize)]
        struct Header {
            slackwater_truth: Option<u64>,
        }
        match source.extras::<Header>()?.and_then(|header| header.slackwater_truth) {
            Some(version) if version != u64::from(VERSION) => Err(source.error(format_args!(
                "its ground truth has format version {version}, and this release reads version {VERSION}; upgrade slackwater"
            ))),
            version => Ok(version.is_some()),
        }
    }

    /// That of the sample which `source` gave last.
    pub(crate) fn read(source: &Replay) -> Result<Self, TraceError> {
        #[derive(Deserialize)]
        struct Labelled {
            truth: Truth,
        }
        match source.extras::<Line<Labelled>>()? {
            Some(Line::Sample(labelled)) => Ok(labelled.truth),
            _ => Err(source.error("this sample has no ground truth")),
        }
    }
}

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
        let header = Header { slackwater_truth: VERSION, checkpoint, simulated: &self.origin };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_version_of_the_truth_is_refused_by_name() {
        let newer = include_str!("../../fixtures/simulated-v1.jsonl").replace("h\":1,", "h\":2,");
        let mut source = Replay::from_reader("newer", io::Cursor::new(newer)).unwrap();
        source.next_item(&mut Sample::default()).unwrap();
        let error = Truth::follows(&source).unwrap_err().to_string();
        assert!(error.contains("ground truth has format version 2"), "{error}");
    }
}
