//! Withdraws offers across the cluster, for sidecars that cannot.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};

use super::lease::{LABEL, OfferLease, has_run_out, unless_gone};
use crate::source::kubernetes::{Failure, PAUSE, SLACK, call};

/// A page of this many nodes is a few megabytes.
const PAGE: u32 = 200;
const AT_ONCE: usize = 8;

fn has_offer(node: &Node) -> bool {
    let lists = node.status.iter().flat_map(|status| [&status.capacity, &status.allocatable]);
    lists.flatten().any(|list| SLACK.iter().any(|resource| list.contains_key(*resource)))
}

async fn nodes_with_offers(client: &Client) -> Result<Vec<String>, Failure> {
    let (nodes, mut names) = (Api::<Node>::all(client.clone()), Vec::new());
    let mut parameters = ListParams::default().limit(PAGE);
    loop {
        let page = call(nodes.list(&parameters)).await?;
        names.extend(page.items.iter().filter(|node| has_offer(node)).map(ResourceExt::name_any));
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(names);
        }
    }
}

/// Withdraws each offer whose Lease has run out, which takes one call if there is none. With `all`,
/// it removes every offer and Lease, and the fleet's pause. Gives each node's name and result.
pub(crate) async fn withdraw_offers(
    client: &Client,
    namespace: &str,
    all: bool,
) -> Result<Vec<(String, Result<(), Failure>)>, Failure> {
    let ours = ListParams::default().labels(&format!("{}={}", LABEL.0, LABEL.1));
    let leases = call(Api::<Lease>::namespaced(client.clone(), namespace).list(&ours)).await?;
    let now = SystemTime::now();
    let due = leases.into_iter().filter(|lease| all || has_run_out(lease, now));
    let mut due = BTreeMap::from_iter(due.map(|lease| (lease.name_any(), Some(lease))));
    if all {
        for node in nodes_with_offers(client).await? {
            due.entry(node).or_default();
        }
        let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        unless_gone(call(maps.delete(PAUSE, &DeleteParams::default())).await)?;
    }
    let withdrawals = stream::iter(due).map(async |(node, lease)| {
        let removed = OfferLease::new(client, &node, Some(namespace)).remove(lease.as_ref()).await;
        (node, removed)
    });
    Ok(withdrawals.buffered(AT_ONCE).collect().await)
}
