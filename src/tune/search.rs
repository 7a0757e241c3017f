//! A seeded search: random configs first, and then ever smaller steps from the best so far.
//!
//! It goes in rounds. All of a round's configs are drawn before any is scored, so the order in which
//! the cores finish them plays no part.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::data::{Case, Data};
use super::outcome::Outcome;
use super::progress::Progress;
use crate::config::Config;
use crate::config::space::Space;
use crate::trace::ConfigText;

const ROUNDS: usize = 8;
/// Enough to keep the cores busy on a trace, and few enough for their pipelines to fit in memory.
const ROUND_SIZES: (usize, usize) = (4, 48);
/// The share of the trials that are drawn from the whole space.
const EXPLORING: f64 = 1.0 / 3.0;
/// One in this many configs of a round goes on to the second look.
const PROMOTED_SHARE: usize = 4;
/// How many of the best configs the steps start from.
const PARENTS: usize = 4;
/// The longest step along a parameter's line, at the search's start and at its end.
const STEPS: (f64, f64) = (0.5, 0.1);
/// After this many draws for each new config, the space counts as exhausted.
const DRAWS_PER_CONFIG: usize = 50;

/// A position on each parameter's line, or `None` where the starting config's value stands.
type Point = Vec<Option<f64>>;

#[derive(Clone)]
pub(super) struct Trial {
    point: Point,
    pub(super) config: ConfigText,
    /// The same for any two that come to the same config.
    identity: String,
    /// Over the cases that it has been through.
    pub(super) outcome: Outcome,
}

pub(super) struct Search<'a> {
    space: &'a Space,
    data: &'a Data<'a>,
    start: &'a Config,
    /// Where the starting config's values lie, if they do.
    home: Point,
    rng: Pcg64Mcg,
    seen: BTreeSet<String>,
    /// Those that have been through all of the search's cases. The starting config is the first.
    pub(super) finalists: Vec<Trial>,
    pub(super) trials: usize,
}

impl<'a> Search<'a> {
    /// Scores the starting config.
    pub(super) fn begin(
        space: &'a Space,
        data: &'a Data<'a>,
        start: &'a Config,
        seed: u64,
        progress: Progress<'_>,
    ) -> anyhow::Result<Self> {
        let values = start.values();
        let home = space.parameters.iter().map(|it| it.position_of(values.get(&it.key)?)).collect();
        let mut search = Self {
            space,
            data,
            start,
            home,
            rng: Pcg64Mcg::seed_from_u64(seed),
            seen: [start.effective.clone()].into(),
            finalists: Vec::new(),
            trials: 0,
        };
        let first = Trial {
            point: vec![None; space.parameters.len()],
            config: start.text.clone(),
            identity: start.effective.clone(),
            outcome: Outcome::default(),
        };
        search.race(vec![first], progress)?;
        Ok(search)
    }

    pub(super) fn start(&self) -> &Trial {
        &self.finalists[0]
    }

    pub(super) fn run(&mut self, progress: Progress<'_>) -> anyhow::Result<()> {
        let all = self.space.search.trials.0 as usize;
        let size = all.div_ceil(ROUNDS).clamp(ROUND_SIZES.0, ROUND_SIZES.1);
        while self.trials < all {
            let round = self.draw(size.min(all - self.trials), self.trials as f64 / all as f64);
            if round.is_empty() {
                break;
            }
            let steps = self.trials..self.trials + round.len();
            self.trials = steps.end;
            self.race(round, progress.steps(steps, all))?;
        }
        Ok(())
    }

    /// The best config, without each change that it does as well without.
    pub(super) fn simplest_best(&mut self, progress: Progress<'_>) -> anyhow::Result<Trial> {
        let mut best = self.ranked(self.finalists.clone()).swap_remove(0);
        let count = best.point.len();
        for at in 0..count {
            let mut point = best.point.clone();
            point[at] = None;
            let Some(mut simpler) = self.trial_at(point) else { continue };
            let known = self.finalists.iter().position(|it| it.identity == simpler.identity);
            if known.is_none() {
                self.race(vec![simpler.clone()], progress.steps(at..at + 1, count))?;
            }
            simpler.outcome = self.finalists[known.unwrap_or(self.finalists.len() - 1)].outcome;
            if self.cost(&simpler) <= self.cost(&best) {
                best = simpler;
            }
        }
        Ok(best)
    }

