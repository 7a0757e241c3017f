//! This node's pods, from the API server. While that is away the last list stands.

mod api;
mod cache;
mod health;
mod node;
mod pod;
mod quantity;
mod rollout;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use kube::{Api, Client};
use tokio::sync::watch;
use tracing::{info, warn};

pub(crate) use self::api::{Failure, call, connect, follow};
use self::cache::PodCache;
use self::health::Freshness;
pub(crate) use self::health::Freshnesses;
pub(crate) use self::node::{Nodes, allocatable, watch_node};
use self::pod::NodePod;
pub(crate) use self::pod::{Amounts, LABEL, LONGEST_GRACE_SECS, SLACK, is_revocable};
pub(crate) use self::quantity::quantity;
pub(crate) use self::rollout::{MODE_LABEL, PAUSE, POLICY, POLICY_KEY, Rollout, watch_rollout};
use super::workloads::{Listing, Listings, Uid};
use crate::model::{Class, Text};

/// How long a start waits for the API server before it uses the last list.
const RECALL_AFTER: Duration = Duration::from_secs(2);

/// The slack that each pod holds. `None` until the API server has first answered.
pub(crate) type Claims = Option<BTreeMap<Uid, Amounts>>;

struct Pods {
    node: String,
    /// The UID of the pod in which this runs.
    own: Option<String>,
    node_pods: BTreeMap<Uid, NodePod>,
    /// A new list, which replaces the old only once it is whole.
    incoming: BTreeMap<Uid, NodePod>,
    listings: watch::Sender<Option<Arc<Listing>>>,
    claims: watch::Sender<Claims>,
    freshness: watch::Sender<Freshness>,
    cache: Option<PodCache>,
    has_failed: bool,
}

/// Starts to follow the pods. The last list is kept in `state_dir`. Needs a tokio runtime.
pub(crate) fn watch_pods(
    client: Client,
    node: &str,
    state_dir: Option<PathBuf>,
) -> (Listings, watch::Receiver<Claims>, Freshnesses) {
    let (freshness, fresh) = watch::channel(Freshness::default());
    let ((listings, listed), (claims, claimed)) = (watch::channel(None), watch::channel(None));
    let cache = state_dir.map(|state_dir| PodCache::new(&state_dir, node));
    if let Some(cache) = cache.clone() {
        tokio::spawn(cache.clone().keep(listed.clone(), fresh.clone()));
        let (listings, freshness) = (listings.clone(), freshness.clone());
        // A server that accepts and never answers takes over a minute to fail.
        tokio::spawn(async move {
            tokio::time::sleep(RECALL_AFTER).await;
            if fall_back(&listings, &freshness, &cache) {
                warn!("the API server has not listed the pods yet; the last list serves meanwhile");
            }
        });
    }
    let ((node_pods, incoming), own) = (Default::default(), std::env::var("POD_UID").ok());
    let mut pods = Pods {
        node: node.into(),
        own,
        node_pods,
        incoming,
        listings,
        claims,
        freshness,
        cache,
        has_failed: false,
    };
    let fields = format!("spec.nodeName={node}");
    tokio::spawn(follow(Api::<Pod>::all(client), fields, move |news| match news {
        Ok(event) => pods.take(event),
        Err(failure) => pods.miss(&failure),
    }));
    (listed, claimed, fresh)
}

/// Puts the remembered list in force if there is no other, and says whether it did.
fn fall_back(
    listings: &watch::Sender<Option<Arc<Listing>>>,
    freshness: &watch::Sender<Freshness>,
    cache: &PodCache,
) -> bool {
    let is_needed = listings.borrow().is_none();
    let Some((recalled, since)) = is_needed.then(|| cache.load()).flatten() else { return false };
    listings.send_if_modified(|listing| {
        let is_first = listing.is_none();
        if is_first {
            *listing = Some(Arc::new(recalled));
            freshness.send_replace(Freshness::StaleSince(since));
        }
        is_first
    })
}

impl Pods {
    fn take(&mut self, event: Event<Pod>) {
        match event {
            Event::Init => return self.incoming.clear(),
            Event::InitApply(pod) => {
                let node_pod = self.admit(&pod);
                return self.incoming.extend(node_pod);
            }
            Event::InitDone => {
                self.node_pods = std::mem::take(&mut self.incoming);
                self.freshness.send_replace(Freshness::Current);
                self.say_listed();
            }
            Event::Apply(pod) => {
                let node_pod = self.admit(&pod);
                self.node_pods.extend(node_pod);
            }
            Event::Delete(pod) => {
                self.node_pods.remove(pod.metadata.uid.as_deref().unwrap_or_default());
            }
        }
        let each = || self.node_pods.iter().map(|(uid, node_pod)| (Arc::clone(uid), node_pod));
        let workloads = each().map(|(uid, node_pod)| (uid, node_pod.workload.clone())).collect();
        // The API server measures nothing, so slack is offered only once a pod's cgroup is found.
        let listing = Listing { workloads, cpus: None, has_data: false };
        // Most changes to a pod, such as those of its conditions, change nothing here.
        if self.listings.borrow().as_deref() != Some(&listing) {
            self.listings.send_replace(Some(Arc::new(listing)));
        }
        self.claims.send_replace(Some(each().map(|(uid, it)| (uid, it.claim)).collect()));
    }

    fn admit(&self, pod: &Pod) -> Option<(Uid, NodePod)> {
        let (uid, node_pod) = NodePod::new(pod, self.own.as_deref())?;
        let (known, id) = (self.node_pods.get(&uid), &node_pod.workload.executor.id);
        if let (Some(why), None) = (node_pod.exemption, known.and_then(|known| known.exemption)) {
            warn!("{id} has the label {LABEL}, but is never a target: {why}");
        }
        let is_squatting =
            |it: &NodePod| it.claim != [0, 0] && it.workload.executor.class != Class::Revocable;
        if is_squatting(&node_pod) && !known.is_some_and(is_squatting) {
            warn!(
                "{id} holds slack but is not revocable, so it never gives that back; label it {LABEL}=true"
            );
        }
        Some((uid, node_pod))
    }

    fn say_listed(&mut self) {
        let is_first = self.claims.borrow().is_none();
        if std::mem::take(&mut self.has_failed) || is_first {
            let (count, node) = (self.node_pods.len(), Text(&self.node));
            match count {
                0 => warn!("the API server lists no pod on node {node}; is that this node's name?"),
                _ => info!("the API server lists {count} pods on node {node}"),
            }
        }
    }

    fn miss(&mut self, failure: &Failure) {
        self.freshness.send_modify(|it| *it = it.missed(SystemTime::now()));
        if std::mem::replace(&mut self.has_failed, true) {
            return;
        }
        if let Some(cache) = &self.cache {
            fall_back(&self.listings, &self.freshness, cache);
        }
        let outlook = match *self.listings.borrow() {
            Some(_) => "protection goes on with the last list, without evictions",
            None => "nothing is watched until they are",
        };
        warn!("the pods cannot be listed: {failure}; {outlook}");
    }
}
