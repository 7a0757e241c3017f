//! The command line.

mod assess;
mod check;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(feature = "cluster")]
mod demo;
mod diff;
mod doctor;
mod flags;
#[cfg(feature = "kubernetes")]
mod fleet;
#[cfg(feature = "cluster")]
mod frameworks;
mod import;
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
mod interrupt;
mod log;
mod manual;
mod operate;
mod overview;
mod platform;
mod progress;
mod replay;
mod report;
mod run;
#[cfg(feature = "cluster")]
mod shared_output;
#[cfg(feature = "cluster")]
mod simulate;
#[cfg(feature = "top")]
mod top;
mod tune;
mod warnings;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::Serialize;

use crate::config::ConfigError;
use crate::model::Text;
use crate::sidecar::{Misuse, watcher};
use crate::sink::{JsonSink, QosSink, Sink, TextSink, write_json_line};
use crate::source::TraceError;

/// Fills a node's idle capacity with revocable work, without hurting production.
///
/// Results go to standard output and logs to standard error. The exit status is 0 when done, 1 for a
/// failure while running, and 2 for bad usage, config or input.
#[derive(Parser)]
#[command(name = "slackwater", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the whole stack end to end, with real processes and no privileges
    #[cfg(feature = "cluster")]
    Demo(Format),
    /// Watch this node's cgroups, and with --enforce protect production
    Run(run::Arguments),
    /// Run the same pipeline over a trace or a recording
    Replay(replay::Arguments),
    /// Fetch history from Prometheus, as one recording for each node
    Import(import::Arguments),
    /// Say what batch work would gain on one node or a fleet, or what it did gain
    Assess(assess::Arguments),
    /// Run a scenario on a simulated cluster, or score policies over many
    #[cfg(feature = "cluster")]
    Simulate(simulate::Arguments),
    /// Write one HTML page of what happened in a trace or a recording
    Report(report::Arguments),
    /// Replay a trace under two configs, and show where their decisions part
    Diff(diff::Arguments),
    /// Search for better values of a config's keys
    Tune(tune::Arguments),
    /// Report every error in a config, and run its tests
    Check(check::Arguments),
    /// Print a built-in config, or list them all
    Preset(check::PresetArguments),
    /// Say which signals and actions this host has
    Doctor(doctor::Arguments),
    /// Show a running sidecar's executors, signals, limits and recent decisions
    Status(operate::Arguments),
    /// Watch a running sidecar or a recording in the terminal
    #[cfg(feature = "top")]
    Top(top::Arguments),
    /// Have a running sidecar lift its limits and correct nothing
    Pause(operate::SwitchArguments),
    /// End a pause
    Resume(operate::SwitchArguments),
    /// Undo every limit that an earlier run left behind
    Restore(operate::Arguments),
    /// Stay beside a sidecar on Kubernetes, and undo its limits and its offer if it is killed
    #[cfg(feature = "kubernetes")]
    Janitor(fleet::JanitorArguments),
    /// Take the offers off the Kubernetes nodes whose Leases have run out
    #[cfg(feature = "kubernetes")]
    Withdraw(fleet::WithdrawArguments),
    /// Run a Mesos-compatible master and its agents in one process
    #[cfg(feature = "cluster")]
    Cluster(cluster::ClusterArguments),
    /// Run a Mesos-compatible master
    #[cfg(feature = "cluster")]
    Master(cluster::MasterArguments),
    /// Run an agent, which launches tasks and hosts the pipeline
    #[cfg(feature = "cluster")]
    Agent(cluster::AgentArguments),
    /// Run services and batch jobs on a cluster
    #[cfg(feature = "cluster")]
    Submit(frameworks::SubmitArguments),
    /// Run a list of shell commands on nodes that grow and shrink with it
    #[cfg(feature = "cluster")]
    Queue(frameworks::QueueArguments),
    /// Print a shell's completions
    Completions(manual::CompletionArguments),
    /// Write the man pages
    Man(manual::ManArguments),
    /// The executor that `queue` has agents start
    #[command(hide = true)]
    #[cfg(feature = "cluster")]
    NodeManager,
    /// The watcher that an enforcing sidecar starts. It is not part of the interface
    #[command(hide = true, name = watcher::SUBCOMMAND)]
    Watcher { state_dir: PathBuf },
    /// The load of `demo`. It is not part of the interface
    #[command(hide = true)]
    #[cfg(feature = "cluster")]
    Burn(demo::BurnArguments),
}

#[derive(Args)]
struct Format {
    /// The form of the results
    #[arg(long, value_enum, default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Text,
    Json,
}