    fn cost(&self, trial: &Trial) -> f64 {
        trial.outcome.cost(&self.space.objective)
    }

    /// The cheapest first, and of equals the earliest.
    fn ranked(&self, mut trials: Vec<Trial>) -> Vec<Trial> {
        trials.sort_by(|a, b| self.cost(a).total_cmp(&self.cost(b)));
        trials
    }

    /// Scores a round, and adds at least its best config to the finalists.
    fn race(&mut self, mut round: Vec<Trial>, progress: Progress<'_>) -> anyhow::Result<()> {
        let Data { first_look, second_look, .. } = self.data;
        let promoted = match second_look.is_empty() {
            true => round.len(),
            false => round.len().div_ceil(PROMOTED_SHARE),
        };
        let first = round.len() * first_look.len();
        let all = first + promoted * second_look.len();
        self.add_scores(&mut round, first_look, progress.steps(0..first, all))?;
        round = self.ranked(round);
        round.truncate(promoted);
        self.add_scores(&mut round, second_look, progress.steps(first..all, all))?;
        self.finalists.extend(round);
        Ok(())
    }

    fn add_scores(
        &self,
        trials: &mut [Trial],
        cases: &[Case],
        progress: Progress<'_>,
    ) -> anyhow::Result<()> {
        let configs = Vec::from_iter(trials.iter().map(|trial| trial.config.clone()));
        for (trial, outcomes) in trials.iter_mut().zip(self.data.score(&configs, cases, progress)?)
        {
            trial.outcome = outcomes.into_iter().sum::<Outcome>() + trial.outcome;
        }
        Ok(())
    }

    /// `None` if the values do not go together.
    fn trial_at(&self, point: Point) -> Option<Trial> {
        let mut config = self.start.text.clone();
        let chosen =
            self.space.parameters.iter().zip(&point).filter_map(|(parameter, position)| {
                Some(parameter.assignment(&parameter.value_at((*position)?)))
            });
        config.overrides.extend(chosen);
        let identity = Config::from_text(config.clone()).ok()?.effective;
        Some(Trial { point, config, identity, outcome: Outcome::default() })
    }

    /// Up to `count` configs that are new. `done` is the share of the trials that is behind.
    fn draw(&mut self, count: usize, done: f64) -> Vec<Trial> {
        let best = self.ranked(self.finalists.clone()).into_iter().take(PARENTS);
        let parents = Vec::from_iter(best.map(|trial| trial.point));
        let (mut round, attempts) = (Vec::new(), count * DRAWS_PER_CONFIG);
        for attempt in 0..attempts {
            // Where all that lies near the best has been tried, the rest of the space has its turn.
            let point = match done < EXPLORING || attempt >= attempts / 2 {
                true => self.anywhere(),
                false => self.near(&parents, STEPS.0 + done * (STEPS.1 - STEPS.0)),
            };
            round.extend(self.trial_at(point).filter(|it| self.seen.insert(it.identity.clone())));
            if round.len() == count {
                break;
            }
        }
        round
    }

    fn uniform(&mut self) -> f64 {
        self.rng.random()
    }

    /// Some values stay as they are: the starting config is seldom wrong in all of them.
    fn anywhere(&mut self) -> Point {
        (0..self.home.len()).map(|_| (self.uniform() < 0.75).then(|| self.uniform())).collect()
    }

    /// One of the parents, at times crossed with another, and moved along about two of its lines.
    fn near(&mut self, parents: &[Point], longest_step: f64) -> Point {
        // The square favours the best.
        let [first, second] = [self.uniform(), self.uniform()]
            .map(|draw| &parents[(draw * draw * parents.len() as f64) as usize]);
        let from_second = if self.uniform() < 0.4 { 0.5 } else { 0.0 };
        let moving = (2.0 / self.home.len() as f64).min(0.7);
        let position = |at: usize| {
            let inherited = if self.uniform() < from_second { second[at] } else { first[at] };
            if self.uniform() >= moving {
                return inherited;
            }
            let reach = longest_step.max(1.5 * self.space.parameters[at].spacing());
            Some(match inherited.or(self.home[at]) {
                Some(from) => (from + reach * (self.uniform() - self.uniform())).clamp(0.0, 1.0),
                None => self.uniform(),
            })
        };
        (0..first.len()).map(position).collect()
    }
}
