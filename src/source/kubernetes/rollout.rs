//! What the operator asks of this node with kubectl: its mode, the fleet's pause and the policy.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tracing::warn;

use super::{Failure, Nodes, follow};

pub(crate) const MODE_LABEL: &str = "slackwater/mode";
/// The fleet is paused while a ConfigMap has this name.
pub(crate) const PAUSE: &str = "slackwater-pause";
pub(crate) const POLICY: &str = "slackwater-policy";
pub(crate) const POLICY_KEY: &str = "config.toml";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rollout {
    pub(crate) node: NodeLabel,
    pub(crate) maps: ConfigMaps,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeLabel {
    pub(crate) uid: Option<String>,
    pub(crate) mode: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ConfigMaps {
    pub(crate) is_paused: bool,
    pub(crate) policy: Option<PolicyMap>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PolicyMap {
    pub(crate) uid: Option<String>,
    pub(crate) version: Option<String>,
    /// `None` if it lacks the key.
    pub(crate) bytes: Option<Vec<u8>>,
}

impl ConfigMaps {
    fn set(&mut self, map: &ConfigMap, exists: bool) {
        match map.metadata.name.as_deref() {
            Some(PAUSE) => self.is_paused = exists,
            Some(POLICY) => self.policy = exists.then(|| PolicyMap::new(map)),
            _ => {}
        }
    }
}

impl PolicyMap {
    fn new(map: &ConfigMap) -> Self {
        fn entry<T>(data: &Option<BTreeMap<String, T>>) -> Option<&T> {
            data.as_ref()?.get(POLICY_KEY)
        }
        // `kubectl create configmap` takes a file in UTF-16 for binary.
        let bytes = entry(&map.data).map(|text| text.clone().into_bytes());
        let bytes = bytes.or_else(|| Some(entry(&map.binary_data)?.0.clone()));
        Self { uid: map.uid(), version: map.resource_version(), bytes }
    }
}

/// Follows the node and the namespace's ConfigMaps. `None` until both have been seen, and the last
/// word stands while the API server is away. Needs a tokio runtime.
pub(crate) fn watch_rollout(
    client: &Client,
    namespace: &str,
    mut nodes: Nodes,
) -> watch::Receiver<Option<Rollout>> {
    let (sender, mut maps) = watch::channel(None);
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    tokio::spawn(follow(api, String::new(), fold(sender)));
    let (rollout, rollouts) = watch::channel(None);
    tokio::spawn(async move {
        let mut label = None;
        while tokio::select! { it = nodes.changed() => it, it = maps.changed() => it }.is_ok() {
            // A node that has been deleted keeps its mode until it registers anew.
            if let Some(node) = nodes.borrow().as_deref() {
                let mode = node.labels().get(MODE_LABEL).cloned();
                label = Some(NodeLabel { uid: node.uid(), mode });
            }
            let both = label.clone().zip(maps.borrow().clone());
            let both = both.map(|(node, maps)| Rollout { node, maps });
            // Most changes to a node are to its status.
            if *rollout.borrow() != both {
                rollout.send_replace(both);
            }
        }
    });
    rollouts
}

/// Sums up the watch. A new list replaces the old only once it is whole.
fn fold(
    sender: watch::Sender<Option<ConfigMaps>>,
) -> impl FnMut(Result<Event<ConfigMap>, Failure>) {
    let (mut maps, mut has_warned) = (ConfigMaps::default(), false);
    move |news| {
        match news {
            Ok(Event::Init) => return maps = ConfigMaps::default(),
            Ok(Event::InitApply(map)) => return maps.set(&map, true),
            Ok(Event::InitDone) => has_warned = false,
            Ok(Event::Apply(map)) => maps.set(&map, true),
            Ok(Event::Delete(map)) => maps.set(&map, false),
            Err(failure) => {
                if !std::mem::replace(&mut has_warned, true) {
                    warn!(
                        "cannot watch the ConfigMaps: {failure}; the pause and the policy stay as they are"
                    );
                }
                return;
            }
        }
        sender.send_replace(Some(maps.clone()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn map(name: &str, mut rest: Value) -> ConfigMap {
        rest["metadata"] = json!({"name": name});
        serde_json::from_value(rest).unwrap()
    }

    #[test]
    fn a_pause_holds_through_a_new_list_and_ends_if_that_lacks_it() {
        let (sender, maps) = watch::channel(None);
        let mut take = fold(sender);
        let mut is_paused_after = |event| {
            take(Ok(event));
            maps.borrow().as_ref().map(|it| it.is_paused)
        };
        assert_eq!(is_paused_after(Event::Init), None);
        assert_eq!(is_paused_after(Event::InitDone), Some(false));
        assert_eq!(is_paused_after(Event::Apply(map(PAUSE, json!({})))), Some(true));
        assert_eq!(is_paused_after(Event::Init), Some(true));
        assert_eq!(is_paused_after(Event::InitApply(map("other", json!({})))), Some(true));
        assert_eq!(is_paused_after(Event::InitDone), Some(false));
    }

    #[test]
    fn the_policy_is_found_as_text_or_as_binary() {
        let bytes = |rest| PolicyMap::new(&map(POLICY, rest)).bytes;
        assert_eq!(bytes(json!({"data": {POLICY_KEY: "a"}})), Some(b"a".into()));
        assert_eq!(bytes(json!({"binaryData": {POLICY_KEY: "YQ=="}})), Some(b"a".into()));
        assert_eq!(bytes(json!({"data": {"policy.toml": "a"}})), None);
    }
}
