//! `slackwater replay`

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tracing::warn;

use super::Policy;
use crate::config::{self, Config, ConfigError};
use crate::model::{Command, Cpus, Sample};
use crate::pipeline::Pipeline;
use crate::sink::Sink;
use crate::source::{Item, Replay, TraceError};
use crate::trace::{Checkpoint, ColumnMapping, ConfigText, DecimalMark, ReadOptions, read_states};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A trace or a recording, or - for standard input
    trace: PathBuf,
    /// Close every sample with a `tick` line, and flush. With JSON Lines on standard input,
    /// corrections count as applied
    #[arg(long)]
    ticks: bool,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    reading: ReadArguments,
}

/// The arguments of the commands that read traces.
#[derive(clap::Args)]
pub(super) struct ReadArguments {
    /// Executor ids that are revocable, where the trace does not give the class
    #[arg(long, value_name = "GLOB", help_heading = READING)]
    revocable: Vec<glob::Pattern>,
    /// A Mesos agent's /state, which gives the classes for its captures
    #[arg(long, value_name = "FILE", help_heading = READING)]
    state: Vec<PathBuf>,
    /// The CSV column that holds a field, as in executor=pod or cpu_time=used:ms:delta
    #[arg(long, value_name = "FIELD=HEADER[:FORM]", help_heading = READING, long_help = ColumnMapping::help())]
    column: Vec<ColumnMapping>,
    /// The decimal mark of a CSV file whose numbers do not show it: point or comma
    #[arg(long, value_name = "MARK", help_heading = READING)]
    decimal: Option<DecimalMark>,
    /// The node's logical CPUs, where the trace does not give them
    #[arg(long, value_name = "N", help_heading = READING, value_parser = node_size)]
    cpus: Option<Cpus>,
}

const READING: &str = "Reading a trace";

fn node_size(text: &str) -> Result<Cpus, &'static str> {
    let cpus = text.parse().ok().filter(|cpus: &f64| cpus.is_finite() && *cpus > 0.0);
    cpus.map(Cpus).ok_or("expected a number above 0")
}

fn is_stdin(trace: &Path) -> bool {
    trace.as_os_str() == "-"
}

impl ReadArguments {
    /// Opens a file, or standard input for `-`.
    pub(super) fn open(&self, trace: &Path) -> Result<Replay, TraceError> {
        let mut options = ReadOptions {
            revocable: self.revocable.clone(),
            grants: None,
            columns: self.column.clone(),
            decimal_mark: self.decimal,
            cpus: self.cpus,
        };
        for file in &self.state {
            read_states(file, options.grants.get_or_insert_default())?;
        }
        let replay = if is_stdin(trace) {
            Replay::from_reader("standard input", io::stdin())?
        } else {
            Replay::open(trace)?
        };
        Ok(replay.with_options(options))
    }
}

pub(super) fn replay(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { trace, ticks, policy, reading } = arguments;
    let mut player = Player::new(&policy)?;
    let mut source = reading.open(&trace)?.closed_loop(is_stdin(&trace) && ticks);
    let mut sample = Sample::default();
    let first = source.next_item(&mut sample)?;
    // The replay of a run that only observed says "would kill", as that run did.
    let is_dry_run = matches!(&first, Item::Start(checkpoint) if checkpoint.observing);
    let mut sink = policy.output.sink(BufWriter::new(io::stdout()), ticks, is_dry_run);
    let played = player.play(first, sample, &mut source, &mut *sink, ticks);
    // The results up to an error come out before it.
    played.and(sink.flush().map_err(Into::into))?;
    player.say_what_was_never_seen();
    Ok(sink.finish()?)
}

struct Player<'a> {
    policy: &'a Policy,
    /// What `--config` and `--set` come to.
    chosen: ConfigText,
    /// An error here counts only if the trace brings no config of its own.
    pipeline: Result<Pipeline, ConfigError>,
    /// Whether a recording's samples were taken under another config or other commands, so that
    /// they show nothing of these corrections.
    has_diverged: bool,
    samples: u64,
}

