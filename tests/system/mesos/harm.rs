//! A policy for any platform, and harm to the executor `web` that a case turns on and off at will.

use std::fs;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::rig::Sidecar;

/// These cases run beside a compiler. Nothing that passes waits this long.
pub(crate) const SOON: Duration = Duration::from_secs(60);

/// `latency` brings a throttle, and `errors` the kill of the youngest. The node is large, and its
/// use is taken to be the load average, so that it has slack however busy this machine is.
const POLICY: &str = r#"
source = { interval = "50ms", sweep_interval = "100ms", cpus = 1000 }
estimator = { type = "slack", node_usage = "load_1m" }
guard = { repeat_after = "200ms", max_kills = 100 }
figure = [
    { name = "latency", executor = "web*", file = "FILES/latency", interval = "25ms", max_age = "1h" },
    { name = "errors", executor = "web*", file = "FILES/errors", interval = "25ms", max_age = "1h" },
]
detector = [
    { name = "slow", type = "missed_target", input = "latency", at_most = 1, sustain = 0, smoothing = 0 },
    { name = "failing", type = "missed_target", input = "errors", at_most = 1, sustain = 0, smoothing = 0 },
    { name = "low_ipc", type = "missed_target", input = "ipc", at_least = 0.001, sustain = 0, smoothing = 0 },
]

[[strategy]]
name = "demote"
type = "demote"

[[strategy]]
name = "ladder"
type = "ladder"
inputs = ["slow"]
throttle = 0.1
min_usage = 0.001
patience = "100s"
max_freeze = "200s"
hold = "100ms"
steps = 0

[[strategy]]
name = "evict"
type = "seniority"
inputs = ["failing"]

# Nobody is busy enough for it, so `low_ipc` only reports.
[[strategy]]
name = "watch"
type = "ladder"
inputs = ["low_ipc"]
min_usage = 1000
"#;

pub(crate) struct Harm(TempDir);

impl Harm {
    pub(crate) fn new() -> Self {
        let harm = Self(tempfile::tempdir().unwrap());
        fs::write(harm.path("policy.toml"), POLICY.replace("FILES/", &harm.path(""))).unwrap();
        ["latency", "errors"].into_iter().for_each(|figure| harm.set(figure, false));
        harm
    }

    /// A file in a directory that lasts as long as this does.
    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// The miss is small enough to cost one executor in two.
    pub(crate) fn set(&self, figure: &str, is_harmed: bool) {
        fs::write(self.path("next"), if is_harmed { "1.5" } else { "0" }).unwrap();
        fs::rename(self.path("next"), self.path(figure)).unwrap();
    }
}

/// The executor that an event is about.
pub(crate) fn subject(event: &Value) -> &str {
    let executor = event.get("target").unwrap_or(&event["executor"]);
    executor["executor_id"].as_str().unwrap_or_default()
}

pub(crate) fn events(sidecar: &Sidecar, kind: &str) -> Vec<Value> {
    sidecar.events().into_iter().filter(|event| event["event"] == kind).collect()
}

/// Waits for an arrival or a departure of an executor whose id starts with `name`.
#[track_caller]
pub(crate) fn presence(sidecar: &Sidecar, kind: &str, name: &str, class: &str) -> Value {
    let is_it =
        |it: &Value| it["event"] == kind && subject(it).starts_with(name) && it["class"] == class;
    sidecar.wait_for(is_it, SOON)
}

/// Waits for an outcome, such as `throttle done`, whose detail has `words`.
#[track_caller]
pub(crate) fn outcome(sidecar: &Sidecar, result: &str, name: &str, words: &str) -> Value {
    let (action, status) = result.split_once(' ').unwrap();
    let is_it = |event: &Value| {
        event["event"] == "outcome"
            && (event["action"] == action && event["status"] == status)
            && subject(event).starts_with(name)
            && event["detail"].as_str().unwrap().contains(words)
    };
    sidecar.wait_for(is_it, SOON)
}

#[track_caller]
pub(crate) fn logged(sidecar: &Sidecar, words: &str) {
    sidecar.eventually(words, SOON, || sidecar.stderr().contains(words));
}
