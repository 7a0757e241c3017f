//! The live loop: read a sample, decide, act, report.

pub(crate) mod control;
mod control_loop;
#[cfg(feature = "kubernetes")]
mod fleet;
#[cfg(feature = "kubernetes")]
pub(crate) mod janitor;
mod misuse;
mod monitoring;
mod node;
pub(crate) mod platform;
pub(crate) mod restore;
mod state_dir;
mod status;
mod upkeep;
mod wakeups;
pub(crate) mod watcher;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use tracing::{error, info, warn};

pub(crate) use self::control_loop::ControlLoop;
pub(crate) use self::misuse::Misuse;
use self::monitoring::Monitoring;
pub(crate) use self::node::ManagedNode;
use self::node::{CgroupNode, Mode};
pub(crate) use self::restore::restore;
pub(crate) use self::state_dir::StateDir;
pub(crate) use self::upkeep::Upkeep;
use self::wakeups::{Wakeup, Wakeups};
use crate::config::{self, Config, HostSettings};
use crate::http::Runtime;
use crate::linux::survey::{Kind, Survey};
use crate::linux::{Host, descriptors};
use crate::model::{Command, Glob, Resource, Text};
use crate::pipeline::{self, Raw};
use crate::sink::Sink;
use crate::sink::enforce::Enforcer;
use crate::sink::enforce::cgroups::{CgroupLimits, capabilities_of};
use crate::source::cgroups::CgroupSource;
use crate::source::figure::Figures;
use crate::trace::{ConfigText, Recorder, Run};

/// What the command line asked for.
pub(crate) struct Options {
    pub(crate) config: Option<PathBuf>,
    pub(crate) overrides: Vec<String>,
    pub(crate) production: Vec<Glob>,
    pub(crate) revocable: Vec<Glob>,
    pub(crate) platform: platform::Platform,
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) mode: pipeline::Mode,
    pub(crate) record: Option<PathBuf>,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) duration: Option<Duration>,
}

impl Options {
    fn load_config(&self) -> anyhow::Result<Config> {
        self.config_from(config::choose(self.config.as_deref(), &[])?, self.mode)
    }

    /// The config, with the command line's overrides and globs added.
    fn config_from(&self, text: ConfigText, mode: pipeline::Mode) -> anyhow::Result<Config> {
        // As an override it is recorded, so a replay decides alike. The last one wins.
        let is_measuring = mode == pipeline::Mode::Measuring;
        let mut overrides = self.overrides.clone();
        overrides.extend(is_measuring.then(|| "guard.only_measure=true".into()));
        let mut config = Config::from_text(ConfigText { overrides, ..text })?;
        if self.platform.has_pods()
            && config.settings.pods.figures.is_none()
            && config::loader::tests_all_harm(&config.text)
        {
            config.text.overrides.push("pods.figures=true".into());
            config = Config::from_text(config.text)?;
        }
        if is_measuring && !makes_audits(&config) {
            bail!(Misuse(format!(
                "--measure needs a ladder with blame = \"experiment\", and {} has none; `slackwater preset default` shows one",
                Text(&config.text.name)
            )));
        }
        config.settings.source.production.extend_from_slice(&self.production);
        config.settings.source.revocable.extend_from_slice(&self.revocable);
        self.platform.adapt(&mut config.settings)?;
        Ok(config)
    }

    /// Whether anything is written to cgroups.
    fn acts(&self) -> bool {
        self.mode != pipeline::Mode::Observing
    }
}

fn makes_audits(config: &Config) -> bool {
    let experiment = Raw::Text("experiment".into());
    config.values().iter().any(|(key, value)| key.ends_with(".blame") && *value == experiment)
}

/// Makes the output of a run in this mode.
pub(crate) type MakeSink<'a> = &'a dyn Fn(pipeline::Mode) -> anyhow::Result<Box<dyn Sink>>;

/// Runs until the duration is over, a signal says stop, or the output's reader has gone.
pub(crate) fn run(options: Options, make_sink: MakeSink<'_>) -> anyhow::Result<()> {
    if !matches!(options.platform, platform::Platform::Cgroups) {
        platform::join_hosts_cgroups();
    }
    descriptors::raise_limit();
    #[cfg(feature = "kubernetes")]
    if let platform::Platform::Kubernetes(cluster) = &options.platform
        && let Some(namespace) = cluster.fleet.clone()
    {
        let cluster = cluster.clone();
        return fleet::run(options, cluster, &namespace, make_sink);
    }
    let config = options.load_config();
    let config = config.inspect_err(|_| restore::ahead_of_start(options.state_dir.as_deref()))?;
    // The loop has this thread to itself. The worker serves figures and the control socket.
    let runtime = Runtime::start(1)?;
    let _context = runtime.handle.enter();
    let mut wakeups = Wakeups::listen(options.duration).context("cannot listen for signals")?;
    let mut sidecar = Sidecar::start(&options, config, make_sink, &mut wakeups)?;
    let served = sidecar.serve();
    sidecar.end(served, &runtime)
}

