//! The time to load a config, against that for one with a tenth of the detectors.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use slackwater::config::{Config, ConfigError};

const DETECTORS: [usize; 2] = [500, 5000];
/// Ten is linear. The rest is room for the processor's caches and for sorted maps.
const MOST_RATIO: f64 = 15.0;
const ROUNDS: usize = 9;

/// Each detector has a filter of its own, and a strategy names them all, so every kind of name is
/// looked up.
fn config(detectors: usize) -> String {
    let stages = (0..detectors).map(|n| {
        format!(
            "[[filter]]\nname = 'f{n}'\ntype = 'ema'\ninput = 'cpu_stall'\n\
             [[detector]]\nname = 'd{n}'\ntype = 'missed_target'\ninput = 'f{n}'\nat_most = 0.1\n"
        )
    });
    let inputs = Vec::from_iter((0..detectors).map(|n| format!("d{n}")));
    format!(
        "{}[[strategy]]\nname = 'act'\ntype = 'ladder'\ninputs = {inputs:?}",
        String::from_iter(stages)
    )
}

fn main() -> Result<ExitCode, ConfigError> {
    let (configs, mut best) = (DETECTORS.map(config), [Duration::MAX; 2]);
    for _ in 0..ROUNDS {
        for (toml, best) in configs.iter().zip(&mut best) {
            let start = Instant::now();
            black_box(Config::parse("bench", toml)?.into_pipeline());
            *best = start.elapsed().min(*best);
        }
    }
    for (detectors, time) in DETECTORS.iter().zip(best) {
        println!("{detectors:>5} detectors load in {time:.1?}, the best of {ROUNDS}");
    }
    let ratio = best[1].div_duration_f64(best[0]);
    println!(
        "Ten times the detectors take {ratio:.1} times as long. The target is at most {MOST_RATIO}."
    );
    Ok(if ratio <= MOST_RATIO { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
