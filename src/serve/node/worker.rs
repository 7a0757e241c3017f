//! The node's thread: it waits for an order, a sample's turn or a container's news, and acts.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tracing::{error, info, warn};

use super::choice;
use super::containerizer::Environment;
use super::containers::{Allocations, Containers};
use super::notes::Notes;
use super::sandboxes::Sandboxes;
use super::statistics::Usage;
use super::work_dir::WorkDir;
use super::{Capabilities, Options};
use crate::cluster::agent::container::{Order, Report};
use crate::config::Config;
use crate::http::Runtime;
use crate::linux::{Host, descriptors, survey};
use crate::model::{Command, Cpus, Text};
use crate::sidecar::control::{self, Call};
use crate::sidecar::{ControlLoop, StateDir, Upkeep, restore};
use crate::sink::enforce::EXIT_TIMEOUT;
use crate::source::figure::Figures;
use crate::trace::{Recorder, Run};

/// A node with no container still looks at itself this often, whatever the config says.
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) enum Message {
    Order(Order),
    ShutDown,
    /// Ends the thread as `kill -9` would, with nothing undone.
    #[cfg(test)]
    Crash,
    /// Swaps in stages that no config can name.
    #[cfg(test)]
    Stages(Box<crate::pipeline::Pipeline>),
}

pub(super) struct Setup {
    pub(super) options: Options,
    pub(super) work_dir: WorkDir,
    pub(super) report: Box<dyn Fn(Report) + Send>,
    pub(super) usage: Usage,
}

/// Sends the capabilities once the node has started, and runs until it is shut down.
pub(super) fn run(
    setup: Setup,
    inbox: UnboundedReceiver<Message>,
    ready: &Sender<Capabilities>,
) -> anyhow::Result<()> {
    descriptors::raise_limit();
    // The loop has this thread to itself. The runtime's worker serves figures and the control socket.
    let runtime = Runtime::start(1)?;
    runtime.handle.block_on(async {
        let (worker, capabilities) = Worker::start(setup)?;
        let _ = ready.send(capabilities);
        worker.serve(inbox).await
    })
}

struct Worker {
    /// Dropped before the loop, which holds the state directory.
    containers: Containers,
    control_loop: ControlLoop,
    calls: mpsc::Receiver<Call>,
    interval: Duration,
    /// With no container there is only the node to read, which only sweeps do.
    idle_interval: Duration,
    /// Why the pipeline has stopped. The containers are served all the same.
    failure: Option<anyhow::Error>,
}

impl Worker {
    fn start(setup: Setup) -> anyhow::Result<(Self, Capabilities)> {
        let Setup { options, work_dir, report, usage } = setup;
        let state_dir = StateDir::lock(Some(&work_dir.state))
            .context("cannot take the work directory; each agent needs its own")?;
        let config = Config::from_text(options.config.clone())?;
        let settings = config.settings.clone();
        let pipeline = config.into_pipeline();
        let host = Host::discover(&settings.source.proc)?;
        let notes = Notes { directory: work_dir.containers, boot_id: host.boot_id() };
        let files = restore::on_start(&state_dir, &host)?;
        let leftovers = notes.load()?;
        let sandboxes =
            Sandboxes::open(work_dir.sandboxes, |container| leftovers.contains_key(container))?;
        let record =
            |path| Recorder::create(path, Run::starting_now(false), settings.record.clone());
        let recorder = options.record.as_deref().map(record).transpose()?;

        let environment = Environment {
            host: host.clone(),
            settings: settings.clone(),
            needs: pipeline.needs(),
            cpus: options.cpus,
            state_dir: state_dir.path.clone(),
            notes: notes.clone(),
        };
        let has_leftovers = leftovers.values().any(|note| note.supervisor.is_some());
        let containerizer = choice::choose(options.isolation, environment, files, has_leftovers)?;
        let mut capabilities = containerizer.capabilities();
        capabilities
            .signals
            .retain(|name| options.has_host_to_itself || !name.starts_with("load_"));
        let (cpus, memory, policy) = (options.cpus, options.memory, Text(&options.config.name));
        info!(
            "enforcing on a node of {cpus} and {memory}, in {} ({policy})",
            capabilities.isolation
        );
        let missing = survey::signals(&Host { proc: host.proc.clone(), hierarchies: Vec::new() });
        let missing = missing.iter().filter(|signal| !capabilities.signals.contains(&signal.name));
        let blinded =
            pipeline.stages_needing(&missing.filter_map(|signal| signal.need).collect::<Vec<_>>());
        if !blinded.is_empty() {
            warn!(
                "this host lacks signals that these stages read: {}. The rest carry on; `slackwater doctor` says more",
                blinded.join(", ")
            );
        }

        let (caller, calls) = mpsc::channel(control::MOST_CLIENTS);
        let idle_interval =
            settings.source.interval.max(settings.source.sweep_interval).min(LONGEST_INTERVAL);
        let mut upkeep = Upkeep::new(state_dir, caller, true);
        upkeep.set_interval(idle_interval.max(settings.source.interval));
        let containers = Containers {
            host,
            containerizer,
            notes,
            sandboxes,
            users: options.users,
            usage,
            report,
            allocations: Allocations::new(cpus, options.has_host_to_itself),
            preemption_has_grace: !settings.enforce.grace.is_zero(),
            leftovers,
            live: BTreeMap::new(),
            are_limits_stale: false,
        };
        let figures = Figures::start(&settings.figures);
        let (config, sink, interval) = (options.config, options.sink, settings.source.interval);
        let control_loop =
            ControlLoop::new(config, pipeline, figures, recorder, sink, Some(upkeep));
        let worker =
            Self { control_loop, containers, calls, interval, idle_interval, failure: None };
        Ok((worker, capabilities))
    }

