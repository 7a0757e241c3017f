//! Samples from a trace, in any format that is read.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::Source;
use crate::model::{Arrival, Sample, Slot, Text};
use crate::trace::{
    Checkpoint, ConfigText, Framer, Layout, Line, Problem, Snapshot, TraceError, Tracker, decode,
    earlier_parts, is_checkpoint,
};

/// What a trace has next.
pub(crate) enum Item {
    /// The caller's sample has been filled.
    Sample,
    /// A recording starts, or goes on after a gap. The next sample has everybody who was present
    /// depart, and everybody who is present arrive.
    Start(Box<Checkpoint>),
    Reload(ConfigText),
    End,
}

/// Reads a trace as a stream: Serenity's `{"resource_usage": […]}`, an array of snapshots, JSON
/// Lines, or a recording with its older parts. Warnings go to `tracing`.
pub struct Replay {
    framer: Framer,
    name: String,
    /// The file to look for older parts beside, until its first line has been read.
    unexamined: Option<PathBuf>,
    later_parts: VecDeque<PathBuf>,
    tracker: Tracker,
    recording: Option<Progress>,
    /// Whether corrections count as applied, for snapshots that come one after another.
    is_closed_loop: bool,
    has_begun: bool,
}

/// How far a recording has been read.
#[derive(Default)]
struct Progress {
    run: String,
    next_index: u64,
    present: std::collections::BTreeSet<Slot>,
    restated: Option<Vec<Arrival>>,
}

