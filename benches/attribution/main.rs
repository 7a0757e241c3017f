//! Puts the default policy to victims and neighbours that the simulator does not have, real series
//! among them. Every figure is simulated.
//!
//! `FIRST_SEED` and `RUNS` choose the seeds, and `CASE` the rows whose period and name contain it.

#[path = "../detectors/data.rs"]
mod data;
mod node;
#[path = "../detectors/quiet.rs"]
mod quiet;
mod victim;

use std::ops::Range;

use anyhow::Result;
use slackwater::config::Config;

use node::{Outcome, Setting};
use victim::Victim;

/// The policy's constants were chosen on seeds below 1000.
const FIRST_SEED: u64 = 1000;
const RUNS: u64 = 200;

fn play(setting: Setting<'_>, seeds: Range<u64>) -> Result<Vec<Outcome>> {
    seeds.map(|seed| setting.run(seed, Config::preset("default")?.into_pipeline())).collect()
}

fn percentile(percent: usize, values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

fn row(name: &str, setting: Setting<'_>, seeds: Range<u64>) -> Result<()> {
    let (beside, alone) = std::thread::scope(|scope| {
        let alone = scope.spawn(|| play(Setting { antagonists: 0, ..setting }, seeds.clone()));
        (play(setting, seeds.clone()), alone.join().expect("a run that does not panic"))
    });
    let (beside, alone) = (beside?, alone?);
    let sum = |of: fn(&Outcome) -> usize| beside.iter().chain(&alone).map(of).sum::<usize>();
    let kept =
        |runs: &[Outcome]| 100.0 * runs.iter().map(|run| run.kept).sum::<f64>() / runs.len() as f64;
    let middle = |of: fn(&Outcome) -> f64| percentile(50, beside.iter().map(of));
    let reports = || beside.iter().flat_map(|run| &run.reports);
    println!(
        "| {name} | {:.1}% | {:.0} | {} | {} | {:.1}% | {:.1}% | {:.1}% | {:.1}% | {:.0}% | {:.1} | {:.0}% |",
        100.0 * sum(|run| run.found) as f64 / (beside.len() * setting.antagonists) as f64,
        middle(|run| run.harm),
        sum(|run| run.innocents_blamed),
        sum(|run| run.innocents_killed),
        kept(&beside),
        kept(&alone),
        100.0 * middle(|run| run.slowdown),
        100.0 * percentile(90, beside.iter().map(|run| run.slowdown)),
        100.0 * middle(|run| run.guilty_work),
        100.0 * percentile(50, reports().map(|report| report.0)),
        100.0 * reports().filter(|report| report.1).count() as f64 / reports().count() as f64,
    );
    Ok(())
}

fn cases<'a>(
    period: f64,
    kepler: &'a [Vec<f64>],
    azure: &'a [Vec<f64>],
) -> Vec<(&'static str, Setting<'a>)> {
    let plain = Setting {
        victim: Victim::Steady(0.05),
        jobs: 6,
        antagonists: 1,
        losses: (0.2, 0.44),
        curve: 1.0,
        period,
        lag: 0.3,
        delay: 0.0,
        bouts: None,
        is_from_start: false,
    };
    let of = |victim| Setting { victim, ..plain };
    let mut cases = vec![
        ("Steady, with noise of 5%", plain),
        ("Noise of 12%", of(Victim::Steady(0.12))),
        ("One value in 20 is a spike", of(Victim::Spiky)),
        ("Dips of 2 to 4 s, every 3 to 30 s", of(Victim::Dipping)),
        ("Phases of 30 to 180 s", of(Victim::Phases(30, 180))),
        ("Phases of 10 to 60 s", of(Victim::Phases(10, 60))),
        ("Phases of 3 to 15 s", of(Victim::Phases(3, 15))),
        ("A square wave of 2 to 12 s", of(Victim::Periodic(2, 12))),
        ("azure-vm-noise, a value a second", of(Victim::Real(azure))),
        ("kepler-pods, a value a second", of(Victim::Real(kepler))),
        ("Harm from the start", Setting { is_from_start: true, ..plain }),
        ("Two antagonists", Setting { antagonists: 2, ..plain }),
        ("Bouts of 30 s", Setting { bouts: Some(30), ..plain }),
        ("Bouts of 8 s", Setting { bouts: Some(8), ..plain }),
        ("Harm and recovery take 2 s", Setting { lag: 2.0, ..plain }),
        ("Corrections come 1 s late", Setting { delay: 1.0, ..plain }),
        ("Harm that saturates", Setting { curve: 0.65, ..plain }),
        ("One of 64", Setting { jobs: 64, ..plain }),
        (
            "Twelve of 16, at 2% each",
            Setting { jobs: 16, antagonists: 12, losses: (0.015, 0.025), ..plain },
        ),
    ];
    cases.truncate(if period > 1.0 { 1 } else { cases.len() });
    cases
}

fn main() -> Result<()> {
    let number = |name, default: u64| std::env::var(name).map_or(Ok(default), |it| it.parse());
    let (first_seed, wanted) =
        (number("FIRST_SEED", FIRST_SEED)?, std::env::var("CASE").unwrap_or_default());
    let seeds = first_seed..first_seed + number("RUNS", RUNS)?;
    let values = |series: Vec<(f64, f64)>| series.into_iter().map(|point| point.1).collect();
    let kepler: Vec<_> = quiet::kepler_pods()?.into_iter().map(values).collect();
    let azure: Vec<_> = quiet::azure_vms()?.into_iter().map(values).collect();
    for period in [0.1, 1.0, 60.0] {
        println!(
            "\n| Samples {period} s apart | Found | Median harm | Innocents blamed | Killed | Kept beside it | Kept with none | Slowdown | Its 90th percentile | The guilty's work | Error | In the interval |"
        );
        println!("|---{}|", "|--:".repeat(11));
        for (name, setting) in cases(period, &kepler, &azure) {
            if format!("at {period} s: {name}").contains(&wanted) {
                row(name, setting, seeds.clone())?;
            }
        }
    }
    Ok(())
}
