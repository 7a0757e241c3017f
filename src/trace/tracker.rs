//! Turns snapshots, which only list who is there, into samples, which say who came and went.

use std::collections::BTreeMap;

use super::snapshot::{self, Amount, Snapshot, Statistics, Usage};
use crate::model::{
    Arrival, Bytes, Class, Cpus, Executor, ExecutorId, Nanos, NodeReading, PerfWindow, Reading,
    Sample, Slot, Slots, Time,
};

/// An agent leaves out an executor whose statistics it could not read, so one may be missing from
/// this many snapshots in a row before it counts as gone.
const GRACE_SNAPSHOTS: u64 = 2;

#[derive(Debug)]
struct Known {
    slot: Slot,
    executor: Executor,
    last_listed: u64,
    allocation: Option<Cpus>,
    cpu_time: Option<Nanos>,
    warned: bool,
}

/// One identity's entries in one snapshot.
struct Listed<'a> {
    id: ExecutorId,
    usage: &'a Usage<'a>,
    class: Class,
    is_repeated: bool,
}

#[derive(Default)]
pub(crate) struct Tracker {
    known: BTreeMap<ExecutorId, Known>,
    slots: Slots,
    snapshots: u64,
    time: Time,
    warned_of_nameless: bool,
    /// Which executors are revocable, where a snapshot does not say.
    revocable: Vec<glob::Pattern>,
}

impl Tracker {
    pub(crate) fn new(revocable: Vec<glob::Pattern>) -> Self {
        Self { revocable, ..Self::default() }
    }

    /// Fills `sample`. `warn` is called at most once for each executor.
    pub(crate) fn convert(
        &mut self,
        snapshot: &Snapshot<'_>,
        sample: &mut Sample,
        warn: &mut dyn FnMut(String),
    ) -> Result<(), String> {
        self.snapshots += 1;
        let mut latest = None;
        for listed in self.list(snapshot, warn) {
            let mut reading = listed.usage.statistics.as_ref().map(read).unwrap_or_default();
            reading.allocation =
                listed.usage.allocated.as_deref().and_then(snapshot::cpus).map(Cpus);
            latest = latest.max(reading.time);
            let complaint = self.complaint(&listed, &reading);
            let known = self.recognise(&listed, &reading, sample)?;
            if let Some(complaint) = complaint.filter(|_| !known.warned) {
                known.warned = true;
                warn(format!("executor {} {complaint}", listed.id));
            }
            reading.slot = known.slot;
            sample.readings.push(reading);
        }
        self.known.retain(|_, known| match self.snapshots - known.last_listed {
            0 => true,
            1..=GRACE_SNAPSHOTS => {
                sample
                    .readings
                    .push(Reading { allocation: known.allocation, ..Reading::failed(known.slot) });
                true
            }
            _ => {
                sample.departures.push(known.slot);
                self.slots.give_back(known.slot);
                false
            }
        });
        self.time = latest.unwrap_or(self.time);
        sample.time = self.time;
        sample.node = Some(NodeReading {
            cpus: snapshot.total.as_deref().and_then(snapshot::cpus).map(Cpus),
            ..NodeReading::default()
        });
        Ok(())
    }

