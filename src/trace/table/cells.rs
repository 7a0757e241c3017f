//! Reads a table's rows into values.

use std::collections::{BTreeMap, VecDeque};

use super::clock::Clock;
use super::date;
use super::field::{Counting, Field, squash};
use super::header::{self, Column};
use super::number::{self, DecimalMark, Numeral};
use crate::model::{Class, ExecutorId, Time};
use crate::trace::census::check_name;
use crate::trace::epoch::END_OF_TIME;
use crate::trace::problem::Quoted;
use crate::trace::rows::{Row, Rows};
use crate::trace::{Problem, Warnings};

/// How far to read ahead for a number that shows the decimal mark, or the step in time.
const LOOK_AHEAD_BYTES: usize = 1 << 20;
/// An allocation from here up is more often in thousandths than in CPUs.
const LEAST_MILLICORES: f64 = 100.0;
const SUMMARY_WORDS: [&str; 6] = ["total", "totals", "grand total", "sum", "average", "mean"];

/// One row of data.
pub(super) struct Record {
    pub(super) line: u64,
    pub(super) time: Time,
    pub(super) id: ExecutorId,
    pub(super) class: Option<Class>,
    /// One for each column, in seconds, bytes or CPUs.
    pub(super) values: Vec<Option<f64>>,
    /// The column of its CPU use, if the unit of that is only assumed.
    pub(super) unitless_cpu: Option<usize>,
}

/// What is known of a file's decimal mark.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Seen(DecimalMark),
    Both,
    /// By `--decimal`.
    Given(DecimalMark),
}

impl Mark {
    fn note(&mut self, shown: DecimalMark) {
        *self = match *self {
            Mark::Unseen => Mark::Seen(shown),
            Mark::Seen(seen) if seen != shown => Mark::Both,
            known => known,
        };
    }
}

pub(super) struct Records {
    rows: Rows,
    ahead: VecDeque<Row>,
    names: Vec<String>,
    mark: Mark,
    /// The mark by which an ambiguous number has been read, unless that was given.
    relied_on: Option<DecimalMark>,
    /// For the mark. The search for the step in time reads ahead too.
    has_looked_ahead: bool,
    /// Settled by the first time that needs it.
    clock: Option<Clock>,
}

impl Records {
    pub(super) fn new(rows: Rows, names: Vec<String>, given: Option<DecimalMark>) -> Self {
        Self {
            rows,
            ahead: VecDeque::new(),
            names,
            mark: given.map_or(Mark::Unseen, Mark::Given),
            relied_on: None,
            has_looked_ahead: false,
            clock: None,
        }
    }

    pub(super) fn next(
        &mut self,
        columns: &[Column],
        warnings: &mut Warnings,
    ) -> Result<Option<Record>, Problem> {
        loop {
            let row = match self.ahead.pop_front() {
                Some(row) => row,
                None => match self.rows.next()? {
                    Some(row) => row,
                    None => return Ok(None),
                },
            };
            if self.holds_data(&row, columns, warnings) {
                self.check_shape(&row)?;
                return self.read(&row, columns, warnings).map(Some);
            }
        }
    }

    fn holds_data(&self, row: &Row, columns: &[Column], warnings: &mut Warnings) -> bool {
        // The header comes again where files were joined.
        let is_header = columns
            .iter()
            .all(|column| row.cell(column.index).eq_ignore_ascii_case(&column.header));
        let is_comment = row.is_comment() && row.len() < self.names.len();
        let is_filler =
            columns.iter().all(|column| row.cell(column.index).bytes().all(|byte| byte == b'-'));
        let is_summary_word = |cell: &str| {
            SUMMARY_WORDS.iter().any(|word| cell.trim_end_matches(':').eq_ignore_ascii_case(word))
        };
        let has_time = row.cell(columns[0].index).contains(|c: char| c.is_ascii_digit());
        let is_summary = !has_time && row.cells().any(|cell| is_summary_word(&cell));
        if is_summary {
            warnings.once("summary", row.line, "a row of totals is skipped");
        }
        let lacks_only_columns = is_filler && !is_comment && row.len() < self.names.len();
        lacks_only_columns || !(is_header || is_comment || is_filler || is_summary)
    }

    fn check_shape(&self, row: &Row) -> Result<(), Problem> {
        let (width, separator) = (self.names.len(), char::from(self.rows.separator));
        let holds_a_row = |cell: &str| {
            cell.contains(['\n', '\r']) && cell.matches(separator).count() + 1 >= width
        };
        let cause = if row.cells().any(|cell| holds_a_row(&cell)) {
            "a quote in this row is not closed, and takes in the rows after it".into()
        } else if row.len() < width {
            format!(
                "the row that starts with {} has only {} of the header's {width} cells",
                Quoted(&row.cell(0)),
                row.len()
            )
        } else if row.cells().skip(width).any(|cell| !cell.is_empty()) {
            format!(
                "this row has more than the header's {width} cells; a number or a name with `{separator}` in it needs quotes"
            )
        } else {
            return Ok(());
        };
        Err(Problem::on_line(row.line, cause))
    }

