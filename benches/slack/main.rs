//! Compares slack estimators on real CPU use: how much each offers of what hindsight would, and how
//! often production then needs some of it.

#[path = "../detectors/data.rs"]
mod data;
mod score;
mod series;

use anyhow::Result;
use slackwater::config::Config;

use score::Score;
use series::Series;

const RELEASED: &str = "default of 0.1.0";

fn config(name: &str) -> Result<Config> {
    Ok(match name {
        RELEASED => Config::parse(name, include_str!("../../fixtures/estimator-v1.toml"))?,
        preset => Config::preset(preset)?,
    })
}

fn score(name: &str, all: &[Series]) -> Result<Score> {
    all.iter().try_fold(Score::default(), |score, series| score.with(config(name)?, series))
}

fn main() -> Result<()> {
    let sets = [
        ("NAB", series::nab()?),
        ("Fleets", series::fleets()?),
        ("Short runs", series::short_runs()?),
    ];
    println!("| Series | Estimator | {} |\n|---|---|--:|--:|--:|--:|", Score::HEADER);
    for (set, all) in &sets {
        for name in ["serenity", "koordlet", RELEASED, "default"] {
            println!("| {set} | {name} | {} |", score(name, all)?);
        }
    }
    println!("\n| Series, under default | {} |\n|---|--:|--:|--:|--:|", Score::HEADER);
    for series in sets.iter().flat_map(|(_, all)| all) {
        println!("| {} | {} |", series.name, Score::default().with(config("default")?, series)?);
    }
    Ok(())
}
