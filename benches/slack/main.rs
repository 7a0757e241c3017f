//! Compares slack estimators on real CPU use: how much each offers, and how often production then
//! needs it. Settings are chosen on every other series, and judged on the rest.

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
    let mut policies = Vec::from(["serenity", "koordlet"].map(Policy::preset));
    policies.push(Policy::present_use(0.8));
    for family in Policy::families() {
        policies.extend(choose(family, &choosing)?);
    }
    policies.push(Policy::preset("default"));

    println!(
        "| Estimator | Choosing: offered | violated | changed | Held out: offered | violated | changed |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for policy in &policies {
        let (chosen_on, judged_on) =
            (pooled_score(policy, &choosing)?, pooled_score(policy, &held_out)?);
        println!("| {} | {} | {} |", policy.name, cells(chosen_on), cells(judged_on));
    }

    println!(
        "\n| Series, under default | Set | Offered | Violated | Changed |\n|---|---|--:|--:|--:|"
    );
    for (set, all) in [("choosing", choosing), ("held out", held_out)] {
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
