//! Joins an agent's replies into a listing, and keeps it through gaps. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::State;
use crate::model::{Class, Cpus, Executor, Reading};
use crate::source::workloads::{Listing, Uid, Workload};
use crate::trace::Observation;
use crate::trace::agent::Grants;

/// The state is large, so it is fetched when the containers change, and otherwise this often.
const STATE_EVERY: Duration = Duration::from_secs(10);
/// The same while a container is in only one of the two replies.
const STATE_EVERY_IN_DOUBT: Duration = Duration::from_secs(1);
/// An agent leaves out a container whose statistics it could not read.
const GRACE_POLLS: u32 = 2;
/// Statistics whose timestamp stands still for this long are no longer news of the present.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// Without data for this long, nothing that was known is relied on.
const FORGET_AFTER: Duration = Duration::from_secs(600);

struct TrackedContainer {
    workload: Workload,
    /// As the agent last gave it, and when its timestamp last moved.
    told: (Reading, Instant),
    missed_polls: u32,
}

#[derive(Default)]
pub(super) struct Inventory {
    known: BTreeMap<Uid, TrackedContainer>,
    grants: Grants,
    state_at: Option<Instant>,
    /// Since when no data has come.
    missing_since: Option<Instant>,
}

impl Inventory {
    pub(super) fn needs_state(&self, observations: &[Observation], now: Instant) -> bool {
        let known = |seen: &Observation| self.known.get(seen.container_id.as_ref()?);
        // A task that joins an executor changes its limit, and may change its class.
        let has_changed = |seen: &Observation| {
            seen.container_id.is_some()
                && known(seen).is_none_or(|known| known.told.0.limit != seen.reading.limit)
        };
        let is_in_doubt = observations.len() < self.known.len()
            || self.known.values().any(|known| known.workload.executor.class == Class::Unmarked);
        let every = if is_in_doubt { STATE_EVERY_IN_DOUBT } else { STATE_EVERY };
        observations.iter().any(has_changed)
            || self.state_at.is_none_or(|at| now.duration_since(at) >= every)
    }

    pub(super) fn take_state(&mut self, state: State, now: Instant) {
        self.known.retain(|container, _| !state.ended.contains(&**container));
        let present = self.known.values().map(|known| known.workload.executor.id.clone()).collect();
        self.grants.update(state.grants, &present);
        self.state_at = Some(now);
    }

    /// `docker_id` gives Docker's id for a container that is Docker's.
    pub(super) fn take(
        &mut self,
        observations: Vec<Observation>,
        docker_id: impl Fn(&str) -> Option<Arc<str>>,
        now: Instant,
    ) {
        self.missing_since = None;
        for known in self.known.values_mut() {
            known.missed_polls += 1;
            known.workload.reading = Some(Reading::default());
        }
        for mut observation in observations {
            let Some(container) = observation.container_id.clone() else { continue };
            self.grants.apply(&mut observation);
            let Observation { id, class, reading, .. } = observation;
            let old = self.known.get(&container);
            let unmoved = old.filter(|old| old.told.0.time == reading.time);
            let moved_at = unmoved.map_or(now, |old| old.told.1);
            let is_stuck = now.duration_since(moved_at) >= STUCK_AFTER;
            let mut executor = Executor::new(id, class.unwrap_or(Class::Unmarked));
            executor.container_id = Some(Arc::clone(&container));
            let workload = Workload {
                executor,
                cgroup_key: docker_id(&container).unwrap_or_else(|| Arc::clone(&container)),
                allocation: reading.allocation.or(old.and_then(|old| old.workload.allocation)),
                reading: Some(if is_stuck { Reading::default() } else { reading.clone() }),
                leaves_by: None,
                pod: Default::default(),
            };
            self.known.insert(
                container,
                TrackedContainer { workload, told: (reading, moved_at), missed_polls: 0 },
            );
        }
        self.known.retain(|_, known| known.missed_polls <= GRACE_POLLS);
    }

    /// A poll that gave nothing. Everybody stays, unmeasured.
    pub(super) fn miss(&mut self, now: Instant) {
        if now.duration_since(*self.missing_since.get_or_insert(now)) >= FORGET_AFTER {
            self.known.clear();
        }
        self.known.values_mut().for_each(|known| known.workload.reading = Some(Reading::default()));
    }

