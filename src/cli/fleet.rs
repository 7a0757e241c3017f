//! `slackwater janitor` and `withdraw`, which the Helm chart runs beside the sidecar.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use serde_json::json;

use super::Format;
use super::platform::{namespace, node_name};
use crate::http::Runtime;
use crate::model::Text;
use crate::sidecar::{self, Misuse, StateDir, janitor};
use crate::sink::kubernetes::{OfferLease, withdraw_offers};
use crate::source::kubernetes::connect;

#[derive(clap::Args)]
pub(super) struct JanitorArguments {
    /// The sidecar's state directory [default: /run/slackwater]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// This node's name in the cluster [default: $NODE_NAME]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    /// The sidecar's --fleet, if it has one
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    fleet: Option<String>,
    #[command(flatten)]
    login: Login,
}

#[derive(clap::Args)]
pub(super) struct WithdrawArguments {
    /// The namespace of the sidecars' Leases
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    fleet: String,
    /// Remove every offer and Lease, and the fleet's pause, as after an uninstall
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Login {
    /// Where the API server is, and how to log in [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub(super) fn janitor(arguments: JanitorArguments) -> anyhow::Result<()> {
    let node = node_name(arguments.node_name).map_err(Misuse)?;
    sidecar::platform::join_hosts_cgroups();
    let runtime = Runtime::start(1)?;
    let _context = runtime.handle.enter();
    let client = connect(arguments.login.kubeconfig.as_deref()).map_err(Misuse)?;
    let offer = OfferLease::new(&client, &node, arguments.fleet.as_deref());
    let state_dir = StateDir::resolve(arguments.state_dir.as_deref());
    runtime.handle.block_on(janitor::keep_clean(&state_dir, offer))
}

pub(super) fn withdraw(arguments: &WithdrawArguments, out: &mut impl Write) -> anyhow::Result<()> {
    let runtime = Runtime::start(1)?;
    let _context = runtime.handle.enter();
    let client = connect(arguments.login.kubeconfig.as_deref()).map_err(Misuse)?;
    let results =
        runtime.handle.block_on(withdraw_offers(&client, &arguments.fleet, arguments.all));
    let results = results.map_err(|failure| anyhow!("no offer is withdrawn: {failure}"))?;
    for (node, result) in &results {
        let error = result.as_ref().err().map(ToString::to_string);
        let text = match &error {
            Some(error) => format!("the offer stays on node {}: {error}", Text(node)),
            None => format!("withdrew the offer on node {}", Text(node)),
        };
        let line = json!({"event": "withdraw", "node": node, "error": error});
        arguments.format.output.write(out, text, &line)?;
    }
    match results.iter().filter(|(_, result)| result.is_err()).count() {
        0 => Ok(()),
        failures => bail!("{failures} of {} offers could not be withdrawn", results.len()),
    }
}
