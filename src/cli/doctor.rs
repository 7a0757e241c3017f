//! `slackwater doctor`

use std::io::Write;

use anyhow::{anyhow, ensure};
use serde_json::json;

use super::interrupt::Interrupts;
use super::{Format, Output};
use crate::linux::survey::Kind;
use crate::linux::{Host, perf};
use crate::model::Text;
use crate::sink::enforce::cgroups::capabilities;
use crate::sink::write_json_line;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Prove the counters instead, on a loop of known length in a cgroup of its own. Needs root
    #[arg(long)]
    self_test: bool,
    #[command(flatten)]
    format: Format,
}

fn self_test(host: &Host, output: Output, out: &mut impl Write) -> anyhow::Result<()> {
    // It is short, and has a cgroup to remove.
    let _held_off = Interrupts::listen()?;
    let checks = perf::self_test(host).map_err(|error| anyhow!("{error}"))?;
    for check in &checks {
        if output == Output::Json {
            let mut line = json!(check);
            line["event"] = "self_test".into();
            write_json_line(out, &line)?;
        } else {
            let verdict = if check.passed { "passed" } else { "FAILED" };
            writeln!(out, "{:<9} {verdict}  {}", check.name, Text(&check.detail))?;
        }
    }
    out.flush()?;
    let is_proven = checks.iter().all(|check| check.passed || check.name != "counters");
    ensure!(is_proven, "the hardware counters do not work here, so do not rely on `ipc`");
    Ok(())
}

pub(super) fn doctor(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let (host, output) = (Host::discover("/proc".as_ref())?, arguments.format.output);
    if arguments.self_test {
        return self_test(&host, output, out);
    }
    let capabilities = capabilities(&host);
    if output == Output::Json {
        for capability in capabilities {
            let mut line = json!(capability);
            line["event"] = "capability".into();
            write_json_line(out, &line)?;
        }
        return Ok(());
    }
    let layout =
        match (host.v2().is_some(), host.hierarchies.iter().any(|hierarchy| !hierarchy.is_v2())) {
            (true, true) => "hybrid (v1 and v2)",
            (true, false) => "v2",
            (false, true) => "v1",
            (false, false) => "not mounted",
        };
    writeln!(out, "Cgroups: {layout}")?;
    for (kind, heading) in [(Kind::Signal, "Signals"), (Kind::Action, "Actions")] {
        writeln!(out, "\n{heading}")?;
        for capability in capabilities.iter().filter(|capability| capability.kind == kind) {
            let verdict = if capability.available { "available" } else { "NOT available" };
            writeln!(out, "  {:<17} {verdict:<14} {}", capability.name, Text(&capability.detail))?;
            if let Some(remedy) = capability.remedy {
                writeln!(out, "  {:<32} remedy: {remedy}", "")?;
            }
        }
    }
    Ok(())
}