impl Output {
    /// Writes one result as a line of text or of JSON.
    fn write(
        self,
        out: &mut impl Write,
        text: impl Display,
        json: &impl Serialize,
    ) -> io::Result<()> {
        match self {
            Output::Text => writeln!(out, "{text}"),
            Output::Json => write_json_line(out, json),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum EventOutput {
    /// A timeline
    Text,
    /// One object for each event
    Json,
    /// Kills only, as Mesos QoSCorrection messages
    Qos,
}

/// The arguments of the commands that run a pipeline.
#[derive(Args)]
struct Policy {
    /// A TOML file, or a preset's name [default: the preset `default`]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// The form of the results
    #[arg(long, value_enum, default_value = "text")]
    output: EventOutput,
}

#[derive(Args)]
struct Overrides {
    /// Override one value of the config
    #[arg(long, value_name = "STAGE.KEY=VALUE")]
    set: Vec<String>,
}

impl EventOutput {
    fn sink(self, out: impl Write + 'static, with_ticks: bool, is_dry_run: bool) -> Box<dyn Sink> {
        match self {
            EventOutput::Text => {
                Box::new(TextSink::new(out).with_ticks(with_ticks).dry_run(is_dry_run))
            }
            EventOutput::Json => Box::new(JsonSink::new(out).with_ticks(with_ticks)),
            EventOutput::Qos => Box::new(QosSink::new(out)),
        }
    }
}

/// The cargo feature that holds `command`, if this build lacks it.
fn missing_feature(command: &str) -> Option<&'static str> {
    match command {
        "demo" | "simulate" | "cluster" | "master" | "agent" | "submit" | "queue"
        | "node-manager"
            if !cfg!(feature = "cluster") =>
        {
            Some("cluster")
        }
        "janitor" | "withdraw" if !cfg!(feature = "kubernetes") => Some("kubernetes"),
        "top" if !cfg!(feature = "top") => Some("top"),
        _ => None,
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let name = std::env::args_os().nth(1).unwrap_or_default();
    if let Some(feature) = name.to_str().and_then(missing_feature) {
        let remedy = format!("build it with the cargo feature `{feature}`");
        let _ = writeln!(io::stderr(), "error: this build lacks `{}`; {remedy}", name.display());
        return ExitCode::from(2);
    }
    let command = Cli::parse_from(flags::expand(std::env::args_os())).command;
    watcher::allow();
    let log = log::start(match command {
        Command::Run(_) | Command::Watcher { .. } => log::Style::Live,
        #[cfg(feature = "kubernetes")]
        Command::Janitor(_) => log::Style::Live,
        #[cfg(feature = "cluster")]
        Command::Cluster(_) | Command::Master(_) | Command::Agent(_) => log::Style::Live,
        #[cfg(feature = "cluster")]
        Command::Demo(_) => log::Style::WarningsOnly,
        _ => log::Style::Plain,
    });
    let mut out = BufWriter::new(io::stdout());
    let result = match command {
        Command::Run(arguments) => run::run(arguments),
        Command::Replay(arguments) => replay::replay(arguments),
        #[cfg(feature = "cluster")]
        Command::Simulate(arguments) => simulate::simulate(&arguments, &mut out),
        Command::Report(arguments) => report::report(&arguments, &mut out),
        Command::Import(arguments) => import::import(&arguments, &mut out),
        Command::Assess(arguments) => assess::assess(&arguments, &mut out),
        Command::Diff(arguments) => diff::diff(&arguments, &mut out),
        Command::Tune(arguments) => tune::tune(&arguments, &mut out),
        #[cfg(feature = "top")]
        Command::Top(arguments) => top::top(arguments, &mut out),
        Command::Completions(arguments) => manual::completions(&arguments, &mut out),
        Command::Man(arguments) => manual::man(&arguments, &mut out),
        Command::Check(arguments) => check::check(&arguments, &mut out),
        Command::Preset(arguments) => check::preset(&arguments, &mut out),
        Command::Doctor(arguments) => doctor::doctor(&arguments, &mut out),
        Command::Status(arguments) => operate::status(&arguments, &mut out),
        Command::Pause(arguments) => operate::switch(arguments, false, &mut out),
        Command::Resume(arguments) => operate::switch(arguments, true, &mut out),
        Command::Restore(arguments) => operate::restore(&arguments, &mut out),
        #[cfg(feature = "kubernetes")]
        Command::Janitor(arguments) => fleet::janitor(arguments),
        #[cfg(feature = "kubernetes")]
        Command::Withdraw(arguments) => fleet::withdraw(&arguments, &mut out),
        #[cfg(feature = "cluster")]
        Command::Cluster(arguments) => cluster::cluster(arguments),
        #[cfg(feature = "cluster")]
        Command::Master(arguments) => cluster::master(&arguments),
        #[cfg(feature = "cluster")]
        Command::Agent(arguments) => cluster::agent(arguments),
        #[cfg(feature = "cluster")]
        Command::Submit(arguments) => frameworks::submit(arguments),
        #[cfg(feature = "cluster")]
        Command::Queue(arguments) => frameworks::queue(arguments),
        #[cfg(feature = "cluster")]
        Command::NodeManager => frameworks::node_manager(),
        Command::Watcher { state_dir } => watcher::keep_watch(&state_dir),
        #[cfg(feature = "cluster")]
        Command::Demo(format) => demo::demo(format.output),
        #[cfg(feature = "cluster")]
        Command::Burn(arguments) => demo::burn(arguments),
    };
    let flushed = out.flush();
    drop(log);
    let Err(error) = result.and(flushed.map_err(Into::into)) else { return ExitCode::SUCCESS };
    let prefix = match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        // A config's errors bring their own prefixes.
        _ if error.is::<ConfigError>() => "",
        // Every other failure of I/O comes with its file.
        Some(_) if error.chain().count() == 1 => "error: cannot write to standard output: ",
        _ => "error: ",
    };
    let _ = writeln!(io::stderr(), "{prefix}{}", Text(&format!("{error:#}")).lines("\n"));
    let is_bad_input =
        error.is::<ConfigError>() || error.is::<TraceError>() || error.is::<Misuse>();
    ExitCode::from(if is_bad_input { 2 } else { 1 })
}
