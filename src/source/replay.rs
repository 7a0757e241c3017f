//! Samples from a trace, in any format that is read.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tracing::warn;

use super::Source;
use crate::model::{Arrival, Sample, Slot, Text};
use crate::trace::{
    CensusReader, Checkpoint, ConfigText, Format, Framer, Line, Meter, Problem, ReadOptions,
    TraceError, Tracker, Warnings, decode, detect, earlier_parts, is_checkpoint, last_written_part,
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

/// Reads a trace as a stream, and detects its format: Serenity's snapshots, captures of a Mesos
/// agent, the output of `perf stat -I`, CSV, or a recording with its older parts. Any of them may be
/// compressed with gzip or zstd. Warnings go to `tracing`.
pub struct Replay {
    name: String,
    /// The file to look for older parts beside, if it turns out to be a recording.
    path: Option<PathBuf>,
    options: ReadOptions,
    /// Whether corrections count as applied, for snapshots that come one after another.
    is_closed_loop: bool,
    meter: Meter,
    reader: Reader,
}

enum Reader {
    Unexamined(Box<dyn BufRead>),
    Recording(Box<Recording>),
    Censuses {
        censuses: Box<dyn CensusReader>,
        tracker: Box<Tracker>,
        warnings: Warnings,
        line: u64,
    },
    /// Its format is none that is read.
    Refused,
}

struct Recording {
    framer: Framer,
    /// The part that is being read.
    name: String,
    /// The file to look for older parts beside, until its first line has been read.
    unexamined: Option<PathBuf>,
    later_parts: VecDeque<PathBuf>,
    progress: Option<Progress>,
    meter: Meter,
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
        let (asked, last) = (path.as_ref(), last_written_part(path.as_ref()));
        if let Some(last) = &last {
            let [asked, last] = [asked, last].map(Path::to_string_lossy);
            warn!(
                "{}: it holds no sample, as after a crash, so the recording ends with {}",
                Text(&asked),
                Text(&last)
            );
        }
        let path = last.as_deref().unwrap_or(asked);
        let meter = Meter::default();
        meter.expect([path]);
        let (text, name) = open_text(path, &meter)?;
        Ok(Self { path: Some(path.into()), ..Self::new(text, name, meter) })
    }

    /// Reads from anything else. `name` stands for it in messages.
    pub fn from_reader(name: &str, bytes: impl Read + 'static) -> Result<Self, TraceError> {
        let meter = Meter::default();
        let text = decode(meter.count(bytes))
            .map_err(|error| TraceError { file: name.into(), problem: error.into() })?;
        Ok(Self::new(text, name.into(), meter))
    }

    fn new(text: Box<dyn BufRead>, name: String, meter: Meter) -> Self {
        Self {
            name,
            path: None,
            options: ReadOptions::default(),
            is_closed_loop: false,
            meter,
            reader: Reader::Unexamined(text),
        }
    }

    /// Takes effect only before the first item is read.
    pub(crate) fn with_options(self, options: ReadOptions) -> Self {
        Self { options, ..self }
    }

    pub(crate) fn closed_loop(self, is_closed_loop: bool) -> Self {
        Self { is_closed_loop, ..self }
    }

    /// The bytes read so far, and those of the whole trace with its older parts, if that is known.
    pub(crate) fn bytes_read(&self) -> (u64, Option<u64>) {
        self.meter.get()
    }

    /// Parses the line of the last item again, for members that samples and checkpoints lack.
    /// `None` unless the trace is a recording.
    pub(crate) fn extras<T: DeserializeOwned>(&self) -> Result<Option<T>, TraceError> {
        let Reader::Recording(recording) = &self.reader else { return Ok(None) };
        recording.framer.parse().map(Some).map_err(|problem| recording.locate(problem))
    }

    /// An error about the item that was read last.
    pub(crate) fn error(&self, cause: impl std::fmt::Display) -> TraceError {
        let problem = match &self.reader {
            Reader::Recording(recording) => return recording.error(cause),
            Reader::Censuses { line, .. } => Problem::on_line(*line, cause),
            Reader::Unexamined(_) | Reader::Refused => Problem::of_file(cause),
        };
        TraceError { file: self.name.clone(), problem }
    }

    pub(crate) fn next_item(&mut self, sample: &mut Sample) -> Result<Item, TraceError> {
        let item = match &mut self.reader {
            Reader::Recording(recording) => return recording.next_item(sample),
            Reader::Censuses { censuses, tracker, warnings, line } => {
                let item = censuses.next(warnings).and_then(|census| {
                    let Some(census) = census else {
                        tracker.finish(warnings);
                        return Ok(Item::End);
                    };
                    sample.clear();
                    sample.applied = self.is_closed_loop && census.may_close_loop;
                    *line = census.line;
                    tracker.convert(census, sample, warnings).map(|()| Item::Sample)
                });
                log(&self.name, warnings);
                item
            }
            Reader::Unexamined(_) => match self.examine() {
                Ok(()) => return self.next_item(sample),
                Err(problem) => Err(problem),
            },
            Reader::Refused => Ok(Item::End),
        };
        item.map_err(|problem| TraceError { file: self.name.clone(), problem })
    }

    fn examine(&mut self) -> Result<(), Problem> {
        let Reader::Unexamined(text) = std::mem::replace(&mut self.reader, Reader::Refused) else {
            return Ok(());
        };
        let mut warnings = Warnings::default();
        let format = detect(text, &self.options, &mut warnings)?;
        log(&self.name, &mut warnings);
        self.reader = match format {
            Format::Recording(framer) => Reader::Recording(Box::new(Recording {
                framer: *framer,
                name: self.name.clone(),
                unexamined: self.path.take(),
                later_parts: VecDeque::new(),
                progress: None,
                meter: self.meter.clone(),
            })),
            Format::Censuses(censuses) => Reader::Censuses {
                censuses,
                tracker: Box::new(Tracker::new(&self.options)),
                warnings,
                line: 1,
            },
        };
        Ok(())
    }
}

