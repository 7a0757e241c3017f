//! Every policy over every scenario and many seeds, and our targets as met or missed.

mod baselines;
mod row;
mod table;
mod targets;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Context;
use serde::Serialize;

pub(crate) use self::baselines::Baseline;
use self::row::{Candidate, Choice, Row};
use self::targets::{AS_MUCH_WORK, Target};
use super::Scores;
use crate::config::Config;
use crate::config::scenario::Scenario;
use crate::model::Text;
use crate::scoring::parallel;
use crate::trace::ConfigText;

/// Seeds below this are for tuning, and the scoreboard reports on none of them.
pub(crate) const FIRST_REPORTED_SEED: u64 = 1000;

pub(crate) struct Benchmark {
    pub(crate) scenarios: Vec<Scenario>,
    pub(crate) ours: ConfigText,
    pub(crate) baselines: Vec<Baseline>,
    /// With none, the baselines run as they are shipped.
    pub(crate) tuning_seeds: Range<u64>,
    pub(crate) seeds: Range<u64>,
}

#[derive(Serialize)]
pub(crate) struct Scoreboard {
    tuning_seeds: Range<u64>,
    seeds: Range<u64>,
    /// Ours comes last.
    policies: Vec<Row>,
    targets: Vec<Target>,
}

/// Told of each run that ends: the stage, the runs done, and all the runs of that stage.
pub(crate) type Progress<'a> = &'a (dyn Fn(&str, usize, usize) + Sync);

impl Benchmark {
    pub(crate) fn run(&self, progress: Progress<'_>) -> anyhow::Result<Scoreboard> {
        Config::from_text(self.ours.clone())?;
        let mut candidates = self.choose_settings(progress)?;
        let config = self.ours.clone();
        candidates.push(Candidate { policy: "ours", choice: Choice::Given, config });
        let configs: Vec<_> = candidates.iter().map(|candidate| &candidate.config).collect();
        let runs = self.play("scoring", &configs, &self.seeds, progress)?;
        let row = |(candidate, runs): (Candidate, &Vec<Scores>)| {
            Row::new(candidate, &self.scenarios, runs)
        };
        let policies: Vec<_> = candidates.into_iter().zip(&runs).map(row).collect();
        let targets = policies.split_last().map(|(ours, rest)| targets::judge(ours, rest));
        let (tuning_seeds, seeds) = (self.tuning_seeds.clone(), self.seeds.clone());
        Ok(Scoreboard { tuning_seeds, seeds, policies, targets: targets.unwrap_or_default() })
    }

    /// Each baseline enters at its best for as much work as ours does, and at its safest.
    fn choose_settings(&self, progress: Progress<'_>) -> anyhow::Result<Vec<Candidate>> {
        let (mut candidates, mut our_work) = (Vec::new(), None);
        for &baseline in &self.baselines {
            let (policy, sweep) = (baseline.name(), baseline.sweep()?);
            let candidate =
                |choice, at: usize| Candidate { policy, choice, config: sweep[at].clone() };
            if sweep.len() == 1 || self.tuning_seeds.is_empty() {
                candidates.push(candidate(Choice::Given, 0));
                continue;
            }
            let tune = |name: &str, configs: &[&ConfigText]| -> anyhow::Result<Vec<Scores>> {
                let runs =
                    self.play(&format!("tuning {name}"), configs, &self.tuning_seeds, progress)?;
                Ok(runs.iter().map(|runs| runs.iter().copied().sum()).collect())
            };
            let work = match our_work {
                Some(work) => work,
                None => *our_work.insert(tune("against ours", &[&self.ours])?[0].batch_cpu_secs),
            };
            let totals = tune(policy, &Vec::from_iter(&sweep))?;
            let (matched, safest) = (best(&totals, AS_MUCH_WORK * work), best(&totals, 0.0));
            candidates.push(candidate(Choice::Matched, matched));
            candidates.extend((safest != matched).then(|| candidate(Choice::Safest, safest)));
        }
        Ok(candidates)
    }

    /// For each config, its runs by scenario and then by seed.
    fn play(
        &self,
        stage: &str,
        configs: &[&ConfigText],
        seeds: &Range<u64>,
        progress: Progress<'_>,
    ) -> anyhow::Result<Vec<Vec<Scores>>> {
        let seed_count = (seeds.end - seeds.start) as usize;
        let (each, done) = (self.scenarios.len() * seed_count, AtomicUsize::new(0));
        let runs = parallel::map(configs.len() * each, |index| {
            let (config, scenario) =
                (configs[index / each], &self.scenarios[index % each / seed_count]);
            let seed = seeds.start + (index % seed_count) as u64;
            let scores = super::score(scenario, config, seed).with_context(|| {
                let (scenario, config_name) = (Text(&scenario.name), Text(&config.name));
                format!("{scenario} with seed {seed}, under {config_name} {:?}", config.overrides)
            });
            progress(stage, done.fetch_add(1, Ordering::Relaxed) + 1, configs.len() * each);
            scores
        })?;
        Ok(runs.chunks(each.max(1)).map(<[_]>::to_vec).collect())
    }
}

/// The least harm among those that do `least_work`, or the most work if none does. Ties go to less
/// stall, then to more work, then to the first.
fn best(totals: &[Scores], least_work: f64) -> usize {
    let rank = |at: &usize| {
        let Scores { harm_secs, stalled_secs, batch_cpu_secs: work, .. } = totals[*at];
        [(least_work - work).max(0.0), harm_secs, stalled_secs, -work]
    };
    let order =
        |a: &usize, b: &usize| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal);
    (0..totals.len()).min_by(order).unwrap_or(0)
}
