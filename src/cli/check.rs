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
    let report = Report { config: checked.as_ref().ok(), tests: &tests, error: error.as_ref() };
    let printed = match arguments.format.output {
        Output::Text => report.write_text(arguments.print, out),
        Output::Json => report.write_json(arguments.print, out),
    };
    // A closed pipe must not turn a failure into success.
    match (report.failed(), error) {
        (_, Some(error)) => Err(error.into()),
        (0, None) => Ok(printed?),
        (failed, None) => Err(anyhow!("{failed} of {} tests failed", tests.len())),
    }
}

struct Report<'a> {
    config: Option<&'a Config>,
    tests: &'a [TestResult],
    error: Option<&'a ConfigError>,
}

impl Report<'_> {
    fn failed(&self) -> usize {
        self.tests.iter().filter(|test| test.failures.is_some()).count()
    }

    fn write_text(&self, prints_config: bool, out: &mut impl Write) -> io::Result<()> {
        for TestResult { name, failures } in self.tests {
            match failures {
                None => writeln!(out, "passed  {}", Text(name))?,
                Some(failures) => writeln!(out, "FAILED  {}\n\n{failures}\n", Text(name))?,
            }
        }
        let Some(config) = self.config.filter(|_| self.error.is_none() && self.failed() == 0)
        else {
            return Ok(());
        };
        let name = Text(&config.text.name);
        match self.tests.len() {
            _ if prints_config => out.write_all(config.effective.as_bytes()),
            0 => writeln!(out, "{name} is valid"),
            1 => writeln!(out, "{name} is valid, and passes its test"),
            count => writeln!(out, "{name} is valid, and passes its {count} tests"),
        }
    }

    fn write_json(&self, prints_config: bool, out: &mut impl Write) -> io::Result<()> {
        let list = |error: Option<&ConfigError>| json!(error.map_or(&[][..], |it| &it.diagnostics));
        for TestResult { name, failures } in self.tests {
            let (passed, failures) = (failures.is_none(), list(failures.as_ref()));
            let line =
                json!({"event": "test", "name": name, "passed": passed, "failures": failures});
            write_json_line(out, &line)?;
        }
        let mut result = json!({
            "event": "check", "valid": self.error.is_none(), "errors": list(self.error),
            "passed": self.tests.len() - self.failed(), "failed": self.failed(),
        });
        if let Some(config) = self.config.filter(|_| prints_config) {
            result["config"] = config.effective.as_str().into();
        }
        write_json_line(out, &result)
    }
}

#[derive(clap::Args)]
pub(super) struct PresetArguments {
    /// The preset to print
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn preset(arguments: &PresetArguments, out: &mut impl Write) -> anyhow::Result<()> {
    let names = arguments
        .name
        .as_deref()
        .map_or_else(|| PRESETS.iter().map(|preset| preset.0).collect(), |name| vec![name]);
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