fn log(file: &str, warnings: &mut Warnings) {
    for problem in warnings.take() {
        warn!("{}", TraceError { file: file.into(), problem });
    }
}

impl Recording {
    fn error(&self, cause: impl std::fmt::Display) -> TraceError {
        self.locate(Problem::at(self.framer.start(), cause))
    }

    fn locate(&self, problem: Problem) -> TraceError {
        TraceError { file: self.name.clone(), problem }
    }

    fn next_item(&mut self, sample: &mut Sample) -> Result<Item, TraceError> {
        loop {
            let has_line = match self.framer.advance() {
                Err(_) if self.framer.ends_in_zeros() => {
                    warn!("{}", self.error("only zeros follow this line, as after a crash"));
                    false
                }
                advanced => advanced.map_err(|problem| self.locate(problem))?,
            };
            if !has_line {
                let Some(part) = self.later_parts.pop_front() else { return Ok(Item::End) };
                let (text, name) = open_text(&part, &self.meter)?;
                (self.framer, self.name) = (Framer::new(text), name);
                continue;
            }
            let item = if is_checkpoint(self.framer.value()) {
                self.checkpoint()
            } else {
                self.line(sample).map(Some)
            };
            match item {
                Ok(Some(item)) => return Ok(item),
                Ok(None) => {}
                Err(_) if self.progress.is_some() && self.framer.is_torn() => {
                    warn!(
                        "{}",
                        self.error("the last line is torn, as by a crash, and is left out")
                    );
                }
                Err(problem) => return Err(self.locate(problem)),
            }
        }
    }

    fn checkpoint(&mut self) -> Result<Option<Item>, Problem> {
        let checkpoint = Checkpoint::parse(&self.framer)?;
        if let Some(path) = self.unexamined.take().filter(|_| checkpoint.index > 0) {
            self.later_parts = earlier_parts(&path, &checkpoint).into();
            if !self.later_parts.is_empty() {
                self.later_parts.push_back(path);
                self.meter.expect(&self.later_parts);
                self.framer = Framer::new(Box::new(std::io::empty()));
                return Ok(None);
            }
        }
        let differs = "so decisions from here on may differ from those made live";
        let (name, index) = (Text(&self.name), checkpoint.index);
        match &self.progress {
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
        let progress = self.progress.get_or_insert_default();
        (progress.run, progress.next_index) = (checkpoint.run.clone(), index);
        progress.restated = Some(checkpoint.executors.clone());
        Ok(Some(Item::Start(Box::new(checkpoint))))
    }

    fn line(&mut self, sample: &mut Sample) -> Result<Item, Problem> {
        *sample = match self.framer.parse()? {
            Line::<Box<Sample>>::Sample(sample) => *sample,
            Line::Reload(config) => return Ok(Item::Reload(config)),
        };
        let progress = self.progress.get_or_insert_default();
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

fn open_text(path: &Path, meter: &Meter) -> Result<(Box<dyn BufRead>, String), TraceError> {
    let name = path.display().to_string();
    match File::open(path).and_then(|file| decode(meter.count(file))) {
        Ok(text) => Ok((text, name)),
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
