//! Turns scrapes, which only list who is there, into samples, which say who came and went.

use std::collections::HashMap;
use std::time::Duration;

use super::error::{Error, Result, Warnings, quote};
use super::scrape::{Observation, Scrape, TOO_MANY_EXECUTORS};
use super::subtrees::Subtrees;
use crate::model::{
    Arrival, Class, Cpus, Executor, ExecutorId, Figure, Glob, MemoryLimit, Nanos, NodeReading,
    Reading, Sample, Slot, Slots, Time,
};

/// Less than this may only mean that the executor which was read last has left.
const SMALLEST_STEP_BACK: Duration = Duration::from_secs(1);
const TIME_GOES_BACK: &str = "time goes back here, which counts as no time passing; if files were joined, put the oldest first";
const REPEATED: &str =
    "is listed more than once: one entry counts, and it is revocable only if all say so";
const OVERRULED: &str =
    "stays production although --revocable matches it: the trace says that it is not revocable";
const NO_CLASSES: &str =
    "it does not say who is revocable, so all count as production; give --revocable GLOB";

/// An executor that is present.
#[derive(Default)]
struct Tracked {
    /// Its slot and what arrived in it, once it has been observed.
    arrival: Option<(Slot, Executor)>,
    matches_glob: bool,
    last_round: u64,
    grace_rounds: u64,
    allocation: Option<Cpus>,
    cpu_time: Option<Nanos>,
    is_warned_of: bool,
}

#[derive(Default)]
pub(crate) struct Tracker {
    present: HashMap<ExecutorId, Tracked>,
    slots: Slots,
    round: u64,
    time: Time,
    /// The globs of `--revocable`, each with whether it has matched.
    globs: Vec<(Glob, bool)>,
    is_of_pods: bool,
    /// The node's size, where a trace does not say.
    cpus: Option<Cpus>,
    /// The first executor of the trace.
    example: Option<ExecutorId>,
    has_classes: bool,
    subtrees: Subtrees,
}

fn matches(globs: &mut [(Glob, bool)], id: &ExecutorId, is_pod: bool) -> bool {
    let namespace = id.framework_id().filter(|_| is_pod);
    let matching = globs.iter_mut().filter(|(glob, _)| {
        glob.matches(id.executor_id())
            || namespace.is_some_and(|it| glob.matches(&format!("{it}/{}", id.executor_id())))
    });
    matching.map(|(_, has_matched)| *has_matched = true).count() > 0
}

/// A glob never overrules the trace.
fn class(stated: Option<Class>, matches_glob: bool) -> Class {
    match stated {
        None | Some(Class::Unmarked) if matches_glob => Class::Revocable,
        stated => stated.unwrap_or(Class::Production),
    }
}

impl Tracker {
    pub(crate) fn new(revocable: &[Glob], cpus: Option<Cpus>) -> Self {
        let globs = revocable.iter().map(|glob| (glob.clone(), false)).collect();
        Self { globs, cpus, ..Self::default() }
    }

    /// For another node. What the globs have matched still counts.
    pub(crate) fn start_over(&mut self) {
        let Self { globs, cpus, example, has_classes, .. } = std::mem::take(self);
        *self = Self { globs, cpus, example, has_classes, ..Self::default() };
    }

    /// Fills `sample`, and warns at most once of each executor.
    pub(crate) fn convert(
        &mut self,
        mut scrape: Scrape,
        sample: &mut Sample,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let time = scrape.time().unwrap_or(self.time);
        if std::mem::replace(&mut self.time, time).since(time) > SMALLEST_STEP_BACK {
            warnings.once("time goes back", scrape.line, TIME_GOES_BACK);
        }
        self.is_of_pods = scrape.is_of_pods;
        let mut is_revocable = |it: &Observation| {
            class(it.class, matches(&mut self.globs, &it.id, self.is_of_pods)) == Class::Revocable
        };
        if scrape.may_nest {
            self.subtrees.count_once(&mut scrape.observations, &mut is_revocable);
        }
        for (index, is_repeated) in distinct(&scrape.observations, is_revocable) {
            let observation = &mut scrape.observations[index];
            observation.warning = observation.warning.or(is_repeated.then_some(REPEATED));
            if let Some(warning) = self.observe(observation, scrape.line, sample)? {
                let cause = format_args!("executor {} {warning}", observation.id);
                warnings.log(Error::at(scrape.line, cause));
            }
        }
        if !scrape.is_partial {
            self.end_round(sample);
        }
        let cpus = scrape.cpus.or(self.cpus);
        (sample.time, sample.node) = (time, Some(NodeReading { cpus, ..scrape.node }));
        Ok(())
    }

