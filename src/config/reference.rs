//! Writes `docs/reference.md` from the declarations that the loader itself reads.

use std::fmt::Write;

use super::catalog::STAGE_TYPES;
use super::excerpt::ReadKeys;
use super::loader::expectations::{Expectation, TestKeys};
use super::section::to_toml;
use super::space::keys::{AlarmRules, HarmKeys, Objective, ParameterKeys, SearchKeys, TraceKeys};
use crate::pipeline::estimator::Slack;
use crate::pipeline::{BUILT_IN, Guard, KeyDoc, Scope, Settings, Trigger};
use crate::sink::enforce::EnforceSettings;
use crate::sink::influx::InfluxSettings;
use crate::source::cgroups::{AllocationRule, SourceSettings};
use crate::source::figure::FigureSettings;
use crate::source::workloads::PodSettings;
use crate::trace::RecorderSettings;

const INTRODUCTION: &str = "\
# Config reference

Every signal, section, stage and key. [Configuration](configuration.md) says how they fit together.
This page is made from the code by `UPDATE_DOCS=1 cargo test --lib reference`, and a test fails when it is stale.

## Signals

| Name | Of | Unit | Meaning |
|---|---|---|---|
";

fn entry(page: &mut String, heading: &str, (doc, keys): (&str, Vec<KeyDoc>)) -> std::fmt::Result {
    writeln!(page, "\n{heading}\n")?;
    doc.lines().try_for_each(|line| writeln!(page, "{}", line.trim()))?;
    if !keys.is_empty() {
        writeln!(page, "\n| Key | Default | Value | Meaning |\n|---|---|---|---|")?;
    }
    for key in keys {
        let absent = if key.required { "required" } else { "none" };
        let default =
            key.default.map_or(absent.into(), |default| format!("`{}`", to_toml(&default)));
        writeln!(page, "| `{}` | {default} | {} | {} |", key.name, key.expected, key.doc.trim())?;
    }
    Ok(())
}

fn docs<T: Settings>() -> (&'static str, Vec<KeyDoc>) {
    (T::DOC, T::keys())
}

fn page() -> Result<String, std::fmt::Error> {
    let mut page = INTRODUCTION.to_owned();
    for signal in BUILT_IN {
        let scope = if signal.scope == Scope::Node { "the node" } else { "each executor" };
        let (name, unit, doc) = (signal.name, signal.unit.phrase(), signal.doc);
        writeln!(page, "| `{name}` | {scope} | {unit} | {doc} |")?;
    }
    entry(&mut page, "## `[source]`", docs::<SourceSettings>())?;
    entry(&mut page, "## `[[allocation]]`", docs::<AllocationRule>())?;
    entry(&mut page, "## `[[figure]]`", docs::<FigureSettings>())?;
    entry(&mut page, "## `[pods]`", docs::<PodSettings>())?;
    for section in ["filter", "detector", "strategy"] {
        let heading = format!("## `[[{section}]]`");
        let common = ("Each has a `name`, and one of the following as its `type`.", Vec::new());
        entry(&mut page, &heading, common)?;
        if section == "strategy" {
            entry(&mut page, "### Every strategy", docs::<Trigger>())?;
        }
        for stage in STAGE_TYPES.iter().filter(|stage| stage.section == section) {
            entry(&mut page, &format!("### `{}`", stage.name), (stage.docs)())?;
        }
    }
    let estimator =
        "## `[estimator]`\n\nWithout this section nothing is estimated. Its `type` is `slack`.";
    let sink = "## `[[sink]]`\n\nEach has a `name`, and `influx` as its `type`.";
    let space =
        "The file that [`slackwater tune`](tuning.md) takes. Its tables are no part of a config.";
    for (heading, docs) in [
        (estimator, docs::<Slack>()),
        ("## `[guard]`", docs::<Guard>()),
        ("## `[enforce]`", docs::<EnforceSettings>()),
        ("## `[record]`", docs::<RecorderSettings>()),
        (sink, docs::<InfluxSettings>()),
        ("## `[[test]]`", docs::<TestKeys>()),
        ("### Reading a trace", docs::<ReadKeys>()),
        ("### `expect` and `forbid`", docs::<Expectation>()),
        ("## A search space", (space, Vec::new())),
        ("### `[[parameter]]`", docs::<ParameterKeys>()),
        ("### `[search]`", docs::<SearchKeys>()),
        ("### `[[trace]]`", docs::<TraceKeys>()),
        ("### `harm`", docs::<HarmKeys>()),
        ("### `[objective]`", docs::<Objective>()),
        ("### `[alarms]`", docs::<AlarmRules>()),
    ] {
        entry(&mut page, heading, docs)?;
    }
    Ok(page)
}

#[test]
fn the_reference_matches_the_code() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
    let page = page().unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page;
    assert!(is_current, "docs/reference.md is stale; run UPDATE_DOCS=1 cargo test --lib reference");
}
