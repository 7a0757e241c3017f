//! A container's usage, in the keys and meanings of Mesos 1.11.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::view::without_nulls;
use crate::mesos::ContainerId;
use crate::model::{Bytes, Cpus, PerfWindow, Time};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(super) struct Statistics {
    pub(super) timestamp: Time,
    pub(super) cpus_soft_limit: Option<Cpus>,
    /// Only where it is enforced, as is `mem_limit_bytes`.
    pub(super) cpus_limit: Option<Cpus>,
    pub(super) cpus_user_time_secs: Option<f64>,
    pub(super) cpus_system_time_secs: Option<f64>,
    pub(super) cpus_nr_periods: Option<u64>,
    pub(super) cpus_nr_throttled: Option<u64>,
    pub(super) cpus_throttled_time_secs: Option<f64>,
    pub(super) mem_soft_limit_bytes: Option<Bytes>,
    pub(super) mem_limit_bytes: Option<Bytes>,
    pub(super) mem_total_bytes: Option<Bytes>,
    /// Anonymous memory only.
    pub(super) mem_rss_bytes: Option<Bytes>,
    pub(super) mem_cache_bytes: Option<Bytes>,
    pub(super) processes: Option<usize>,
    pub(super) threads: Option<usize>,
    #[serde(skip)]
    pub(super) perf: Option<PerfWindow>,
}

impl Statistics {
    fn to_json(self) -> Value {
        let mut json = json!(self);
        if let Some((window, duration)) =
            self.perf.and_then(|window| Some((window, window.duration?.as_secs())))
        {
            // Mesos stamps a window with its start.
            json["perf"] = without_nulls(json!({
                "timestamp": Time::from_secs(window.time.as_secs() - duration),
                "duration": duration,
                "cycles": window.cycles,
                "instructions": window.instructions,
                "cache_misses": window.cache_misses,
            }));
        }
        without_nulls(json)
    }
}

/// The latest statistics, shared between the node's thread and its handle.
#[derive(Clone, Default)]
pub(super) struct Usage(Arc<Mutex<BTreeMap<ContainerId, Statistics>>>);

impl Usage {
    pub(super) fn lock(&self) -> MutexGuard<'_, BTreeMap<ContainerId, Statistics>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn to_json(&self) -> BTreeMap<ContainerId, Value> {
        let all = self.lock().clone();
        all.into_iter().map(|(container, statistics)| (container, statistics.to_json())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Nanos;

    #[test]
    fn what_is_not_known_is_left_out_and_a_window_is_stamped_with_its_start() {
        let time = Time::from_secs(12.0);
        let window = PerfWindow {
            time,
            duration: Some(Nanos::from_secs(2.0)),
            cycles: Some(7),
            ..PerfWindow::default()
        };
        let statistics =
            Statistics { timestamp: time, perf: Some(window), ..Statistics::default() };
        assert_eq!(
            statistics.to_json(),
            json!({"timestamp": 12.0, "perf": {"timestamp": 10.0, "duration": 2.0, "cycles": 7}})
        );
    }
}
