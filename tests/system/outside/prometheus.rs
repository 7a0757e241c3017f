//! The metrics, the alerts and the dashboard, against Debian's Prometheus.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};

use serde_json::{Value, json};

use super::support::*;
use crate::rig::{Sandbox, Workload};
use crate::scene::{LADDER, Scene, watch};

const ALERTS: &str = "deploy/prometheus/alerts.yml";
const ALERT_TESTS: &str = "deploy/prometheus/alerts.test.yml";
/// Only a sidecar on Kubernetes has these, and that group's cases read them.
const OF_KUBERNETES: [&str; 2] = ["slackwater_api_server_up", "slackwater_pod_list_age_seconds"];

/// The series that a query gives. None while the server is starting; an invalid query fails.
fn query(prometheus: SocketAddr, query: &str) -> Vec<Value> {
    match get(prometheus, &format!("/api/v1/query?query={}", encoded(query))) {
        (503, _) => Vec::new(),
        (200, body) => serde_json::from_str::<Value>(&body).unwrap()["data"]["result"]
            .as_array()
            .unwrap()
            .clone(),
        refusal => panic!("{query}: {refusal:?}"),
    }
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(&read_shipped("deploy/grafana/slackwater.json")).unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let of_panels = targets.map(|target| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        query.replace("$__range", "1m").replace("$instance", ".*").replace("$signal", "cpu_usage")
    });
    let of_variables = list(&dashboard["templating"]["list"]).into_iter().filter_map(|variable| {
        let arguments = variable["query"].as_str()?.strip_prefix("label_values(")?;
        let (name, label) = arguments.strip_suffix(')')?.split_once(", ")?;
        Some(format!("{name}{{{label}!=''}}"))
    });
    of_panels.chain(of_variables).collect()
}

/// Each `slackwater_…` in a text, with its label matchers.
fn selectors(text: &str) -> Vec<&str> {
    let selector = |(start, _)| {
        let rest: &str = &text[start..];
        let end = rest.find(|c: char| c != '_' && !c.is_ascii_alphanumeric()).unwrap();
        &rest[..if rest[end..].starts_with('{') { rest.find('}').unwrap() + 1 } else { end }]
    };
    text.match_indices("slackwater_").map(selector).collect()
}

pub(super) fn prometheus_scrapes_what_the_dashboard_and_the_alerts_ask_for() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink =
        format!("name = 'db'\ntype = 'influx'\nurl = 'http://{}'", silent.local_addr().unwrap());
    let config =
        format!("{LADDER}[estimator]\n[[sink]]\n{sink}\nmax_queue = '4KiB'\ninterval = '100ms'");
    let scene = Scene::new(Sandbox::new(), &config);
    for name in ["batch/job", AWKWARD] {
        scene.sandbox.start(name, Workload::DutyCycle { busy_ms: 2, sleep_ms: 8 });
    }
    let sidecar = scene.throttled(&LISTEN);
    let address = address_of(&sidecar);

    // A second node only measures, under the default policy.
    let other = Sandbox::new();
    for name in ["prod/web", "batch/job"] {
        other.start(name, Workload::DutyCycle { busy_ms: 2, sleep_ms: 8 });
    }
    let measuring = watch(&other, &[&["--measure"], &LISTEN[..]].concat()).start();
    let targets = [address, address_of(&measuring)];

    let config = json!({
        "global": {"scrape_interval": "1s"},
        "rule_files": [shipped(ALERTS)],
        "scrape_configs": [{"job_name": "slackwater", "static_configs": [{"targets": targets}]}],
    });
    fs::write(scene.file("prometheus.yml"), config.to_string()).unwrap();
    let mut command = tool("prometheus");
    command.args(["--web.listen-address=127.0.0.1:0", "--config.file=prometheus.yml"]);
    command.current_dir(scene.file(""));
    let (_server, prometheus) = serve(command, &scene.file("prometheus.log"), "Listening on");

    let (queries, alerts) = (dashboard_queries(), read_shipped(ALERTS));
    assert!(queries.len() > 20 && selectors(&alerts).len() > 8);
    let alerted = selectors(&alerts).into_iter().filter(|it| !OF_KUBERNETES.contains(it));
    for wanted in queries.iter().map(String::as_str).chain(alerted) {
        until(&sidecar, wanted, || !query(prometheus, wanted).is_empty());
    }
    // The sink's server has never answered, and that has cost only points.
    let dropped = "slackwater_sink_points_total{result='dropped'} > 0";
    until(&sidecar, dropped, || !query(prometheus, dropped).is_empty());

    fs::write(scene.file("page"), get(address, "/metrics").1).unwrap();
    let page = File::open(scene.file("page")).unwrap();
    assert_eq!(printed(tool("promtool").args(["check", "metrics"]).stdin(page)), "");

    let of = |name| format!("{{executor={}}}", json!(scene.sandbox.id(name)));
    let throttle = format!("slackwater_executor_throttle_cpus{} == 0.1", of(AWKWARD));
    until(&sidecar, &throttle, || query(prometheus, &throttle).len() == 1);
    scene.sandbox.remove(AWKWARD);
    until(&sidecar, "its series to go", || {
        query(prometheus, &of(AWKWARD)).is_empty()
            && !query(prometheus, &of("batch/job")).is_empty()
    });
}

pub(super) fn the_alerts_pass_their_tests() {
    printed(tool("promtool").args(["check", "rules", "--lint-fatal"]).arg(shipped(ALERTS)));
    printed(tool("promtool").args(["test", "rules"]).arg(shipped(ALERT_TESTS)));
    let [alerts, tests, guide] = [ALERTS, ALERT_TESTS, "docs/monitoring.md"].map(read_shipped);
    for name in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname=\"{name}\"")), "{name} has no test");
        assert!(guide.contains(&format!("| `{name}` |")), "{name} is not in the guide");
    }
}
