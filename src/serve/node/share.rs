//! The CPU counters of a node that is only a part of its host.

use std::collections::BTreeMap;

use crate::model::{Cpus, Nanos, Sample, Slot, Time};

/// Busy time is what the containers have used, and idle time is the rest of the node's CPUs.
#[derive(Default)]
pub(super) struct NodeShare {
    cpu_times: BTreeMap<Slot, Nanos>,
    busy: Nanos,
    idle: Nanos,
    /// The time and the busy time at the last reading of the node.
    last: Option<(Time, Nanos)>,
}

impl NodeShare {
    /// Takes in every sample, and rewrites those that read the node. `is_new` tells an arrival that
    /// has just been launched from one that brings an earlier run's CPU time with it.
    pub(super) fn narrow(
        &mut self,
        sample: &mut Sample,
        cpus: Cpus,
        is_new: impl Fn(Slot) -> bool,
    ) {
        for slot in &sample.departures {
            self.cpu_times.remove(slot);
        }
        let launched = sample.arrivals.iter().filter(|arrival| is_new(arrival.slot));
        self.cpu_times.extend(launched.map(|arrival| (arrival.slot, Nanos(0))));
        for reading in &sample.readings {
            let Some(now) = reading.cpu_time else { continue };
            let before = self.cpu_times.insert(reading.slot, now).unwrap_or(now);
            self.busy.0 = self.busy.0.saturating_add(now.0.saturating_sub(before.0));
        }
        let Some(node) = &mut sample.node else { return };
        if let Some((then, busy_then)) = self.last.replace((sample.time, self.busy)) {
            let capacity = Nanos::from_secs(cpus.0 * sample.time.secs_since(then));
            self.idle.0 =
                self.idle.0.saturating_add(capacity.0.saturating_sub(self.busy.0 - busy_then.0));
        }
        (node.busy_time, node.idle_time) = (Some(self.busy), Some(self.idle));
        // These are the whole host's.
        (node.load, node.iowait_time, node.stolen_time) = (None, None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Arrival, Class, Executor, ExecutorId, NodeReading, Reading};

    #[test]
    fn busy_time_outlasts_a_container_and_leaves_out_what_an_adopted_one_brings() {
        let (launched, adopted, mut share) = (Slot(0), Slot(1), NodeShare::default());
        let mut at = |second: f64, arrivals: &[Slot], departures: &[Slot], used: &[(Slot, f64)]| {
            let time = Time::from_secs(second);
            let executor = Executor::new(ExecutorId::new(None, "job"), Class::Revocable);
            let reading = |&(slot, used)| Reading {
                cpu_time: Some(Nanos::from_secs(used)),
                ..Reading::new(slot, time)
            };
            let mut sample = Sample {
                time,
                arrivals: arrivals
                    .iter()
                    .map(|&slot| Arrival::new(slot, executor.clone()))
                    .collect(),
                departures: departures.into(),
                readings: used.iter().map(reading).collect(),
                node: Some(NodeReading::default()),
                ..Sample::default()
            };
            share.narrow(&mut sample, Cpus(2.0), |slot| slot == launched);
            let node = sample.node.unwrap();
            [node.busy_time, node.idle_time].map(|time| time.unwrap().as_secs())
        };
        assert_eq!(at(0.0, &[], &[], &[]), [0.0, 0.0]);
        assert_eq!(
            at(1.0, &[launched, adopted], &[], &[(launched, 0.5), (adopted, 90.0)]),
            [0.5, 1.5]
        );
        assert_eq!(at(2.0, &[], &[launched], &[(adopted, 93.0)]), [3.5, 1.5]);
        assert_eq!(at(3.0, &[], &[adopted], &[]), [3.5, 3.5]);
    }
}