    pub(super) fn listing(&self) -> Listing {
        let workloads =
            self.known.iter().map(|(uid, known)| (Arc::clone(uid), known.workload.clone()));
        let is_measured = |known: &TrackedContainer| {
            known.workload.reading.as_ref().is_some_and(|it| it.time.is_some())
        };
        Listing {
            workloads: workloads.collect(),
            cpus: self.grants.cpus.filter(|cpus| *cpus > Cpus(0.0)),
            has_data: self.known.values().any(is_measured),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::trace::agent::Container;

    fn seen(name: &str, statistics: Value) -> Observation {
        let entry = json!({"framework_id": "fw", "executor_id": name, "container_id": name, "statistics": statistics});
        Container::deserialize(&entry).unwrap().observation().unwrap()
    }

    fn at(name: &str, timestamp: u64) -> Observation {
        seen(name, json!({"timestamp": timestamp, "cpus_limit": 1}))
    }

    fn state(framework: Value) -> State {
        State::decode(json!({"frameworks": [framework]}).to_string().as_bytes()).unwrap()
    }

    /// `job` is revocable, and the state does not know `web`.
    fn inventory(now: Instant) -> Inventory {
        let job = json!({"id": "job", "container": "job", "resources": {"cpus": 0.5, "cpus_revocable": 2}});
        let mut inventory = Inventory::default();
        inventory.take_state(state(json!({"id": "fw", "executors": [job]})), now);
        inventory.take(vec![at("job", 1), at("web", 1)], |_| None, now);
        inventory
    }

    fn measured(inventory: &Inventory) -> Vec<bool> {
        let workloads = inventory.listing().workloads.into_values();
        workloads.map(|workload| workload.reading.unwrap().time.is_some()).collect()
    }

    #[test]
    fn only_the_state_makes_a_container_revocable() {
        let workloads = inventory(Instant::now()).listing().workloads.into_values();
        let seen: Vec<_> =
            workloads.map(|it| (it.executor.class, it.allocation.unwrap())).collect();
        assert_eq!(seen, [(Class::Revocable, Cpus(2.5)), (Class::Unmarked, Cpus(1.0))]);
    }

    #[test]
    fn the_allocation_is_the_soft_limit_from_mesos_1_10_and_the_limit_before() {
        let allocation = |statistics| {
            let mut inventory = Inventory::default();
            inventory.take(vec![seen("web", statistics)], |_| None, Instant::now());
            inventory.listing().workloads["web"].allocation
        };
        assert_eq!(allocation(json!({"timestamp": 1, "cpus_limit": 2})), Some(Cpus(2.0)));
        let capped = json!({"timestamp": 1, "cpus_limit": 8, "cpus_soft_limit": 2});
        assert_eq!(allocation(capped), Some(Cpus(2.0)));
    }

    #[test]
    fn missing_data_keeps_everybody_until_the_state_says_that_they_ended() {
        let now = Instant::now();
        let mut inventory = inventory(now);
        (0..100).for_each(|second| inventory.miss(now + Duration::from_secs(second)));
        assert_eq!(measured(&inventory), [false, false]);
        assert!(!inventory.listing().has_data);
        inventory.take_state(state(json!({"id": "fw"})), now);
        assert_eq!(inventory.listing().workloads["job"].executor.class, Class::Revocable);
        let ended = json!({"id": "fw", "completed_executors": [{"container": "job"}]});
        inventory.take_state(state(ended), now);
        assert_eq!(measured(&inventory), [false]);
        inventory.miss(now + FORGET_AFTER);
        assert_eq!(measured(&inventory), [false; 0]);
    }

    #[test]
    fn a_short_absence_or_a_stuck_timestamp_is_a_failed_read() {
        let now = Instant::now();
        let mut inventory = inventory(now);
        let polls = [1, 2, 10].map(|second| {
            inventory.take(vec![at("web", 1)], |_| None, now + Duration::from_secs(second));
            measured(&inventory)
        });
        assert_eq!(polls, [vec![false, true], vec![false, true], vec![false]]);
    }

    #[test]
    fn the_state_is_fetched_for_a_newcomer_or_a_new_limit_and_not_on_every_poll() {
        let now = Instant::now();
        let inventory = inventory(now);
        let grown = seen("job", json!({"timestamp": 2, "cpus_limit": 3}));
        assert!(!inventory.needs_state(&[at("job", 2), at("web", 2)], now));
        assert!(inventory.needs_state(&[at("job", 2), at("web", 2)], now + STATE_EVERY_IN_DOUBT));
        assert!(inventory.needs_state(&[at("job", 2), at("new", 2)], now));
        assert!(inventory.needs_state(&[grown, at("web", 2)], now));
    }
}
