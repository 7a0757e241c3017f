//! Events that say what came of a new policy or mode.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::json;
use tracing::warn;

use crate::model::Text;
use crate::source::kubernetes::{Failure, call};

const LONGEST_MESSAGE: usize = 1024;
const TRIES: u32 = 4;
const RETRY_AFTER: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RolloutEvent {
    pub(crate) about: ObjectReference,
    pub(crate) reason: &'static str,
    pub(crate) is_warning: bool,
    pub(crate) message: String,
}

impl RolloutEvent {
    /// Nodes that say the same of one version of an object choose one name, and so make one Event.
    fn name(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (&self.about.uid, &self.about.resource_version, &self.message).hash(&mut hasher);
        format!("slackwater.{:016x}", hasher.finish())
    }

    async fn write(&self, client: &Client, node: &str) -> Result<(), Failure> {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let message = Text(&self.message).lines("\n");
        let event = serde_json::from_value(json!({
            "metadata": {"name": self.name()},
            "involvedObject": self.about,
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": {"component": "slackwater", "host": node},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }));
        let event = event.map_err(kube::Error::SerdeError)?;
        // A node has no namespace, and its Events go where the kubelet's do.
        let namespace = self.about.namespace.as_deref().unwrap_or("default");
        let events = Api::<Event>::namespaced(client.clone(), namespace);
        match call(events.create(&PostParams::default(), &event)).await {
            Err(Failure { status: Some(409), .. }) => Ok(()),
            created => created.map(drop),
        }
    }

    pub(crate) async fn post(self, client: Client, node: String) {
        for tries in 1..=TRIES {
            match self.write(&client, &node).await {
                Ok(()) => return,
                Err(failure) if tries == TRIES => warn!("an Event cannot be posted: {failure}"),
                Err(failure) => tokio::time::sleep(RETRY_AFTER.max(failure.retry_after)).await,
            }
        }
    }
}
