//! `slackwater check` and `slackwater preset`

use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use super::{Format, Output, Overrides};
use crate::config::{self, Config, PRESETS};
use crate::model::Text;
use crate::sink::write_json_line;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, or a preset's name
    config: PathBuf,
    /// Print the config with every default filled in
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    format: Format,
}

pub(super) fn check(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let checked = config::choose(Some(&arguments.config), &arguments.overrides.set)
        .and_then(Config::from_text);
    match (&checked, arguments.format.output) {
        (_, Output::Json) => {
            let errors = checked.as_ref().err().map_or(&[][..], |error| &error.diagnostics);
            let mut result = json!({"event": "check", "valid": checked.is_ok(), "errors": errors});
            if let Some(config) = checked.as_ref().ok().filter(|_| arguments.print) {
                result["config"] = config.effective.as_str().into();
            }
            write_json_line(out, &result)?;
        }
        (Ok(config), Output::Text) if arguments.print => {
            out.write_all(config.effective.as_bytes())?
        }
        (Ok(config), Output::Text) => writeln!(out, "{} is valid", Text(&config.text.name))?,
        (Err(_), Output::Text) => {}
    }
    Ok(checked.map(drop)?)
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
