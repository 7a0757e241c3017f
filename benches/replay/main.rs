//! `slackwater replay` of made-up Mesos JSON under the default config, beside `jq empty` on the same
//! file, at two lengths.
//!
//! `cargo bench --bench replay [-- EXECUTORS]` takes the size of the node, which is 200 otherwise.

mod node;
mod shape;

use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, ensure};
use nix::sys::resource::{UsageWho, getrusage};

use self::shape::Shape;

const MEGABYTES: [usize; 2] = [20, 200];
const RUNS: usize = 3;
const LEAST_RATIO: f64 = 4.0;
const MOST_MIB: f64 = 30.0;
/// The kernel gives one peak of memory for all of a process's children, so each command is run by
/// a copy of this program that has no other.
const MEASURE: &str = "--measure";

#[derive(serde::Serialize, serde::Deserialize)]
struct Cost {
    secs: f64,
    mib: f64,
}

fn measure(output: &str, program: &str, arguments: &[String]) -> anyhow::Result<Cost> {
    let mut command = Command::new(program);
    command.args(arguments).stdout(File::create(output)?);
    let start = Instant::now();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    let secs = start.elapsed().as_secs_f64();
    ensure!(status.success(), "{program} ended with {status}");
    Ok(Cost { secs, mib: getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 / 1024.0 })
}

fn cost(command: &[&str], trace: &Path, output: &Path) -> anyhow::Result<Cost> {
    let mut copy = Command::new(std::env::current_exe()?);
    let ended = copy.arg(MEASURE).arg(output).args(command).arg(trace).output()?;
    ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    Ok(serde_json::from_slice(&ended.stdout)?)
}

/// Gives whether the targets are met.
fn compare(shape: Shape, executors: usize, megabytes: usize) -> anyhow::Result<bool> {
    let directory = tempfile::tempdir()?;
    let (trace, output) = (directory.path().join("trace"), directory.path().join("output"));
    let samples = shape.write(&trace, executors, megabytes * 1_000_000)?;
    let replay = [env!("CARGO_BIN_EXE_slackwater"), "replay", "--output", "json"];
    // They take turns, since a machine's speed drifts.
    let pair = |_| Ok((cost(&["jq", "empty"], &trace, &output)?, cost(&replay, &trace, &output)?));
    let mut pairs = (0..RUNS).map(pair).collect::<anyhow::Result<Vec<_>>>()?;
    let printed = std::fs::read_to_string(output)?;
    let summary: serde_json::Value = printed.lines().last().unwrap_or_default().parse()?;
    ensure!(summary["samples"] == samples, "{samples} samples were written, but: {summary}");
    let ratio = |(jq, ours): &(Cost, Cost)| jq.secs / ours.secs;
    pairs.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    let [least, median, most] = [0, RUNS / 2, RUNS - 1].map(|run| ratio(&pairs[run]));
    let mib = pairs.iter().map(|(_, ours)| ours.mib).fold(0.0, f64::max);
    let (name, (jq, ours)) = (shape.name(), &pairs[RUNS / 2]);
    println!(
        "{name}, {megabytes} MB, {samples} samples: {:.3} s, {median:.1} times as fast as jq's {:.2} s ({least:.1} to {most:.1}), in {mib:.1} MiB",
        ours.secs, jq.secs
    );
    Ok(median >= LEAST_RATIO && mib <= MOST_MIB)
}

fn main() -> anyhow::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let executors = match &arguments[..] {
        [flag, output, program, rest @ ..] if flag == MEASURE => {
            println!("{}", serde_json::to_string(&measure(output, program, rest)?)?);
            return Ok(ExitCode::SUCCESS);
        }
        [] => Some(200),
        [executors] => executors.parse().ok().filter(|it| (1..=10_000).contains(it)),
        _ => None,
    };
    let executors = executors.context("give the number of executors, from 1 to 10000")?;
    let jq = Command::new("jq").arg("--version").output().context("cannot run jq")?;
    println!("{executors} executors, beside {}", String::from_utf8_lossy(&jq.stdout).trim());
    let mut is_met = true;
    for shape in Shape::ALL {
        for megabytes in MEGABYTES {
            is_met &= compare(shape, executors, megabytes)?;
        }
    }
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("targets of {LEAST_RATIO} times jq and {MOST_MIB} MiB: {verdict}");
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