    /// The identities in the order of the snapshot. Of one that is listed twice, the entry that
    /// protects it the most counts.
    fn list<'a>(
        &mut self,
        snapshot: &'a Snapshot<'a>,
        warn: &mut dyn FnMut(String),
    ) -> Vec<Listed<'a>> {
        let (mut listed, mut places) = (Vec::<Listed>::new(), BTreeMap::new());
        for (position, usage) in snapshot.executors.iter().flatten().enumerate() {
            let info = usage.executor_info.as_ref();
            let Some(name) = info.and_then(|info| info.executor_id.as_ref()) else {
                if !std::mem::replace(&mut self.warned_of_nameless, true) {
                    let lacks =
                        if info.is_some() { "executor_info.executor_id" } else { "executor_info" };
                    warn(format!(
                        "executor number {} is skipped, and so is any like it: it has no `{lacks}`",
                        position + 1
                    ));
                }
                continue;
            };
            let framework = info.and_then(|info| info.framework_id.as_ref()).map(|id| &*id.value);
            let entry = Listed {
                id: ExecutorId::new(framework, &name.value),
                usage,
                class: self.classify(usage, &name.value),
                is_repeated: false,
            };
            let place = *places.entry((framework, &*name.value)).or_insert(listed.len());
            match listed.get_mut(place) {
                Some(first)
                    if first.class == Class::Revocable && entry.class != Class::Revocable =>
                {
                    *first = Listed { is_repeated: true, ..entry }
                }
                Some(first) => first.is_repeated = true,
                None => listed.push(entry),
            }
        }
        listed
    }

    fn is_named_revocable(&self, name: &str) -> bool {
        let options =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        self.revocable.iter().any(|pattern| pattern.matches_with(name, options))
    }

    fn classify(&self, usage: &Usage<'_>, name: &str) -> Class {
        match usage.allocated.as_deref().unwrap_or_default() {
            [] if self.is_named_revocable(name) => Class::Revocable,
            [] => Class::Unmarked,
            allocated if allocated.iter().any(|resource| resource.revocable.is_some()) => {
                Class::Revocable
            }
            _ => Class::Production,
        }
    }

    fn complaint(&self, listed: &Listed<'_>, reading: &Reading) -> Option<&'static str> {
        Some(if listed.usage.statistics.is_none() {
            "is skipped: it has no `statistics`"
        } else if reading.time.is_none() {
            "is skipped: it has no usable `statistics.timestamp`"
        } else if reading.time.is_some_and(|time| time.as_secs() > 1e11) {
            "has a timestamp beyond the year 5000; timestamps must be in seconds, or every rate is wrong"
        } else if listed.is_repeated {
            "is listed more than once: one entry counts, and it is revocable only if all say so"
        } else if reading.cpu_time.is_none() && reading.perf.is_none() {
            "has no CPU use: it lacks a usable `cpus_user_time_secs` or `cpus_system_time_secs`"
        } else if listed.class == Class::Production
            && self.is_named_revocable(listed.id.executor_id())
        {
            "stays production although --revocable matches it: its allocation in the trace is not revocable"
        } else {
            return None;
        })
    }

    /// A new container, a new class or a counter that went back is a restart, and begins afresh.
    fn recognise(
        &mut self,
        listed: &Listed<'_>,
        reading: &Reading,
        sample: &mut Sample,
    ) -> Result<&mut Known, String> {
        let container_id = listed.usage.container_id.as_ref().map(|id| &*id.value);
        let has_restarted = |known: &Known| {
            let old_container = known.executor.container_id.as_deref();
            known.executor.class != listed.class
                || container_id.zip(old_container).is_some_and(|(new, old)| new != old)
                || reading.cpu_time.is_some_and(|now| Some(now) < known.cpu_time)
        };
        let mut warned = false;
        if self.known.get(&listed.id).is_some_and(has_restarted)
            && let Some(old) = self.known.remove(&listed.id)
        {
            sample.departures.push(old.slot);
            self.slots.give_back(old.slot);
            warned = old.warned;
        }
        let known = match self.known.entry(listed.id.clone()) {
            std::collections::btree_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::btree_map::Entry::Vacant(entry) => {
                let slot =
                    self.slots.take().ok_or("more than 65,536 executors are present at once")?;
                let executor = Executor {
                    id: listed.id.clone(),
                    class: listed.class,
                    container_id: container_id.map(Into::into),
                };
                sample.arrivals.push(Arrival::new(slot, executor.clone()));
                entry.insert(Known {
                    slot,
                    executor,
                    last_listed: 0,
                    allocation: None,
                    cpu_time: None,
                    warned,
                })
            }
        };
        (known.last_listed, known.allocation) = (self.snapshots, reading.allocation);
        known.cpu_time = reading.cpu_time.or(known.cpu_time);
        Ok(known)
    }
}

