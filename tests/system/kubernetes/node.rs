//! A node: its object and pods in the API server, and their processes in cgroups as a kubelet lays
//! them out. The sidecar runs with the token that the DaemonSet's pod would have there.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::server::Server;
use crate::mesos::harm::{Harm, SOON};
use crate::rig::{Cgroup, Launch, Process, Sandbox, Sidecar, Workload};

pub(super) const LABEL: &str = "slackwater/revocable";
pub(super) const SLACK: &str = "slackwater/millicpus";
/// The kubelet's layouts. `U_D` is the UID with underscores.
pub(super) const GUARANTEED: &str = "kubepods/podUID";
pub(super) const BURSTABLE: &str = "kubepods/burstable/podUID";

pub(super) struct Node {
    /// Also that of its pods' namespace.
    pub(super) name: &'static str,
    pub(super) token: String,
    pub(super) sandbox: Sandbox,
    pub(super) harm: Harm,
}

pub(super) struct Pod {
    pub(super) path: String,
    pub(super) uid: String,
    /// Its cgroup's name in the sandbox.
    pub(super) place: String,
    pub(super) cgroup: Cgroup,
    /// That of the container that does the work.
    pub(super) container: Cgroup,
    pub(super) process: Process,
}

pub(super) fn revocable(pod: &mut Value) {
    pod["metadata"]["labels"][LABEL] = "true".into();
}

impl Node {
    pub(super) fn new(server: &Server, name: &'static str) -> Self {
        Self::of_fleet(server, "slackwater", name)
    }

    /// With the pod and the token of the DaemonSet in `namespace`.
    pub(super) fn of_fleet(server: &Server, namespace: &str, name: &'static str) -> Self {
        let scope = format!("v1/namespaces/{namespace}");
        let named = json!({"metadata": {"name": name}});
        server.ask("POST /api/v1/nodes", &named);
        server.ask("POST /api/v1/namespaces", &named);
        let daemon_set = server.get(&format!("/apis/apps/{scope}/daemonsets/slackwater"));
        let mut pod =
            json!({"metadata": {"name": name}, "spec": daemon_set["spec"]["template"]["spec"]});
        pod["spec"]["nodeName"] = name.into();
        server.ask(&format!("POST /api/{scope}/pods"), &pod);
        let request =
            json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}});
        let issued =
            server.ask(&format!("POST /api/{scope}/serviceaccounts/slackwater/token"), &request);
        let (token, harm) = (issued["status"]["token"].as_str().unwrap().to_owned(), Harm::new());
        fs::write(harm.path("kubeconfig"), server.kubeconfig(&token)).unwrap();
        Self { name, token, sandbox: Sandbox::new(), harm }
    }

    /// Binds a pod to the node and marks it as running. Gives its path and the object.
    pub(super) fn bind(
        &self,
        server: &Server,
        name: &str,
        change: impl FnOnce(&mut Value),
    ) -> (String, Value) {
        let (path, _) = self.create(server, name, change);
        let pod = mark_running(server, &path);
        (path, pod)
    }

    /// Without a change it has a request, and so is not BestEffort.
    pub(super) fn create(
        &self,
        server: &Server,
        name: &str,
        change: impl FnOnce(&mut Value),
    ) -> (String, Value) {
        let container =
            json!({"name": "main", "image": "none", "resources": {"requests": {"memory": "1Mi"}}});
        let mut pod = json!({
            "metadata": {"name": name, "namespace": self.name, "labels": {"app": name}},
            "spec": {"nodeName": self.name, "containers": [container]},
        });
        change(&mut pod);
        let pods =
            format!("/api/v1/namespaces/{}/pods", pod["metadata"]["namespace"].as_str().unwrap());
        (format!("{pods}/{name}"), server.ask(&format!("POST {pods}"), &pod))
    }

    /// Binds a pod, and starts a pause container and a working one. One called `web` only sleeps.
    pub(super) fn run(
        &self,
        server: &Server,
        name: &str,
        layout: &str,
        change: impl FnOnce(&mut Value),
    ) -> Pod {
        let work = if name == "web" {
            Workload::Sleep
        } else {
            Workload::DutyCycle { busy_ms: 1, sleep_ms: 20 }
        };
        let pod = self.begin(server, (name, layout), work, change);
        mark_running(server, &pod.path);
        pod
    }

    /// As `run`, but the pod is still pending.
    pub(super) fn begin(
        &self,
        server: &Server,
        (name, layout): (&str, &str),
        work: Workload,
        change: impl FnOnce(&mut Value),
    ) -> Pod {
        let (path, pod) = self.create(server, name, change);
        let uid = pod["metadata"]["uid"].as_str().unwrap().to_owned();
        let place = layout.replace("UID", &uid).replace("U_D", &uid.replace('-', "_"));
        let [pause, main] = ["a", "b"].map(|digit| match (digit.repeat(64), &place) {
            (id, place) if place.starts_with("system.slice") => {
                format!("{place}:cri-containerd:{id}")
            }
            (id, place) if place.ends_with(".slice") => {
                format!("{place}/cri-containerd-{id}.scope")
            }
            (id, place) => format!("{place}/{id}"),
        });
        self.sandbox.start(&pause, Workload::Sleep);
        let process = Process::clone(&self.sandbox.start(&main, work));
        let [cgroup, container] = [&place, &main].map(|name| self.sandbox.cgroup(name));
        Pod { path, uid, place, cgroup, container, process }
    }

    /// What a kubelet does once a pod has been told to stop.
    pub(super) fn finish(&self, server: &Server, pod: &Pod) {
        self.sandbox.remove(&pod.place);
        server.ask(&format!("DELETE {}?gracePeriodSeconds=0", pod.path), &Value::Null);
    }

    pub(super) fn start(&self, more: &[&str]) -> Sidecar {
        self.launch(more).start()
    }

    pub(super) fn launch(&self, more: &[&str]) -> Launch {
        let arguments = [
            "--kubernetes".into(),
            format!("--node-name={}", self.name),
            format!("--kubeconfig={}", self.harm.path("kubeconfig")),
            format!("--config={}", self.harm.path("policy.toml")),
            format!("--cgroup-root={}", self.sandbox.id("")),
        ];
        let arguments = arguments.iter().map(String::as_str).chain(more.iter().copied());
        Launch::new(arguments).state_dir(self.harm.path("state"))
    }

    /// The sidecar's requests so far for a subresource, such as `eviction`.
    pub(super) fn requests(&self, server: &Server, subresource: &str) -> Vec<Value> {
        let requests = server.requests_from(self.name).into_iter();
        requests.filter(|it| it["objectRef"]["subresource"] == subresource).collect()
    }

    pub(super) fn events(&self, server: &Server, reason: &str) -> Vec<Value> {
        let path = format!("/api/v1/namespaces/{}/events?fieldSelector=reason={reason}", self.name);
        server.get(&path)["items"].as_array().unwrap().clone()
    }
}

pub(super) fn mark_running(server: &Server, path: &str) -> Value {
    let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    server.ask(&format!("PATCH {path}/status"), &status)
}

impl Pod {
    pub(super) fn is_terminating(&self, server: &Server) -> bool {
        server.get(&self.path)["metadata"]["deletionTimestamp"].is_string()
    }
}

/// Waits for something that takes a request to tell.
#[track_caller]
pub(super) fn await_server(sidecar: &Sidecar, what: &str, mut condition: impl FnMut() -> bool) {
    sidecar.eventually(what, SOON, || {
        condition() || {
            sleep(Duration::from_millis(50));
            false
        }
    });
}
