//! One policy's results.

use serde::Serialize;

use crate::config::scenario::Scenario;
use crate::sim::Scores;
use crate::trace::ConfigText;

/// How a policy came by its settings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Choice {
    /// It was not swept.
    Given,
    /// The least harm for as much batch work as ours, or else the most work.
    Matched,
    /// The least harm at any price.
    Safest,
}

pub(super) struct Candidate {
    pub(super) policy: &'static str,
    pub(super) choice: Choice,
    pub(super) config: ConfigText,
}

/// What some runs come to.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Summary {
    pub(super) runs: usize,
    /// For each node, over the runs that have an antagonist.
    pub(super) median_harm_secs: Option<f64>,
    #[serde(flatten)]
    pub(super) total: Scores,
}

impl Summary {
    pub(super) fn of<'a>(runs: impl Iterator<Item = &'a Scores> + Clone) -> Self {
        let with_antagonist = runs.clone().filter(|run| run.antagonists > 0);
        let mut harm: Vec<_> =
            with_antagonist.map(|run| run.harm_secs / f64::from(run.nodes)).collect();
        harm.sort_by(f64::total_cmp);
        let median_harm_secs =
            harm.get(harm.len() / 2).map(|upper| (harm[(harm.len() - 1) / 2] + upper) / 2.0);
        Self { runs: runs.clone().count(), median_harm_secs, total: runs.copied().sum() }
    }

    /// A total's mean for one node in one run.
    pub(super) fn mean(&self, total: f64) -> f64 {
        total / f64::from(self.total.nodes.max(1))
    }
}

#[derive(Serialize)]
pub(super) struct InScenario {
    pub(super) scenario: String,
    #[serde(flatten)]
    pub(super) summary: Summary,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) policy: &'static str,
    pub(super) choice: Choice,
    pub(super) config: String,
    /// As arguments of `--set`.
    pub(super) settings: Vec<String>,
    pub(super) all: Summary,
    pub(super) with_antagonist: Summary,
    pub(super) nobody_guilty: Summary,
    pub(super) scenarios: Vec<InScenario>,
}

impl Row {
    /// `runs` are by scenario, with as many for each.
    pub(super) fn new(candidate: Candidate, scenarios: &[Scenario], runs: &[Scores]) -> Self {
        let in_scenario = |(scenario, runs): (&Scenario, &[Scores])| InScenario {
            scenario: scenario.name.clone(),
            summary: Summary::of(runs.iter()),
        };
        let by_scenario = runs.chunks((runs.len() / scenarios.len().max(1)).max(1));
        Self {
            policy: candidate.policy,
            choice: candidate.choice,
            config: candidate.config.name,
            settings: candidate.config.overrides,
            all: Summary::of(runs.iter()),
            with_antagonist: Summary::of(runs.iter().filter(|run| run.antagonists > 0)),
            nobody_guilty: Summary::of(runs.iter().filter(|run| run.antagonists == 0)),
            scenarios: scenarios.iter().zip(by_scenario).map(in_scenario).collect(),
        }
    }

    pub(super) fn label(&self) -> String {
        format!("{}{}", self.policy, if self.choice == Choice::Safest { ", safest" } else { "" })
    }
}
