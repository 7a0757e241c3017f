//! Turns censuses, which only list who is there, into samples, which say who came and went.

use std::collections::BTreeMap;
use std::time::Duration;

use super::census::{Census, Sighting, TOO_MANY_EXECUTORS};
use super::problem::Quoted;
use super::subtrees::Subtrees;
use super::{Problem, ReadOptions, Warnings};
use crate::model::{
    Arrival, Class, Cpus, Executor, ExecutorId, Figure, Nanos, NodeReading, Reading, Sample, Slot,
    Slots, Time,
};

/// Less than this may only mean that the executor which was read last has left.
const SMALLEST_STEP_BACK: Duration = Duration::from_secs(1);
const TIME_GOES_BACK: &str = "time goes back here, which counts as no time passing; if files were joined, put the oldest first";

#[derive(Debug)]
struct Known {
    executor: Executor,
    is_named_revocable: bool,
    /// Who was listed after it the last time, and so probably is again.
    next: Slot,
    /// Its place in the list of the last census that had it.
    place: usize,
    last_round: u64,
    grace_rounds: u64,
    allocation: Option<Cpus>,
    cpu_time: Option<Nanos>,
    warned: bool,
}

/// One identity's sightings in one census.
struct Listed {
    /// The index of the one that counts.
    index: usize,
    /// Its slot so far, if it is known.
    slot: Option<Slot>,
    class: Class,
    is_named_revocable: bool,
    is_repeated: bool,
}

/// A glob of `--revocable`.
struct Glob {
    pattern: glob::Pattern,
    has_matched: bool,
}

#[derive(Default)]
pub(crate) struct Tracker {
    /// By slot.
    known: Vec<Option<Known>>,
    holders: BTreeMap<ExecutorId, Slot>,
    last_listed: Slot,
    slots: Slots,
    round: u64,
    time: Time,
    /// Which executors are revocable, where a trace does not say.
    revocable: Vec<Glob>,
    /// The node's size, where a trace does not say.
    cpus: Option<Cpus>,
    /// The first executor of the trace.
    example: Option<ExecutorId>,
    has_classes: bool,
    subtrees: Subtrees,
}

