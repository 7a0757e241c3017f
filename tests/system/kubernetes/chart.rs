//! The Helm chart, installed by the real `helm`, and the commands that its pods would run.

use std::fs;
use std::process::{Command, Output};
use std::thread;

use serde_json::{Value, json};

use super::node::{Node, SLACK};
use super::server::{ADMIN, Server, installed};
use crate::mesos::harm::{Harm, SOON};
use crate::rig::{Sidecar, eventually};

pub(super) const NAMESPACE: &str = "fleet";
pub(super) const MAPS: &str = "/api/v1/namespaces/fleet/configmaps";
pub(super) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/fleet/leases";
const DAEMON_SET: &str = "/apis/apps/v1/namespaces/fleet/daemonsets/slackwater";
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/slackwater");

pub(super) struct Chart<'a> {
    pub(super) server: &'a Server,
    /// All nodes share the policy, and so the harm to any pod called `web`.
    pub(super) harm: Harm,
}

fn words(container: &Value) -> Vec<String> {
    serde_json::from_value(container["args"].clone()).unwrap()
}

impl<'a> Chart<'a> {
    pub(super) fn install(server: &'a Server) -> Self {
        let chart = Self { server, harm: Harm::new() };
        fs::write(chart.harm.path("admin"), server.kubeconfig(ADMIN)).unwrap();
        let policy = format!("--set-file=policy={}", chart.harm.path("policy.toml"));
        let values = "--set=mode=enforce,dashboard.enabled=true";
        chart.helm(&["install", "slackwater", CHART, "--create-namespace", &policy, values]);
        chart
    }

    fn try_helm(&self, arguments: &[&str]) -> Output {
        let mut helm = Command::new(installed("helm"));
        helm.env_clear().env("HOME", self.harm.path("")).env("KUBECONFIG", self.harm.path("admin"));
        helm.args(["--namespace", NAMESPACE]).args(arguments).output().unwrap()
    }

