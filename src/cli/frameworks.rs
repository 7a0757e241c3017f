//! `slackwater submit`, `queue` and `node-manager`

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use serde::Serialize;

use super::interrupt::Interrupts;
use super::shared_output::SharedOutput;
use super::{Format, Output};
use crate::cluster::framework::elastic::{ShellQueue, Size};
use crate::cluster::framework::jobs::JobScheduler;
use crate::cluster::framework::{Scheduler, Stamped};
use crate::config::jobs::JobsFile;
use crate::mesos::Milli;
use crate::model::{Bytes, Cpus, Text, encoding};
use crate::serve::{self, Client, GuestOptions, parse_address};
use crate::sidecar::Misuse;
use crate::sink::{Summary, clock};

/// How soon an interrupt is acted on.
const TURN: Duration = Duration::from_millis(50);
const LARGEST_QUEUE: u64 = 16 << 20;
const MOST_COMMANDS: usize = 100_000;
/// The kernel takes no longer argument.
const LONGEST_COMMAND: usize = 100_000;

#[derive(Args)]
struct Connect {
    /// The master
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5050", value_parser = parse_address)]
    master: String,
    /// A file with the NAME:SECRET to give the master
    #[arg(long, value_name = "FILE")]
    login: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub(super) struct SubmitArguments {
    /// A TOML file of services and batch jobs
    jobs: PathBuf,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Args)]
pub(super) struct QueueArguments {
    /// A file with one shell command on each line, or - for standard input
    commands: PathBuf,
    /// The CPUs that each command needs
    #[arg(long, default_value = "1", value_parser = cpus)]
    cpus: Cpus,
    /// The memory that each command needs
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = memory)]
    mem: Bytes,
    /// Run on revocable CPUs. A command that is preempted is queued again
    #[arg(long)]
    revocable: bool,
    /// Who the commands run as [default: the agent's default]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The framework's role [default: *]
    #[arg(long)]
    role: Option<String>,
    /// The slackwater binary on the agents, which that user must be able to run [default: this one]
    #[arg(long, value_name = "PATH")]
    slackwater: Option<PathBuf>,
    #[command(flatten)]
    connect: Connect,
}

fn cpus(text: &str) -> Result<Cpus, String> {
    let amount = Milli::new(text.parse().map_err(|_| "expected a number, such as 0.5")?)?;
    if amount > Milli::ZERO { Ok(Cpus(amount.as_f64())) } else { Err("it must be above 0".into()) }
}

fn memory(text: &str) -> Result<Bytes, String> {
    let bytes =
        parse_size::parse_size(text).ok().filter(|bytes| (1 << 20..1 << 50).contains(bytes));
    bytes.map(Bytes).ok_or_else(|| "expected a size from 1MiB up, such as 128MiB".into())
}

/// Events on standard output, and on a terminal counts that stay below them.
struct Progress {
    out: SharedOutput,
    /// What the terminal's last line shows. `None` where there is no terminal.
    shown: Option<String>,
}

impl Progress {
    fn start(form: Output) -> anyhow::Result<Self> {
        Ok(Self {
            out: SharedOutput::start(form)?,
            shown: io::stderr().is_terminal().then(String::new),
        })
    }

    fn report<E: Display + Serialize>(
        &mut self,
        events: impl Iterator<Item = Stamped<E>>,
        counts: impl Display,
    ) {
        let mut is_quiet = true;
        for event in events {
            self.show(String::new());
            self.out.say(format_args!("{}  {event}", clock(event.time)), &event);
            is_quiet = false;
        }
        // Events are written by another thread, which by the next quiet turn has had time.
        if is_quiet {
            self.show(counts.to_string());
        }
    }

    fn show(&mut self, line: String) {
        if let Some(shown) = self.shown.as_mut().filter(|shown| **shown != line) {
            // Wrapping is off meanwhile, since only one line can be erased.
            let _ = write!(io::stderr(), "\r\x1b[K\x1b[?7l{line}\x1b[?7h");
            *shown = line;
        }
    }

