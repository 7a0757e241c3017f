//! The batch work that corrections would have cost, by the CPU use that a trace shows.

use std::collections::BTreeMap;

use crate::model::{Action, Class, Limit, Nanos, Sample, Slot, Time};
use crate::pipeline::Tick;

#[derive(Default)]
struct Job {
    last_reading: Option<(Time, Nanos)>,
    limit: Limit,
    /// The CPU seconds that a kill would throw away. A job that is killed runs on in the trace, and
    /// stands for its own next attempt.
    at_stake: f64,
}

#[derive(Default)]
pub(super) struct LostWork {
    jobs: BTreeMap<Slot, Job>,
    pub(super) cpu_secs: f64,
}

impl LostWork {
    /// What the `guilty` lose is no cost.
    pub(super) fn take(&mut self, sample: &Sample, tick: &Tick<'_>, guilty: &[Slot]) {
        for slot in &sample.departures {
            self.jobs.remove(slot);
        }
        let revocable = sample.arrivals.iter().filter(|it| it.executor.class == Class::Revocable);
        self.jobs.extend(revocable.map(|arrival| (arrival.slot, Job::default())));
        let mut charge =
            |slot, lost| self.cpu_secs += if guilty.contains(&slot) { 0.0 } else { lost };
        for reading in &sample.readings {
            if let Some(job) = self.jobs.get_mut(&reading.slot)
                && let Some(counter) = reading.time.zip(reading.cpu_time)
            {
                charge(reading.slot, job.run_until(counter));
            }
        }
        for kill in tick.corrections().filter(|correction| correction.action == Action::Kill) {
            let job = self.jobs.get_mut(&kill.slot);
            charge(kill.slot, job.map_or(0.0, |job| std::mem::take(&mut job.at_stake)));
        }
        self.jobs.values_mut().for_each(|job| job.limit = Limit::Free);
        for view in tick.restrained() {
            self.jobs.entry(view.slot()).and_modify(|job| job.limit = view.state().limit);
        }
    }
}

impl Job {
    /// Gives the CPU seconds that its limit would have held back.
    fn run_until(&mut self, (now, counter): (Time, Nanos)) -> f64 {
        let Some((then, before)) = self.last_reading.replace((now, counter)) else { return 0.0 };
        let wanted = Nanos(counter.0.saturating_sub(before.0)).as_secs();
        let done = self.limit.cpus().map_or(wanted, |cap| wanted.min(cap.0 * now.secs_since(then)));
        self.at_stake += done;
        wanted - done
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cpus;

    #[test]
    fn a_limit_costs_the_use_above_it_and_the_rest_is_at_stake() {
        let mut job = Job::default();
        let limits = [Limit::Free, Limit::Free, Limit::Throttled(Cpus(0.5)), Limit::Frozen];
        let held_back = (0..).zip(limits).map(|(step, limit): (u32, _)| {
            job.limit = limit;
            let secs = f64::from(10 * step);
            job.run_until((Time::from_secs(secs), Nanos::from_secs(2.0 * secs)))
        });
        assert_eq!(Vec::from_iter(held_back), [0.0, 0.0, 15.0, 20.0]);
        assert_eq!(job.at_stake, 25.0);
    }
}