    #[track_caller]
    fn helm(&self, arguments: &[&str]) -> String {
        let output = self.try_helm(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) fn node(&self, name: &'static str) -> Node {
        Node::of_fleet(self.server, NAMESPACE, name)
    }

    /// Runs the first of the DaemonSet's `containers` or `initContainers` on a node.
    pub(super) fn run(&self, list: &str, node: &Node, more: impl FnOnce(&mut Command)) -> Sidecar {
        let arguments = words(&self.server.get(DAEMON_SET)["spec"]["template"]["spec"][list][0]);
        let on_loopback = |word: String| {
            if word.starts_with("--listen=") { "--listen=127.0.0.1:0".into() } else { word }
        };
        Sidecar::start(|command| {
            command.args(arguments.into_iter().map(on_loopback)).env("NODE_NAME", node.name);
            command.args(["--kubeconfig", &node.harm.path("kubeconfig")]);
            more(command.args(["--state-dir", &node.harm.path("state")]));
        })
    }

    /// A sidecar that is quick to publish.
    pub(super) fn sidecar(&self, node: &Node, more: impl FnOnce(&mut Command)) -> Sidecar {
        self.run("containers", node, |command| {
            command.args(["--output=json", "--publish-every=100ms"]);
            more(command.args(["--cgroup-root", &node.sandbox.id("")]));
        })
    }

    /// Runs a Job's command with its account, as a kubelet would, and gives what it prints.
    pub(super) fn run_job(&self, spec: &Value) -> Vec<String> {
        let pod = &spec["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().unwrap();
        let line = format!("POST /api/v1/namespaces/fleet/serviceaccounts/{account}/token");
        let token = self.server.ask(&line, &json!({"spec": {}}))["status"]["token"].take();
        let token = token.as_str().unwrap();
        fs::write(self.harm.path(account), self.server.kubeconfig(token)).unwrap();
        let may_list =
            || self.server.try_as(token, &format!("GET {LEASES}"), &Value::Null).0 == 200;
        eventually("the Job's rights", SOON, may_list);
        let job = Sidecar::start(|command| {
            command
                .args(words(&pod["containers"][0]))
                .args(["--kubeconfig", &self.harm.path(account)]);
        });
        assert!(job.wait_for_exit(SOON).success(), "{}", job.transcript());
        job.lines()
    }

    pub(super) fn exists(&self, path: &str) -> bool {
        match self.server.try_as(ADMIN, &format!("GET {path}"), &Value::Null) {
            (200, _) => true,
            (404, _) => false,
            other => panic!("{path}: {other:?}"),
        }
    }

    pub(super) fn has_lease(&self, node: &str) -> bool {
        self.exists(&format!("{LEASES}/{node}"))
    }

    /// Whether the node has any resource of ours, in any amount.
    pub(super) fn has_resource(&self, node: &str) -> bool {
        let status = self.server.get(&format!("/api/v1/nodes/{node}"))["status"].take();
        status.to_string().contains("slackwater/")
    }

    pub(super) fn is_offering(&self, node: &str) -> bool {
        let node = self.server.get(&format!("/api/v1/nodes/{node}"));
        node["status"]["capacity"][SLACK].as_str().is_some_and(|amount| amount != "0")
    }

    /// What a sidecar leaves if it goes with its janitor, once the kubelet has copied the capacity.
    pub(super) fn abandon(&self, node: &str, renewed: Option<&str>) {
        self.server.ask("POST /api/v1/nodes", &json!({"metadata": {"name": node}}));
        let list = json!({"cpu": "4", SLACK: "500", "slackwater/mebibytes": "64"});
        let status = json!({"status": {"capacity": list, "allocatable": list}});
        self.server.ask(&format!("PATCH /api/v1/nodes/{node}/status"), &status);
        renewed.into_iter().for_each(|renewed| self.lease(node, renewed));
    }

    pub(super) fn lease(&self, node: &str, renewed: &str) {
        let lease = json!({
            "metadata": {"name": node, "labels": {"app.kubernetes.io/name": "slackwater"}},
            "spec": {"renewTime": renewed, "leaseDurationSeconds": 300},
        });
        self.server.ask(&format!("POST {LEASES}"), &lease);
    }

    pub(super) fn set_policy(&self, toml: &str) {
        let data = json!({"data": {"config.toml": toml}});
        self.server.ask(&format!("PATCH {MAPS}/slackwater-policy"), &data);
    }
}

pub(super) fn bad_values_are_refused_and_monitoring_has_one_source(chart: &Chart<'_>) {
    let template = ["template", CHART, "--kube-version=1.32.0", "--set"];
    for (values, words) in [
        ("mode=enforcing", "/mode"),
        ("mdoe=enforce", "mdoe"),
        ("podMonitor.enabled=true", "needs metrics.from"),
    ] {
        let output = chart.try_helm(&[&template[..], &[values]].concat());
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(words), "{values}: {error}");
    }
    let values =
        "alerts.enabled=true,podMonitor.enabled=true,metrics.from[0].podSelector.matchLabels.a=b";
    let rendered = chart.helm(&[&template[..], &[values]].concat());
    let shipped = |file| fs::read_to_string(format!("{CHART}/../../{file}")).unwrap();
    assert!(shipped("prometheus/alerts.yml").lines().all(|line| rendered.contains(line)));
    assert!(rendered.contains("kind: PodMonitor") && rendered.contains("ports: [{port: 9747}]"));
    let dashboard = chart.server.get(&format!("{MAPS}/slackwater-dashboard"));
    assert_eq!(dashboard["data"]["slackwater.json"], shipped("grafana/slackwater.json"));

    let closed = "/apis/networking.k8s.io/v1/namespaces/fleet/networkpolicies/slackwater";
    let labels = chart.server.get(DAEMON_SET)["spec"]["template"]["metadata"]["labels"].take();
    let wanted = json!({"podSelector": {"matchLabels": labels}, "policyTypes": ["Ingress"]});
    assert_eq!(chart.server.get(closed)["spec"], wanted);
}

pub(super) fn an_upgrade_keeps_the_mode_and_the_policy_and_can_be_rolled_back(chart: &Chart<'_>) {
    let container =
        || chart.server.get(DAEMON_SET)["spec"]["template"]["spec"]["containers"][0].take();
    let modes =
        || ["--enforce", "--measure"].map(|flag| words(&container()).contains(&flag.into()));
    let policy =
        || chart.server.get(&format!("{MAPS}/slackwater-policy"))["data"]["config.toml"].take();
    let edited = "# {{ .Values }} \"é\" <&>\r\n\t\n";
    chart.set_policy(edited);
    chart.helm(&["upgrade", "slackwater", CHART, "--set=image.tag=next"]);
    assert_eq!((container()["image"].take(), modes()), (json!("slackwater:next"), [true, false]));
    assert_eq!(policy(), edited);
    chart.helm(&["upgrade", "slackwater", CHART, "--set=mode=measure"]);
    assert_eq!(modes(), [false, true]);
    chart.helm(&["rollback", "slackwater"]);
    assert_eq!((modes(), policy()), ([true, false], json!(edited)));

    chart.set_policy("# edited again");
    let given = ["upgrade", "slackwater", CHART, "--set=policy=# given"];
    assert!(!chart.try_helm(&given).status.success(), "an edit is overwritten unasked");
    chart.helm(&[&given[..], &["--force-conflicts"]].concat());
    assert_eq!(policy(), "# given");
}

pub(super) fn an_uninstall_leaves_nothing_behind(chart: &Chart<'_>) {
    let server = chart.server;
    chart.abandon("vouched-for", Some("2999-01-01T00:00:00.000000Z"));
    chart.abandon("without-lease", None);
    server.ask(&format!("POST {MAPS}"), &json!({"metadata": {"name": "slackwater-pause"}}));
    thread::scope(|scope| {
        let helm = scope.spawn(|| chart.helm(&["uninstall", "slackwater", "--timeout=60s"]));
        let job = "/apis/batch/v1/namespaces/fleet/jobs/slackwater-uninstall";
        eventually("the hook", SOON, || helm.is_finished() || chart.exists(job));
        assert!(!chart.exists(DAEMON_SET), "a sidecar could offer again");
        chart.run_job(&server.get(job)["spec"]);
        let time = "2026-01-01T00:00:00Z";
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|it| json!({"type": it, "status": "True"}));
        let status = json!({"succeeded": 1, "startTime": time, "completionTime": time, "conditions": conditions});
        server.ask(&format!("PATCH {job}/status"), &json!({"status": status}));
    });
    let [rbac, admission] =
        ["rbac.authorization", "admissionregistration"].map(|it| format!("/apis/{it}.k8s.io/v1"));
    let local = [
        ("/api/v1", "configmaps serviceaccounts resourcequotas secrets"),
        ("/apis/apps/v1", "daemonsets"),
        ("/apis/batch/v1", "cronjobs jobs"),
        ("/apis/coordination.k8s.io/v1", "leases"),
        ("/apis/networking.k8s.io/v1", "networkpolicies"),
        (&rbac, "roles rolebindings"),
    ];
    for (group, kinds) in local {
        for kind in kinds.split(' ') {
            assert_eq!(server.get(&format!("{group}/namespaces/fleet/{kind}"))["items"], json!([]));
        }
    }
    for list in [
        format!("{rbac}/clusterroles"),
        format!("{rbac}/clusterrolebindings"),
        format!("{admission}/validatingadmissionpolicies"),
        format!("{admission}/validatingadmissionpolicybindings"),
    ] {
        let left = server.get(&list).to_string();
        assert!(!left.contains("helm.sh/"), "{list}");
    }
    for node in server.get("/api/v1/nodes")["items"].as_array().unwrap() {
        assert!(!node["status"].to_string().contains("slackwater/"), "{node}");
    }
}
