//! The cluster and its nodes in virtual time. The master, the agents, the job scheduler and the
//! pipeline are the real ones; only the machines and the network are a model.
//!
//! A scenario, a config and a seed give the same run on every machine: all chance comes from seeded
//! streams, and all arithmetic is IEEE's or `libm`'s.

mod event;
mod grid;
mod node;
mod program;
mod queue;
mod rng;
pub(crate) mod scoreboard;
mod scores;
mod tasks;
#[cfg(test)]
mod tests;
mod trace;
mod world;

use std::sync::LazyLock;

use tracing::{Dispatch, Level, dispatcher};

pub(crate) use self::scores::Scores;
pub(crate) use self::trace::{Observer, Origin, TraceWriter};
use self::world::World;
use crate::config::scenario::Scenario;
use crate::config::space::AlarmRules;
use crate::scoring::{AlarmScorer, Alarms};
use crate::trace::ConfigText;

/// Runs a scenario with `config` on every node. It fails on a bad config, and on a fault of the
/// cluster's own.
pub(crate) fn score(scenario: &Scenario, config: &ConfigText, seed: u64) -> anyhow::Result<Scores> {
    run(scenario, config, seed, None)
}

/// As [`score`]. Being watched changes nothing in a run.
pub(crate) fn run(
    scenario: &Scenario,
    config: &ConfigText,
    seed: u64,
    observer: Option<Observer<'_>>,
) -> anyhow::Result<Scores> {
    quietly(|| World::new(scenario, config, seed, observer, &mut []).run())
}

/// As [`score`], and also holds each node's contentions against the ground truth.
pub(crate) fn judge(
    scenario: &Scenario,
    config: &ConfigText,
    seed: u64,
    rules: &AlarmRules,
) -> anyhow::Result<(Scores, Alarms)> {
    let mut scorers = vec![AlarmScorer::new(rules); scenario.run.nodes.0 as usize];
    let scores = quietly(|| World::new(scenario, config, seed, None, &mut scorers).run())?;
    Ok((scores, scorers.iter().map(AlarmScorer::alarms).sum()))
}

fn quietly<T>(run: impl FnOnce() -> T) -> T {
    /// The logs of a thousand agents would pass for real ones. Only their bugs are worth telling.
    static ERRORS_ONLY: LazyLock<Dispatch> = LazyLock::new(|| {
        let log = tracing_subscriber::fmt().with_target(false).without_time();
        log.with_max_level(Level::ERROR).with_writer(std::io::stderr).finish().into()
    });
    dispatcher::with_default(&ERRORS_ONLY, run)
}
