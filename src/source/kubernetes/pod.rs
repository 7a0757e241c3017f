//! What a pod comes to: its class, its allocation, and the name of its cgroup.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Container, ContainerStatus, Pod, PodSpec, Probe, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::quantity;
use crate::linux::SteadyClock;
use crate::model::{Bytes, Class, Cpus, Executor, ExecutorId, Terms, Time};
use crate::source::workloads::{Ceiling, PREFIX, PodDetails, Uid, Workload};

/// With the value `true`, it makes a pod revocable.
pub(crate) const LABEL: &str = "slackwater/revocable";
/// The extended resources. Those come only in whole numbers, hence the units.
const MILLICPUS: &str = "slackwater/millicpus";
const MEBIBYTES: &str = "slackwater/mebibytes";
pub(crate) const SLACK: [&str; 2] = [MILLICPUS, MEBIBYTES];
/// So much of each of [`SLACK`].
pub(crate) type Amounts = [u64; 2];
const MEBIBYTE: f64 = (1 << 20) as f64;

/// The kubelet puts these on a static pod's mirror. The first names the pod's cgroup.
const CONFIG_HASH: &str = "kubernetes.io/config.hash";
const MIRROR: &str = "kubernetes.io/config.mirror";
/// That of `system-cluster-critical`. Users' classes end at half of it.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;
/// A pod's owner chooses its grace period, in which it has no limits and other evictions wait.
pub(crate) const LONGEST_GRACE_SECS: i64 = 300;
/// Bounds on what is kept of a pod's annotations, which may be 256 KiB.
const MOST_ANNOTATIONS: usize = 16;
const LONGEST_ANNOTATION: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NodePod {
    pub(super) workload: Workload,
    /// The slack that the scheduler counts against the node for it.
    pub(super) claim: Amounts,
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

/// What the scheduler reserves.
fn request(spec: &PodSpec, resource: &str) -> f64 {
    total(spec, resource, |needs| amount(needs.requests.as_ref(), resource))
}

/// The same, but by each container's limit where it has one.
fn allowance(spec: &PodSpec, resource: &str) -> f64 {
    total(spec, resource, |needs| {
        amount(needs.limits.as_ref(), resource).or(amount(needs.requests.as_ref(), resource))
    })
}

/// The most that the pod's containers ask for at any one time.
fn total(
    spec: &PodSpec,
    resource: &str,
    ask: impl Fn(&ResourceRequirements) -> Option<f64>,
) -> f64 {
    let asked = |needs: &Option<ResourceRequirements>| ask(needs.as_ref()?);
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

/// By the samples' clock, which is `lead_secs` ahead of the time of day.
fn leaves_by(pod: &Pod, lead_secs: i64) -> Option<Time> {
    // The timestamp is the end of the grace period, and not the time of the request.
    let deadline = pod.metadata.deletion_timestamp.as_ref()?.0.as_second();
    let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
    let excess = grace.max(LONGEST_GRACE_SECS) - LONGEST_GRACE_SECS;
    Some(Time::from_secs(deadline.saturating_sub(excess).saturating_add(lead_secs) as f64))
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

fn qos_class(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.qos_class.as_deref()
}

/// An init container that runs is at work like any other.
fn is_starting(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return false };
    let all = || {
        [&status.init_container_statuses, &status.container_statuses]
            .into_iter()
            .flatten()
            .flatten()
    };
    let runs = |it: &ContainerStatus| it.state.as_ref().is_some_and(|it| it.running.is_some());
    let mut waits = all().filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    waits.any(|reason| reason == "ContainerCreating")
        || (phase(pod) == Some("Pending") && !all().any(runs))
}

/// The ports on which its probes need an answer from its own processes, and their longest timeout.
fn probes(spec: &PodSpec) -> (Vec<u16>, Duration) {
    let (mut ports, mut timeout) = (Vec::new(), 0);
    for container in containers(spec) {
        let port = |probe: &Probe| match probe.http_get.as_ref().map(|get| &get.port) {
            Some(IntOrString::Int(port)) => Some(*port),
            Some(IntOrString::String(name)) => {
                let mut declared = container.ports.iter().flatten();
                Some(declared.find(|it| it.name.as_ref() == Some(name))?.container_port)
            }
            None => Some(probe.grpc.as_ref()?.port),
        };
        let all = [&container.startup_probe, &container.readiness_probe, &container.liveness_probe];
        for probe in all.into_iter().flatten() {
            ports.extend(port(probe).and_then(|port| u16::try_from(port).ok()));
            timeout = timeout.max(probe.timeout_seconds.unwrap_or(1));
        }
    }
    (ports, Duration::from_secs(timeout.unsigned_abs().into()))
}

/// It may use its slack, and whatever it has asked the kubelet for.
fn ceiling(spec: &PodSpec) -> Ceiling {
    let most = |slack, unit: f64, ordinary| {
        let slack = request(spec, slack);
        (slack > 0.0).then(|| slack * unit + allowance(spec, ordinary))
    };
    Ceiling {
        cpus: most(MILLICPUS, 1e-3, "cpu").map(Cpus),
        memory: most(MEBIBYTES, MEBIBYTE, "memory").map(|bytes| Bytes(bytes as u64)),
    }
}

fn whole_cpus(spec: &PodSpec) -> u32 {
    let whole = |needs: &ResourceRequirements| {
        amount(needs.requests.as_ref(), "cpu").filter(|it| it.fract() == 0.0)
    };
    total(spec, "", whole) as u32
}

/// Once a pod has ended, its address may be another's.
fn address(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref().filter(|_| phase(pod) == Some("Running"))?;
    let own: IpAddr = status.pod_ip.as_ref()?.parse().ok()?;
    let of_node = status.host_ips.iter().flatten().map(|it| &it.ip).chain(&status.host_ip);
    let is_nodes = of_node
        .filter_map(|it| it.parse::<IpAddr>().ok())
        .any(|it| it.to_canonical() == own.to_canonical());
    (!is_nodes && pod.metadata.deletion_timestamp.is_none()).then_some(own)
}

fn annotations(pod: &Pod) -> BTreeMap<String, String> {
    let ours = pod.annotations().iter().filter(|(key, _)| key.starts_with(PREFIX));
    let bounded = |text: &String| match text.len() <= LONGEST_ANNOTATION {
        true => text.clone(),
        // No annotation takes this.
        false => format!("(over {LONGEST_ANNOTATION} bytes)"),
    };
    ours.take(MOST_ANNOTATIONS).map(|(key, value)| (key.clone(), bounded(value))).collect()
}

/// Only what bears on its class, so that the rest can change without making a new listing.
fn details(pod: &Pod, spec: &PodSpec, is_own: bool) -> PodDetails {
    let common =
        PodDetails { annotations: annotations(pod), is_bystander: is_own, ..PodDetails::default() };
    if is_revocable(pod) {
        let (probe_ports, probe_timeout) = probes(spec);
        return PodDetails {
            is_starting: is_starting(pod),
            probe_ports,
            probe_timeout,
            ceiling: ceiling(spec),
            ..common
        };
    }
    PodDetails {
        // It is meant to starve, and batch work at its own weight would always be found guilty of that.
        is_bystander: is_own || qos_class(pod) == Some("BestEffort"),
        whole_cpus: if qos_class(pod) == Some("Guaranteed") { whole_cpus(spec) } else { 0 },
        is_on_host_network: spec.host_network == Some(true),
        address: address(pod).filter(|_| !common.annotations.is_empty()),
        ..common
    }
}

impl NodePod {
    /// `own` is the UID of the sidecar's pod.
    pub(super) fn new(pod: &Pod, own: Option<&str>) -> Option<(Uid, Self)> {
        let (uid, spec): (Uid, _) = (pod.metadata.uid.as_deref()?.into(), pod.spec.as_ref()?);
        let id = ExecutorId::new(pod.metadata.namespace.as_deref(), pod.metadata.name.as_deref()?);
        let class = if is_revocable(pod) { Class::Revocable } else { Class::Production };
        let hash = pod.annotations().get(CONFIG_HASH).filter(|_| is_static(pod));
        let slack @ [millicpus, mebibytes] = SLACK.map(|resource| request(spec, resource));
        let cpus = request(spec, "cpu") + millicpus / 1000.0;
        let terms = Terms {
            budget: None,
            memory: (mebibytes > 0.0).then_some(Bytes((mebibytes * MEBIBYTE) as u64)),
            is_lowest: qos_class(pod) == Some("BestEffort"),
            // An exec in a frozen cgroup hangs, or is refused by runc before anything could tell of it.
            never_freezes: true,
        };
        let workload = Workload {
            executor: Executor { id, class, container_id: Some(uid.clone()), terms },
            cgroup_key: hash.map_or_else(|| uid.clone(), |hash| hash.as_str().into()),
            allocation: (cpus > 0.0 && cpus.is_finite()).then_some(Cpus(cpus)),
            reading: None,
            leaves_by: leaves_by(pod, SteadyClock::start().lead_secs()),
            pod: details(pod, spec, own == Some(&*uid)),
        };
        let has_ended = matches!(phase(pod), Some("Succeeded" | "Failed"));
        let claim = slack.map(|amount| if has_ended { 0 } else { amount.ceil() as u64 });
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
            "spec": {"containers": [container(json!({MILLICPUS: "1k"}))]},
        });
        change(&mut pod);
        NodePod::new(&serde_json::from_value(pod).unwrap(), Some("own")).unwrap().1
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
    fn a_step_of_the_wall_clock_makes_no_pod_overdue() {
        let pod = serde_json::json!({"metadata": {"deletionTimestamp": "1970-01-01T01:00:00Z"}});
        let deadline = leaves_by(&serde_json::from_value(pod).unwrap(), 90);
        assert_eq!(deadline, Some(Time::from_secs(3690.0)));
    }

    #[test]
    fn a_claim_on_the_slack_is_an_allocation_and_ends_with_the_pod() {
        let running = node_pod(|_| ());
        assert_eq!((running.claim, running.workload.allocation), ([1000, 0], Some(Cpus(1.0))));
        assert_eq!(node_pod(|pod| pod["status"] = json!({"phase": "Succeeded"})).claim, [0, 0]);
    }

    fn production(change: impl FnOnce(&mut Value)) -> PodDetails {
        let unlabelled = |pod: &mut Value| {
            pod["metadata"]["labels"] = json!({});
            change(pod);
        };
        node_pod(unlabelled).workload.pod
    }

    #[test]
    fn the_sidecars_pod_and_an_unlabelled_best_effort_pod_are_bystanders() {
        let of_class =
            |class: &'static str| move |pod: &mut Value| pod["status"] = json!({"qosClass": class});
        assert!(production(of_class("BestEffort")).is_bystander);
        assert!(!production(of_class("Burstable")).is_bystander);
        assert!(production(|pod| pod["metadata"]["uid"] = "own".into()).is_bystander);
        let job = node_pod(of_class("BestEffort")).workload;
        assert!(job.executor.terms.is_lowest && !job.pod.is_bystander);
    }

    #[test]
    fn a_pod_is_starting_while_a_container_is_made_and_not_while_an_init_container_works() {
        let status = |state: &Value| json!([{"name": "c", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}]);
        let [creating, waiting] = ["ContainerCreating", "PodInitializing"]
            .map(|reason| json!({"waiting": {"reason": reason}}));
        let running = json!({"running": {}});
        for (phase, init, main, is_starting) in [
            ("Pending", &waiting, &waiting, true),
            ("Pending", &running, &waiting, false),
            ("Pending", &running, &creating, true),
            ("Running", &running, &running, false),
        ] {
            let status = json!({"phase": phase, "initContainerStatuses": status(init), "containerStatuses": status(main)});
            assert_eq!(
                node_pod(|pod| pod["status"] = status).workload.pod.is_starting,
                is_starting,
                "{init} {main}"
            );
        }
    }

    #[test]
    fn probes_give_their_ports_by_number_or_name() {
        let pod = node_pod(|pod| {
            pod["spec"]["containers"] = json!([{
                "name": "c",
                "ports": [{"name": "health", "containerPort": 81}],
                "startupProbe": {"grpc": {"port": 80}},
                "readinessProbe": {"httpGet": {"port": "health"}, "timeoutSeconds": 3},
                "livenessProbe": {"tcpSocket": {"port": 82}},
            }]);
        });
        let PodDetails { probe_ports, probe_timeout, .. } = pod.workload.pod;
        assert_eq!((probe_ports, probe_timeout), (vec![80, 81], Duration::from_secs(3)));
    }

    #[test]
    fn a_ceiling_is_the_slack_plus_what_the_kubelet_allows_and_only_for_slack_that_is_taken() {
        let ceiling = |resources: Value| {
            node_pod(|pod| pod["spec"]["containers"][0]["resources"] = resources)
                .workload
                .pod
                .ceiling
        };
        let both = json!({"requests": {MILLICPUS: "500", MEBIBYTES: "64", "cpu": "100m", "memory": "1Mi"}, "limits": {"cpu": "1"}});
        assert_eq!(ceiling(both), Ceiling { cpus: Some(Cpus(1.5)), memory: Some(Bytes(65 << 20)) });
        assert_eq!(ceiling(json!({"requests": {"cpu": "1", "memory": "1Gi"}})), Ceiling::default());
    }

    #[test]
    fn only_a_running_pod_has_an_address_and_never_the_nodes() {
        let address = |phase: &str, ip: &str| {
            let pod = production(|pod| {
                pod["metadata"]["annotations"] = json!({"slackwater/figure-port": "80"});
                pod["status"] = json!({"phase": phase, "podIP": ip, "hostIP": "10.0.0.1"});
            });
            pod.address.is_some()
        };
        assert!(address("Running", "10.244.0.9"));
        assert!(
            !(address("Failed", "10.244.0.9")
                || address("Running", "10.0.0.1")
                || address("Running", "other.test"))
        );
    }

    #[test]
    fn only_whole_cpus_of_a_guaranteed_pod_can_be_exclusive() {
        let whole = ["Guaranteed", "Burstable"].map(|class| {
            let pod = production(|pod| {
                pod["spec"]["containers"] =
                    json!([container(json!({"cpu": "2"})), container(json!({"cpu": "1500m"}))]);
                pod["status"] = json!({"qosClass": class});
            });
            pod.whole_cpus
        });
        assert_eq!(whole, [2, 0]);
    }
}
