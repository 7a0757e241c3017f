//! What a pod comes to: its class, its allocation, and the name of its cgroup.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;

use super::quantity;
use crate::model::{Class, Cpus, Executor, ExecutorId, Time};
use crate::source::workloads::{Uid, Workload};

/// With the value `true`, it makes a pod revocable.
pub(crate) const LABEL: &str = "slackwater/revocable";
/// The extended resource. Those come only in whole numbers, hence the unit.
pub(crate) const SLACK: &str = "slackwater/millicpus";

/// The kubelet puts these on a static pod's mirror. The first names the pod's cgroup.
const CONFIG_HASH: &str = "kubernetes.io/config.hash";
const MIRROR: &str = "kubernetes.io/config.mirror";
/// That of `system-cluster-critical`. Users' classes end at half of it.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;
/// A pod's owner chooses its grace period, and must not hold up all evictions with a long one.
const LONGEST_GRACE_SECS: i64 = 300;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NodePod {
    pub(super) workload: Workload,
    /// The millicpus of slack that the scheduler counts against the node for it.
    pub(super) claim: u64,
    /// Why it is not revocable, if it has the label all the same.
    pub(super) exemption: Option<&'static str>,
}

fn is_labelled(pod: &Pod) -> bool {
    pod.labels().get(LABEL).is_some_and(|value| value == "true")
}

fn is_static(pod: &Pod) -> bool {
    pod.annotations().contains_key(MIRROR)
}

fn exemption(pod: &Pod) -> Option<&'static str> {
    let is_critical = pod.spec.as_ref().is_some_and(|spec| {
        spec.priority.is_some_and(|priority| priority >= SYSTEM_PRIORITY)
            || spec.priority_class_name.as_ref().is_some_and(|name| name.starts_with("system-"))
    });
    if is_static(pod) {
        Some("it is a static pod")
    } else if pod.metadata.namespace.as_deref() == Some("kube-system") {
        Some("it is in kube-system")
    } else {
        is_critical.then_some("it has a system priority")
    }
}

pub(crate) fn is_revocable(pod: &Pod) -> bool {
    is_labelled(pod) && exemption(pod).is_none()
}

fn amount(list: Option<&BTreeMap<String, Quantity>>, resource: &str) -> Option<f64> {
    quantity(&list?.get(resource)?.0)
}

/// What the scheduler reserves: the most that the pod's containers ask for at any one time.
fn request(spec: &PodSpec, resource: &str) -> f64 {
    let asked =
        |needs: &Option<ResourceRequirements>| amount(needs.as_ref()?.requests.as_ref(), resource);
    let of = |container: &Container| asked(&container.resources).unwrap_or(0.0);
    let (mut sidecars, mut at_start) = (0.0, 0.0_f64);
    for container in spec.init_containers.iter().flatten() {
        at_start = at_start.max(sidecars + of(container));
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars += of(container);
        }
    }
    let running = sidecars + spec.containers.iter().map(of).sum::<f64>();
    asked(&spec.resources).unwrap_or(running.max(at_start))
        + amount(spec.overhead.as_ref(), resource).unwrap_or(0.0)
}

fn leaves_by(pod: &Pod) -> Option<Time> {
    // The timestamp is the end of the grace period, and not the time of the request.
    let deadline = pod.metadata.deletion_timestamp.as_ref()?.0.as_second();
    let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
    let excess = grace.max(LONGEST_GRACE_SECS) - LONGEST_GRACE_SECS;
    Some(Time::from_secs(deadline.saturating_sub(excess) as f64))
}

