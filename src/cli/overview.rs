//! A node at one moment, as `status` and `top` show it.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Approx, Class, Cpus, ExecutorId, State, Text, Time};
use crate::pipeline::{FigureState, Mode};
use crate::sink::{SlowdownStatus, clock};

/// The parts of a sidecar's answer that are shown. A trace that is played gives the same.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Overview {
    pub(super) index: u64,
    #[cfg(feature = "top")]
    pub(super) time: Time,
    /// A trace has none.
    pub(super) pid: Option<u32>,
    pub(super) config: String,
    pub(super) enforcing: bool,
    #[serde(default)]
    pub(super) measuring: bool,
    pub(super) paused: bool,
    pub(super) valves: BTreeMap<String, bool>,
    pub(super) estimate: Option<Cpus>,
    pub(super) node: Signals,
    pub(super) executors: Vec<ExecutorStatus>,
    /// An older sidecar gives none.
    #[serde(default)]
    pub(super) figures: Vec<FigureStatus>,
    pub(super) limits: Vec<BTreeMap<String, String>>,
    pub(super) counts: BTreeMap<String, u64>,
    pub(super) recent: Vec<Decision>,
}

#[derive(Clone, Deserialize)]
pub(super) struct ExecutorStatus {
    pub(super) executor: ExecutorId,
    pub(super) class: Class,
    pub(super) state: State,
    /// The state is wanted, but not in force.
    #[serde(default)]
    pub(super) failed: bool,
    /// Its limit is a probe's.
    #[serde(default)]
    pub(super) probed: bool,
    pub(super) slowdown: Option<SlowdownStatus>,
    pub(super) signals: Signals,
}

#[derive(Clone, Deserialize)]
pub(super) struct FigureStatus {
    pub(super) name: Arc<str>,
    pub(super) state: FigureState,
    pub(super) last_value: Option<Time>,
    pub(super) cause: Option<String>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Decision {
    /// The event's name in JSON output.
    #[cfg(feature = "top")]
    pub(super) event: String,
    pub(super) text: String,
}

#[derive(Clone, Default, Deserialize)]
pub(super) struct Signals(pub(super) BTreeMap<String, f64>);

impl fmt::Display for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| write!(f, " {name}={}", Approx(*value)))
    }
}

impl Overview {
    pub(super) fn parse(answer: Value) -> anyhow::Result<Self> {
        Self::deserialize(answer).context("the sidecar's answer is not understood")
    }

    pub(super) fn mode(&self) -> Mode {
        match (self.enforcing, self.measuring) {
            (true, _) => Mode::Enforcing,
            (_, true) => Mode::Measuring,
            _ => Mode::Observing,
        }
    }

    /// What has been written to the host, a line each.
    pub(super) fn limits(&self) -> impl Iterator<Item = String> {
        self.limits.iter().map(|limit| {
            let [cgroup, file, value, original] = ["cgroup", "file", "value", "original"]
                .map(|key| Text(limit.get(key).map_or("", String::as_str)));
            match limit.get("process_group") {
                Some(group) => format!("process group {} is {value}", Text(group)),
                None => format!("{cgroup}/{file} is {value}, and was {original}"),
            }
        })
    }

    /// The figures that have no value, a line each.
    pub(super) fn silent_figures(&self) -> impl Iterator<Item = String> {
        self.figures.iter().filter_map(|FigureStatus { name, state, last_value, cause }| {
            let silence = match (state, last_value) {
                (FigureState::Working, _) => return None,
                (FigureState::Waiting, _) => "has no value yet".into(),
                (FigureState::Broken, None) => "is BROKEN: it has never had a value".into(),
                (FigureState::Broken, Some(last)) => {
                    format!("is BROKEN: it has had no value since {}", clock(*last))
                }
            };
            let cause = cause.as_ref().map(|cause| format!(" ({})", Text(cause)));
            Some(format!("Figure {} {silence}{}", Text(name), cause.unwrap_or_default()))
        })
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        const RECENT_SHOWN: usize = 15;
        let source = self.pid.map_or("Trace".into(), |pid| format!("Sidecar {pid}"));
        let mode = self.mode();
        let paused = if self.paused { ", PAUSED" } else { "" };
        writeln!(out, "{source}: {mode}{paused}, {}, sample #{}", Text(&self.config), self.index)?;
        writeln!(out, "Node:{}", self.node)?;
        if let Some(cpus) = self.estimate {
            writeln!(out, "Slack on offer: {cpus}")?;
        }
        for (name, _) in self.valves.iter().filter(|(_, open)| !**open) {
            writeln!(out, "Valve {} is closed", Text(name))?;
        }
        self.silent_figures().try_for_each(|line| writeln!(out, "{line}"))?;
        let counts: Vec<_> =
            self.counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
        writeln!(out, "Counts: {}\n\nExecutors: {}", counts.join(", "), self.executors.len())?;
        for ExecutorStatus { executor, class, state, failed, probed, slowdown, signals } in
            &self.executors
        {
            let state =
                if *class == Class::Revocable { format!(", {state}") } else { String::new() };
            let failed = if *failed { ", which has FAILED and is not in force" } else { "" };
            let probed = if *probed { " for a moment, to measure" } else { "" };
            let slowdown = slowdown.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
            writeln!(out, "  {executor}: {class}{state}{probed}{failed}{slowdown}\n   {signals}")?;
        }
        if self.pid.is_some() {
            writeln!(out, "\nLimits in force: {}", self.limits.len())?;
            self.limits().try_for_each(|limit| writeln!(out, "  {limit}"))?;
        }
        writeln!(out, "\nRecent decisions:{}", if self.recent.is_empty() { " none" } else { "" })?;
        let shown = &self.recent[self.recent.len().saturating_sub(RECENT_SHOWN)..];
        shown.iter().try_for_each(|decision| writeln!(out, "  {}", Text(&decision.text)))
    }
}
