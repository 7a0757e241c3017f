//! What the world outside sees of the sidecar: HTTP routes, sinks, and notices to systemd.

mod board;
mod routes;
mod server;
mod systemd;
mod thread;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tracing::{error, info, warn};

use self::board::{Board, Bulletin};
use self::systemd::Notifier;
use self::thread::Thread;
use super::Misuse;
use super::status::Status;
use crate::config::HostSettings;
use crate::config::loader::sinks::SinkSettings;
use crate::model::{Class, Command, Sample};
use crate::pipeline::Tick;
use crate::sink::http;
use crate::sink::influx::InfluxSink;
use crate::sink::metrics::Totals;

/// How long the end of a run waits for the sinks' last writes.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// What the command line asked for.
#[derive(Default)]
pub(crate) struct OutletOptions {
    pub(crate) listen: Option<SocketAddr>,
}

pub(super) struct Outlets {
    thread: Thread,
    /// There is one only with `--listen`.
    board: Option<Arc<Board>>,
    totals: Totals,
    sinks: Vec<InfluxSink>,
    systemd: Option<Notifier>,
}

impl Outlets {
    pub(super) fn open(options: &OutletOptions, settings: &HostSettings) -> anyhow::Result<Self> {
        for SinkSettings { name, influx } in &settings.sinks {
            influx.client().map_err(|error| Misuse(format!("sink {name}: {error}")))?;
        }
        let mut outlets = Self {
            thread: Thread::default(),
            board: None,
            totals: Totals::default(),
            sinks: Vec::new(),
            systemd: Notifier::start().context("cannot start the thread that notifies systemd")?,
        };
        if let Some(address) = options.listen {
            let listening = outlets.listen(address, settings.source.interval);
            listening.with_context(|| format!("cannot listen on {address}"))?;
        }
        outlets.reload(settings);
        Ok(outlets)
    }

    fn listen(&mut self, address: SocketAddr, interval: Duration) -> std::io::Result<()> {
        let _context = self.thread.runtime()?.enter();
        let (address, socket) = http::bind(address)?;
        let board = self.board.insert(Arc::new(Board::new(interval)));
        tokio::spawn(server::serve(socket, routes::Routes::new(address, board.clone())));
        info!("listening on http://{address}");
        Ok(())
    }

    /// A sink that keeps its name keeps its queue and its counts.
    pub(super) fn reload(&mut self, settings: &HostSettings) {
        let interval = settings.source.interval;
        self.board.iter().for_each(|board| board.set_interval(interval));
        self.systemd.iter_mut().for_each(|systemd| systemd.set_interval(interval));
        self.sinks.retain(|sink| settings.sinks.iter().any(|wanted| wanted.name == sink.name));
        for SinkSettings { name, influx } in settings.sinks.iter().cloned() {
            if let Some(sink) = self.sinks.iter_mut().find(|sink| sink.name == name) {
                sink.configure(influx);
                continue;
            }
            let (sink, task) = InfluxSink::new(name, influx);
            match self.thread.spawn_finite(task) {
                Ok(()) => self.sinks.push(sink),
                Err(error) => error!("cannot start sink {}: {error}", sink.name),
            }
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
            Some(systemd) => systemd.beat(tick, sample.applied),
            None => {}
        }
        if let Some(board) = &self.board {
            self.totals.add(tick, took);
            // Under a wrong node name every pod's cgroup is found, and none is known.
            board.beat(tick.executors().any(|view| view.executor().class != Class::Unmarked));
        }
        self.sinks.iter().for_each(|sink| sink.note_corrections(tick, sample.applied));

        let board = self.board.as_ref().filter(|board| board.take_demand());
        let is_due = |sink: &InfluxSink| is_last || sink.is_due(tick.time());
        if board.is_none() && !self.sinks.iter().any(is_due) {
            return;
        }
        let status = status();
        for sink in self.sinks.iter_mut().filter(|sink| is_due(sink)) {
            sink.export(&status.snapshot);
        }
        if let Some(board) = board {
            let sinks = self.sinks.iter().map(|sink| (sink.name.clone(), sink.delivery()));
            board.post(Bulletin { status, totals: self.totals.clone(), sinks: sinks.collect() });
        }
    }

    pub(super) fn close(mut self) {
        self.sinks.clear();
        if !self.thread.wait_for_finite(LAST_WAIT) {
            warn!("a sink's server has not answered, and its last points may be lost");
        }
    }
}
