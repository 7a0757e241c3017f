//! Makes a reading of an executor's row and the one before it.

use super::cells::Record;
use super::field::{Counting, Field};
use super::header::Column;
use crate::model::{Bytes, Cpus, Nanos, PerfWindow, Reading, Time};
use crate::trace::census::{GRACE_ROUNDS, Sighting};
use crate::trace::problem::Quoted;
use crate::trace::tally::Tally;

/// More CPUs than any node has.
const IMPLAUSIBLE_CPUS: f64 = 2048.0;

/// How one column has moved for one executor.
#[derive(Clone, Copy, Default)]
pub(super) struct Trend {
    /// Pairs of values in a row, apart from two zeros.
    pub(super) steps: u64,
    pub(super) rises: u64,
    pub(super) falls: u64,
}

#[derive(Clone, Copy, Default)]
struct Series {
    last: Option<f64>,
    tally: Tally,
    trend: Trend,
}

pub(super) struct History {
    /// Of its last row.
    pub(super) time: Option<Time>,
    pub(super) round: u64,
    /// The most rounds from one of its rows to the next.
    longest_gap: u64,
    /// One for each column.
    series: Vec<Series>,
}

impl History {
    pub(super) fn new(round: u64, columns: usize) -> Self {
        Self { time: None, round, longest_gap: 0, series: vec![Series::default(); columns] }
    }

    pub(super) fn trend(&self, column: usize) -> Trend {
        self.series[column].trend
    }

    /// Refuses more than `most_cpus` in a column whose unit is only assumed, as every rate would be
    /// wrong.
    pub(super) fn sighting(
        &mut self,
        record: Record,
        round: u64,
        columns: &[Column],
        most_cpus: f64,
    ) -> Result<Sighting, String> {
        let time = record.time;
        let length = self.time.replace(time).map(|last| time.secs_since(last));
        let per_second = |amount: f64| length.map_or(0.0, |length| amount / length);
        let reading = Reading { time: Some(time), ..Reading::default() };
        let mut sighting = Sighting { class: record.class, ..Sighting::new(record.id, reading) };
        let reading = &mut sighting.reading;
        let mut window =
            PerfWindow { time, duration: length.map(Nanos::from_secs), ..PerfWindow::default() };
        let (mut user_time, mut cpus) = (None, 0.0);
        for ((column, series), value) in columns.iter().zip(&mut self.series).zip(record.values) {
            let growth = series.step(value);
            let Some(value) = value else { continue };
            let is_total = column.counting == Some(Counting::Total);
            let amount = if is_total { growth } else { Some(value) };
            let count = amount.map(|count| count as u64);
            let mut counter = || {
                Some(if is_total {
                    Nanos::from_secs(value)
                } else {
                    series.tally.advance(time, per_second(value))
                })
            };
            match &column.field {
                Field::Allocation => reading.allocation = Some(Cpus(value)),
                Field::CpuTime => reading.cpu_time = counter(),
                Field::UserTime => user_time = counter(),
                Field::SystemTime => {
                    let both = user_time.zip(counter());
                    reading.cpu_time =
                        both.map(|(user, system)| Nanos(user.0.saturating_add(system.0)));
                }
                Field::CpuUsage => reading.cpu_time = Some(series.tally.advance(time, value)),
                Field::ThrottledTime => reading.throttled_time = counter(),
                Field::Cycles => window.cycles = count,
                Field::Instructions => window.instructions = count,
                Field::CacheMisses => window.cache_misses = count,
                Field::CacheOccupancy => reading.cache_occupancy = count.map(Bytes),
                Field::Memory => reading.memory = count.map(Bytes),
                Field::Figure(name) => sighting.figures.push((name.clone(), value)),
                Field::Time
                | Field::Executor
                | Field::Framework
                | Field::Class
                | Field::Revocable => {}
            }
            cpus += match column.field {
                Field::CpuTime | Field::UserTime | Field::SystemTime => {
                    amount.map_or(0.0, per_second)
                }
                Field::CpuUsage => value,
                _ => 0.0,
            };
        }
        if let Some(column) =
            record.unitless_cpu.filter(|_| cpus > most_cpus).map(|it| &columns[it])
            && let Some((usual, other)) = column.likely_units()
        {
            return Err(format!(
                "{} names no unit, and as {usual} it has executor {} use {cpus:.0} CPUs; say which it is, as with {} or {}",
                Quoted(&column.header),
                sighting.id,
                column.argument(other),
                column.argument(usual)
            ));
        }
        if cpus > IMPLAUSIBLE_CPUS {
            return Err(format!(
                "executor {} uses {cpus:.0} CPUs here, more than any node has; give the units of the time and the CPU time with --column, or empty the cell",
                sighting.id
            ));
        }
        reading.perf =
            window.cycles.or(window.instructions).or(window.cache_misses).map(|_| window);
        // One that is sampled less often than the rest is not gone between its rows.
        self.longest_gap = self.longest_gap.max(round - self.round);
        self.round = round;
        sighting.grace_rounds = GRACE_ROUNDS * self.longest_gap.max(1);
        Ok(sighting)
    }
}

impl Series {
    /// The growth since the row before. A total that went back has none.
    fn step(&mut self, value: Option<f64>) -> Option<f64> {
        let (last, value) = std::mem::replace(&mut self.last, value).zip(value)?;
        self.trend.steps += u64::from(last != 0.0 || value != 0.0);
        self.trend.rises += u64::from(value > last);
        self.trend.falls += u64::from(value < last);
        (value >= last).then_some(value - last)
    }
}

/// How a column counts, by its trends, if they are long enough to tell. A total grows nearly every
/// time for somebody, and falls only at a restart.
pub(super) fn apparent_counting(trends: impl Iterator<Item = Trend>) -> Option<Counting> {
    const LEAST_STEPS: u64 = 3;
    let (mut rises, mut falls, mut is_told, mut grows) = (0, 0, false, false);
    for trend in trends {
        (rises, falls) = (rises + trend.rises, falls + trend.falls);
        is_told |= trend.steps >= LEAST_STEPS;
        grows |= trend.rises >= LEAST_STEPS && 2 * trend.rises > trend.steps;
    }
    match rises.checked_div(falls) {
        None | Some(8..) if grows => Some(Counting::Total),
        // It may be either: totals with a restart in a short trace, or amounts on a ramp.
        Some(3..) if grows => None,
        _ => is_told.then_some(Counting::Delta),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counting(executors: &[&[f64]]) -> Option<Counting> {
        apparent_counting(executors.iter().map(|values| {
            let mut series = Series::default();
            for &value in *values {
                series.step(Some(value));
            }
            series.trend
        }))
    }

    #[test]
    fn totals_grow_for_somebody_and_amounts_wander_or_stay() {
        assert_eq!(counting(&[&[1.0, 2.0, 3.0, 4.0], &[7.0; 4]]), Some(Counting::Total));
        assert_eq!(counting(&[&[2.0, 3.0, 1.0, 4.0, 2.0]]), Some(Counting::Delta));
        assert_eq!(counting(&[&[2.0, 2.0, 2.0, 5.0, 5.0]]), Some(Counting::Delta));
    }

    #[test]
    fn a_short_an_idle_or_a_restarted_series_tells_nothing() {
        for values in [&[1.0, 2.0][..], &[0.0; 9], &[5.0, 6.0, 7.0, 0.0, 1.0, 2.0]] {
            assert_eq!(counting(&[values]), None, "{values:?}");
        }
    }
}
