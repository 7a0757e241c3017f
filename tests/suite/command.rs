//! Runs the binary.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

pub(crate) const S3: &str = "fixtures/scenarios/s3_assurance_two_kills.json";

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn binary(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slackwater"));
    command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn run(arguments: &[&str], input: impl AsRef<[u8]>) -> Run {
    let mut child = binary(arguments).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    // The command may stop reading early, and that is for the caller to judge.
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Run {
    pub(crate) fn events(&self, name: &str) -> Vec<Value> {
        let lines = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|event| event["event"] == name).collect()
    }

    pub(crate) fn indices(&self, name: &str) -> Vec<u64> {
        self.events(name).iter().map(|event| event["index"].as_u64().unwrap()).collect()
    }
}

pub(crate) fn read(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

pub(crate) fn snapshots(path: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(&read(path)).unwrap()["resource_usage"]
        .as_array()
        .unwrap()
        .clone()
}

/// One entry of a snapshot's `executors`.
pub(crate) fn executor(
    name: &str,
    is_revocable: bool,
    second: f64,
    cpu_secs: f64,
    ipc: f64,
) -> Value {
    json!({
        "executor_info": {"executor_id": {"value": name}, "framework_id": {"value": "fw"}},
        "allocated": [{"name": "cpus", "scalar": {"value": 2}, "revocable": is_revocable.then(|| json!({}))}],
        "statistics": {
            "timestamp": second, "cpus_user_time_secs": cpu_secs, "cpus_system_time_secs": 0,
            "perf": {"timestamp": second, "duration": 1, "cycles": 1e9, "instructions": 1e9 * ipc},
        },
    })
}

pub(crate) fn snapshot(executors: Vec<Value>) -> Value {
    json!({"total": [{"name": "cpus", "scalar": {"value": 8}}], "executors": executors})
}
