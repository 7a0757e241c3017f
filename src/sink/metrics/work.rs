//! The CPU time that revocable work has had, and lost. An executor's own series goes when it does,
//! so a sum over those would miss what is shorter than two scrapes.

use crate::model::{Action, Class, Nanos, Sample, Slot, Status};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct WorkTotals {
    /// Seconds used while the sidecar watched.
    pub(super) gained: f64,
    /// Seconds that executors had used in all, when they were killed.
    pub(super) lost: f64,
}

#[derive(Clone, Copy, Default)]
struct Revocable {
    cpu_time: Option<Nanos>,
    is_killed: bool,
}

#[derive(Default)]
pub(crate) struct WorkMeter {
    by_slot: Vec<Option<Revocable>>,
    pub(crate) totals: WorkTotals,
}

impl WorkMeter {
    pub(crate) fn note(&mut self, sample: &Sample) {
        let at = |slot: Slot| usize::from(slot.0);
        let kills = sample.results.iter().filter(|it| it.action == Action::Kill);
        for kill in kills.filter(|it| it.status == Status::Done) {
            if let Some(Some(work)) = self.by_slot.get_mut(at(kill.slot))
                && !std::mem::replace(&mut work.is_killed, true)
            {
                self.totals.lost += work.cpu_time.map_or(0.0, Nanos::as_secs);
            }
        }
        for arrival in &sample.arrivals {
            self.by_slot.resize(self.by_slot.len().max(at(arrival.slot) + 1), None);
            let is_revocable = arrival.executor.class == Class::Revocable;
            self.by_slot[at(arrival.slot)] = is_revocable.then(Revocable::default);
        }
        for reading in &sample.readings {
            if let Some(Some(work)) = self.by_slot.get_mut(at(reading.slot))
                && let Some(now) = reading.cpu_time
                && let Some(before) = work.cpu_time.replace(now)
            {
                self.totals.gained += Nanos(now.0.saturating_sub(before.0)).as_secs();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{Arrival, Executor, ExecutorId, Reading, Time};

    fn sample(arrival: Option<Class>, cpu_secs: f64, results: Value) -> Sample {
        let executor = |class| Executor::new(ExecutorId::new(None, "job"), class);
        let cpu_time = Some(Nanos::from_secs(cpu_secs));
        Sample {
            results: serde_json::from_value(results).unwrap(),
            arrivals: Vec::from_iter(arrival.map(|class| Arrival::new(Slot(3), executor(class)))),
            readings: vec![Reading { cpu_time, ..Reading::new(Slot(3), Time::default()) }],
            ..Sample::default()
        }
    }

    #[test]
    fn only_revocable_work_counts_and_a_kill_loses_all_of_it_once() {
        let kill = |status| json!([{"slot": 3, "action": "kill", "status": status, "detail": ""}]);
        let mut meter = WorkMeter::default();
        for sample in [
            sample(Some(Class::Revocable), 10.0, json!([])),
            sample(None, 12.0, kill("failed")),
            sample(None, 13.0, kill("done")),
            sample(Some(Class::Production), 50.0, kill("done")),
            sample(None, 60.0, json!([])),
        ] {
            meter.note(&sample);
        }
        assert_eq!(meter.totals, WorkTotals { gained: 3.0, lost: 12.0 });
    }
}