fn read(statistics: &Statistics) -> Reading {
    let get = |amount: Option<Amount>| amount?.get();
    let count = |amount| get(amount).map(|count| count as u64);
    let Some(time) = get(statistics.timestamp) else { return Reading::default() };
    let cpu_time = get(statistics.cpus_user_time_secs).zip(get(statistics.cpus_system_time_secs));
    let perf = statistics.perf.as_ref();
    Reading {
        time: Some(time.into()),
        // From Mesos 1.10 `cpus_limit` is the hard cap, and the grant is `cpus_soft_limit`.
        limit: get(statistics.cpus_soft_limit).or(get(statistics.cpus_limit)).map(Cpus),
        cpu_time: cpu_time.map(|(user, system)| Nanos::from_secs(user + system)),
        throttled_time: get(statistics.cpus_throttled_time_secs).map(Nanos::from_secs),
        memory: count(statistics.mem_rss_bytes).map(Bytes),
        cache_occupancy: perf.and_then(|perf| count(perf.llc_occupancy)).map(Bytes),
        perf: perf.and_then(|perf| {
            Some(PerfWindow {
                time: get(perf.timestamp)?.into(),
                duration: get(perf.duration).map(Nanos::from_secs),
                cycles: count(perf.cycles),
                instructions: count(perf.instructions),
                cache_misses: count(perf.cache_misses),
            })
        }),
        ..Reading::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(revocable: bool, cpu_secs: f64) -> Value {
        json!({
            "executor_info": {"executor_id": {"value": "job"}, "framework_id": {"value": "fw"}},
            "allocated": [{"name": "cpus", "scalar": {"value": 1}, "revocable": revocable.then(|| json!({}))}],
            "statistics": {"timestamp": 1, "cpus_user_time_secs": cpu_secs, "cpus_system_time_secs": "0"},
        })
    }

    fn convert(tracker: &mut Tracker, executors: &[Value]) -> (Sample, Vec<String>) {
        let (text, mut sample, mut warnings) =
            (json!({"executors": executors}).to_string(), Sample::default(), Vec::new());
        tracker
            .convert(&serde_json::from_str(&text).unwrap(), &mut sample, &mut |warning| {
                warnings.push(warning)
            })
            .unwrap();
        (sample, warnings)
    }

    fn comings_and_goings(snapshots: &[&[Value]]) -> Vec<(usize, usize)> {
        let mut tracker = Tracker::default();
        let samples = snapshots.iter().map(|executors| convert(&mut tracker, executors).0);
        samples.map(|sample| (sample.arrivals.len(), sample.departures.len())).collect()
    }

    #[test]
    fn a_short_absence_is_a_failed_read_and_a_long_one_a_departure() {
        let job = [entry(true, 5.0)];
        assert_eq!(
            comings_and_goings(&[&job, &[], &job, &[], &[], &[]]),
            [(1, 0), (0, 0), (0, 0), (0, 0), (0, 0), (0, 1)]
        );
    }

    #[test]
    fn a_reset_counter_a_new_container_or_a_new_class_is_a_new_life() {
        let in_container = |name| {
            let mut job = entry(false, 1.0);
            job["container_id"] = json!({"value": name});
            [job]
        };
        assert_eq!(
            comings_and_goings(&[&[entry(true, 5.0)], &[entry(true, 1.0)], &[entry(false, 1.0)]]),
            [(1, 0), (1, 1), (1, 1)]
        );
        assert_eq!(
            comings_and_goings(&[&in_container("a"), &in_container("a"), &in_container("b")]),
            [(1, 0), (0, 0), (1, 1)]
        );
    }

    #[test]
    fn an_identity_listed_as_both_classes_is_production() {
        let (sample, warnings) = convert(
            &mut Tracker::default(),
            &[entry(true, 0.0), entry(false, 0.0), entry(true, 0.0)],
        );
        assert_eq!(
            sample.arrivals.iter().map(|arrival| arrival.executor.class).collect::<Vec<_>>(),
            [Class::Production]
        );
        assert_eq!(warnings.len(), 1);
    }

    #[test]
    fn a_glob_classes_only_what_the_trace_does_not() {
        let class = |executor: Value| {
            let mut tracker = Tracker::new(vec![glob::Pattern::new("j*").unwrap()]);
            convert(&mut tracker, &[executor]).0.arrivals[0].executor.class
        };
        let mut bare = entry(false, 0.0);
        bare["allocated"].take();
        assert_eq!([class(bare), class(entry(false, 0.0))], [Class::Revocable, Class::Production]);
    }

    #[test]
    fn revocable_false_is_refused_and_not_taken_for_true() {
        let text = r#"{"executors":[{"allocated":[{"name":"cpus","revocable":false}]}]}"#;
        assert!(serde_json::from_str::<Snapshot<'_>>(text).is_err());
    }
}
