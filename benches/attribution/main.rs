//! Puts the default policy to victims and neighbours that the simulator does not have, real series
//! among them. Every figure is simulated.

#[path = "../detectors/data.rs"]
mod data;
mod node;
#[path = "../detectors/quiet.rs"]
mod quiet;
mod victim;

use anyhow::Result;

use node::{Outcome, Setting};
use victim::Victim;

/// The policy's constants were chosen on seeds below 1000.
const FIRST_SEED: u64 = 1000;
const RUNS: u64 = 200;

fn play(setting: Setting<'_>, first_seed: u64) -> Result<Vec<Outcome>> {
    (first_seed..first_seed + RUNS).map(|seed| setting.run(seed)).collect()
}

fn row(name: &str, setting: Setting<'_>, first_seed: u64) -> Result<()> {
    let beside = play(setting, first_seed)?;
    let alone = play(Setting { antagonists: 0, ..setting }, first_seed)?;
    let sum = |of: fn(&Outcome) -> usize| beside.iter().chain(&alone).map(of).sum::<usize>();
    let kept =
        |runs: &[Outcome]| 100.0 * runs.iter().map(|run| run.kept).sum::<f64>() / RUNS as f64;
    let mut harm: Vec<_> = beside.iter().map(|run| run.harm).collect();
    harm.sort_unstable();
    println!(
        "| {name} | {:.1}% | {} | {} | {} | {:.1}% | {:.1}% |",
        100.0 * sum(|run| run.found) as f64 / (beside.len() * setting.antagonists) as f64,
        harm[harm.len() / 2],
        sum(|run| run.innocents_blamed),
        sum(|run| run.innocents_killed),
        kept(&beside),
        kept(&alone),
    );
    Ok(())
}

fn main() -> Result<()> {
    let first_seed = std::env::var("FIRST_SEED").map_or(Ok(FIRST_SEED), |seed| seed.parse())?;
    let values = |series: Vec<(f64, f64)>| series.into_iter().map(|point| point.1).collect();
    let kepler: Vec<_> = quiet::kepler_pods()?.into_iter().map(values).collect();
    let azure: Vec<_> = quiet::azure_vms()?.into_iter().map(values).collect();
    let victim = Victim::Steady(0.05);
    let plain = Setting { victim, antagonists: 1, period: 1.0, lag: 0.3, delay: 0, bouts: None };
    let of = |victim| Setting { victim, ..plain };
    println!(
        "| Case | Found | Median harm | Innocents blamed | Killed | Kept beside it | Kept with none |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    [
        ("Steady, with noise of 5%", plain),
        ("Noise of 12%", of(Victim::Steady(0.12))),
        ("One value in 20 is a spike", of(Victim::Spiky)),
        ("Dips of 2 to 4 s, every 3 to 30 s", of(Victim::Dipping)),
        ("Phases of 30 to 180 s", of(Victim::Phases(30, 180))),
        ("Phases of 10 to 60 s", of(Victim::Phases(10, 60))),
        ("Phases of 3 to 15 s", of(Victim::Phases(3, 15))),
        ("Phases like clockwork", of(Victim::Periodic)),
        ("azure-vm-noise, a value a second", of(Victim::Real(&azure))),
        ("kepler-pods, a value a second", of(Victim::Real(&kepler))),
        ("Two antagonists", Setting { antagonists: 2, ..plain }),
        ("Bouts of 30 s", Setting { bouts: Some(30), ..plain }),
        ("Bouts of 8 s", Setting { bouts: Some(8), ..plain }),
        ("Harm and recovery take 2 s", Setting { lag: 2.0, ..plain }),
        ("Corrections come 1 s late", Setting { delay: 1, ..plain }),
        ("Samples 100 ms apart", Setting { period: 0.1, lag: 3.0, ..plain }),
        ("Samples 60 s apart", Setting { period: 60.0, lag: 0.005, ..plain }),
    ]
    .into_iter()
    .try_for_each(|(name, setting)| row(name, setting, first_seed))
}