struct Sidecar<'a> {
    options: &'a Options,
    /// Dropped before the loop, which holds the state directory.
    node: CgroupNode,
    control_loop: ControlLoop,
    wakeups: &'a mut Wakeups,
}

impl<'a> Sidecar<'a> {
    fn start(
        options: &'a Options,
        config: Config,
        make_sink: MakeSink<'_>,
        wakeups: &'a mut Wakeups,
    ) -> anyhow::Result<Self> {
        let (sink, caller) = (make_sink(options.mode)?, wakeups.caller.clone());
        let (text, settings) = (config.text.clone(), config.settings.clone());
        let pipeline = config.into_pipeline();
        let host = Host::discover(&settings.source.proc)?;
        let state_dir = match StateDir::lock(options.state_dir.as_deref()) {
            // Watching needs no state, and should work for anybody.
            Err(error) if !options.acts() && options.state_dir.is_none() => {
                warn!("{error}; watching goes on, without `status` and `pause`");
                None
            }
            locked => Some(locked?),
        };
        let files =
            state_dir.as_ref().map(|state_dir| restore::on_start(state_dir, &host)).transpose()?;
        options.platform.check_host(&host, options.mode)?;
        let state_path = state_dir.as_ref().map(|state_dir| &*state_dir.path);
        let orchestrator = options.platform.connect(&settings, state_path, options.mode)?;
        let mut upkeep = state_dir.map(|state_dir| Upkeep::new(state_dir, caller, options.acts()));
        upkeep.iter_mut().for_each(|upkeep| upkeep.set_interval(settings.source.interval));
        let run = Run::starting_now(!options.acts());
        let record = |path| Recorder::create(path, run, settings.record.clone());
        let recorder = options.record.as_deref().map(record).transpose();
        let recorder = recorder.map_err(|error| Misuse(error.to_string()))?;

        let mode = match pipeline.last_tick().mode(options.acts()) {
            pipeline::Mode::Observing => "observing only; --measure measures, and --enforce acts",
            pipeline::Mode::Measuring => {
                "measuring only: batch work is paused briefly, and nothing is protected"
            }
            pipeline::Mode::Enforcing => "enforcing",
        };
        info!("{mode} ({})", Text(&text.name));
        let (allocations, needs) = (settings.allocations.clone(), pipeline.needs());
        let source = CgroupSource::new(host, settings.source.clone(), allocations, needs);
        let mode = match files.filter(|_| options.acts()) {
            Some(files) => {
                let limits = CgroupLimits::new(source, files, settings.enforce.demote_with);
                Mode::Enforcing(Enforcer::new(settings.enforce.clone(), limits).into())
            }
            None => Mode::Observing(source.into()),
        };
        let figures = Figures::start(&settings.figures);
        let mut control_loop = ControlLoop::new(text, pipeline, figures, recorder, sink, upkeep);
        control_loop.monitoring =
            Some(Monitoring::start(options.listen, options.acts(), &settings)?);
        let sidecar =
            Self { control_loop, node: CgroupNode { mode, orchestrator }, wakeups, options };
        sidecar.say_what_is_missing();
        Ok(sidecar)
    }

    /// One warning for each cause, however many signals it takes away.
    fn say_what_is_missing(&self) {
        let source = self.node.mode.source();
        let mut missing =
            capabilities_of(&Survey { host: source.host(), machine: source.machine().clone() });
        // The policy says so when it first has to do without one of these.
        let has_fallback = |name| Resource::ALL.iter().any(|resource| resource.words().0 == name);
        missing.retain(|capability| !(capability.available || has_fallback(capability.name)));
        for same_cause in missing.chunk_by(|a, b| (a.kind, &a.detail) == (b.kind, &b.detail)) {
            let (cause, remedy) = (&same_cause[0].detail, same_cause[0].remedy.unwrap_or_default());
            let needs: Vec<_> =
                same_cause.iter().filter_map(|capability| capability.need).collect();
            let blinded = self.control_loop.pipeline.stages_needing(&needs).join(", ");
            let names =
                same_cause.iter().map(|capability| capability.name).collect::<Vec<_>>().join(", ");
            if !blinded.is_empty() {
                warn!(
                    "{cause}, so there is no {names}. That blinds these stages: {blinded}. The rest carry on. Remedy: {remedy}"
                );
            } else if same_cause[0].kind == Kind::Action && self.options.acts() {
                warn!("{cause}, so these actions may fail: {names}. Remedy: {remedy}");
            }
        }
    }

