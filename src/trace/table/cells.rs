//! Reads a table's rows into values.

use std::collections::VecDeque;
use std::ops::Range;

use super::date;
use super::field::{Counting, Field, squash};
use super::header::Column;
use super::number::{self, DecimalMark, Numeral};
use crate::model::{Class, ExecutorId, Time};
use crate::trace::census::check_name;
use crate::trace::problem::Quoted;
use crate::trace::rows::{Row, Rows};
use crate::trace::{Problem, Warnings};

/// How far to read ahead for a number that shows the decimal mark.
const LOOK_AHEAD_BYTES: usize = 1 << 20;
/// An allocation from here up is more often in thousandths than in CPUs.
const LEAST_MILLICORES: f64 = 100.0;
/// The years 2000 to 2100, in seconds since the epoch.
const THIS_CENTURY: Range<f64> = 946_684_800.0..4_102_444_800.0;
const SUMMARY_WORDS: [&str; 6] = ["total", "totals", "grand total", "sum", "average", "mean"];

/// One row of data.
pub(super) struct Record {
    pub(super) line: u64,
    pub(super) time: Time,
    pub(super) id: ExecutorId,
    pub(super) class: Option<Class>,
    /// One for each column, in seconds, bytes or CPUs.
    pub(super) values: Vec<Option<f64>>,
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
}

impl Records {
    pub(super) fn new(rows: Rows, names: Vec<String>, given: Option<DecimalMark>) -> Self {
        Self {
            rows,
            ahead: VecDeque::new(),
            names,
            mark: given.map_or(Mark::Unseen, Mark::Given),
            relied_on: None,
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
        let mut values = vec![None; columns.len()];
        for (column, value) in columns.iter().zip(&mut values) {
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
                    time = match self.number(&cell, row, columns)?.map_err(refuse)? {
                        Some(number) => seconds_of(number, column),
                        None => date::parse(&cell).or_else(|cause| {
                            date::parse(&format!("{} {cell}", row.cell(column.day.ok_or(cause)?)))
                        }),
                    }
                    .map_err(refuse)?;
                    if !(0.0..1e11).contains(&time) {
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
                _ if number::is_blank(&cell) => {}
                field => {
                    let number = self
                        .number(&cell, row, columns)?
                        .map_err(refuse)?
                        .ok_or_else(|| refuse("is not a number"))?;
                    if column.counting == Some(Counting::Total) && number::is_abbreviated(&cell) {
                        let cause = "looks rounded to six digits by a spreadsheet, which makes its growth wrong; save it as a whole number";
                        warnings.once("abbreviated", row.line, refuse(cause).cause);
                    }
                    let is_unstated = *field == Field::Allocation && column.scale.is_none();
                    if is_unstated && number >= LEAST_MILLICORES {
                        let fix = column.argument("millicores");
                        let cause = format!("is taken as CPUs; for thousandths, write {fix}");
                        warnings.once("millicores", row.line, refuse(&cause).cause);
                    }
                    let is_possible = number >= 0.0 || matches!(field, Field::Figure(_));
                    *value = is_possible.then_some(number * column.scale.unwrap_or(1.0));
                }
            }
        }
        let id = ExecutorId::new(framework.as_deref(), &executor.unwrap_or_default());
        Ok(Record { line: row.line, time: Time::from_secs(time), id, class, values })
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
                if let Numeral::Shows(shown, _) = Numeral::of(&row.cell(column.index)) {
                    mark.note(shown);
                }
            }
        };
        note(&mut self.mark, row);
        let mut room = if self.ahead.is_empty() { LOOK_AHEAD_BYTES } else { 0 };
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

/// The unit of a time since the epoch shows in its size. A number that gives no likely date in that
/// unit is something else, such as a date without its hyphens or a spreadsheet's count of days.
fn seconds_of(number: f64, column: &Column) -> Result<f64, &'static str> {
    if let Some(scale) = column.scale {
        return Ok(number * scale);
    }
    let units = [(1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3)];
    let scale = units.into_iter().find(|(least, _)| number >= *least).map(|(_, scale)| scale);
    let seconds = number * scale.unwrap_or(1.0);
    let is_dated = column.day.is_some() || squash(&column.header).starts_with("date");
    if THIS_CENTURY.contains(&seconds) || (scale.is_none() && !is_dated) {
        return Ok(seconds);
    }
    Err("is no likely time since the epoch; write a date as 2024-06-30 12:00:00, \
         or give the unit of a count, as in --column time=HEADER:ms")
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