impl NodePod {
    pub(super) fn new(pod: &Pod) -> Option<(Uid, Self)> {
        let (uid, spec): (Uid, _) = (pod.metadata.uid.as_deref()?.into(), pod.spec.as_ref()?);
        let id = ExecutorId::new(pod.metadata.namespace.as_deref(), pod.metadata.name.as_deref()?);
        let class = if is_revocable(pod) { Class::Revocable } else { Class::Production };
        let hash = pod.annotations().get(CONFIG_HASH).filter(|_| is_static(pod));
        let slack = request(spec, SLACK);
        let cpus = request(spec, "cpu") + slack / 1000.0;
        let workload = Workload {
            executor: Executor { id, class, container_id: Some(uid.clone()) },
            cgroup_key: hash.map_or_else(|| uid.clone(), |hash| hash.as_str().into()),
            allocation: (cpus > 0.0 && cpus.is_finite()).then_some(Cpus(cpus)),
            reading: None,
            leaves_by: leaves_by(pod),
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let claim =
            if matches!(phase, Some("Succeeded" | "Failed")) { 0 } else { slack.ceil() as u64 };
        let exemption = exemption(pod).filter(|_| is_labelled(pod));
        Some((uid, Self { workload, claim, exemption }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node_pod(change: impl FnOnce(&mut Value)) -> NodePod {
        let mut pod = json!({
            "metadata": {"name": "job", "namespace": "team", "uid": "u", "labels": {LABEL: "true"}},
            "spec": {"containers": [container(json!({SLACK: "1k"}))]},
        });
        change(&mut pod);
        NodePod::new(&serde_json::from_value(pod).unwrap()).unwrap().1
    }

    fn container(requests: Value) -> Value {
        json!({"name": "c", "resources": {"requests": requests}})
    }

    #[test]
    fn only_the_label_makes_a_pod_revocable_and_never_a_static_or_system_one() {
        assert_eq!(node_pod(|_| ()).workload.executor.class, Class::Revocable);
        for (part, key, value, is_exempt) in [
            ("metadata", "labels", json!({}), false),
            ("metadata", "labels", json!({LABEL: "yes"}), false),
            ("metadata", "namespace", json!("kube-system"), true),
            ("metadata", "annotations", json!({MIRROR: "h"}), true),
            ("spec", "priorityClassName", json!("system-node-critical"), true),
            ("spec", "priority", json!(SYSTEM_PRIORITY), true),
        ] {
            let pod = node_pod(|pod| pod[part][key] = value);
            let seen = (pod.workload.executor.class, pod.exemption.is_some());
            assert_eq!(seen, (Class::Production, is_exempt), "{key}");
        }
    }

    #[test]
    fn only_a_mirror_pod_names_its_cgroup_by_annotation() {
        let key =
            |notes| node_pod(|pod| pod["metadata"]["annotations"] = notes).workload.cgroup_key;
        assert_eq!(&*key(json!({CONFIG_HASH: "h", MIRROR: "h"})), "h");
        assert_eq!(&*key(json!({CONFIG_HASH: "h"})), "u");
    }

    #[test]
    fn requests_add_up_as_the_scheduler_adds_them() {
        let cpus = |init: &str| {
            let mut sidecar = container(json!({"cpu": "500m"}));
            sidecar["restartPolicy"] = "Always".into();
            let pod = node_pod(|pod| {
                pod["spec"]["containers"] = json!([container(json!({"cpu": "1"})), {"name": "d"}]);
                pod["spec"]["initContainers"] = json!([sidecar, container(json!({"cpu": init}))]);
                pod["spec"]["overhead"] = json!({"cpu": "250m"});
            });
            pod.workload.allocation.unwrap().0
        };
        assert_eq!([cpus("100m"), cpus("4")], [1.75, 4.75]);
    }

    #[test]
    fn only_the_start_of_a_long_grace_period_is_waited_for() {
        let deadlines = [30, 3600].map(|grace| {
            let pod = node_pod(|pod| {
                pod["metadata"]["deletionTimestamp"] = "1970-01-01T01:00:00Z".into();
                pod["metadata"]["deletionGracePeriodSeconds"] = grace.into();
            });
            pod.workload.leaves_by.unwrap().as_secs()
        });
        assert_eq!(deadlines, [3600.0, 300.0]);
    }

    #[test]
    fn a_claim_on_the_slack_is_an_allocation_and_ends_with_the_pod() {
        let running = node_pod(|_| ());
        assert_eq!((running.claim, running.workload.allocation), (1000, Some(Cpus(1.0))));
        assert_eq!(node_pod(|pod| pod["status"] = json!({"phase": "Succeeded"})).claim, 0);
    }
}