    fn read(
        &mut self,
        row: &Row,
        columns: &[Column],
        warnings: &mut Warnings,
    ) -> Result<Record, Problem> {
        let (mut time, mut executor, mut framework, mut class) = (0.0, None, None, None);
        let (mut values, mut unitless_cpu) = (vec![None; columns.len()], None);
        for (index, (column, value)) in columns.iter().zip(&mut values).enumerate() {
            let cell = row.cell(column.index);
            let refuse = |cause: &str| {
                let cell = if cell.is_empty() {
                    "the empty cell".into()
                } else {
                    Quoted(&cell).to_string()
                };
                Problem::on_line(
                    row.line,
                    format_args!("{cell} under {} {cause}", Quoted(&column.header)),
                )
            };
            match &column.field {
                Field::Time => {
                    let (digits, scale) = column.split_unit(&cell);
                    time = match self.number(digits, row, columns)?.map_err(refuse)? {
                        Some(number) => Ok(match Clock::evident(digits, number, scale) {
                            Some(seconds) => seconds,
                            None => (self.clock(number, row, columns)?)
                                .map_err(|cause| refuse(&cause))?
                                .seconds(digits, number),
                        }),
                        None => date::parse(&cell).or_else(|cause| {
                            date::parse(&format!("{} {cell}", row.cell(column.day.ok_or(cause)?)))
                        }),
                    }
                    .map_err(refuse)?;
                    if !(0.0..END_OF_TIME).contains(&time) {
                        return Err(refuse(
                            "is not a time between the years 1970 and 5000; check its unit",
                        ));
                    }
                }
                Field::Executor if cell.is_empty() => return Err(refuse("names no executor")),
                Field::Executor | Field::Framework => {
                    if cell.contains(char::REPLACEMENT_CHARACTER) {
                        return Err(refuse("is not UTF-8; save the file as UTF-8"));
                    }
                    check_name(&cell).map_err(|cause| Problem::on_line(row.line, cause))?;
                    let name = if column.field == Field::Executor {
                        &mut executor
                    } else {
                        &mut framework
                    };
                    *name = Some(cell).filter(|cell| !cell.is_empty());
                }
                Field::Class | Field::Revocable => {
                    let stated = parse_class(&column.field, &cell).map_err(refuse)?;
                    // Of two columns, both must say that it is revocable.
                    class = class
                        .filter(|class| *class == Class::Production || stated == Class::Unmarked)
                        .or(Some(stated));
                }
                field => {
                    let (digits, scale) = column.split_unit(&cell);
                    if number::is_blank(digits) {
                        continue;
                    }
                    let number = self
                        .number(digits, row, columns)?
                        .map_err(refuse)?
                        .ok_or_else(|| refuse("is not a number"))?;
                    if column.counting == Some(Counting::Total) && number::is_abbreviated(&cell) {
                        let cause = "looks rounded to six digits by a spreadsheet, which makes its growth wrong; save it as a whole number";
                        warnings.once("abbreviated", row.line, refuse(cause).cause);
                    }
                    if let Some((usual, other)) = column.likely_units().filter(|_| scale.is_none())
                    {
                        let cause = std::fmt::from_fn(|f| {
                            let (header, fix) = (Quoted(&column.header), column.argument(other));
                            write!(
                                f,
                                "{header} names no unit, and is taken as {usual}; to say which, write as in {fix}"
                            )
                        });
                        warnings.once(header::name(field), row.line, cause);
                        if (Field::CpuTime..=Field::CpuUsage).contains(field) {
                            unitless_cpu.get_or_insert(index);
                        }
                    }
                    let is_unstated = *field == Field::Allocation && scale.is_none();
                    if is_unstated && number >= LEAST_MILLICORES {
                        let fix = column.argument("millicores");
                        let cause = format!("is taken as CPUs; for thousandths, write {fix}");
                        warnings.once("millicores", row.line, refuse(&cause).cause);
                    }
                    let is_possible = number >= 0.0 || matches!(field, Field::Figure(_));
                    *value = is_possible.then_some(number * scale.unwrap_or(1.0));
                }
            }
        }
        let id = ExecutorId::new(framework.as_deref(), &executor.unwrap_or_default());
        Ok(Record { line: row.line, time: Time::from_secs(time), id, class, values, unitless_cpu })
    }

    /// The errors are as those of [`Self::number`].
    fn clock(
        &mut self,
        first: f64,
        row: &Row,
        columns: &[Column],
    ) -> Result<Result<Clock, String>, Problem> {
        let clock = match self.clock {
            Some(clock) => Ok(clock),
            None => Clock::of(first, self.step(row, columns)?, &columns[0]),
        };
        self.clock = clock.as_ref().ok().copied();
        Ok(clock)
    }

