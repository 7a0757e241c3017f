//! Where executors come from, and how they are evicted. All else is the same on every platform.
//!
//! An orchestrator's tasks run on the runtime's worker. The loop takes their latest listing and
//! their answers as it finds them, and never waits for either.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tracing::{info, warn};

use super::Misuse;
use crate::config::HostSettings;
use crate::linux::{Host, namespace};
use crate::model::{ApiHealth, Text};
use crate::pipeline::{Mode, Tick};
use crate::sink::enforce::DemoteWith;
use crate::sink::evict::{Evictions, Evictor};
#[cfg(feature = "kubernetes")]
use crate::sink::kubernetes::{OfferLease, PodEvictor, Publisher};
use crate::sink::mesos::ContainerKiller;
#[cfg(feature = "kubernetes")]
use crate::source::kubernetes;
use crate::source::mesos::{self, Agent};
use crate::source::workloads::{Layout, Listings, Workloads};

pub(crate) enum Platform {
    /// Globs say who is who, and the sidecar does the killing.
    Cgroups,
    Mesos(MesosOptions),
    #[cfg(feature = "kubernetes")]
    Kubernetes(KubernetesOptions),
}

pub(crate) struct MesosOptions {
    pub(crate) agent: Arc<Agent>,
    /// For the log.
    pub(crate) address: String,
    pub(crate) docker_root: PathBuf,
    pub(crate) cgroup_root: String,
}

#[cfg(feature = "kubernetes")]
#[derive(Clone)]
pub(crate) struct KubernetesOptions {
    pub(crate) node: String,
    /// The namespace of the fleet's ConfigMaps and Leases.
    pub(crate) fleet: Option<String>,
    /// The watch of the node, where the fleet has started it.
    pub(crate) nodes: Option<kubernetes::Nodes>,
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) publish_every: Duration,
    pub(crate) cgroup_root: String,
}

/// A running link to an orchestrator.
pub(super) struct Orchestrator {
    pub(super) workloads: Workloads,
    pub(super) evictions: Evictions,
    /// Only an enforcing sidecar has one.
    #[cfg(feature = "kubernetes")]
    publisher: Option<(Publisher, OfferLease)>,
    #[cfg(feature = "kubernetes")]
    freshness: Option<kubernetes::Freshnesses>,
}

/// Comes before any thread that reads cgroups.
pub(crate) fn join_hosts_cgroups() {
    let is_needed = || Host::discover(Path::new("/proc")).is_ok_and(|it| it.is_seen_from_within());
    match namespace::join_hosts_cgroups() {
        Ok(true) => info!("left the container's cgroup namespace for the host's"),
        Err(error) if is_needed() => warn!("{error}"),
        Ok(false) | Err(_) => {}
    }
}

impl Platform {
    /// Checks a policy's settings against the platform, and changes those that it cannot bear.
    pub(super) fn adapt(&self, settings: &mut HostSettings) -> Result<(), Misuse> {
        let source = &settings.source;
        let fault = match (self, source.revocable.first()) {
            (Platform::Cgroups, None) if source.production.is_empty() => {
                "nothing to watch: give --production and --revocable, as in --production 'prod/*' --revocable 'batch/*'".into()
            }
            (Platform::Cgroups, _) => return Ok(()),
            (_, Some(glob)) => format!(
                "the revocable glob {glob} cannot go with --kubernetes or --mesos, where only the orchestrator says who is revocable"
            ),
            (_, None) => {
                // The kubelet and the agent write weights, which the kernel refuses an idle cgroup.
                settings.enforce.demote_with = DemoteWith::Weight;
                return Ok(());
            }
        };
        Err(Misuse(fault))
    }

    /// Whether its workloads can name figures of their own.
    pub(super) fn has_pods(&self) -> bool {
        !matches!(self, Platform::Cgroups | Platform::Mesos(_))
    }

