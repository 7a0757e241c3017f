//! From TOML to what `slackwater simulate` runs.

mod keys;
#[cfg(test)]
mod tests;
mod values;

use std::path::Path;

pub(crate) use self::keys::{Batch, Behaviour, Faults, NodeKeys, RunKeys, Service};
pub(crate) use self::values::{Admission, Layout, Period, Quantity, Spread};
use super::diagnostic::Errors;
use super::section::Reading;
use super::tables::{self, read_single};
use super::{ConfigError, built_in, is_bare_name};
use crate::cluster::framework::jobs::Job;
use crate::model::{Bytes, Cpus};
use crate::pipeline::suggest_or_list;
use crate::trace::ConfigText;

const SINGLE: [&str; 3] = ["scenario", "node", "faults"];
const REPEATED: [&str; 2] = ["service", "batch"];
const MOST_TASKS_A_NODE: f64 = 500.0;

/// A scenario that has been checked. It has a service, and its grants fit on a node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scenario {
    /// The file, or the built-in name.
    pub(crate) name: String,
    pub(crate) run: RunKeys,
    pub(crate) node: NodeKeys,
    pub(crate) faults: Faults,
    pub(crate) workloads: Vec<Workload>,
}

/// One `[[service]]` or `[[batch]]`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Workload {
    pub(crate) behaviour: Behaviour,
    pub(crate) part: Part,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Service(Service),
    Batch(Batch),
}

impl Workload {
    pub(crate) fn batch(&self) -> Option<&Batch> {
        if let Part::Batch(batch) = &self.part { Some(batch) } else { None }
    }
}

impl Scenario {
    /// A file, or a built-in scenario if no file has that name.
    pub(crate) fn choose(path: &Path) -> Result<Self, ConfigError> {
        Self::choose_in(Path::new(""), path)
    }

    /// A relative path starts at `directory`.
    pub(super) fn choose_in(directory: &Path, name: &Path) -> Result<Self, ConfigError> {
        match directory.join(name) {
            file if file.is_file() || !is_bare_name(name) => Self::from_text(&super::read(&file)?),
            _ => Self::built_in(&name.to_string_lossy()),
        }
    }

    pub(super) fn built_in(name: &str) -> Result<Self, ConfigError> {
        let all = built_in::SCORED.iter().chain(built_in::OTHERS);
        if let Some((name, toml)) = all.clone().find(|known| known.0 == name) {
            return Self::parse(name, toml);
        }
        let help = suggest_or_list(name, "the built-in scenarios", all.map(|known| known.0));
        Err(ConfigError::about_file(name, "no file or scenario has this name", Some(&help)))
    }

    /// Those of the scoreboard.
    pub(crate) fn scored() -> Result<Vec<Self>, ConfigError> {
        built_in::SCORED.iter().map(|(name, toml)| Self::parse(name, toml)).collect()
    }

    /// `name` stands for the text in messages.
    pub(crate) fn parse(name: &str, toml: &str) -> Result<Self, ConfigError> {
        Self::from_text(&ConfigText { name: name.into(), toml: toml.into(), overrides: Vec::new() })
    }

    fn from_text(text: &ConfigText) -> Result<Self, ConfigError> {
        let mut errors = Errors::default();
        let tables = tables::parse(&text.toml, &SINGLE, &REPEATED, &mut errors);
        let run = read_single::<RunKeys>(&tables, "scenario", &mut errors);
        let node = read_single::<NodeKeys>(&tables, "node", &mut errors);
        let faults = read_single::<Faults>(&tables, "faults", &mut errors);
        // After an error a default stands in, and what does not fit it is no news.
        let bounds = run.as_ref().zip(node.as_ref()).filter(|_| errors.is_empty());
        let (mut workloads, mut claimed) = (Vec::new(), Claimed::default());
        for kind in ["service", "batch"] {
            for section in tables::of_kind(&tables, kind) {
                tables::read(section, &mut errors, |keys| {
                    let workload = read_workload(keys);
                    if let Some((workload, (run, node))) = workload.as_ref().zip(bounds) {
                        claimed.add(workload, run, node, keys);
                    }
                    workloads.extend(workload);
                });
            }
        }
        let (Some(run), Some(node), Some(faults), true) = (run, node, faults, errors.is_empty())
        else {
            return Err(errors.finish(text));
        };
        if workloads.iter().all(|workload| workload.batch().is_some()) {
            let help = "add a [[service]] with `cpus`, for there to be something to protect";
            return Err(ConfigError::about_file(&text.name, "it has no service", Some(help)));
        }
        Ok(Self { name: text.name.clone(), run, node, faults, workloads })
    }
}

fn read_workload(keys: &mut Reading<'_>) -> Option<Workload> {
    let behaviour = keys.settings::<Behaviour>();
    let part = match keys.section.kind {
        "service" => Part::Service(keys.settings()?),
        _ => Part::Batch(keys.settings()?),
    };
    let behaviour = behaviour.filter(|_| !keys.has_bad_value)?;
    if behaviour.pause.is_some() && behaviour.lasts.is_none() {
        keys.reject("pause", "`pause` needs `lasts`, or the first episode never ends");
    }
    if matches!(&part, Part::Batch(Batch { harm: Some(harm), .. }) if harm.0.amount() == 0.0) {
        keys.reject("harm", "`harm` must be above 0; leave it out for an innocent task");
    }
    Some(Workload { behaviour, part })
}

/// What the tables further up ask of each node.
#[derive(Default)]
struct Claimed {
    tasks: f64,
    cpus: f64,
    memory: f64,
}

impl Claimed {
    /// Only the table that crosses a limit gets the error.
    fn add(&mut self, new: &Workload, run: &RunKeys, node: &NodeKeys, keys: &mut Reading<'_>) {
        let Behaviour { count, cpus, memory, .. } = &new.behaviour;
        let crosses = |total: &mut f64, each: f64, most: f64| {
            let before = std::mem::replace(total, *total + count.0 * each);
            // Grants are in thousandths, whose sums are not exact here.
            (before..*total).contains(&(most + 1e-6))
        };
        let most_tasks = MOST_TASKS_A_NODE.min(f64::from(Job::MOST_TASKS) / run.nodes.0);
        if crosses(&mut self.tasks, 1.0, most_tasks) {
            let limits =
                format!("{MOST_TASKS_A_NODE} tasks a node, and {} in all", Job::MOST_TASKS);
            keys.reject("count", format!("a scenario holds at most {limits}"));
        }
        if new.batch().is_none() && crosses(&mut self.cpus, cpus.0, node.cpus.0) {
            let (asked, has) = (Cpus(self.cpus), Cpus(node.cpus.0));
            keys.reject("cpus", format!("the services are granted {asked}, and a node has {has}"));
        }
        if crosses(&mut self.memory, (memory.0 / 1024.0).round(), (node.memory.0 / 1024.0).round())
        {
            let (asked, has) = (Bytes(self.memory as u64 * 1024), Bytes(node.memory.0 as u64));
            keys.reject("memory", format!("the tasks are granted {asked}, and a node has {has}"));
        }
    }
}
