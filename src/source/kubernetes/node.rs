//! This node's object. One watch serves all who need it, since every node of a fleet pays for each.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher::Event;
use kube::{Api, Client};
use tokio::sync::watch;
use tracing::warn;

use super::{follow, quantity};
use crate::model::{Allocatable, Bytes, Cpus, Text};

/// `None` until it has been seen, and once it is deleted. While the API server is away the last stands.
pub(crate) type Nodes = watch::Receiver<Option<Arc<Node>>>;

/// Needs a tokio runtime.
pub(crate) fn watch_node(client: Client, name: &str) -> Nodes {
    let (sender, nodes) = watch::channel(None);
    let (fields, name) = (format!("metadata.name={name}"), name.to_owned());
    let (mut is_listed, mut has_warned) = (false, false);
    tokio::spawn(follow(Api::<Node>::all(client), fields, move |event| {
        let cause = match event {
            Ok(Event::Apply(node) | Event::InitApply(node)) => {
                (is_listed, has_warned) = (true, false);
                return drop(sender.send_replace(Some(Arc::new(node))));
            }
            Ok(Event::Init) => return is_listed = false,
            Ok(Event::InitDone) if is_listed => return,
            Ok(Event::InitDone | Event::Delete(_)) => {
                sender.send_replace(None);
                "there is no such node".to_owned()
            }
            // The watch of the pods tells of an outage.
            Err(_) if sender.borrow().is_some() => return,
            Err(failure) => failure.to_string(),
        };
        if !std::mem::replace(&mut has_warned, true) {
            warn!(
                "node {} cannot be read: {cause}; until it can, no slack is published, and the estimate goes by the whole host",
                Text(&name)
            );
        }
    }));
    nodes
}

/// Follows what the node's kubelet hands out to pods. Needs a tokio runtime.
pub(crate) fn allocatable(mut nodes: Nodes) -> watch::Receiver<Allocatable> {
    let (sender, receiver) = watch::channel(Allocatable::default());
    tokio::spawn(async move {
        loop {
            if let Some(node) = nodes.borrow_and_update().as_deref() {
                let amount =
                    |name| quantity(&node.status.as_ref()?.allocatable.as_ref()?.get(name)?.0);
                let (cpus, memory) =
                    (amount("cpu").map(Cpus), amount("memory").map(|it| Bytes(it as u64)));
                sender.send_replace(Allocatable { cpus, memory, ..Allocatable::default() });
            }
            if nodes.changed().await.is_err() {
                return;
            }
        }
    });
    receiver
}