    /// Reads on until an executor has a later row, and gives by how much its time has grown.
    fn step(&mut self, row: &Row, columns: &[Column]) -> Result<Option<f64>, Problem> {
        let (mut times, mut room) = (BTreeMap::new(), LOOK_AHEAD_BYTES);
        let groups_by_point = self.relied_on == Some(DecimalMark::Comma)
            || self.mark == Mark::Given(DecimalMark::Comma);
        let mut step_at = |row: &Row| {
            let time = match Numeral::of(&row.cell(columns[0].index)) {
                Numeral::Plain(time) | Numeral::Shows(_, time) => time,
                Numeral::Ambiguous { with_comma, .. } if groups_by_point => with_comma,
                Numeral::Ambiguous { with_point, .. } => with_point,
                Numeral::Invalid => return None,
            };
            let names =
                columns.iter().filter(|it| matches!(it.field, Field::Executor | Field::Framework));
            let id: Vec<_> = names.map(|column| row.cell(column.index).into_owned()).collect();
            Some(time - times.insert(id, time)?).filter(|step| *step > 0.0)
        };
        let mut step = [row].into_iter().chain(&self.ahead).find_map(&mut step_at);
        while step.is_none()
            && room > 0
            && let Some(row) = self.rows.next()?
        {
            (step, room) = (step_at(&row), room.saturating_sub(row.bytes()));
            self.ahead.push_back(row);
        }
        Ok(step)
    }

    /// The outer error is from reading ahead, and the inner one ends a sentence about the cell.
    /// `None` if it is no number under either mark.
    fn number(
        &mut self,
        cell: &str,
        row: &Row,
        columns: &[Column],
    ) -> Result<Result<Option<f64>, &'static str>, Problem> {
        Ok(Ok(match Numeral::of(cell) {
            Numeral::Plain(number) => Some(number),
            Numeral::Shows(shown, _) if self.relied_on.is_some_and(|mark| mark != shown) => {
                return Ok(Err(
                    "has another decimal mark than the numbers before it were read with; give --decimal point or --decimal comma",
                ));
            }
            Numeral::Shows(shown, number) => {
                self.mark.note(shown);
                Some(number)
            }
            Numeral::Ambiguous { with_point, with_comma } => {
                match self.settle_mark(cell, row, columns)? {
                    Some(DecimalMark::Point) => Some(with_point),
                    Some(DecimalMark::Comma) => Some(with_comma),
                    None => {
                        return Ok(Err(
                            "could have a decimal mark or a thousands mark, and the other numbers do not show which; give --decimal point or --decimal comma",
                        ));
                    }
                }
            }
            Numeral::Invalid => None,
        }))
    }

    fn settle_mark(
        &mut self,
        cell: &str,
        row: &Row,
        columns: &[Column],
    ) -> Result<Option<DecimalMark>, Problem> {
        // Where the decimal mark is a comma, programs separate with semicolons.
        let has_usual_point = cell.contains('.') && self.rows.separator != b';';
        if self.mark == Mark::Unseen && !(has_usual_point && self.rows.separator == b',') {
            self.look_ahead(row, columns)?;
        }
        self.relied_on = match self.mark {
            Mark::Given(mark) => return Ok(Some(mark)),
            Mark::Seen(mark) => Some(mark),
            Mark::Unseen if has_usual_point => Some(DecimalMark::Point),
            Mark::Unseen | Mark::Both => None,
        };
        Ok(self.relied_on)
    }

    /// Reads on until a number shows the mark. Each row is looked at once, however often this runs.
    fn look_ahead(&mut self, row: &Row, columns: &[Column]) -> Result<(), Problem> {
        let note = |mark: &mut Mark, row: &Row| {
            for column in columns
                .iter()
                .filter(|column| column.field == Field::Time || column.field >= Field::Allocation)
            {
                if let Numeral::Shows(shown, _) =
                    Numeral::of(column.split_unit(&row.cell(column.index)).0)
                {
                    mark.note(shown);
                }
            }
        };
        note(&mut self.mark, row);
        let mut room = 0;
        if !std::mem::replace(&mut self.has_looked_ahead, true) || self.ahead.is_empty() {
            self.ahead.iter().for_each(|row| note(&mut self.mark, row));
            room = LOOK_AHEAD_BYTES;
        }
        while self.mark == Mark::Unseen
            && room > 0
            && let Some(row) = self.rows.next()?
        {
            note(&mut self.mark, &row);
            room = room.saturating_sub(row.bytes());
            self.ahead.push_back(row);
        }
        Ok(())
    }
}

fn parse_class(field: &Field, cell: &str) -> Result<Class, &'static str> {
    match (field, &*squash(cell)) {
        (_, "unmarked") => Ok(Class::Unmarked),
        _ if number::is_blank(cell) => Ok(Class::Unmarked),
        (Field::Revocable, "true" | "yes" | "1") | (_, "revocable" | "besteffort") => {
            Ok(Class::Revocable)
        }
        (Field::Revocable, "false" | "no" | "0")
        | (_, "production" | "prod" | "guaranteed" | "burstable") => Ok(Class::Production),
        (Field::Revocable, _) => {
            Err("is neither true nor false; --column revocable= leaves the column unread")
        }
        _ => Err("is neither production nor revocable; --column class= leaves the column unread"),
    }
}