impl Tracker {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        let globs = options.revocable.iter().cloned();
        let revocable = globs.map(|pattern| Glob { pattern, has_matched: false }).collect();
        Self { revocable, cpus: options.cpus, ..Self::default() }
    }

    /// Fills `sample`, and warns at most once of each executor.
    pub(crate) fn convert(
        &mut self,
        mut census: Census,
        sample: &mut Sample,
        warnings: &mut Warnings,
    ) -> Result<(), Problem> {
        let time = census.time().unwrap_or(self.time);
        if std::mem::replace(&mut self.time, time).since(time) > SMALLEST_STEP_BACK {
            warnings.once("time goes back", census.line, TIME_GOES_BACK);
        }
        if census.may_nest {
            let mut subtrees = std::mem::take(&mut self.subtrees);
            subtrees.count_once(&mut census.sightings, |sighting| match sighting.class {
                None | Some(Class::Unmarked) => self.meet(&sighting.id),
                stated => stated == Some(Class::Revocable),
            });
            self.subtrees = subtrees;
        }
        for listed in self.list(&census.sightings) {
            let sighting = &mut census.sightings[listed.index];
            let (slot, known) = self
                .recognise(&listed, sighting, sample)
                .ok_or_else(|| Problem::on_line(census.line, TOO_MANY_EXECUTORS))?;
            if let Some(complaint) = sighting.flaw.or(listed.complaint()).filter(|_| !known.warned)
            {
                known.warned = true;
                let cause = format_args!("executor {} {complaint}", sighting.id);
                warnings.push(Problem::on_line(census.line, cause));
            }
            for (name, value) in sighting.figures.drain(..) {
                sample.figures.push(Figure::new(slot, name, value));
            }
            sighting.reading.slot = slot;
            sample.readings.push(sighting.reading.clone());
        }
        if census.ends_round {
            self.end_round(sample);
        }
        sample.time = self.time;
        sample.node =
            Some(NodeReading { cpus: census.cpus.or(self.cpus), ..NodeReading::default() });
        Ok(())
    }

    /// Warns of what would pass for a node on which nothing needed correcting.
    pub(crate) fn finish(&mut self, warnings: &mut Warnings) {
        let Some(example) = self.example.take() else { return };
        if self.revocable.is_empty() && !self.has_classes {
            warnings.push(Problem::of_file(
                "it does not say who is revocable, so all count as production and none can be corrected; give --revocable GLOB",
            ));
        }
        for glob in self.revocable.iter().filter(|glob| !glob.has_matched) {
            warnings.push(Problem::of_file(format_args!(
                "--revocable {} matches no executor; their ids look like {}",
                Quoted(glob.pattern.as_str()),
                Quoted(example.executor_id())
            )));
        }
    }

    fn end_round(&mut self, sample: &mut Sample) {
        self.holders.retain(|_, &mut slot| {
            let entry = &mut self.known[usize::from(slot.0)];
            let Some(known) = entry else { return false };
            match self.round - known.last_round {
                0 => {}
                missed if missed <= known.grace_rounds => sample
                    .readings
                    .push(Reading { allocation: known.allocation, ..Reading::failed(slot) }),
                _ => {
                    sample.departures.push(slot);
                    self.slots.give_back(slot);
                    *entry = None;
                }
            }
            entry.is_some()
        });
        self.round += 1;
    }

    fn at(&mut self, slot: Slot) -> Option<&mut Known> {
        self.known.get_mut(usize::from(slot.0))?.as_mut()
    }

    /// The slot of `id`, which is listed after the holder of `previous`.
    fn find(&mut self, id: &ExecutorId, previous: Slot) -> Option<Slot> {
        let guess = self.at(previous).map(|known| known.next).unwrap_or_default();
        if self.at(guess).is_some_and(|known| known.executor.id == *id) {
            return Some(guess);
        }
        let slot = *self.holders.get(id)?;
        self.at(previous).into_iter().for_each(|known| known.next = slot);
        Some(slot)
    }

    /// The identities in the order of the census. Of one that is listed twice, the entry that
    /// protects it the most counts.
    fn list(&mut self, sightings: &[Sighting]) -> Vec<Listed> {
        let mut listed = Vec::<Listed>::with_capacity(sightings.len());
        let (mut newcomers, mut previous) = (BTreeMap::new(), self.last_listed);
        for (index, sighting) in sightings.iter().enumerate() {
            let slot = self.find(&sighting.id, previous);
            previous = slot.unwrap_or(previous);
            let (place, is_named_revocable) = match slot.and_then(|slot| self.at(slot)) {
                Some(known) => {
                    if listed.get(known.place).is_none_or(|first| first.slot != slot) {
                        known.place = listed.len();
                    }
                    (known.place, known.is_named_revocable)
                }
                None => (
                    *newcomers.entry(&sighting.id).or_insert(listed.len()),
                    self.meet(&sighting.id),
                ),
            };
            self.has_classes |= sighting.class.is_some();
            let class = match sighting.class {
                None | Some(Class::Unmarked) if is_named_revocable => Class::Revocable,
                stated => stated.unwrap_or(Class::Production),
            };
            let entry = Listed { index, slot, class, is_named_revocable, is_repeated: false };
            match listed.get_mut(place) {
                Some(first) if first.class == Class::Revocable && class != Class::Revocable => {
                    *first = Listed { is_repeated: true, ..entry }
                }
                Some(first) => first.is_repeated = true,
                None => listed.push(entry),
            }
        }
        self.last_listed = previous;
        listed
    }

    /// Takes note of a new identity, and gives whether `--revocable` names it.
    fn meet(&mut self, id: &ExecutorId) -> bool {
        let options =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let mut is_named = false;
        for glob in &mut self.revocable {
            if glob.pattern.matches_with(id.executor_id(), options) {
                (glob.has_matched, is_named) = (true, true);
            }
        }
        self.example.get_or_insert_with(|| id.clone());
        is_named
    }

    /// A new container, a new class or a counter that went back is a restart, and begins afresh.
    /// `None` if no slot is left.
    fn recognise(
        &mut self,
        listed: &Listed,
        sighting: &Sighting,
        sample: &mut Sample,
    ) -> Option<(Slot, &mut Known)> {
        let Sighting { container_id, reading, grace_rounds, .. } = sighting;
        let has_restarted = |known: &mut Known| {
            let old_container = known.executor.container_id.as_ref();
            known.executor.class != listed.class
                || container_id.as_ref().zip(old_container).is_some_and(|(new, old)| new != old)
                || reading.cpu_time.is_some_and(|now| Some(now) < known.cpu_time)
        };
        let slot = match listed.slot {
            None => self.admit(listed, sighting, false, sample)?,
            Some(slot) => match self.known[usize::from(slot.0)].take_if(has_restarted) {
                None => slot,
                Some(old) => {
                    sample.departures.push(slot);
                    self.slots.give_back(slot);
                    self.admit(listed, sighting, old.warned, sample)?
                }
            },
        };
        let round = self.round;
        let known = self.at(slot)?;
        (known.last_round, known.grace_rounds) = (round, *grace_rounds);
        known.allocation = reading.allocation;
        known.cpu_time = reading.cpu_time.or(known.cpu_time);
        Some((slot, known))
    }

    fn admit(
        &mut self,
        listed: &Listed,
        sighting: &Sighting,
        warned: bool,
        sample: &mut Sample,
    ) -> Option<Slot> {
        let slot = self.slots.take()?;
        let executor = Executor {
            id: sighting.id.clone(),
            class: listed.class,
            container_id: sighting.container_id.clone(),
        };
        sample.arrivals.push(Arrival::new(slot, executor.clone()));
        self.holders.insert(sighting.id.clone(), slot);
        let index = usize::from(slot.0);
        self.known.resize_with(self.known.len().max(index + 1), || None);
        self.known[index] = Some(Known {
            executor,
            is_named_revocable: listed.is_named_revocable,
            next: slot,
            place: 0,
            last_round: 0,
            grace_rounds: 0,
            allocation: None,
            cpu_time: None,
            warned,
        });
        Some(slot)
    }
}