    async fn serve(mut self, mut inbox: UnboundedReceiver<Message>) -> anyhow::Result<()> {
        let mut sampled = Instant::now();
        self.step(None);
        loop {
            let is_idle = self.containers.live.is_empty() && self.containers.allocations.is_empty();
            let due = sampled + if is_idle { self.idle_interval } else { self.interval };
            tokio::select! {
                message = inbox.recv() => match message {
                    Some(Message::Order(order)) => self.containers.handle(order),
                    Some(Message::ShutDown) | None => return self.shut_down().await,
                    #[cfg(test)]
                    Some(Message::Stages(next)) => self.control_loop.pipeline.reload(*next),
                    #[cfg(test)]
                    Some(Message::Crash) => {
                        std::mem::forget(self.containers.containerizer);
                        return Ok(());
                    }
                },
                () = tokio::time::sleep_until(due.into()), if self.failure.is_none() => {
                    // A timer is always a little late, which must not add up.
                    sampled = if due.elapsed() < self.interval / 4 { due } else { Instant::now() };
                    self.step(None);
                }
                Some(call) = self.calls.recv(), if self.failure.is_none() => {
                    let answered = self.control_loop.answer(&mut self.containers, call);
                    self.check(answered);
                }
                () = self.containers.wait() => {}
            }
            self.tend();
        }
    }

    fn tend(&mut self) {
        let tick = self.failure.is_none().then(|| self.control_loop.pipeline.last_tick());
        self.containers.tend(tick.as_ref());
    }

    fn step(&mut self, command: Option<Command>) {
        if self.failure.is_none() {
            let stepped = self.control_loop.step(&mut self.containers, command);
            self.check(stepped);
        }
    }

    /// A fault in the pipeline is no reason to end production's containers.
    fn check(&mut self, stepped: anyhow::Result<()>) {
        let Err(error) = stepped else { return };
        error!("{error:#}; every limit is lifted, and nothing more is lent or corrected");
        if let Err(error) = self.containers.containerizer.enforcer().lift_all() {
            error!("{error:#}");
        }
        (self.containers.report)(Report::Slack { more: Cpus(0.0), granted: Cpus(0.0) });
        self.control_loop.dismiss_watcher();
        self.failure = Some(error);
    }

    async fn shut_down(mut self) -> anyhow::Result<()> {
        self.step(Some(Command::Stop));
        // The loop beats no more, and a watcher would keep the agent's cgroups from being removed.
        self.control_loop.dismiss_watcher();
        self.containers.kill_all();
        let emptying = async {
            self.tend();
            while !self.containers.live.is_empty() {
                self.containers.wait().await;
                self.tend();
            }
            self.containers.sandboxes.finish_removals().await;
        };
        // `close` tells of whatever is left by then.
        let _ = tokio::time::timeout(EXIT_TIMEOUT, emptying).await;
        let closed = self.containers.close();
        self.control_loop.finish();
        self.failure.take().map_or(closed, Err)
    }
}