    /// Warns of what would pass for a node on which nothing needed correcting.
    pub(crate) fn finish(&mut self, warnings: &Warnings) {
        let Some(example) = self.example.take() else { return };
        if self.globs.is_empty() && !self.has_classes {
            warnings.log(Error::new(NO_CLASSES));
        }
        let example = quote(example.executor_id());
        for (glob, _) in self.globs.iter().filter(|(_, has_matched)| !has_matched) {
            warnings.log(Error::new(format_args!(
                "--revocable `{glob}` matches no executor; their ids look like {example}"
            )));
        }
    }

    /// Adds an executor to `sample`, and gives the first warning about it.
    fn observe(
        &mut self,
        observation: &Observation,
        line: u64,
        sample: &mut Sample,
    ) -> Result<Option<&'static str>> {
        let Observation { id, container_id, reading, .. } = observation;
        self.has_classes |= observation.class.is_some();
        self.example.get_or_insert_with(|| id.clone());
        let tracked = self.present.entry(id.clone()).or_insert_with(|| Tracked {
            matches_glob: matches(&mut self.globs, id, self.is_of_pods),
            ..Tracked::default()
        });
        let class = class(observation.class, tracked.matches_glob);
        // A new container, a new class or a counter that went back is a restart.
        let restarted = tracked.arrival.take_if(|(_, old)| {
            old.class != class
                || container_id.as_ref().zip(old.container_id.as_ref()).is_some_and(|(a, b)| a != b)
                || reading.cpu_time.is_some_and(|now| Some(now) < tracked.cpu_time)
        });
        if let Some((slot, _)) = restarted {
            sample.departures.push(slot);
            self.slots.give_back(slot);
            tracked.cpu_time = None;
        }
        let slot = match tracked.arrival {
            Some((slot, _)) => slot,
            None => {
                let slot = self.slots.take().ok_or_else(|| Error::at(line, TOO_MANY_EXECUTORS))?;
                let executor = Executor {
                    container_id: container_id.clone(),
                    ..Executor::new(id.clone(), class)
                };
                let age = observation.age;
                sample.arrivals.push(Arrival { age, ..Arrival::new(slot, executor.clone()) });
                tracked.arrival.insert((slot, executor)).0
            }
        };
        (tracked.last_round, tracked.grace_rounds) = (self.round, observation.grace_rounds);
        tracked.allocation = reading.allocation;
        tracked.cpu_time = reading.cpu_time.or(tracked.cpu_time);
        let figures = observation.figures.iter().cloned();
        sample.figures.extend(figures.map(|(name, value)| Figure::new(slot, name, value)));
        sample.readings.push(Reading { slot, ..reading.clone() });
        if let Some(limit) = &observation.memory_limit {
            let is_same =
                |it: &&mut MemoryLimit| (it.size, it.available) == (limit.size, limit.available);
            match sample.memory_limits.iter_mut().find(is_same) {
                Some(shared) => shared.executors.push(slot),
                None => sample
                    .memory_limits
                    .push(MemoryLimit { executors: vec![slot], ..*limit.clone() }),
            }
        }
        let is_overruled = tracked.matches_glob && class == Class::Production;
        let warning = observation.warning.or(is_overruled.then_some(OVERRULED));
        Ok(warning.filter(|_| !std::mem::replace(&mut tracked.is_warned_of, true)))
    }

    fn end_round(&mut self, sample: &mut Sample) {
        let mut missing: Vec<_> =
            self.present.extract_if(|_, tracked| tracked.last_round < self.round).collect();
        // A replay must not depend on the order of hashes.
        missing.sort_by(|a, b| a.0.cmp(&b.0));
        for (id, tracked) in missing {
            let Some((slot, _)) = tracked.arrival else { continue };
            if self.round - tracked.last_round <= tracked.grace_rounds {
                let allocation = tracked.allocation;
                sample.readings.push(Reading { allocation, ..Reading::failed(slot) });
                self.present.insert(id, tracked);
            } else {
                sample.departures.push(slot);
                self.slots.give_back(slot);
            }
        }
        self.round += 1;
    }
}

