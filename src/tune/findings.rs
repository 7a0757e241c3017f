//! What a search came to.

use serde::Serialize;

use super::comparison::{Change, changes};
use super::data::{Case, Data};
use super::outcome::{Outcome, Score};
use super::search::{Search, Trial};
use crate::config::Config;
use crate::config::space::Space;
use crate::trace::ConfigText;

#[derive(Serialize)]
pub(crate) struct Findings {
    /// Whether any of the data is.
    pub(crate) simulated: bool,
    pub(crate) config: String,
    pub(crate) seed: u64,
    pub(crate) trials: usize,
    /// From the starting config to the winner.
    pub(crate) changes: Vec<Change>,
    pub(crate) search: Extent,
    pub(crate) held_out: Extent,
    /// Whether the winner costs less on the held-out data.
    pub(crate) better: bool,
    /// The held-out runs and traces in which it costs less, and those in which it costs more.
    pub(crate) wins: usize,
    pub(crate) losses: usize,
    /// The configs that no other beats in both false alarms and delay, on the search's data. Those
    /// with the fewest false alarms come first.
    pub(crate) trade_off: Vec<Entry>,
    #[serde(skip)]
    pub(crate) winner: ConfigText,
}

/// One part of the data, and how the starting config and the winner did on it.
#[derive(Serialize)]
pub(crate) struct Extent {
    /// Those of the scenarios.
    pub(crate) seeds: Vec<u64>,
    pub(crate) traces: Vec<Stretch>,
    pub(crate) start: Score,
    pub(crate) winner: Score,
}

#[derive(Serialize)]
pub(crate) struct Stretch {
    pub(crate) path: String,
    /// How many samples come before those that are scored.
    pub(crate) skipped: u64,
    pub(crate) samples: u64,
}

#[derive(Serialize)]
pub(crate) struct Entry {
    /// What `--set` needs to make it of the starting config.
    pub(crate) set: Vec<String>,
    pub(crate) winner: bool,
    #[serde(flatten)]
    pub(crate) score: Score,
}

impl Extent {
    fn new(space: &Space, cases: &[Case], [start, winner]: [Outcome; 2]) -> Self {
        let (mut seeds, mut traces) = (Vec::new(), Vec::new());
        for case in cases {
            match case {
                Case::Run { seed, .. } => seeds.push(*seed),
                Case::Trace { trace, scored } => traces.push(Stretch {
                    path: space.traces[*trace].path.display().to_string(),
                    skipped: scored.start,
                    samples: scored.end - scored.start,
                }),
            }
        }
        seeds.dedup();
        Self { seeds, traces, start: start.score(space), winner: winner.score(space) }
    }
}

impl Findings {
    /// `held_out` has the outcome of each case for the starting config, and then for the winner.
    pub(super) fn new(
        space: &Space,
        seed: u64,
        data: &Data<'_>,
        search: &Search<'_>,
        winner: &Trial,
        held_out: &[Vec<Outcome>],
    ) -> anyhow::Result<Self> {
        let start = search.start();
        let (before, after) = (&held_out[0], &held_out[1]);
        let cost = |outcome: &Outcome| outcome.cost(&space.objective);
        let savings =
            Vec::from_iter(before.iter().zip(after).map(|(old, new)| cost(old) - cost(new)));
        let totals: [Outcome; 2] = [before, after].map(|cases| cases.iter().copied().sum());
        let searched = [&data.first_look[..], &data.second_look].concat();
        let entry = |trial: &Trial| Entry {
            set: trial.config.overrides[start.config.overrides.len()..].into(),
            winner: trial.config == winner.config,
            score: trial.outcome.score(space),
        };
        let [old, new] = [start, winner].map(|trial| Config::from_text(trial.config.clone()));
        Ok(Self {
            simulated: data.is_simulated,
            config: start.config.name.clone(),
            seed,
            trials: search.trials,
            changes: changes(&old?, &new?),
            search: Extent::new(space, &searched, [start.outcome, winner.outcome]),
            held_out: Extent::new(space, &data.held_out, totals),
            better: cost(&totals[1]) < cost(&totals[0]),
            wins: savings.iter().filter(|saving| **saving > 0.0).count(),
            losses: savings.iter().filter(|saving| **saving < 0.0).count(),
            trade_off: frontier([winner].into_iter().chain(&search.finalists).map(entry).collect()),
            winner: winner.config.clone(),
        })
    }
}

fn frontier(mut entries: Vec<Entry>) -> Vec<Entry> {
    let delay = |entry: &Entry| entry.score.delay_with_misses_secs.unwrap_or(0.0);
    entries.sort_by(|a, b| {
        (a.score.false_alarms.cmp(&b.score.false_alarms))
            .then(delay(a).total_cmp(&delay(b)))
            .then(a.score.cost.total_cmp(&b.score.cost))
    });
    let mut least_delay = f64::INFINITY;
    entries.retain(|entry| {
        let is_quicker = delay(entry) < least_delay;
        least_delay = least_delay.min(delay(entry));
        is_quicker
    });
    entries
}
