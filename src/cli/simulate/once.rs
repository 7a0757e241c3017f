//! One run of one scenario, with its events, its recording and its page.

use std::env::temp_dir;
use std::fs::{self, File};
use std::io::{self, LineWriter, Write};
use std::path::Path;

use anyhow::bail;
use indicatif::ProgressBar;
use tracing::info;

use super::{Arguments, write_simulated};
use crate::cli::progress::{self, AboveBar};
use crate::cli::report::{page_file, write_page};
use crate::cli::{EventOutput, Output};
use crate::config::scenario::Scenario;
use crate::linux::FileError;
use crate::model::Text;
use crate::pipeline::Tick;
use crate::playback::Player;
use crate::report::Heading;
use crate::sidecar::Misuse;
use crate::sim::{self, Observer, Origin, TraceWriter};
use crate::sink::Sink;
use crate::source::Replay;
use crate::trace::ConfigText;

/// Standard output. If a page is wanted, its reader's leaving does not end the run.
#[derive(Clone, Copy)]
struct Results {
    outlasts_reader: bool,
}

impl Results {
    fn ignore_closed_pipe<T>(self, result: io::Result<T>, otherwise: T) -> io::Result<T> {
        match result {
            Err(error) if self.outlasts_reader && error.kind() == io::ErrorKind::BrokenPipe => {
                Ok(otherwise)
            }
            result => result,
        }
    }
}

impl Write for Results {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.ignore_closed_pipe(AboveBar(io::stdout()).write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.ignore_closed_pipe(io::stdout().flush(), ())
    }
}

/// Moves a bar with the simulated time.
struct ProgressSink {
    sink: Box<dyn Sink>,
    bar: ProgressBar,
}

impl Sink for ProgressSink {
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        self.bar.set_position(tick.time().as_secs() as u64);
        self.sink.emit(tick)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.bar.finish_and_clear();
        self.sink.finish()
    }
}

/// Starts a recording, and opens it for the page to be made from. Without a `path` its file has no
/// name, so that nothing is left however the run ends.
fn record_for_page(
    path: Option<&Path>,
    create: &dyn Fn(&Path) -> Result<TraceWriter, FileError>,
) -> Result<(Option<TraceWriter>, Option<File>), FileError> {
    let Some(path) = path else {
        let path = temp_dir().join(format!("slackwater-{}", uuid::Uuid::new_v4().simple()));
        let recording = record_for_page(Some(&path), create);
        let _ = fs::remove_file(path);
        return recording;
    };
    let refuse = |cause| FileError::new("make a page from", path, cause);
    if path.exists() && !path.is_file() {
        return Err(refuse(io::Error::other("it is not a regular file")));
    }
    Ok((Some(create(path)?), Some(File::open(path).map_err(refuse)?)))
}

pub(super) fn run(
    arguments: &Arguments,
    scenario: &Scenario,
    config: &ConfigText,
) -> anyhow::Result<()> {
    let (node, seed, nodes) = (arguments.node, arguments.seed.unwrap_or(0), scenario.run.nodes.0);
    let (name, policy) = (Text(&scenario.name), Text(&config.name));
    if node as f64 >= nodes {
        let last = nodes - 1.0;
        bail!(Misuse(format!("there is no --node {node}: those of {name} are 0 to {last}")));
    }
    let files = || arguments.scenarios.iter().chain(&arguments.config).chain(&arguments.record);
    let check_page =
        || arguments.report.as_deref().map(|path| page_file(path, files())).transpose();
    check_page()?;
    let origin = || Origin { scenario: scenario.name.clone(), seed, node };
    let create = |path: &Path| TraceWriter::create(path, origin(), config.clone());
    let recording = match (&arguments.record, &arguments.report) {
        (None, None) => Ok((None, None)),
        (Some(path), None) => create(path).map(|writer| (Some(writer), None)),
        (path, Some(_)) => record_for_page(path.as_deref(), &create),
    };
    let (mut trace, reader) = recording.map_err(|error| Misuse(error.to_string()))?;
    // Only now that the recording exists can it be told whether both have the same name.
    let page = check_page()?;

    let mut out = Results { outlasts_reader: page.is_some() };
    let form = match arguments.output {
        Output::Text => {
            writeln!(
                out,
                "Simulated: {name} with seed {seed}, under {policy}. Events of node {node}:"
            )?;
            EventOutput::Text
        }
        Output::Json => {
            write_simulated(&mut out, "simulation", origin())?;
            EventOutput::Json
        }
    };
    let mut sink = ProgressSink {
        sink: form.sink(LineWriter::new(out), arguments.ticks, false),
        bar: progress::bar_beside_results("simulating", scenario.run.duration.0 as u64),
    };
    let observer = Observer { node, sink: &mut sink, trace: trace.as_mut() };
    let scores = sim::run(scenario, config, seed, Some(observer))?;
    trace.map(TraceWriter::finish).transpose()?;
    sink.finish()?;
    match arguments.output {
        Output::Text => write!(out, "\n{scores}")?,
        Output::Json => write_simulated(&mut out, "scores", scores)?,
    }

    if let (Some(page), Some(reader), Some(path)) = (page, reader, &arguments.report) {
        let heading = Heading {
            title: format!("{}, seed {seed}, node {node}", scenario.name),
            is_simulated: true,
            ground_truth: scores.to_string().lines().map(String::from).collect(),
            ..Heading::default()
        };
        let source = Replay::from_reader("the simulated node", reader)?;
        write_page(Player::of(config.clone())?, source, heading, &page)?;
        info!("wrote {}", Text(&path.to_string_lossy()));
    }
    Ok(())
}
