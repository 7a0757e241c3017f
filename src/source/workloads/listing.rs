//! What an orchestrator says is on the node.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::model::{Bytes, Cpus, Executor, Reading, Time, is_default};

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) pod: PodDetails,
}

/// What only Kubernetes tells of a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PodDetails {
    /// It is neither a victim nor a target, and so is no executor.
    pub(crate) is_bystander: bool,
    /// It, or a container of it, is being created.
    pub(crate) is_starting: bool,
    /// The ports of its HTTP and gRPC probes. The kernel answers a TCP probe by itself.
    pub(crate) probe_ports: Vec<u16>,
    /// That of its most patient probe.
    pub(crate) probe_timeout: Duration,
    pub(crate) ceiling: Ceiling,
    /// The CPUs that a kubelet with the static policy gives it alone.
    pub(crate) whole_cpus: u32,
    /// It shares the node's network, so its address is the node's.
    pub(crate) is_on_host_network: bool,
    /// Its own address, while it runs.
    pub(crate) address: Option<IpAddr>,
    /// Those that begin `slackwater/`.
    pub(crate) annotations: BTreeMap<String, String>,
}

/// The most that a pod which takes slack may use. The kubelet sets no limit for an extended resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ceiling {
    pub(crate) cpus: Option<Cpus>,
    pub(crate) memory: Option<Bytes>,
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
