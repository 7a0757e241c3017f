//! The flat map of names to numbers that `/metrics/snapshot` gives.

use std::collections::BTreeMap;

use crate::mesos::{Resources, TaskState};

pub(crate) type Metrics = BTreeMap<String, f64>;

/// A name from the v1 API, as metrics spell it: in lower case, and with v0's word for an agent.
pub(super) fn spelling(name: impl ToString) -> String {
    name.to_string().to_ascii_lowercase().replace("agent", "slave")
}

/// Adds `total`, `used` and `percent` for each usual resource, ordinary and revocable.
pub(super) fn add_resources(
    metrics: &mut Metrics,
    prefix: &str,
    total: &Resources,
    used: &Resources,
) {
    for (suffix, is_revocable) in [("", false), ("_revocable", true)] {
        let [total, used] =
            [total, used].map(|all| all.filter(|key| key.revocable == is_revocable));
        for name in ["cpus", "gpus", "mem", "disk"] {
            let (total, used) = (total.amount(name).as_f64(), used.amount(name).as_f64());
            let share = if total > 0.0 { used / total } else { 0.0 };
            let figures = [("total", total), ("used", used), ("percent", share)];
            metrics.extend(
                figures.map(|(key, value)| (format!("{prefix}/{name}{suffix}_{key}"), value)),
            );
        }
    }
}

/// Adds a gauge for each state that a task can be in, and a counter for each that it can end in.
pub(super) fn add_tasks(
    metrics: &mut Metrics,
    prefix: &str,
    present: impl Iterator<Item = TaskState>,
    ended: &BTreeMap<TaskState, u64>,
) {
    use TaskState::*;
    let mut counts = ended.clone();
    present
        .filter(|state| !state.is_terminal())
        .for_each(|state| *counts.entry(state).or_default() += 1);
    for state in [
        Staging,
        Starting,
        Running,
        Killing,
        Unreachable,
        Finished,
        Failed,
        Killed,
        Error,
        Lost,
        Dropped,
        Gone,
    ] {
        let name = spelling(state).replace("task_", "tasks_");
        metrics.insert(format!("{prefix}/{name}"), counts.get(&state).copied().unwrap_or(0) as f64);
    }
}
