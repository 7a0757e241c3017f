//! `slackwater doctor`

use std::io::Write;

use serde_json::json;

use super::Output;
use crate::linux::Host;
use crate::linux::survey::Kind;
use crate::model::Text;
use crate::sink::enforce::cgroups::capabilities;
use crate::sink::write_json_line;

pub(super) fn doctor(output: Output, out: &mut impl Write) -> anyhow::Result<()> {
    let host = Host::discover("/proc".as_ref())?;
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
