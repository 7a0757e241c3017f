//! CSV with a header: a row for each executor and time. The rows of one time are a sample.

mod cells;
mod clock;
mod date;
mod field;
mod header;
mod history;
mod mapping;
mod number;

use std::collections::BTreeMap;

use cells::{Record, Records};
pub(crate) use date::parse as parse_date;
use field::Counting;
pub(super) use header::HeaderSearch;
use header::{Column, Header};
use history::{History, apparent_counting};
pub(crate) use mapping::ColumnMapping;
pub(crate) use number::DecimalMark;
pub(super) use number::is_blank;

use super::census::{Census, CensusReader, MAX_EXECUTORS};
use super::problem::Quoted;
use super::rows::Rows;
use super::{Problem, ReadOptions, Warnings};
use crate::model::{ExecutorId, Time};

/// After how many rounds the columns are checked against the way that they are assumed to count.
const ROUNDS_TO_JUDGE: u64 = 16;
/// How many executors' last rows are kept. The tracker refuses more than half as many at once.
const MAX_HISTORIES: usize = 2 * MAX_EXECUTORS;
/// Without the node's size, use beyond this is more likely in percent or milliseconds than in CPUs.
const MOST_LIKELY_CPUS: f64 = 64.0;

pub(super) struct Table {
    records: Records,
    /// The time comes first.
    columns: Vec<Column>,
    /// The first row of the next sample.
    ahead: Option<Record>,
    histories: BTreeMap<ExecutorId, History>,
    /// A round lasts until an executor has a second row.
    round: u64,
    /// The latest time of the rounds before this one. Within a round, rows may be in any order.
    settled: Option<Time>,
    latest: Option<Time>,
    /// The most CPUs that one executor is believed to use, in a column with no unit.
    most_cpus: f64,
}

impl Table {
    /// `rows` starts with the header.
    pub(super) fn new(
        rows: Rows,
        header: Header,
        options: &ReadOptions,
        warnings: &mut Warnings,
    ) -> Result<Self, Problem> {
        Ok(Self {
            columns: header.columns(&options.columns, warnings)?,
            records: Records::new(rows, header.names, options.decimal_mark),
            ahead: None,
            histories: BTreeMap::new(),
            round: 0,
            settled: None,
            latest: None,
            // A counter that is read late shows more than the node has, but not twice as much.
            most_cpus: options.cpus.map_or(MOST_LIKELY_CPUS, |cpus| 2.0 * cpus.0),
        })
    }

    fn is_in_round(&self, id: &ExecutorId) -> bool {
        self.histories.get(id).is_some_and(|history| history.round == self.round)
    }

    fn check_order(&self, record: &Record) -> Result<(), Problem> {
        let own = self.histories.get(&record.id).and_then(|history| history.time);
        let header = Quoted(&self.columns[0].header);
        let cause = match own.max(self.settled) {
            _ if own == Some(record.time) => format!(
                "executor {} has a second row with the same {header}; keep one, give finer times, or map the column that tells them apart with --column executor=HEADER or --column framework=HEADER",
                record.id
            ),
            Some(bound) if record.time < bound => format!(
                "time goes back by {:?}; sort the rows by {header}, oldest first",
                bound.since(record.time)
            ),
            _ => return Ok(()),
        };
        Err(Problem::on_line(record.line, cause))
    }

    /// Refuses a counter whose numbers belie what was assumed of it, as every rate would be wrong.
    fn judge_counters(&mut self) -> Result<(), Problem> {
        for (index, column) in
            self.columns.iter_mut().enumerate().filter(|(_, column)| column.is_assumed)
        {
            let apparent =
                apparent_counting(self.histories.values().map(|history| history.trend(index)));
            let doubt = match apparent {
                None => continue,
                _ if apparent == column.counting => {
                    column.is_assumed = false;
                    continue;
                }
                // Throttling is rare, so its total mostly stands still.
                Some(Counting::Delta)
                    if column.field == field::Field::ThrottledTime
                        && self
                            .histories
                            .values()
                            .all(|history| history.trend(index).falls < 2) =>
                {
                    continue;
                }
                Some(Counting::Total) => "was taken for an amount per row, but it only grows",
                Some(Counting::Delta) => {
                    "was taken for a running total, but it does not keep growing"
                }
            };
            return Err(Problem::of_file(format_args!(
                "the column {} {doubt}; say which it is with {} or {}",
                Quoted(&column.header),
                column.argument("total"),
                column.argument("delta")
            )));
        }
        Ok(())
    }

    /// Forgets the half that were seen longest ago.
    fn make_room(&mut self) {
        let mut times: Vec<_> = self.histories.values().map(|history| history.time).collect();
        let oldest_kept = *times.select_nth_unstable(MAX_HISTORIES / 2).1;
        self.histories.retain(|_, history| history.time >= oldest_kept);
    }
}

impl CensusReader for Table {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        if self.ahead.is_none() {
            self.ahead = self.records.next(&self.columns, warnings)?;
        }
        let Some(first) = &self.ahead else {
            self.latest.ok_or_else(|| Problem::of_file("it has a header, and no rows"))?;
            return self.judge_counters().map(|()| None);
        };
        let (mut census, time) = (Census::on_line(first.line), first.time);
        (census.ends_round, census.may_nest) = (false, true);
        while let Some(record) = self.ahead.take_if(|record| record.time == time) {
            self.check_order(&record)?;
            census.ends_round |= self.is_in_round(&record.id);
            let (line, round, width) = (record.line, self.round, self.columns.len());
            let history = self
                .histories
                .entry(record.id.clone())
                .or_insert_with(|| History::new(round, width));
            (history.sighting(record, round, &self.columns, self.most_cpus))
                .and_then(|sighting| census.add(sighting))
                .map_err(|cause| Problem::on_line(line, cause))?;
            self.ahead = self.records.next(&self.columns, warnings)?;
        }
        self.latest = self.latest.max(Some(time));
        census.not_before = self.latest;
        census.ends_round |= self.ahead.as_ref().is_none_or(|next| self.is_in_round(&next.id));
        if census.ends_round {
            (self.round, self.settled) = (self.round + 1, self.latest);
            if self.round.is_multiple_of(ROUNDS_TO_JUDGE) {
                self.judge_counters()?;
            }
        }
        if self.histories.len() > MAX_HISTORIES {
            self.make_room();
        }
        Ok(Some(census))
    }
}
