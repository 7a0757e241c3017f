//! Adds up one cgroup's lines in one interval.

use std::collections::{BTreeMap, BTreeSet};

use super::event::{Event, Kind, Privilege};
use super::line::{Count, Line};
use crate::model::{Nanos, PerfWindow, Time};

/// A share of the work that perf counted on its own.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    place: String,
    core_type: String,
    privilege: Privilege,
}

/// So many cycles, instructions or nanoseconds are too many for a clock to round down to nothing.
const NOTICEABLE_WORK: f64 = 1e6;

#[derive(Debug, Default)]
pub(super) struct Counts {
    /// The clock is in seconds.
    events: BTreeMap<Kind, BTreeMap<Part, Count>>,
    has_run: bool,
}

impl Counts {
    pub(super) fn add(&mut self, line: Line) {
        let Some(Event { kind, privilege, core_type }) = Event::parse(&line.event) else { return };
        let count = match line.count {
            Count::Value(clock) if kind == Kind::Clock => Count::Value(clock_secs(clock, &line)),
            count => count,
        };
        // On some kernels `cpu-clock` always counts 0, although its counter runs.
        let work = match (kind, count) {
            (Kind::Cycles | Kind::Instructions, Count::Value(count)) => Some(count),
            _ => line.running_nanos.filter(|_| line.event.contains("cpu-clock")),
        };
        self.has_run |= work > Some(NOTICEABLE_WORK);
        // An event that is in two groups is printed twice, and both lines count the same work.
        let part = Part { place: line.place, core_type, privilege };
        let known = self.events.entry(kind).or_default().entry(part).or_insert(count);
        let worth = |count: Count| match count {
            Count::Value(value) => Some(value > 0.0),
            Count::Idle | Count::Unknown => None,
        };
        if worth(*known).is_none() || worth(count) > worth(*known) {
            *known = count;
        }
    }

    /// The rest of a sentence that starts with the cgroup.
    pub(super) fn warning(&self) -> Option<&'static str> {
        Some(if self.events.is_empty() {
            "has none of the events that are read: task-clock, cycles, instructions and cache-misses"
        } else if self.has_dead_clock() {
            "has no CPU use: its clock counts 0 while it runs, as cpu-clock does on some kernels; count task-clock"
        } else if self.is_mismatched() {
            "has no IPC: its cycles and instructions have different modifiers, such as :u on one alone"
        } else {
            return None;
        })
    }

    pub(super) fn cpu_secs(&self) -> Option<f64> {
        self.clock().filter(|_| !self.has_dead_clock())
    }

    /// Whether the clock has counted nothing while the cgroup ran.
    fn has_dead_clock(&self) -> bool {
        let mut parts = self.events.get(&Kind::Clock).into_iter().flat_map(BTreeMap::values);
        self.has_run && self.clock() == Some(0.0) && parts.any(|part| *part != Count::Idle)
    }

    fn clock(&self) -> Option<f64> {
        let seconds = |count: &Count| match count {
            Count::Value(seconds) => Some(*seconds),
            Count::Idle => Some(0.0),
            Count::Unknown => None,
        };
        self.events.get(&Kind::Clock)?.values().map(seconds).sum()
    }

    /// Whether cycles and instructions were counted, but not for the same code.
    fn is_mismatched(&self) -> bool {
        let (cycles, instructions) =
            (self.privileges(Kind::Cycles), self.privileges(Kind::Instructions));
        !cycles.is_empty() && !instructions.is_empty() && cycles.is_disjoint(&instructions)
    }

    pub(super) fn window(&self, time: Time, duration: Option<Nanos>) -> Option<PerfWindow> {
        let shared = &self.privileges(Kind::Cycles) & &self.privileges(Kind::Instructions);
        let [cycles, instructions, cache_misses] =
            [Kind::Cycles, Kind::Instructions, Kind::CacheMisses].map(|kind| match kind {
                Kind::Cycles | Kind::Instructions if !shared.is_empty() => {
                    self.parts(kind, &shared)
                }
                _ => self.parts(kind, &self.privileges(kind)),
            });
        let mut window = PerfWindow {
            time,
            duration,
            cycles: total(&cycles).filter(|_| !self.is_mismatched()),
            instructions: total(&instructions),
            cache_misses: total(&cache_misses),
            counted: None,
        };
        if window.cycles.is_none() || window.instructions.is_none() {
            // The parts that have both still give a true ratio, though no true rate.
            let pairs =
                cycles.iter().filter_map(|(part, count)| match (count, instructions.get(part)?) {
                    (Count::Value(cycles), Count::Value(instructions)) => {
                        Some((*cycles, *instructions))
                    }
                    _ => None,
                });
            if let Some((cycles, instructions)) = pairs.reduce(|a, b| (a.0 + b.0, a.1 + b.1)) {
                (window.cycles, window.instructions) =
                    (Some(cycles as u64), Some(instructions as u64));
                window.duration = None;
            }
        }
        window.cycles.or(window.instructions).or(window.cache_misses).map(|_| window)
    }

    fn privileges(&self, kind: Kind) -> BTreeSet<Privilege> {
        self.events.get(&kind).into_iter().flatten().map(|(part, _)| part.privilege).collect()
    }

    /// The parts of one event that do not overlap: a whole is not added to its own shares.
    fn parts(&self, kind: Kind, privileges: &BTreeSet<Privilege>) -> BTreeMap<&Part, Count> {
        let has_all = privileges.contains(&Privilege::All);
        let all = self.events.get(&kind).into_iter().flatten();
        let mut parts: BTreeMap<_, _> = all.map(|(part, count)| (part, *count)).collect();
        parts.retain(|part, _| {
            privileges.contains(&part.privilege) && has_all == (part.privilege == Privilege::All)
        });
        if parts.keys().any(|part| part.core_type.is_empty()) {
            parts.retain(|part, _| part.core_type.is_empty());
        }
        parts
    }
}