/// The index of each executor's observation, and whether it has several. Of those, the one that
/// protects it the most counts.
fn distinct(
    observations: &[Observation],
    mut is_revocable: impl FnMut(&Observation) -> bool,
) -> Vec<(usize, bool)> {
    let (mut kept, mut places) = (Vec::new(), HashMap::with_capacity(observations.len()));
    for (index, observation) in observations.iter().enumerate() {
        let place = *places.entry(&observation.id).or_insert(kept.len());
        match kept.get_mut(place) {
            None => kept.push((index, false)),
            Some((first, is_repeated)) => {
                *is_repeated = true;
                if is_revocable(&observations[*first]) && !is_revocable(observation) {
                    *first = index;
                }
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::trace::json::JsonReader;
    use crate::trace::scrape::ScrapeReader;
    use crate::trace::snapshot::Snapshots;

    fn entry(revocable: bool, cpu_secs: f64) -> Value {
        json!({
            "executor_info": {"executor_id": {"value": "job"}, "framework_id": {"value": "fw"}},
            "allocated": [{"name": "cpus", "scalar": {"value": 1}, "revocable": revocable.then(|| json!({}))}],
            "statistics": {"timestamp": 1, "cpus_user_time_secs": cpu_secs, "cpus_system_time_secs": "0"},
        })
    }

    fn convert(tracker: &mut Tracker, executors: &[Value]) -> Sample {
        let text = std::io::Cursor::new(json!({"executors": executors}).to_string());
        let (mut sample, mut warnings) = (Sample::default(), Warnings::default());
        let scrape =
            Snapshots(JsonReader::new(Box::new(text), 1)).next(&mut warnings).unwrap().unwrap();
        tracker.convert(scrape, &mut sample, &mut warnings).unwrap();
        sample
    }

    fn comings_and_goings(snapshots: &[&[Value]]) -> Vec<(usize, usize)> {
        let mut tracker = Tracker::default();
        let samples = snapshots.iter().map(|executors| convert(&mut tracker, executors));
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
    fn executors_keep_their_slots_in_any_order_and_count_once() {
        let mut tracker = Tracker::default();
        let slots = ["abc", "abc", "cab", "bbda", "adcd"].map(|names| {
            let named = |name: char| {
                let mut executor = entry(false, 0.0);
                executor["executor_info"]["executor_id"]["value"] = json!(name);
                executor
            };
            let sample = convert(&mut tracker, &names.chars().map(named).collect::<Vec<_>>());
            let read = sample.readings.iter().filter(|reading| reading.time.is_some());
            read.map(|reading| reading.slot.0).collect::<Vec<_>>()
        });
        assert_eq!(slots, [[0, 1, 2], [0, 1, 2], [2, 0, 1], [1, 3, 0], [0, 3, 2]]);
    }

    #[test]
    fn an_identity_listed_as_both_classes_is_production() {
        let mut tracker = Tracker::default();
        let sample = convert(&mut tracker, &[true, false, true].map(|it| entry(it, 0.0)));
        let classes = sample.arrivals.iter().map(|arrival| arrival.executor.class);
        assert_eq!(Vec::from_iter(classes), [Class::Production]);
        assert_eq!(Vec::from_iter(tracker.present.values().map(|it| it.is_warned_of)), [true]);
    }

    #[test]
    fn a_glob_classes_only_what_the_trace_does_not() {
        let class = |executor: Value| {
            let mut tracker = Tracker::new(&["j*".parse().unwrap()], None);
            convert(&mut tracker, &[executor]).arrivals[0].executor.class
        };
        let mut bare = entry(false, 0.0);
        bare["allocated"].take();
        assert_eq!([class(bare), class(entry(false, 0.0))], [Class::Revocable, Class::Production]);
    }
}
