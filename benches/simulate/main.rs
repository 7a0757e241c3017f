//! An hour of 1,000 simulated nodes, beside the bare pipelines of as many nodes over as many samples.

use std::hint::black_box;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use slackwater::config::Config;
use slackwater::model::Sample;
use slackwater::source::{Replay, Source};

const NODES: u64 = 1000;
const TARGET: Duration = Duration::from_secs(60);

/// Runs the command as a user would, and records one of the nodes.
fn simulate(trace: &Path) -> anyhow::Result<Duration> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slackwater"));
    command.args(["simulate", "fleet", "--output", "json", "--record"]).arg(trace);
    let start = Instant::now();
    let output = command.output().context("cannot run slackwater")?;
    let elapsed = start.elapsed();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout)?;
    let scores = stdout.lines().last().context("it printed nothing")?;
    println!("{scores}");
    let scores: serde_json::Value = serde_json::from_str(scores)?;
    ensure!(scores["nodes"] == NODES, "the fleet is not of {NODES} nodes");
    Ok(elapsed)
}

/// The least that any simulator must do. Each pipeline takes the recorded node's samples, in turn.
fn bare_pipelines(trace: &Path) -> anyhow::Result<(Duration, usize)> {
    let (mut replay, mut sample, mut samples) =
        (Replay::open(trace)?, Sample::default(), Vec::new());
    while replay.read(&mut sample)?.is_continue() {
        samples.push(sample.clone());
    }
    let start = Instant::now();
    let pipeline = |_| Config::preset("default").map(Config::into_pipeline);
    let mut pipelines = (0..NODES).map(pipeline).collect::<Result<Vec<_>, _>>()?;
    for sample in &samples {
        for pipeline in &mut pipelines {
            black_box(pipeline.step(sample)?.events());
        }
    }
    Ok((start.elapsed(), samples.len()))
}

fn main() -> anyhow::Result<ExitCode> {
    let directory = tempfile::tempdir()?;
    let trace = directory.path().join("node.jsonl");
    let whole = simulate(&trace)?;
    let (bare, samples) = bare_pipelines(&trace)?;
    let (whole_secs, bare_secs) = (whole.as_secs_f64(), bare.as_secs_f64());
    println!("bare pipelines, {NODES} of {samples} samples: {bare_secs:.1} s");
    println!(
        "{NODES} nodes for a simulated hour, on one core: {whole_secs:.1} s, {:.1} times the bare pipelines",
        whole_secs / bare_secs
    );
    let is_met = whole <= TARGET;
    println!("target of {} s: {}", TARGET.as_secs(), if is_met { "met" } else { "MISSED" });
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
