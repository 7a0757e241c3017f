//! `slackwater run`

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;

use super::Policy;
use crate::model::Glob;
use crate::pipeline::Mode;
use crate::sidecar::{self, Options};
use crate::sink::BackgroundWriter;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Cgroups to protect, as paths below the hierarchy's root, such as 'prod/*'; or by
    /// systemd's names, as in slice:system, unit:nginx.service or docker:ID
    #[arg(long, value_name = "GLOB")]
    production: Vec<Glob>,
    /// Cgroups that may be demoted, throttled, frozen or killed, such as 'batch/*' or slice:batch
    #[arg(long, value_name = "GLOB")]
    revocable: Vec<Glob>,
    /// Carry the corrections out. Without this they are only reported
    #[arg(long)]
    enforce: bool,
    /// Measure what production loses to revocable work, by pausing that briefly, and do nothing else
    #[arg(long, conflicts_with = "enforce")]
    measure: bool,
    /// Write a recording that `replay` turns into the same corrections
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Where the undo journal and the control socket are [default: /run/slackwater]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Serve /metrics, /healthz, /readyz and /status, read-only, at an address such as 127.0.0.1:9747
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Stop after this long, such as 30s
    #[arg(long)]
    duration: Option<humantime::Duration>,
    /// Further flags in one argument, split at spaces outside quotes. The systemd unit passes its own so
    #[arg(long = "flags", value_name = "TEXT", value_parser = |_: &str| Err::<String, _>("it cannot hold itself"))]
    _flags: Option<String>,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    platform: super::platform::PlatformArguments,
}

pub(super) fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { production, revocable, record, state_dir, listen, policy, .. } = arguments;
    let mode = match (arguments.enforce, arguments.measure) {
        (true, _) => Mode::Enforcing,
        (_, true) => Mode::Measuring,
        _ => Mode::Observing,
    };
    let options = Options {
        config: policy.config,
        overrides: policy.overrides.set,
        production,
        revocable,
        platform: arguments.platform.choose()?,
        listen,
        mode,
        record,
        state_dir,
        duration: arguments.duration.map(Into::into),
    };
    sidecar::run(options, &|mode| {
        let out = BackgroundWriter::spawn("output", io::stdout())
            .context("cannot start the output's thread")?;
        Ok(policy.output.sink(out, false, mode == Mode::Observing))
    })
}