    /// Whether the host's cgroups are in sight as this mode needs them.
    pub(super) fn check_host(&self, host: &Host, mode: Mode) -> anyhow::Result<()> {
        if host.hierarchies.is_empty() && !matches!(self, Platform::Mesos(_)) {
            bail!("no cgroup hierarchy is mounted; `slackwater doctor` says more");
        }
        if mode != Mode::Observing
            && !matches!(self, Platform::Cgroups)
            && host.is_seen_from_within()
        {
            bail!(
                "the host's cgroups are mounted in a private cgroup namespace, where a target's processes \
                 cannot be checked; to leave it, the container needs privilege and the host's PID namespace"
            );
        }
        Ok(())
    }

    /// `None` where there is no orchestrator. Needs a tokio runtime.
    #[cfg_attr(not(feature = "kubernetes"), allow(unused_variables))]
    pub(super) fn connect(
        &self,
        settings: &HostSettings,
        state_dir: Option<&Path>,
        mode: Mode,
    ) -> anyhow::Result<Option<Orchestrator>> {
        match self {
            Platform::Cgroups => Ok(None),
            Platform::Mesos(MesosOptions { agent, address, docker_root, cgroup_root }) => {
                info!("beside the Mesos agent at {}", Text(address));
                let interval: Duration =
                    settings.source.sweep_interval.max(settings.source.interval);
                let listings = mesos::poll(Arc::clone(agent), interval, docker_root.clone());
                let killer = ContainerKiller(Arc::clone(agent));
                Ok(Some(Orchestrator::new(listings, Layout::Containers, cgroup_root, killer)))
            }
            #[cfg(feature = "kubernetes")]
            Platform::Kubernetes(options) => {
                let KubernetesOptions {
                    node,
                    fleet,
                    nodes,
                    kubeconfig,
                    publish_every,
                    cgroup_root,
                } = options;
                let client = kubernetes::connect(kubeconfig.as_deref()).map_err(Misuse)?;
                let (listings, claims, freshness) =
                    kubernetes::watch_pods(client.clone(), node, state_dir.map(Path::to_owned));
                let nodes =
                    nodes.clone().unwrap_or_else(|| kubernetes::watch_node(client.clone(), node));
                let allocatable = kubernetes::allocatable(nodes.clone());
                let offer = OfferLease::new(&client, node, fleet.as_deref());
                let publisher = (mode == Mode::Enforcing)
                    .then(|| (Publisher::start(&offer, (claims, nodes), *publish_every), offer));
                let mut plain =
                    Orchestrator::new(listings, Layout::Pods, cgroup_root, PodEvictor(client));
                plain.workloads.share(allocatable);
                plain.workloads.configure(settings.pods.clone());
                Ok(Some(Orchestrator { publisher, freshness: Some(freshness), ..plain }))
            }
        }
    }
}

impl Orchestrator {
    fn new(
        listings: Listings,
        layout: Layout,
        root: &str,
        evictor: impl Evictor + 'static,
    ) -> Self {
        Self {
            workloads: Workloads::new(listings, layout, root.into()),
            evictions: Evictions::new(Box::new(evictor)),
            #[cfg(feature = "kubernetes")]
            publisher: None,
            #[cfg(feature = "kubernetes")]
            freshness: None,
        }
    }

    pub(super) fn api_health(&self) -> Option<ApiHealth> {
        #[cfg(feature = "kubernetes")]
        if let Some(freshness) = &self.freshness {
            return Some(freshness.borrow().health(std::time::SystemTime::now()));
        }
        None
    }

    /// Tells the cluster of a tick, where it can be told.
    #[cfg_attr(not(feature = "kubernetes"), allow(unused_variables))]
    pub(super) fn publish(&mut self, tick: &Tick<'_>) {
        #[cfg(feature = "kubernetes")]
        if let Some((publisher, _)) = &self.publisher {
            publisher.publish(tick, &self.workloads);
            self.workloads.take_complaints().into_iter().for_each(|it| publisher.complain(it));
        }
    }

    /// Waits a short while for the last things that the cluster should hear.
    pub(super) async fn finish(self) {
        #[cfg(feature = "kubernetes")]
        if let Some((publisher, offer)) = self.publisher {
            publisher.finish().await;
            offer.withdraw().await;
        }
    }
}
