//! `slackwater tune`

mod text;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::value_parser;
use serde::Serialize;
use tracing::warn;

use super::progress::{self, TraceBar};
use super::{Format, Output, Overrides};
use crate::config::space::Space;
use crate::config::{self, Config, directory_of};
use crate::linux::FileError;
use crate::model::Text;
use crate::pipeline::PositiveCount;
use crate::sidecar::Misuse;
use crate::sink::write_json_line;
use crate::tune::{self, Findings, MOST_SEED, expectations};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file that names the keys to search, and the traces or scenarios to score on
    space: PathBuf,
    /// The config to start from: a TOML file, or a preset's name [default: the preset `default`]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// Write that config with the winning values, to a file that does not exist yet
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Decides all chance: the configs that are tried, and the scenarios' seeds
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u64).range(..=MOST_SEED))]
    seed: u64,
    /// How many configs to try, in place of the search space's number
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    trials: Option<u32>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "tuning")]
struct Results<'a> {
    #[serde(flatten)]
    findings: &'a Findings,
    #[serde(skip)]
    space: &'a Space,
    /// The config's own tests that the winner fails.
    failed_tests: Vec<String>,
    /// The file that was written.
    out: Option<String>,
}

pub(super) fn tune(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let start = config::choose(arguments.config.as_deref(), &arguments.overrides.set)?;
    let start = Config::from_text(start)?;
    let mut space = Space::load(&arguments.space, &start)?;
    space.search.trials = arguments.trials.map_or(space.search.trials, PositiveCount);
    let destination = arguments.out.as_deref();
    destination.map(refuse_unless_free).transpose()?;

    const STEPS: f64 = 10_000.0;
    let bar = progress::bar("", STEPS as u64);
    let findings = tune::tune(&space, &start, arguments.seed, &|stage, done| {
        if bar.message() != stage {
            bar.set_message(stage);
        }
        bar.set_position((done * STEPS) as u64);
    });
    drop(bar);
    let findings = findings?;

    let winner = Config::from_text(findings.winner.clone())?;
    let home = arguments.config.as_deref().map_or(Path::new(""), directory_of);
    // The file comes first, so that a closed pipe does not cost it. Nor does a full disk cost the results.
    let written = destination.map(|path| write_config(&winner, home, path)).transpose();
    let results = Results {
        findings: &findings,
        space: &space,
        failed_tests: failed_tests(&winner, home),
        out: destination.filter(|_| written.is_ok()).map(|path| path.display().to_string()),
    };
    let printed = match arguments.format.output {
        Output::Text => write!(out, "{results}"),
        Output::Json => write_json_line(out, &results),
    };
    written.and(printed.map_err(Into::into))
}

/// Finds out before the search, and not after it.
fn refuse_unless_free(path: &Path) -> Result<(), Misuse> {
    File::create_new(path).and_then(|_| fs::remove_file(path)).map_err(|cause| {
        let cause = match cause.kind() {
            io::ErrorKind::AlreadyExists => {
                io::Error::other("it exists, and tune replaces no file; give another --out")
            }
            _ => cause,
        };
        Misuse(FileError::new("write", path, cause).to_string())
    })
}

/// `home` is the directory of the starting config.
fn write_config(config: &Config, home: &Path, path: &Path) -> anyhow::Result<()> {
    let name = path.to_string_lossy();
    let toml = config.to_file().with_context(|| format!("cannot write {}", Text(&name)))?;
    let refuse = |cause| FileError::new("write", path, cause);
    let mut file = File::create_new(path).map_err(refuse)?;
    if let Err(cause) = file.write_all(toml.as_bytes()).and_then(|()| file.sync_all()) {
        // Half a config could pass for a whole one.
        let _ = fs::remove_file(path);
        return Err(refuse(cause).into());
    }
    let real = |directory: &Path| directory.join(".").canonicalize().ok();
    if config.tests.iter().any(|test| test.trace.is_relative())
        && real(home) != real(directory_of(path))
    {
        warn!("{} is in another directory, so its tests' paths need mending", Text(&name));
    }
    Ok(())
}

fn failed_tests(config: &Config, directory: &Path) -> Vec<String> {
    let mut bar = TraceBar::new("testing");
    let (results, error) = expectations::run(config, directory, |source| bar.follow(source));
    if error.is_some() {
        warn!("some of the config's tests cannot run; `slackwater check` says why");
    }
    results.into_iter().filter(|test| test.failures.is_some()).map(|test| test.name).collect()
}
