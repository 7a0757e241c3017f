//! `slackwater check` and `slackwater preset`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use serde_json::json;

use super::progress::TraceBar;
use super::{Format, Output, Overrides};
use crate::config::{self, Config, ConfigError, PRESETS, directory_of};
use crate::model::Text;
use crate::sink::write_json_line;
use crate::tune::expectations::{self, TestResult};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, or a preset's name
    config: PathBuf,
    /// Print the config with every default filled in, and run no test
    #[arg(long)]
    print: bool,
    /// Run no test, as on a host that lacks their traces
    #[arg(long)]
    no_tests: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    format: Format,
}

pub(super) fn check(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let checked = config::choose(Some(&arguments.config), &arguments.overrides.set)
        .and_then(Config::from_text);
    let (tests, error) = match &checked {
        Ok(config) if !arguments.print && !arguments.no_tests => {
            let (mut bar, directory) = (TraceBar::new("testing"), directory_of(&arguments.config));
            expectations::run(config, directory, |source| bar.follow(source))
        }
        Ok(_) => (Vec::new(), None),
        Err(error) => (Vec::new(), Some(error.clone())),
    };
    let failed = tests.iter().filter(|test| test.failures.is_some()).count();
    let mut print = || {
        write_tests(&tests, arguments.format.output, out)?;
        match (arguments.format.output, &checked) {
            (Output::Json, _) => {
                let mut summary = json!({
                    "event": "check", "valid": error.is_none(), "errors": diagnostics(error.as_ref()),
                    "passed": tests.len() - failed, "failed": failed,
                });
                if let Some(config) = checked.as_ref().ok().filter(|_| arguments.print) {
                    summary["config"] = config.effective.as_str().into();
                }
                write_json_line(out, &summary)
            }
            (_, Ok(config)) if arguments.print => out.write_all(config.effective.as_bytes()),
            (_, Ok(config)) if error.is_none() && failed == 0 => {
                let name = Text(&config.text.name);
                match tests.len() {
                    0 => writeln!(out, "{name} is valid"),
                    1 => writeln!(out, "{name} is valid, and passes its test"),
                    count => writeln!(out, "{name} is valid, and passes its {count} tests"),
                }
            }
            _ => Ok(()),
        }
    };
    let printed = print();
    // A closed pipe must not turn a failure into success.
    match error {
        Some(error) => Err(error.into()),
        None if failed > 0 => Err(anyhow!("{failed} of {} tests failed", tests.len())),
        None => Ok(printed?),
    }
}

fn diagnostics(error: Option<&ConfigError>) -> serde_json::Value {
    json!(error.map_or(&[][..], |error| &error.diagnostics))
}

fn write_tests(tests: &[TestResult], form: Output, out: &mut impl Write) -> io::Result<()> {
    tests.iter().try_for_each(|TestResult { name, failures }| {
        let text = match failures {
            None => format!("passed  {}", Text(name)),
            Some(failures) => format!("FAILED  {}\n\n{failures}\n", Text(name)),
        };
        let (passed, failures) = (failures.is_none(), diagnostics(failures.as_ref()));
        let line = json!({"event": "test", "name": name, "passed": passed, "failures": failures});
        form.write(out, text, &line)
    })
}

#[derive(clap::Args)]
pub(super) struct PresetArguments {
    /// The preset to print
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn preset(arguments: &PresetArguments, out: &mut impl Write) -> anyhow::Result<()> {
    let names = match &arguments.name {
        Some(name) => vec![name.as_str()],
        None => PRESETS.iter().map(|preset| preset.0).collect(),
    };
    for name in names {
        let toml = config::preset(name)?.toml;
        match arguments.format.output {
            Output::Json => {
                write_json_line(out, &json!({"event": "preset", "name": name, "config": toml}))?
            }
            Output::Text if arguments.name.is_some() => out.write_all(toml.as_bytes())?,
            Output::Text => writeln!(out, "{name}")?,
        }
    }
    Ok(())
}
