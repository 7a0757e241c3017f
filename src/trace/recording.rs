//! The lines of a recording.

use serde::{Deserialize, Serialize};

use super::{Framer, Problem};
use crate::model::{Arrival, Sample};
use crate::pipeline::{Pipeline, Switches};

const VERSION: u32 = 1;
const MARKER: &[u8] = b"\"slackwater_recording\"";

/// A config as the operator gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConfigText {
    /// Where it came from, for messages.
    pub(crate) name: String,
    pub(crate) toml: String,
    /// The arguments of `--set`.
    #[serde(default)]
    pub(crate) overrides: Vec<String>,
}

/// What stays the same throughout one run of the sidecar.
pub(crate) struct Run {
    pub(crate) id: String,
    pub(crate) is_observing: bool,
}

impl Run {
    pub(crate) fn starting_now(is_observing: bool) -> Self {
        let micros = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        Self { id: format!("{micros}-{}", std::process::id()), is_observing }
    }
}

/// Starts each part of a recording, and follows each gap. A replay can begin at any of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    slackwater_recording: u32,
    /// Shared by the parts that one run wrote.
    #[serde(default)]
    pub(crate) run: String,
    /// The run only reported its corrections.
    #[serde(default)]
    pub(crate) observing: bool,
    /// The index of the next sample.
    #[serde(default)]
    pub(crate) index: u64,
    #[serde(default)]
    pub(crate) config: Option<ConfigText>,
    /// Who is present before the next sample.
    #[serde(default)]
    pub(crate) executors: Vec<Arrival>,
    #[serde(default)]
    pub(crate) switches: Switches,
}

impl Checkpoint {
    pub(crate) fn of(run: &Run, pipeline: &Pipeline, config: &ConfigText) -> Self {
        Self {
            slackwater_recording: VERSION,
            run: run.id.clone(),
            observing: run.is_observing,
            index: pipeline.next_index(),
            config: Some(config.clone()),
            executors: pipeline.restate(),
            switches: pipeline.switches().clone(),
        }
    }

    /// Reads the version first, since a newer one may differ in any other way.
    pub(crate) fn parse(framer: &Framer) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Versioned {
            slackwater_recording: u64,
        }
        match framer.parse::<Versioned>()?.slackwater_recording {
            version if version == u64::from(VERSION) => framer.parse(),
            version => {
                let cause = format_args!(
                    "this is a recording of format version {version}, and this release reads version {VERSION}; upgrade slackwater"
                );
                Err(Problem::at(framer.start(), cause))
            }
        }
    }
}

/// Whether `text` starts as a written [`Checkpoint`] does, for as far as it goes.
pub(super) fn starts_checkpoint(text: &[u8]) -> bool {
    b"{".iter().chain(MARKER).zip(text).all(|(ours, found)| ours == found)
}

/// Whether an object is a [`Checkpoint`]. Inside a JSON string the marker's quotes would be
/// escaped, but an executor may have it as its whole name, so it must be a key.
pub(crate) fn is_checkpoint(object: &[u8]) -> bool {
    memchr::memmem::find_iter(object, MARKER)
        .any(|start| object[start + MARKER.len()..].trim_ascii_start().starts_with(b":"))
        && !object.starts_with(b"{\"sample\"")
}

/// Every line but a checkpoint. The parameters let a writer borrow what a reader owns.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line<S = Box<Sample>, C = ConfigText> {
    Sample(S),
    Reload(C),
}
