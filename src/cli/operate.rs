//! `slackwater status`, `pause`, `resume` and `restore`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::overview::Overview;
use super::{Format, Output};
use crate::model::{Command, Text};
use crate::sidecar::control::{self, Request};
use crate::sidecar::{self, Misuse, StateDir};
use crate::sink::enforce::cgroups::{describe_undo, unreadable_properties};
use crate::sink::write_json_line;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The sidecar's state directory [default: /run/slackwater]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct SwitchArguments {
    /// Only close or open this `valve` filter
    #[arg(long, value_name = "NAME")]
    valve: Option<String>,
    #[command(flatten)]
    sidecar: Arguments,
}

pub(super) fn ask(state_dir: Option<&Path>, request: &Request) -> anyhow::Result<Value> {
    let answer = StateDir::open(state_dir).and_then(|state_dir| control::ask(&state_dir, request));
    let answer = answer
        .context("no sidecar answers; is one running with this state directory, as this user?")?;
    match answer["error"].as_str() {
        Some(refusal) => bail!(Misuse(Text(refusal).to_string())),
        None => Ok(answer),
    }
}

pub(super) fn switch(
    arguments: SwitchArguments,
    open: bool,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let (command, result) = match arguments.valve {
        Some(name) => {
            let result =
                format!("valve {} is {}", Text(&name), if open { "open" } else { "closed" });
            (Command::Valve { name, open }, result)
        }
        None if open => (Command::Resume, "running".into()),
        None => (Command::Pause, "paused".into()),
    };
    let status = ask(arguments.sidecar.state_dir.as_deref(), &Request::Command(command))?;
    let limits = status["limits"].as_array().map_or(0, Vec::len);
    let text = format!("{result}; limits in force: {limits}");
    Ok(arguments.sidecar.format.output.write(out, text, &status)?)
}

pub(super) fn status(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let status = ask(arguments.state_dir.as_deref(), &Request::Status)?;
    match arguments.format.output {
        Output::Json => write_json_line(out, &status)?,
        Output::Text => Overview::parse(status)?.write(out)?,
    }
    Ok(())
}

pub(super) fn restore(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let path = StateDir::resolve(arguments.state_dir.as_deref());
    let has_run =
        path.try_exists().with_context(|| format!("cannot look for {}", path.display()))?;
    let (mut undone, mut lifted, mut unreadable) = (Vec::new(), Vec::new(), 0);
    if has_run {
        let state_dir = StateDir::lock(Some(&path))?;
        undone = sidecar::restore(&state_dir)?;
        lifted = sidecar::restore::lift_holds(&state_dir)?;
        unreadable = unreadable_properties();
    }
    let failures = undone.iter().filter(|(_, result)| result.is_err()).count()
        + lifted.iter().filter(|lifted| lifted.error.is_some()).count()
        + unreadable;
    let limits = undone.len() + lifted.len() + unreadable;
    let form = arguments.format.output;
    for lifted in &lifted {
        let result = if lifted.error.is_some() { "failed" } else { "restored" };
        let line = json!({"event": "restore", "process_group": lifted.leader.pid, "result": result, "error": lifted.error});
        form.write(out, lifted, &line)?;
    }
    for undo @ (entry, result) in &undone {
        let error = result.as_ref().err().map(ToString::to_string);
        let result = result.as_ref().map_or(json!("failed"), |undone| json!(undone));
        let line = json!({"event": "restore", "cgroup": entry.cgroup.to_string_lossy(), "file": entry.file, "original": entry.original, "result": result, "error": error});
        form.write(out, describe_undo(undo), &line)?;
    }
    if form == Output::Json || limits == 0 {
        let summary = json!({"event": "summary", "limits": limits, "failures": failures});
        form.write(out, format_args!("nothing to restore in {}", path.display()), &summary)?;
    }
    if failures > 0 {
        bail!("{failures} limits could not be undone; their records stay for the next `restore`");
    }
    Ok(())
}