/// `None` unless every part is known. A cgroup that ran nowhere has no count either, or its rest
/// would pass for a collapse in its speed.
fn total(parts: &BTreeMap<&Part, Count>) -> Option<u64> {
    let mut total = None;
    for count in parts.values() {
        match count {
            Count::Value(value) => *total.get_or_insert(0.0) += value,
            Count::Idle => {}
            Count::Unknown => return None,
        }
    }
    total.map(|total: f64| total as u64)
}

/// A clock without a unit is in milliseconds or nanoseconds, by perf's version. It is close to the
/// counter's run time, which is a million times nearer to one of them.
fn clock_secs(clock: f64, line: &Line) -> f64 {
    let is_nanos = match &*line.unit.to_ascii_lowercase() {
        "" => line.running_nanos.is_some_and(|running| clock > running / 1e3),
        unit => unit.starts_with("ns"),
    };
    clock / if is_nanos { 1e9 } else { 1e3 }
}

#[cfg(test)]
mod tests {
    use super::Count::{Idle, Unknown, Value};
    use super::*;

    fn counts(lines: &[(&str, Count)]) -> Counts {
        let mut counts = Counts::default();
        for &(event, count) in lines {
            counts.add(Line {
                elapsed: None,
                place: String::new(),
                count,
                unit: String::new(),
                event: event.into(),
                cgroup: None,
                running_nanos: Some(5e8),
            });
        }
        counts
    }

    /// Cycles, instructions, and whether they make rates.
    fn window(lines: &[(&str, Count)]) -> Option<(Option<u64>, Option<u64>, bool)> {
        let window = counts(lines).window(Time::default(), Some(Nanos(1)))?;
        Some((window.cycles, window.instructions, window.duration.is_some()))
    }

    fn hybrid(cycles: Count, instructions: Count) -> Option<(Option<u64>, Option<u64>, bool)> {
        window(&[
            ("cpu_core/cycles/", Value(10.0)),
            ("cpu_atom/cycles/", cycles),
            ("cpu_core/instructions/", Value(20.0)),
            ("cpu_atom/instructions/", instructions),
        ])
    }

    #[test]
    fn core_types_add_up() {
        assert_eq!(hybrid(Value(1.0), Value(2.0)), Some((Some(11), Some(22), true)));
        assert_eq!(hybrid(Idle, Idle), Some((Some(10), Some(20), true)));
    }

    #[test]
    fn a_core_type_that_missed_one_event_is_left_out_of_the_ratio() {
        assert_eq!(hybrid(Value(90.0), Unknown), Some((Some(10), Some(20), false)));
    }

    #[test]
    fn the_same_work_is_not_counted_twice() {
        let lines = [
            ("cycles", 10.0),
            ("cycles", 11.0),
            ("cycles:u", 7.0),
            ("cpu_core/cycles/", 6.0),
            ("instructions", 20.0),
        ];
        assert_eq!(
            window(&lines.map(|(event, value)| (event, Value(value)))),
            Some((Some(10), Some(20), true))
        );
    }

    #[test]
    fn a_ratio_is_of_the_same_code() {
        let mut lines = vec![("cycles", Value(10.0)), ("instructions:u", Value(20.0))];
        assert_eq!(window(&lines), Some((None, Some(20), true)));
        lines.push(("cycles:u", Value(8.0)));
        assert_eq!(window(&lines), Some((Some(8), Some(20), true)));
    }

    #[test]
    fn an_idle_cgroup_used_no_cpu_and_has_no_speed() {
        let lines = [("task-clock", Idle), ("cycles", Idle), ("instructions", Idle)];
        assert_eq!((counts(&lines).cpu_secs(), window(&lines)), (Some(0.0), None));
    }

    #[test]
    fn a_clock_without_a_unit_is_told_by_its_run_time() {
        let seconds = [500.0, 5e8].map(|clock| counts(&[("task-clock", Value(clock))]).cpu_secs());
        assert_eq!(seconds, [Some(0.5); 2]);
    }
}
