//! Tunes `config/serenity.toml` as a user would, and holds the winner against it on unseen seeds.
//!
//! Arguments go to `slackwater tune`: `cargo bench --bench tune -- --seed 7` draws other seeds.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::Deserialize;

const TARGET: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Findings {
    changes: Vec<serde_json::Value>,
    search: Extent,
    held_out: Extent,
}

#[derive(Deserialize)]
struct Extent {
    seeds: Vec<u64>,
    start: Card,
    winner: Card,
}

#[derive(Deserialize)]
struct Card {
    incidents: f64,
    detected: f64,
    delay_secs: Option<f64>,
    false_alarms: f64,
    lost_cpu_secs: f64,
    harm_secs: f64,
}

impl Card {
    fn print(&self, name: &str) {
        let Self { incidents, detected, false_alarms, .. } = self;
        let delay = self.delay_secs.unwrap_or(f64::NAN);
        let (lost, harm) = (self.lost_cpu_secs / 3600.0, self.harm_secs / 3600.0);
        println!(
            "simulated, {name}: {false_alarms} false alarms, {detected} of {incidents} incidents detected after a mean {delay:.1} s, {lost:.1} CPU hours of batch work lost, {harm:.1} hours in harm"
        );
    }
}

fn tune() -> anyhow::Result<(Findings, Duration)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slackwater"));
    command.args(["tune", "examples/serenity-space.toml", "--config", "config/serenity.toml"]);
    command.args(["--output", "json"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    command.args(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let start = Instant::now();
    let output = command.output().context("cannot run slackwater")?;
    let elapsed = start.elapsed();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((serde_json::from_slice(&output.stdout)?, elapsed))
}

fn main() -> anyhow::Result<ExitCode> {
    let (Findings { changes, search, held_out }, elapsed) = tune()?;
    let Extent { seeds, start, winner } = held_out;
    ensure!(
        seeds.iter().all(|seed| !search.seeds.contains(seed)),
        "the search saw a held-out seed"
    );
    ensure!(start.false_alarms > 0.0 && start.detected > 0.0, "there was nothing to improve on");
    for change in changes {
        println!("{}: {} -> {}", change["key"], change["old"], change["new"]);
    }
    println!("on {} unseen seeds of each scenario:", seeds.len());
    start.print("serenity.toml");
    winner.print("the winner");

    let (alarms, detections) =
        (winner.false_alarms / start.false_alarms, winner.detected / start.detected);
    // A config can change how many incidents there are, and must not gain by having more of them.
    let share = detections * start.incidents / winner.incidents;
    let cores = std::thread::available_parallelism()?;
    let targets = [
        ("at most half the false alarms", format!("{alarms:.2} times"), alarms <= 0.5),
        ("no fewer detections", format!("{detections:.2} times"), detections >= 1.0),
        ("no smaller share of incidents detected", format!("{share:.2} times"), share >= 1.0),
        ("under a minute", format!("{elapsed:.1?} on {cores} cores"), elapsed < TARGET),
    ];
    for (target, measured, is_met) in &targets {
        println!("{target}: {measured}, {}", if *is_met { "met" } else { "MISSED" });
    }
    Ok(if targets.iter().all(|it| it.2) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
