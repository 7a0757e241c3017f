//! Runs a guest scheduler on a cluster, for programs that bring their own.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use tracing::info;

use super::scheduler::Client;
use super::subscription::master_address;
use super::{ServeError, system};
use crate::cluster::framework::Scheduler;
use crate::cluster::framework::elastic::{ElasticScheduler, Guest, Settings, Size};
use crate::mesos::Role;
use crate::sidecar::Misuse;

/// How to run a [`Guest`]. The fields are the flags of `slackwater queue`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuestOptions {
    /// The master, as `host:port`.
    pub master: String,
    /// A file with the `NAME:SECRET` to give the master.
    pub login: Option<PathBuf>,
    /// The `slackwater` binary on the agents, which runs as each node's manager.
    pub slackwater: PathBuf,
    /// Whether nodes grow on revocable CPUs, and so can be preempted.
    pub revocable: bool,
    /// Who its containers run as. With `None` it is the agent's default.
    pub user: Option<String>,
    /// Its role. With `None` it is `*`.
    pub role: Option<String>,
    /// Offers that would take a node past this size are declined.
    pub largest_node: Option<Size>,
}

impl GuestOptions {
    /// On ordinary resources, with no limit on a node's size.
    pub fn new(master: impl Into<String>, slackwater: impl Into<PathBuf>) -> Self {
        Self {
            master: master.into(),
            login: None,
            slackwater: slackwater.into(),
            revocable: false,
            user: None,
            role: None,
            largest_node: None,
        }
    }

    pub(crate) fn connect<G: Guest>(
        &self,
        guest: G,
    ) -> anyhow::Result<(Client, ElasticScheduler<G>)> {
        let master = master_address(&self.master)?;
        let not_text = || Misuse("the path of slackwater is not UTF-8".into());
        let program = self.slackwater.to_str().ok_or_else(not_text)?;
        let mut settings =
            Settings::new(vec![program.into(), "node-manager".into()], self.revocable);
        settings.largest_node = self.largest_node;
        settings.profile.user = self.user.clone().unwrap_or_default();
        settings.profile.role = Role::new(self.role.as_deref().unwrap_or("*")).map_err(Misuse)?;
        let client = Client::new(self.login.as_deref())?;
        let scheduler =
            ElasticScheduler::new(client.now(), &master, settings, guest, system::seed());
        Ok((client, scheduler))
    }
}

/// Lends `guest` nodes until it has its outcome, and then gives it back.
///
/// It blocks, and logs its progress through `tracing`. The error is the framework's own failure, as
/// when the master refuses it; how the guest fared is for [`Guest::outcome`] to say.
pub fn run_guest<G: Guest>(options: &GuestOptions, guest: G) -> Result<G, ServeError> {
    let (mut client, mut scheduler) = options.connect(guest).map_err(ServeError)?;
    loop {
        client.poll(&mut scheduler, Duration::from_secs(1));
        while let Some(event) = scheduler.poll_event() {
            info!("{event}");
        }
        match scheduler.outcome() {
            Some(Err(failure)) if scheduler.guest().outcome().is_none() => {
                return Err(ServeError(anyhow!(failure)));
            }
            Some(_) => return Ok(scheduler.into_guest()),
            None => {}
        }
    }
}
