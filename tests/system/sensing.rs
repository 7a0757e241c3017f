//! What a sidecar that only observes makes of some executors, read back from its recording.

use std::fs;
use std::path::PathBuf;

use procfs::{CurrentSI, KernelStats};
use serde_json::Value;
use tempfile::TempDir;

use crate::rig::{Sandbox, Sidecar, slackwater};
use crate::scene::{SOON, watch};

/// Those that are online.
pub(crate) fn cpus() -> usize {
    KernelStats::current().unwrap().cpu_time.len()
}

pub(crate) fn perf_descriptors(sidecar: &Sidecar) -> Vec<PathBuf> {
    let links = fs::read_dir(format!("/proc/{}/fd", sidecar.pid())).unwrap();
    let is_event = |link: &PathBuf| {
        fs::read_link(link).is_ok_and(|to| to.ends_with("anon_inode:[perf_event]"))
    };
    links.map(|entry| entry.unwrap().path()).filter(is_event).collect()
}

pub(crate) struct Observer {
    pub(crate) sidecar: Sidecar,
    recording: String,
    _files: TempDir,
}

impl Observer {
    /// The default policy with these `settings`, on CPU 0.
    pub(crate) fn start(sandbox: &Sandbox, settings: &[&str]) -> Self {
        Self::with_flags(sandbox, &Vec::from_iter(settings.iter().flat_map(|it| ["--set", it])))
    }

    pub(crate) fn with_flags(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let files = tempfile::tempdir().unwrap();
        let recording = files.path().join("recording").to_str().unwrap().to_owned();
        let sidecar =
            watch(sandbox, &[&["--record", &recording], flags].concat()).on_cpu(0).start();
        Self { sidecar, recording, _files: files }
    }

    fn samples(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.recording).unwrap_or_default();
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.map(|mut line| line["sample"].take()).filter(Value::is_object).collect()
    }

    pub(crate) fn await_sweeps(&self, count: usize) {
        let sweeps = || self.samples().iter().filter(|sample| sample["node"].is_object()).count();
        let wanted = sweeps() + count;
        self.sidecar.eventually("more sweeps", 3 * SOON, || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            sweeps() >= wanted
        });
    }

    /// Each executor's name, and its readings that have hardware counts.
    pub(crate) fn windows(&self) -> Vec<(String, Vec<Value>)> {
        let samples = self.samples();
        let all =
            |part: &'static str| samples.iter().filter_map(move |it| it[part].as_array()).flatten();
        let of = |arrival: &Value| {
            let is_own = |it: &&Value| it["slot"] == arrival["slot"] && it["perf"].is_object();
            let name = arrival["executor"]["id"]["executor_id"].as_str().unwrap();
            (name.to_owned(), all("readings").filter(is_own).cloned().collect())
        };
        all("arrivals").map(of).collect()
    }

    /// Stops the sidecar, and gives the median `cpu_stall` of each executor named.
    pub(crate) fn stalls<const N: usize>(&self, ids: [String; N]) -> [Option<f64>; N] {
        assert!(self.sidecar.stop().success(), "{}", self.sidecar.transcript());
        let replay = slackwater(["replay", &self.recording, "--ticks", "--output", "json"]).stdout;
        let ticks: Vec<Value> =
            replay.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let executors = || ticks.iter().filter_map(|tick| tick["executors"].as_array()).flatten();
        ids.map(|id| {
            let own = executors().filter(|it| it["executor"]["executor_id"] == id);
            let mut values =
                Vec::from_iter(own.filter_map(|it| it["signals"]["cpu_stall"].as_f64()));
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied()
        })
    }

    pub(crate) fn has_reported(&self, id: &str) -> bool {
        let names_it =
            |it: &Value| it["event"] == "contention" && it["victim"]["executor_id"] == id;
        self.sidecar.events().iter().any(names_it)
    }
}
