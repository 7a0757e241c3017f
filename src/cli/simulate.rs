//! `slackwater simulate`

mod once;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use clap::{ValueEnum, value_parser};
use serde::Serialize;

use super::{Output, Overrides};
use crate::config::scenario::{Period, Scenario};
use crate::config::{self, Config};
use crate::pipeline::{Raw, Value};
use crate::sidecar::Misuse;
use crate::sim::scoreboard::{Baseline, Benchmark, FIRST_REPORTED_SEED};
use crate::sink::write_json_line;
use crate::trace::ConfigText;

const ONE_RUN: &str = "One run";
const SCOREBOARD: &str = "The scoreboard";
const MOST_SEEDS: u64 = 10_000;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, or a built-in scenario such as `decoy`. The scoreboard takes several, or none
    /// for its own
    #[arg(value_name = "SCENARIO", required_unless_present = "scoreboard")]
    scenarios: Vec<PathBuf>,
    /// A TOML file, or a preset's name [default: the preset `default`]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// Decides all chance. For the scoreboard it is the first of its seeds [default: 0, and 1000
    /// for the scoreboard]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..1 << 53))]
    seed: Option<u64>,
    /// The time between samples, in place of the scenario's
    #[arg(long, value_name = "DURATION", value_parser = period)]
    sample_period: Option<Period>,
    /// The form of the results
    #[arg(long, value_enum, default_value = "text")]
    output: Output,

    /// The node whose events are printed and recorded. The scores cover all
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "scoreboard", help_heading = ONE_RUN)]
    node: usize,
    /// Write that node's samples as a recording, labelled with the ground truth
    #[arg(long, value_name = "FILE", conflicts_with = "scoreboard", help_heading = ONE_RUN)]
    record: Option<PathBuf>,
    /// Write that node's page, as `report` does of its recording
    #[arg(long, value_name = "FILE.html", conflicts_with = "scoreboard", help_heading = ONE_RUN)]
    report: Option<PathBuf>,
    /// Close every sample with a `tick` line
    #[arg(long, conflicts_with = "scoreboard", help_heading = ONE_RUN)]
    ticks: bool,

    /// Compare the config with the baselines over many seeds, and judge it by the targets
    #[arg(long, help_heading = SCOREBOARD)]
    scoreboard: bool,
    /// How many seeds to report on [default: 50]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MOST_SEEDS), help_heading = SCOREBOARD)]
    seeds: Option<u64>,
    /// How many seeds, from 0, choose the baselines' settings. With 0 they run as shipped [default: 6]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=FIRST_REPORTED_SEED), help_heading = SCOREBOARD)]
    tuning_seeds: Option<u64>,
    /// The baselines to run, with commas between [default: all]
    #[arg(long, value_name = "NAMES", value_enum, value_delimiter = ',', help_heading = SCOREBOARD)]
    baselines: Vec<Baseline>,
}

fn period(text: &str) -> Result<Period, String> {
    Period::parse(&Raw::Text(text.into())).ok_or_else(|| format!("expected {}", Period::expected()))
}

/// A line of JSON that cannot be taken for a measurement.
#[derive(Serialize)]
struct Simulated<T> {
    event: &'static str,
    simulated: bool,
    #[serde(flatten)]
    body: T,
}

fn write_simulated(
    out: &mut impl Write,
    event: &'static str,
    body: impl Serialize,
) -> io::Result<()> {
    write_json_line(out, &Simulated { event, simulated: true, body })
}

pub(super) fn simulate(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let mut scenarios = match &arguments.scenarios[..] {
        [] => Scenario::scored()?,
        paths => paths.iter().map(|path| Scenario::choose(path)).collect::<Result<_, _>>()?,
    };
    for scenario in &mut scenarios {
        scenario.node.sample_period =
            arguments.sample_period.unwrap_or(scenario.node.sample_period);
    }
    let config = config::choose(arguments.config.as_deref(), &arguments.overrides.set)?;
    Config::from_text(config.clone())?;
    let Arguments { seeds, tuning_seeds, baselines, .. } = arguments;
    match &scenarios[..] {
        _ if arguments.scoreboard => scoreboard(arguments, scenarios, config, out),
        _ if seeds.is_some() || tuning_seeds.is_some() || !baselines.is_empty() => {
            bail!(Misuse("--seeds, --tuning-seeds and --baselines need --scoreboard".into()))
        }
        [scenario] => once::run(arguments, scenario, &config),
        _ => bail!(Misuse("give one scenario, or add --scoreboard".into())),
    }
}

fn scoreboard(
    arguments: &Arguments,
    scenarios: Vec<Scenario>,
    ours: ConfigText,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let first = arguments.seed.unwrap_or(FIRST_REPORTED_SEED);
    let tuning_seeds = 0..arguments.tuning_seeds.unwrap_or(6);
    if tuning_seeds.contains(&first) {
        let end = tuning_seeds.end;
        bail!(Misuse(format!(
            "seed {first} tunes the baselines; give a --seed of {end} or more, or --tuning-seeds 0"
        )));
    }
    let is_wanted =
        |it: &Baseline| arguments.baselines.is_empty() || arguments.baselines.contains(it);
    let baselines = Baseline::value_variants().iter().copied().filter(is_wanted).collect();
    let seeds = first..first + arguments.seeds.unwrap_or(50);
    let benchmark = Benchmark { scenarios, ours, baselines, tuning_seeds, seeds };

    let bar = super::progress::bar("", 0);
    let board = benchmark.run(&|stage, done, all| {
        bar.set_message(stage.to_owned());
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    drop(bar);
    match arguments.output {
        Output::Text => write!(out, "{}", board?)?,
        Output::Json => write_simulated(out, "scoreboard", board?)?,
    }
    Ok(())
}
