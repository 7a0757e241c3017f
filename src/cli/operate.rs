//! `slackwater status`, `pause`, `resume` and `restore`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Format, Output};
use crate::model::{Approx, Class, Command, Cpus, ExecutorId, State, Text};
use crate::sidecar::control::{self, Request};
use crate::sidecar::{self, Misuse, StateDir, describe_undo};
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

fn ask(arguments: &Arguments, request: &Request) -> anyhow::Result<Value> {
    let answer = StateDir::open(arguments.state_dir.as_deref())
        .and_then(|state_dir| control::ask(&state_dir, request));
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
    let status = ask(&arguments.sidecar, &Request::Command(command))?;
    match arguments.sidecar.format.output {
        Output::Json => write_json_line(out, &status)?,
        Output::Text => writeln!(
            out,
            "{result}; limits in force: {}",
            status["limits"].as_array().map_or(0, Vec::len)
        )?,
    }
    Ok(())
}

pub(super) fn status(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let status = ask(arguments, &Request::Status)?;
    match arguments.format.output {
        Output::Json => write_json_line(out, &status)?,
        Output::Text => Status::deserialize(status)
            .context("the sidecar's answer is not understood")?
            .write(out)?,
    }
    Ok(())
}

/// The parts of a sidecar's answer that the text shows.
#[derive(Deserialize)]
struct Status {
    index: u64,
    pid: u32,
    config: String,
    enforcing: bool,
    paused: bool,
    valves: BTreeMap<String, bool>,
    estimate: Option<Cpus>,
    node: Signals,
    executors: Vec<ExecutorStatus>,
    limits: Vec<BTreeMap<String, String>>,
    counts: BTreeMap<String, u64>,
    recent: Vec<Decision>,
}

#[derive(Deserialize)]
struct ExecutorStatus {
    executor: ExecutorId,
    class: Class,
    state: State,
    signals: Signals,
}

#[derive(Deserialize)]
struct Decision {
    text: String,
}

#[derive(Deserialize)]
struct Signals(BTreeMap<String, f64>);

impl std::fmt::Display for Signals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|(name, value)| write!(f, " {name}={}", Approx(*value)))
    }
}

impl Status {
    fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        const RECENT_SHOWN: usize = 15;
        let mode = if self.enforcing { "enforcing" } else { "observing" };
        let paused = if self.paused { ", PAUSED" } else { "" };
        writeln!(
            out,
            "Sidecar {}: {mode}{paused}, {}, sample #{}",
            self.pid,
            Text(&self.config),
            self.index
        )?;
        writeln!(out, "Node:{}", self.node)?;
        if let Some(cpus) = self.estimate {
            writeln!(out, "Slack on offer: {cpus}")?;
        }
        for (name, _) in self.valves.iter().filter(|(_, open)| !**open) {
            writeln!(out, "Valve {} is closed", Text(name))?;
        }
        let counts: Vec<_> =
            self.counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
        writeln!(out, "Counts: {}\n\nExecutors: {}", counts.join(", "), self.executors.len())?;
        for ExecutorStatus { executor, class, state, signals } in &self.executors {
            let state =
                if *class == Class::Revocable { format!(", {state}") } else { String::new() };
            writeln!(out, "  {executor}: {class}{state}\n   {signals}")?;
        }
        writeln!(out, "\nLimits in force: {}", self.limits.len())?;
        for limit in &self.limits {
            let [cgroup, file, value, original] = ["cgroup", "file", "value", "original"]
                .map(|key| Text(limit.get(key).map_or("", String::as_str)));
            match limit.get("process_group") {
                Some(group) => writeln!(out, "  process group {} is {value}", Text(group))?,
                None => writeln!(out, "  {cgroup}/{file} is {value}, and was {original}")?,
            }
        }
        writeln!(out, "\nRecent decisions:{}", if self.recent.is_empty() { " none" } else { "" })?;
        let shown = &self.recent[self.recent.len().saturating_sub(RECENT_SHOWN)..];
        shown.iter().try_for_each(|decision| writeln!(out, "  {}", Text(&decision.text)))
    }
}

pub(super) fn restore(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let path = StateDir::resolve(arguments.state_dir.as_deref());
    let has_run =
        path.try_exists().with_context(|| format!("cannot look for {}", path.display()))?;
    let (mut undone, mut lifted) = (Vec::new(), Vec::new());
    if has_run {
        let state_dir = StateDir::lock(Some(&path))?;
        undone = sidecar::restore(&state_dir)?;
        lifted = sidecar::restore::lift_holds(&state_dir)?;
    }
    let failures = undone.iter().filter(|(_, result)| result.is_err()).count()
        + lifted.iter().filter(|lifted| lifted.error.is_some()).count();
    let limits = undone.len() + lifted.len();
    for lifted in &lifted {
        match arguments.format.output {
            Output::Text => writeln!(out, "{lifted}")?,
            Output::Json => {
                let result = if lifted.error.is_some() { "failed" } else { "restored" };
                let line = json!({"event": "restore", "process_group": lifted.leader.pid, "result": result, "error": lifted.error});
                write_json_line(out, &line)?;
            }
        }
    }
    for undo in &undone {
        let (entry, result) = undo;
        match arguments.format.output {
            Output::Text => writeln!(out, "{}", describe_undo(undo))?,
            Output::Json => {
                let (result, error) = result.as_ref().map_or_else(
                    |error| (json!("failed"), Some(error.to_string())),
                    |undone| (json!(undone), None),
                );
                let line = json!({"event": "restore", "cgroup": entry.cgroup, "file": entry.file, "original": entry.original, "result": result, "error": error});
                write_json_line(out, &line)?;
            }
        }
    }
    match arguments.format.output {
        Output::Text if limits == 0 => writeln!(out, "nothing to restore in {}", path.display())?,
        Output::Text => {}
        Output::Json => write_json_line(
            out,
            &json!({"event": "summary", "limits": limits, "failures": failures}),
        )?,
    }
    if failures > 0 {
        bail!("{failures} limits could not be undone, and stay in the journal");
    }
    Ok(())
}