impl Listed {
    fn complaint(&self) -> Option<&'static str> {
        let is_overruled = self.is_named_revocable && self.class == Class::Production;
        self.is_repeated
            .then_some("is listed more than once: one entry counts, and it is revocable only if all say so")
            .or(is_overruled.then_some(
                "stays production although --revocable matches it: the trace says that it is not revocable",
            ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::trace::snapshot::Snapshots;
    use crate::trace::{CensusReader, Framer};

    fn entry(revocable: bool, cpu_secs: f64) -> Value {
        json!({
            "executor_info": {"executor_id": {"value": "job"}, "framework_id": {"value": "fw"}},
            "allocated": [{"name": "cpus", "scalar": {"value": 1}, "revocable": revocable.then(|| json!({}))}],
            "statistics": {"timestamp": 1, "cpus_user_time_secs": cpu_secs, "cpus_system_time_secs": "0"},
        })
    }

    fn convert(tracker: &mut Tracker, executors: &[Value]) -> (Sample, Vec<Problem>) {
        let text = std::io::Cursor::new(json!({"executors": executors}).to_string());
        let (mut sample, mut warnings) = (Sample::default(), Warnings::default());
        let census = Snapshots(Framer::new(Box::new(text))).next(&mut warnings).unwrap().unwrap();
        tracker.convert(census, &mut sample, &mut warnings).unwrap();
        (sample, warnings.take())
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
    fn executors_keep_their_slots_in_any_order_and_count_once() {
        let mut tracker = Tracker::default();
        let slots = ["abc", "abc", "cab", "bbda", "adcd"].map(|names| {
            let named = |name: char| {
                let mut executor = entry(false, 0.0);
                executor["executor_info"]["executor_id"]["value"] = json!(name);
                executor
            };
            let (sample, _) = convert(&mut tracker, &names.chars().map(named).collect::<Vec<_>>());
            let read = sample.readings.iter().filter(|reading| reading.time.is_some());
            read.map(|reading| reading.slot.0).collect::<Vec<_>>()
        });
        assert_eq!(slots, [[0, 1, 2], [0, 1, 2], [2, 0, 1], [1, 3, 0], [0, 3, 2]]);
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
            let mut tracker = Tracker::new(&ReadOptions {
                revocable: vec!["j*".parse().unwrap()],
                ..ReadOptions::default()
            });
            convert(&mut tracker, &[executor]).0.arrivals[0].executor.class
        };
        let mut bare = entry(false, 0.0);
        bare["allocated"].take();
        assert_eq!([class(bare), class(entry(false, 0.0))], [Class::Revocable, Class::Production]);
    }
}