    fn finish(
        mut self,
        counts: &(impl Display + Serialize),
        outcome: Result<(), String>,
    ) -> anyhow::Result<()> {
        self.show(String::new());
        self.out.say(counts, &Summary { counts });
        outcome.map_err(|failure| anyhow!("{}", Text(&failure)))
    }
}

/// Runs a scheduler to its end. The first interrupt stops its tasks, and a second cuts that short.
fn drive<S: Scheduler, E: Display + Serialize, T: Display + Serialize>(
    mut client: Client,
    mut scheduler: S,
    form: Output,
    poll_event: fn(&mut S) -> Option<Stamped<E>>,
    counts_of: fn(&S) -> T,
) -> anyhow::Result<()> {
    let mut progress = Progress::start(form)?;
    let (interrupts, mut obeyed) = (Interrupts::listen()?, 0);
    loop {
        if obeyed < interrupts.count() {
            obeyed += 1;
            scheduler.stop(client.now());
        }
        client.poll(&mut scheduler, TURN);
        let counts = counts_of(&scheduler);
        progress.report(std::iter::from_fn(|| poll_event(&mut scheduler)), &counts);
        if let Some(outcome) = scheduler.outcome() {
            return progress.finish(&counts, outcome);
        }
    }
}

pub(super) fn submit(SubmitArguments { jobs, connect }: SubmitArguments) -> anyhow::Result<()> {
    let JobsFile { settings, jobs } = JobsFile::load(&jobs)?;
    let client = Client::new(connect.login.as_deref())?;
    let mut scheduler = JobScheduler::new(client.now(), &connect.master, settings, serve::seed());
    jobs.into_iter().try_for_each(|job| scheduler.add(client.now(), job)).map_err(Misuse)?;
    drive(client, scheduler, connect.format.output, JobScheduler::poll_event, JobScheduler::counts)
}

/// Blank lines, and those that start with `#`, are no commands.
fn read_commands(path: &Path) -> Result<Vec<String>, String> {
    let source: io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(LARGEST_QUEUE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read it: {error}"))?;
    let text = encoding::decode(&bytes).map_err(|error| error.to_string())?;
    let mut commands = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.contains('\0') {
            return Err(format!("line {} is not UTF-8 text; save the file as UTF-8", index + 1));
        } else if line.len() > LONGEST_COMMAND {
            return Err(format!("line {} is longer than {LONGEST_COMMAND} bytes", index + 1));
        } else if !line.is_empty() && !line.starts_with('#') {
            commands.push(line.to_owned());
        }
    }
    if bytes.len() as u64 > LARGEST_QUEUE || commands.len() > MOST_COMMANDS {
        return Err(format!(
            "it has more than {} MiB or {MOST_COMMANDS} commands",
            LARGEST_QUEUE >> 20
        ));
    }
    if commands.is_empty() { Err("it holds no command".into()) } else { Ok(commands) }
}

pub(super) fn queue(arguments: QueueArguments) -> anyhow::Result<()> {
    let QueueArguments { commands: path, cpus, mem, revocable, user, role, slackwater, connect } =
        arguments;
    let commands = read_commands(&path)
        .map_err(|fault| Misuse(format!("{}: {fault}", Text(&path.to_string_lossy()))))?;
    let mut guest = ShellQueue::new();
    for command in commands {
        guest.push(command, Size::new(cpus, mem));
    }
    let slackwater = slackwater
        .map_or_else(std::env::current_exe, Ok)
        .context("cannot find this binary; give --slackwater")?;
    let options = GuestOptions {
        login: connect.login,
        revocable,
        user,
        role,
        ..GuestOptions::new(connect.master, slackwater)
    };
    let (client, scheduler) = options.connect(guest)?;
    drive(client, scheduler, connect.format.output, |own| own.poll_event(), |own| own.counts())
}

pub(super) fn node_manager() -> anyhow::Result<()> {
    let interrupts = Interrupts::listen()?;
    serve::run_node_manager(|| interrupts.count() > 0)
}