    fn serve(&mut self) -> anyhow::Result<()> {
        self.begin()?;
        loop {
            let wakeup = self.wakeups.wait();
            if !self.take(wakeup)? {
                return Ok(());
            }
        }
    }

    fn begin(&mut self) -> anyhow::Result<()> {
        self.wakeups.begin();
        self.control_loop.step(&mut self.node, None)?;
        self.wakeups.set_interval(self.node.mode.source().interval());
        self.say_what_matches_nothing();
        Ok(())
    }

    /// Returns whether the run goes on.
    fn take(&mut self, wakeup: Wakeup) -> anyhow::Result<bool> {
        match wakeup {
            Wakeup::Sample => {
                self.control_loop.step(&mut self.node, None)?;
                if self.node.mode.source().may_rest() {
                    self.wakeups.skip_sample();
                }
            }
            Wakeup::Call(call) => self.control_loop.answer(&mut self.node, call)?,
            Wakeup::Reload => self.reload(),
            Wakeup::Stop => return Ok(false),
        }
        Ok(!self.control_loop.is_output_closed())
    }

    fn say_what_matches_nothing(&self) {
        let selection = self.node.mode.source().selection();
        for glob in selection.production.iter().chain(&selection.revocable) {
            if !self.node.mode.source().ids().any(|id| glob.matches(id)) {
                info!("{glob} matches no executor yet");
            }
        }
    }

    /// An idle cgroup hides its weight, so the two ways to demote cannot hand over to each other.
    fn needs_restart_for(&self, settings: &HostSettings) -> bool {
        let demotes_otherwise = matches!(&self.node.mode, Mode::Enforcing(it) if it.settings.demote_with != settings.enforce.demote_with);
        settings.source.proc != self.node.mode.source().host().proc || demotes_otherwise
    }

    fn note_refusal(&mut self, is_refused: bool) {
        self.control_loop.monitoring.iter_mut().for_each(|it| it.is_refused = is_refused);
    }

    fn reload(&mut self) {
        self.note_refusal(true);
        match self.options.load_config() {
            Ok(config) if config.text == self.control_loop.config => {
                info!("the config is unchanged");
            }
            Ok(config) if self.needs_restart_for(&config.settings) => {
                return error!(
                    "the old config stays in force: source.proc and enforce.demote_with change only with a restart"
                );
            }
            Ok(config) => self.apply(config),
            Err(error) => {
                return error!(
                    "the old config stays in force, since the new one is bad:\n{error:#}"
                );
            }
        }
        self.note_refusal(false);
    }

    fn apply(&mut self, config: Config) {
        let (text, settings) = (config.text.clone(), config.settings.clone());
        let (pipeline, interval) = (config.into_pipeline(), settings.source.interval);
        self.control_loop.monitoring.iter_mut().for_each(|monitoring| monitoring.reload(&settings));
        self.wakeups.set_interval(interval);
        self.control_loop.upkeep.iter_mut().for_each(|upkeep| upkeep.set_interval(interval));
        let source = self.node.mode.source_mut();
        source.configure(settings.source, settings.allocations, pipeline.needs());
        self.control_loop.figures = Figures::start(&settings.figures);
        if let Some(orchestrator) = &mut self.node.orchestrator {
            orchestrator.workloads.configure(settings.pods);
        }
        self.control_loop.pipeline.reload(pipeline);
        if let Mode::Enforcing(enforcer) = &mut self.node.mode {
            enforcer.settings = settings.enforce;
        }
        if let Some(recorder) = &mut self.control_loop.recorder {
            recorder.settings = settings.record;
            recorder.reload(&text);
        }
        info!("reloaded {}", Text(&text.name));
        self.control_loop.config = text;
        self.say_what_is_missing();
    }

    fn stop(&mut self) -> anyhow::Result<()> {
        self.control_loop.step(&mut self.node, Some(Command::Stop))?;
        let undone = self.node.enforcer().map_or(Ok(()), |enforcer| enforcer.lift_all());
        self.control_loop.finish();
        undone
    }

    /// However the loop has ended, the limits are lifted and then the cluster is told.
    fn end<T>(mut self, served: anyhow::Result<T>, runtime: &Runtime) -> anyhow::Result<T> {
        let ended = served.and_then(|result| self.stop().map(|()| result));
        let orchestrator = self.node.orchestrator.take();
        // After a failure only a drop lifts the limits. Otherwise the lock keeps the next run waiting.
        let _lock = ended.is_ok().then_some(self);
        if let Some(orchestrator) = orchestrator {
            runtime.handle.block_on(orchestrator.finish());
        }
        ended
    }
}
