//! Compares slack estimators on real CPU use: how much each offers, and how often production then
//! needs it. The default's settings are chosen on all the series. To show how well such a choice
//! travels, others are chosen on every other series and judged on the rest.

#[path = "../detectors/data.rs"]
mod data;
mod policy;
mod series;

use anyhow::Result;

use policy::{Policy, Score};
use series::Series;

/// In percent.
const MOST_VIOLATED: f64 = 1.0;

fn pooled_score(policy: &Policy, all: &[&Series]) -> Result<Score> {
    let scores = all.iter().map(|series| policy.score(series));
    Ok(Score::pool(&scores.collect::<Result<Vec<_>>>()?))
}

/// The one that offers the most within the bound, if any keeps to it.
fn choose(family: Vec<Policy>, all: &[&Series]) -> Result<Option<Policy>> {
    let mut best: Option<(Policy, Score)> = None;
    for policy in family {
        let score = pooled_score(&policy, all)?;
        eprintln!("{}: {}", policy.name, cells(score));
        let offers_more = best.as_ref().is_none_or(|(_, best)| score.offered > best.offered);
        if score.violated <= MOST_VIOLATED && offers_more {
            best = Some((policy, score));
        }
    }
    Ok(best.map(|(policy, _)| policy))
}

fn cells(score: Score) -> String {
    let Score { offered, violated, violated_by_series, changed, .. } = score;
    format!("{offered:.1}% | {violated:.2}% ({violated_by_series:.2}%) | {changed:.1}%")
}

fn main() -> Result<()> {
    let all = series::load()?;
    let [choosing, held_out] = [0, 1].map(|first| Vec::from_iter(all[first..].iter().step_by(2)));
    let whole = Vec::from_iter(&all);
    let mut policies = Vec::from(["serenity", "koordlet"].map(Policy::preset));
    policies.push(Policy::present_use(0.8));
    for (chosen_on, series) in [("half", &choosing), ("all", &whole)] {
        for family in Policy::families() {
            let chosen = choose(family, series)?;
            policies.extend(chosen.map(|policy| policy.noting(&format!("chosen on {chosen_on}"))));
        }
    }
    policies.push(Policy::preset("default"));

    println!("| Estimator | All: offered | violated | changed | First half: violated | Second |");
    println!("|---|--:|--:|--:|--:|--:|");
    for policy in &policies {
        let [first, second] = [&choosing, &held_out].map(|half| pooled_score(policy, half));
        let (name, all) = (&policy.name, cells(pooled_score(policy, &whole)?));
        println!("| {name} | {all} | {:.2}% | {:.2}% |", first?.violated, second?.violated);
    }

    println!(
        "\n| Series, under default | Half | Offered | Violated | Changed |\n|---|---|--:|--:|--:|"
    );
    for (set, all) in [("first", choosing), ("second", held_out)] {
        for series in all {
            let score = Policy::preset("default").score(series)?;
            let Score { offered, violated, changed, .. } = score;
            println!(
                "| {} | {set} | {offered:.1}% | {violated:.2}% | {changed:.1}% |",
                series.name
            );
        }
    }
    Ok(())
}
