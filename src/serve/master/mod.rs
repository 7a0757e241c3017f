//! A master that listens.

mod driver;
mod routes;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tracing::info;

use self::driver::MasterDriver;
use super::actor::{self, Actor};
use super::credentials::Credentials;
use super::store::Store;
use super::{ServeError, api, system};
use crate::cluster::master::{self, Registry, Settings};
use crate::http::{Runtime, Server};
use crate::linux::SteadyClock;
use crate::mesos::Role;
use crate::sidecar::Misuse;

/// Anything shorter would keep a CPU busy.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// How to run a master. Each field is a flag of `slackwater master`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MasterOptions {
    /// Where to listen. Anything but loopback needs `credentials`.
    pub listen: SocketAddr,
    /// Where the registry is kept.
    pub work_dir: PathBuf,
    /// A file of the principals that may call it.
    pub credentials: Option<PathBuf>,
    /// The time between heartbeats on each stream.
    pub heartbeat: Duration,
    /// The time between rounds of offers.
    pub allocation_interval: Duration,
    /// How long an offer may go unanswered before it is rescinded.
    pub offer_timeout: Option<Duration>,
    /// How long an agent may be silent before it is unreachable.
    pub agent_timeout: Duration,
    /// The only roles that may be used, besides `*`. If it is empty, any may.
    pub roles: Vec<String>,
}

impl MasterOptions {
    /// On a free port of loopback, with Mesos's defaults.
    pub fn new(work_dir: impl Into<PathBuf>) -> Self {
        let defaults = Settings::new((Ipv4Addr::LOCALHOST, 0).into(), 0);
        Self {
            listen: defaults.address,
            work_dir: work_dir.into(),
            credentials: None,
            heartbeat: defaults.heartbeat,
            allocation_interval: defaults.allocator.interval,
            offer_timeout: defaults.offer_timeout,
            agent_timeout: defaults.agent_timeout,
            roles: Vec::new(),
        }
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let spans = [
            ("heartbeat", Some(self.heartbeat)),
            ("allocation-interval", Some(self.allocation_interval)),
            ("offer-timeout", self.offer_timeout),
            ("agent-timeout", Some(self.agent_timeout)),
        ];
        for (flag, span) in spans {
            if span.is_some_and(|span| span < SHORTEST_INTERVAL) {
                let least = humantime::format_duration(SHORTEST_INTERVAL);
                bail!(Misuse(format!("--{flag} must be at least {least}")));
            }
        }
        let roles = self.roles.iter().map(|name| Role::new(name)).collect::<Result<_, _>>();
        let mut settings = Settings {
            heartbeat: self.heartbeat,
            offer_timeout: self.offer_timeout,
            agent_timeout: self.agent_timeout,
            roles: Some(roles.map_err(|fault| Misuse(format!("--roles: {fault}")))?)
                .filter(|_| !self.roles.is_empty()),
            ..Settings::new(self.listen, system::seed())
        };
        settings.allocator.interval = self.allocation_interval;
        Ok(settings)
    }
}

/// A running master. Dropping it stops it, and its agents' tasks run on.
pub struct Master {
    // Stopped before the server, whose closing connections it must not see.
    actor: Actor<MasterDriver>,
    server: Server,
}

impl Master {
    /// Returns once it listens.
    pub fn start(options: &MasterOptions) -> Result<Self, ServeError> {
        let credentials = Credentials::read(options.credentials.as_deref());
        let start = || Self::start_with(options, credentials?, Runtime::start(2)?);
        start().map_err(ServeError)
    }

    pub(super) fn start_with(
        options: &MasterOptions,
        credentials: Credentials,
        runtime: Arc<Runtime>,
    ) -> anyhow::Result<Self> {
        let settings = options.settings()?;
        let mut server = api::bind(options.listen, &credentials, runtime)?;
        let (store, registry) =
            Store::open(options.work_dir.join("registry.redb"), master::FORMAT, Registry::read)?;
        let (address, clock) = (server.address, SteadyClock::start());
        let master = master::Master::new(Settings { address, ..settings }, registry, clock.now());
        let (mailbox, inbox) = actor::mailbox();
        let actor = Actor::spawn("master", MasterDriver::new(master), store, clock, inbox)?;
        info!("the master listens on {address}");
        api::serve(&mut server, mailbox, credentials, routes::routes(address));
        Ok(Self { actor, server })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.actor.has_ended()
    }

    /// Stops it, and says whether anything had failed.
    pub fn shut_down(mut self) -> Result<(), ServeError> {
        self.actor.stop().map_err(ServeError)
    }
}
