//! What the world outside sees of the sidecar: HTTP routes, InfluxDB, and notices to systemd.

mod routes;
mod state;
mod systemd;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use tracing::{error, info, warn};

use self::state::{LoopState, Report};
use self::systemd::Notifier;
use super::misuse::Misuse;
use super::status::Status;
use crate::config::HostSettings;
use crate::config::loader::sinks::SinkSettings;
use crate::http::{Runtime, Server};
use crate::model::{Class, Command, Sample};
use crate::pipeline::Tick;
use crate::sink::Sink;
use crate::sink::influx::InfluxSink;
use crate::sink::metrics::{Metrics, Totals, WorkMeter};

/// How long the end of a run waits for the sinks' last writes.
const LAST_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Monitoring {
    /// Not the loop's, whose timers a flood of requests must not delay. It starts when first needed.
    runtime: Option<Arc<Runtime>>,
    /// There is one only with `--listen`.
    server: Option<(Server, Arc<LoopState>)>,
    totals: Totals,
    work: WorkMeter,
    sinks: Vec<InfluxSink>,
    /// Each sink's task holds a copy of the sender until it ends. Nothing is ever sent.
    sink_tasks: (mpsc::Sender<()>, mpsc::Receiver<()>),
    systemd: Option<Notifier>,
    /// The cgroup of a listed pod has been found. It may be that none is an executor.
    has_pods: bool,
    is_applied: bool,
    /// The config or the mode that was last asked for is not in force.
    pub(super) is_refused: bool,
}

impl Monitoring {
    pub(super) fn start(
        listen: Option<SocketAddr>,
        is_applied: bool,
        settings: &HostSettings,
    ) -> anyhow::Result<Self> {
        for SinkSettings { name, influx } in &settings.sinks {
            influx.client().map_err(|error| Misuse(format!("sink {name}: {error}")))?;
        }
        let mut monitoring = Self {
            runtime: None,
            server: None,
            totals: Totals::default(),
            work: WorkMeter::default(),
            sinks: Vec::new(),
            has_pods: false,
            sink_tasks: mpsc::channel(),
            systemd: Notifier::start().context("cannot start the thread that notifies systemd")?,
            is_applied,
            is_refused: false,
        };
        if let Some(address) = listen {
            let runtime = monitoring.runtime()?;
            let mut server = match Server::bind(address, runtime.clone()) {
                // It means every address, and a kernel may have no IPv6.
                Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
                    Server::bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), runtime)
                }
                bound => bound,
            }?;
            let state = Arc::new(LoopState::new(Instant::now(), settings.source.interval));
            routes::serve(&mut server, state.clone());
            info!("listening on http://{}", server.address);
            monitoring.server = Some((server, state));
        }
        monitoring.reload(settings);
        Ok(monitoring)
    }

    fn runtime(&mut self) -> anyhow::Result<Arc<Runtime>> {
        let runtime = self.runtime.take().map_or_else(|| Runtime::start(1), Ok)?;
        Ok(self.runtime.insert(runtime).clone())
    }

    /// A sink that keeps its name keeps its queue and its counts.
    pub(super) fn reload(&mut self, settings: &HostSettings) {
        let interval = settings.source.interval;
        if let Some((_, state)) = &self.server {
            state.progress().set_interval(Instant::now(), interval);
        }
        self.systemd.iter_mut().for_each(|systemd| systemd.set_interval(interval));
        self.sinks.retain(|sink| settings.sinks.iter().any(|wanted| wanted.name == sink.name));
        for SinkSettings { name, influx } in settings.sinks.iter().cloned() {
            if let Some(sink) = self.sinks.iter_mut().find(|sink| sink.name == name) {
                sink.configure(influx);
                continue;
            }
            let runtime = self.runtime().inspect_err(|cause| error!("sink {name}: {cause:#}"));
            let Ok(runtime) = runtime else { continue };
            let (sink, task) = InfluxSink::new(name, influx, self.is_applied);
            let running = self.sink_tasks.0.clone();
            runtime.handle.spawn(async move {
                task.await;
                drop(running);
            });
            self.sinks.push(sink);
        }
    }

    /// Called by the loop after each sample. `status` is made only if somebody wants it now.
    pub(super) fn note(
        &mut self,
        sample: &Sample,
        tick: &Tick<'_>,
        took: Duration,
        status: impl FnOnce() -> Status,
    ) {
        let is_last = sample.commands.contains(&Command::Stop);
        match &mut self.systemd {
            Some(systemd) if is_last => systemd.stopping(),
            Some(systemd) => systemd.beat(tick, tick.mode(self.is_applied)),
            None => {}
        }
        // Neither kind of sink fails: the one only counts, and the other counts what it drops.
        let _ = self.sinks.iter_mut().try_for_each(|sink| sink.emit(tick));
        let mut wants_report = None;
        if let Some((_, state)) = &self.server {
            let _ = self.totals.emit(tick);
            self.totals.add_sample(took);
            self.work.note(sample);
            // Under a wrong node name every pod's cgroup is found, and none is known.
            self.has_pods |= sample.allocatable.is_some();
            let is_ready = self.has_pods
                || tick.executors().any(|view| view.executor().class != Class::Unmarked);
            wants_report = state.progress().note_sample(Instant::now(), is_ready).then_some(state);
        }

        let is_due = |sink: &InfluxSink| is_last || sink.is_due(tick.time());
        if wants_report.is_none() && !self.sinks.iter().any(is_due) {
            return;
        }
        let status = status();
        for sink in self.sinks.iter_mut().filter(|sink| is_due(sink)) {
            sink.export(&status.snapshot);
        }
        if let Some(state) = wants_report {
            let metrics = Metrics {
                snapshot: status.snapshot.clone(),
                totals: self.totals.clone(),
                work: self.work.totals,
                is_healthy: true,
                mode: status.mode,
                is_paused: status.is_paused,
                is_refused: self.is_refused,
                limits: status.enforcement.limits.len(),
                sinks: self.sinks.iter().map(|sink| (sink.name.clone(), sink.delivery())).collect(),
            };
            state.report.send_replace(Some(Report { status, metrics }.into()));
        }
    }

    pub(super) fn close(self) {
        let (running, ended) = self.sink_tasks;
        drop((self.sinks, running));
        if ended.recv_timeout(LAST_WAIT) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn!("a sink's server has not answered, and its last points may be lost");
        }
    }
}