impl<'a> Player<'a> {
    fn new(policy: &'a Policy) -> anyhow::Result<Self> {
        let chosen = config::choose(policy.config.as_deref(), &policy.overrides.set)?;
        let pipeline = match Config::from_text(chosen.clone()) {
            // Without `--config`, an override may be meant for the config in a recording.
            Err(error) if policy.config.is_some() => return Err(error.into()),
            checked => checked.map(Config::into_pipeline),
        };
        Ok(Self { policy, chosen, pipeline, has_diverged: false, samples: 0 })
    }

    fn play(
        &mut self,
        mut item: Item,
        mut sample: Sample,
        source: &mut Replay,
        sink: &mut dyn Sink,
        flushes: bool,
    ) -> anyhow::Result<()> {
        loop {
            match item {
                Item::Start(checkpoint) => self.start(*checkpoint)?,
                Item::Reload(_) if self.policy.config.is_some() => self.has_diverged = true,
                Item::Reload(recorded) => {
                    let next = self.pipeline_for(Some(recorded))?;
                    self.pipeline()?.reload(next);
                }
                Item::Sample => {
                    self.adapt(&mut sample);
                    self.samples += 1;
                    sink.emit(
                        &self.pipeline()?.step(&sample).map_err(|cause| source.error(cause))?,
                    )?;
                    if flushes {
                        sink.flush()?;
                    }
                }
                Item::End => return Ok(self.pipeline().map(drop)?),
            }
            item = source.next_item(&mut sample)?;
        }
    }

    fn pipeline(&mut self) -> Result<&mut Pipeline, ConfigError> {
        self.pipeline.as_mut().map_err(|error| error.clone())
    }

    fn pipeline_for(&mut self, recorded: Option<ConfigText>) -> Result<Pipeline, ConfigError> {
        let text = match &recorded {
            Some(recorded) if self.policy.config.is_none() => ConfigText {
                name: format!("{}, as recorded", recorded.name),
                overrides: [&recorded.overrides[..], &self.chosen.overrides].concat(),
                toml: recorded.toml.clone(),
            },
            _ => self.chosen.clone(),
        };
        let config = Config::from_text(text)?;
        let is_as_recorded = |recorded| {
            Config::from_text(recorded).is_ok_and(|recorded| recorded.decides_like(&config))
        };
        self.has_diverged |= !recorded.is_none_or(is_as_recorded);
        Ok(config.into_pipeline())
    }

    fn start(&mut self, checkpoint: Checkpoint) -> Result<(), ConfigError> {
        let next = self.pipeline_for(checkpoint.config)?;
        let switches =
            if self.policy.config.is_some() { Default::default() } else { checkpoint.switches };
        match &mut self.pipeline {
            Ok(pipeline) if self.samples > 0 => pipeline.replace_stages(next),
            pipeline => *pipeline = Ok(next),
        }
        self.pipeline()?.resume(checkpoint.index, switches);
        Ok(())
    }

    fn adapt(&mut self, sample: &mut Sample) {
        if self.policy.config.is_some() {
            let recorded = sample.commands.len();
            sample.commands.retain(|command| *command == Command::Stop);
            self.has_diverged |= sample.commands.len() != recorded;
        }
        if self.has_diverged {
            sample.applied = false;
            sample.results.clear();
        }
    }

    fn say_what_was_never_seen(&self) {
        let Ok(pipeline) = &self.pipeline else { return };
        let (signals, stages) = pipeline.unseen_signals();
        // One sample has no rates, which is no news.
        if self.samples == 0 {
            warn!("the trace holds no sample");
        } else if self.samples > 1 && !stages.is_empty() {
            warn!(
                "the trace has no {}. That blinds these stages: {}",
                signals.join(", "),
                stages.join(", ")
            );
        }
    }
}