impl Replay {
    /// Opens a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, TraceError> {
        let path = path.as_ref();
        let (framer, name) = open_part(path)?;
        Ok(Self { unexamined: Some(path.into()), ..Self::new(framer, name) })
    }

    /// Reads from anything else. `name` stands for it in messages.
    pub fn from_reader(name: &str, bytes: impl Read + 'static) -> Result<Self, TraceError> {
        let text = decode(bytes)
            .map_err(|error| TraceError { file: name.into(), problem: error.into() })?;
        Ok(Self::new(Framer::new(text), name.into()))
    }

    fn new(framer: Framer, name: String) -> Self {
        Self {
            framer,
            name,
            unexamined: None,
            later_parts: VecDeque::new(),
            tracker: Tracker::default(),
            recording: None,
            is_closed_loop: false,
            has_begun: false,
        }
    }

    pub(crate) fn with_revocable(self, patterns: Vec<glob::Pattern>) -> Self {
        Self { tracker: Tracker::new(patterns), ..self }
    }

    pub(crate) fn closed_loop(self, is_closed_loop: bool) -> Self {
        Self { is_closed_loop, ..self }
    }

    /// An error about the item that was read last.
    pub(crate) fn error(&self, cause: impl std::fmt::Display) -> TraceError {
        self.locate(Problem::at(self.framer.start(), cause))
    }

    fn locate(&self, problem: Problem) -> TraceError {
        TraceError { file: self.name.clone(), problem }
    }

    pub(crate) fn next_item(&mut self, sample: &mut Sample) -> Result<Item, TraceError> {
        loop {
            if !self.framer.advance().map_err(|problem| self.locate(problem))? {
                let Some(part) = self.later_parts.pop_front() else { return Ok(Item::End) };
                (self.framer, self.name) = open_part(&part)?;
                continue;
            }
            let is_first = !std::mem::replace(&mut self.has_begun, true);
            let item =
                if (is_first || self.recording.is_some()) && is_checkpoint(self.framer.value()) {
                    self.checkpoint()
                } else if self.recording.is_some() {
                    self.line(sample).map(Some)
                } else {
                    self.snapshot(sample).map(|()| Some(Item::Sample))
                };
            match item {
                Ok(Some(item)) => return Ok(item),
                Ok(None) => {}
                Err(_) if self.recording.is_some() && self.framer.is_torn() => {
                    warn!(
                        "{}",
                        self.error("the last line is torn, as by a crash, and is left out")
                    );
                }
                Err(problem) => return Err(self.locate(problem)),
            }
        }
    }

    fn snapshot(&mut self, sample: &mut Sample) -> Result<(), Problem> {
        let (snapshot, start) = (self.framer.parse::<Snapshot<'_>>()?, self.framer.start());
        // Protobuf leaves out what is empty, so a bare `{}` is a node with nothing on it.
        if !snapshot.has_known_member() && self.framer.value().contains(&b':') {
            return Err(Problem::at(
                start,
                "this is not a snapshot: it has neither `executors` nor `total`",
            ));
        }
        sample.clear();
        sample.applied = self.is_closed_loop && self.framer.layout() == Layout::Sequence;
        let mut warn = |warning| warn!("{}: line {}: {warning}", Text(&self.name), start.line);
        self.tracker
            .convert(&snapshot, sample, &mut warn)
            .map_err(|cause| Problem::at(start, cause))
    }

    fn checkpoint(&mut self) -> Result<Option<Item>, Problem> {
        let checkpoint = Checkpoint::parse(&self.framer)?;
        if let Some(path) = self.unexamined.take().filter(|_| checkpoint.index > 0) {
            self.later_parts = earlier_parts(&path, &checkpoint).into();
            if !self.later_parts.is_empty() {
                self.later_parts.push_back(path);
                (self.framer, self.has_begun) = (Framer::new(Box::new(std::io::empty())), false);
                return Ok(None);
            }
        }
        let differs = "so decisions from here on may differ from those made live";
        let (name, index) = (Text(&self.name), checkpoint.index);
        match &self.recording {
            Some(progress) if progress.run == checkpoint.run && progress.next_index == index => {
                return Ok(None);
            }
            Some(progress) if progress.run == checkpoint.run => {
                warn!(
                    "{name}: the recording has a gap from sample {} to sample {index}, {differs}",
                    progress.next_index
                );
            }
            _ if index > 0 => warn!(
                "{name}: the start of this recording has rotated away: it begins at sample {index}, {differs}"
            ),
            _ => {}
        }
        let progress = self.recording.get_or_insert_default();
        (progress.run, progress.next_index) = (checkpoint.run.clone(), index);
        progress.restated = Some(checkpoint.executors.clone());
        Ok(Some(Item::Start(Box::new(checkpoint))))
    }

    fn line(&mut self, sample: &mut Sample) -> Result<Item, Problem> {
        *sample = match self.framer.parse()? {
            Line::<Box<Sample>>::Sample(sample) => *sample,
            Line::Reload(config) => return Ok(Item::Reload(config)),
        };
        let progress = self.recording.get_or_insert_default();
        progress.next_index = progress.next_index.saturating_add(1);
        if let Some(mut restated) = progress.restated.take() {
            restated.retain(|arrival| !sample.departures.contains(&arrival.slot));
            sample.arrivals.splice(..0, restated);
            sample.departures = progress.present.iter().copied().collect();
            sample.results.clear();
        }
        for slot in &sample.departures {
            progress.present.remove(slot);
        }
        progress.present.extend(sample.arrivals.iter().map(|arrival| arrival.slot));
        Ok(Item::Sample)
    }
}

fn open_part(path: &Path) -> Result<(Framer, String), TraceError> {
    let name = path.display().to_string();
    match File::open(path).and_then(decode) {
        Ok(text) => Ok((Framer::new(text), name)),
        Err(error) => Err(TraceError { file: name, problem: error.into() }),
    }
}

/// Gives the samples alone: the configs in a recording are passed over.
impl Source for Replay {
    type Error = TraceError;

    fn read(&mut self, into: &mut Sample) -> Result<ControlFlow<()>, TraceError> {
        loop {
            match self.next_item(into)? {
                Item::Sample => return Ok(ControlFlow::Continue(())),
                Item::End => return Ok(ControlFlow::Break(())),
                Item::Start(_) | Item::Reload(_) => {}
            }
        }
    }
}
