//! What an orchestrator says is on the node.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::model::{Cpus, Executor, Reading, Time};

/// A pod's UID or a Mesos container id, which is also its executor's `container_id`.
pub(crate) type Uid = Arc<str>;

/// What the orchestrator says of one pod or container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub(crate) executor: Executor,
    /// The id that is in the name of its cgroup.
    pub(crate) cgroup_key: Arc<str>,
    pub(crate) allocation: Option<Cpus>,
    /// The orchestrator's own measurement, if it makes any. Its slot is not set.
    pub(crate) reading: Option<Reading>,
    /// When it should be gone, if it has been told to stop.
    pub(crate) leaves_by: Option<Time>,
}

/// Everybody on the node, as last heard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) workloads: BTreeMap<Uid, Workload>,
    /// The node's size, as the orchestrator counts it.
    pub(crate) cpus: Option<Cpus>,
    /// Whether the orchestrator's measurements have come. If not, nothing shows that the node is idle.
    pub(crate) has_data: bool,
}

/// `None` until the orchestrator has first answered.
pub(crate) type Listings = watch::Receiver<Option<Arc<Listing>>>;
