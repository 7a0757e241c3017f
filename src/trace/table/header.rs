//! Finds a table's header, and the column of each field.

use super::ColumnMapping;
use super::field::{Counting, Field, Form, SPECS, Spec, squash};
use crate::trace::problem::Quoted;
use crate::trace::rows::Row;
use crate::trace::{Problem, Warnings};

const SEPARATORS: &[u8] = b",;\t|";
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
/// How many names a message lists.
const MAX_LISTED: usize = 20;

/// A column that is read.
pub(super) struct Column {
    pub(super) field: Field,
    pub(super) index: usize,
    pub(super) header: String,
    /// The size of its unit, if that is stated.
    pub(super) scale: Option<f64>,
    /// `None` unless it is a counter.
    pub(super) counting: Option<Counting>,
    /// Whether `counting` is only what is usual for the field.
    pub(super) is_assumed: bool,
    /// For the time: a column of dates that is beside it.
    pub(super) day: Option<usize>,
}

impl Column {
    fn new(field: &Field, index: usize, header: &str, form: Form) -> Self {
        let usual = spec(field).and_then(|spec| spec.counting);
        Self {
            field: field.clone(),
            index,
            header: header.into(),
            scale: form.scale,
            counting: form.counting.or(usual),
            is_assumed: form.counting.is_none() && usual.is_some(),
            day: None,
        }
    }

    /// A cell without the unit that it ends in, and the size of its unit or else of the column's.
    pub(super) fn split_unit<'a>(&self, cell: &'a str) -> (&'a str, Option<f64>) {
        // `docker stats` gives memory as `USED / LIMIT`.
        let used = cell.split_once(" / ").filter(|_| self.field == Field::Memory);
        let cell = used.map_or(cell, |(used, _)| used.trim_end());
        let number = cell.trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
        let unit =
            Some(&cell[number.len()..]).filter(|unit| !unit.is_empty() && !number.is_empty());
        match unit.and_then(|unit| spec(&self.field)?.scale_of(&squash(unit))) {
            Some(scale) => (number.trim_end(), Some(scale)),
            None => (cell, self.scale),
        }
    }

    /// The unit of a measure that states none, and another that it is often in.
    pub(super) fn likely_units(&self) -> Option<(&'static str, &'static str)> {
        match self.field {
            Field::CpuTime | Field::UserTime | Field::SystemTime | Field::ThrottledTime => {
                Some(("seconds", "ms"))
            }
            Field::CpuUsage => Some(("cpus", "percent")),
            Field::Memory | Field::CacheOccupancy => Some(("bytes", "MiB")),
            _ => None,
        }
    }

    /// The argument that maps this column, to which a form can be added.
    pub(super) fn argument(&self, form: &str) -> String {
        format!("--column '{}={}:{form}'", name(&self.field), self.header)
    }
}

fn spec(field: &Field) -> Option<&'static Spec> {
    SPECS.iter().find(|spec| spec.field == *field)
}

pub(super) fn name(field: &Field) -> &'static str {
    spec(field).map_or("figure", |spec| spec.names[0])
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter().filter(|name| !name.is_empty());
    let listed: Vec<_> =
        names.by_ref().take(MAX_LISTED).map(|name| Quoted(name).to_string()).collect();
    match names.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

/// Looks for the first line that names a time, an executor and a measure.
pub(in crate::trace) struct HeaderSearch<'a> {
    mappings: &'a [ColumnMapping],
    /// The line that was most like a header, with its score.
    nearest: Option<((usize, usize), Problem)>,
}

impl<'a> HeaderSearch<'a> {
    pub(in crate::trace) fn new(mappings: &'a [ColumnMapping]) -> Self {
        Self { mappings, nearest: None }
    }

    pub(in crate::trace) fn try_line(&mut self, line: u64, text: &str) -> Option<Header> {
        for &separator in SEPARATORS.iter().filter(|&separator| text.as_bytes().contains(separator))
        {
            let row = Row::split(text, separator);
            if row.len() > MAX_COLUMNS {
                let cause = format_args!("this line has more than {MAX_COLUMNS} columns");
                self.nearest = Some(((usize::MAX, 0), Problem::on_line(line, cause)));
                continue;
            }
            let header = Header::new(&row, line, separator);
            let lacking: Vec<_> = [Field::Time, Field::Executor]
                .into_iter()
                .filter(|field| header.candidates(field, self.mappings).is_empty())
                .collect();
            let Some(field) = lacking.first() else {
                if header.has_measure(self.mappings) {
                    return Some(header);
                }
                // A title can name a time and an executor too.
                let refusal = header.columns(self.mappings, &mut Warnings::default()).err();
                self.nearest = refusal.map(|problem| ((2, 0), problem)).or(self.nearest.take());
                continue;
            };
            let words =
                header.names.iter().filter(|name| name.starts_with(char::is_alphabetic)).count();
            let score = (2 - lacking.len(), words);
            if header.names.len() > 1 && self.nearest.as_ref().is_none_or(|(best, _)| score > *best)
            {
                self.nearest = Some((score, header.lacks(field, self.mappings)));
            }
        }
        None
    }

    pub(in crate::trace) fn nearest_miss(self) -> Option<Problem> {
        self.nearest.map(|(_, problem)| problem)
    }
}

pub(in crate::trace) struct Header {
    pub(in crate::trace) separator: u8,
    line: u64,
    /// Without the empty ones at the end.
    pub(super) names: Vec<String>,
    squashed: Vec<String>,
}

/// The last mapping of a field is the one that counts.
fn mapping<'a>(field: &Field, mappings: &'a [ColumnMapping]) -> Option<&'a ColumnMapping> {
    mappings.iter().rfind(|mapping| mapping.field == *field)
}

impl Header {
    fn new(row: &Row, line: u64, separator: u8) -> Self {
        let mut names: Vec<String> = row.cells().map(Into::into).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        Self { separator, line, squashed: names.iter().map(|name| squash(name)).collect(), names }
    }

    fn named(&self, wanted: &str) -> Vec<usize> {
        let matching = |names: &[String], wanted: &str| -> Vec<usize> {
            (0..names.len()).filter(|&index| !wanted.is_empty() && names[index] == wanted).collect()
        };
        let exact = matching(&self.names, wanted);
        if exact.is_empty() { matching(&self.squashed, &squash(wanted)) } else { exact }
    }

    /// The columns with the best claim to a field. More than one is a tie.
    fn candidates(&self, field: &Field, mappings: &[ColumnMapping]) -> Vec<Column> {
        let column = |index: usize, form| Column::new(field, index, &self.names[index], form);
        if let Some(mapping) = mapping(field, mappings) {
            let mapped = |index: usize| {
                let own =
                    spec(field).map(|spec| spec.form_in(&self.names[index])).unwrap_or_default();
                let Form { scale, counting } = mapping.form;
                column(
                    index,
                    Form { scale: scale.or(own.scale), counting: counting.or(own.counting) },
                )
            };
            return self.named(&mapping.header).into_iter().map(mapped).collect();
        }
        let taken: Vec<_> =
            mappings.iter().flat_map(|mapping| self.named(&mapping.header)).collect();
        let claims: Vec<_> = (0..self.names.len())
            .filter(|index| !taken.contains(index))
            .filter_map(|index| Some((index, spec(field)?.recognise(&self.squashed[index])?)))
            .collect();
        let best = claims.iter().map(|(_, (rank, _))| *rank).min();
        let tied = claims.into_iter().filter(|(_, (rank, _))| Some(*rank) == best);
        tied.map(|(index, (_, form))| column(index, form)).collect()
    }

    fn has_measure(&self, mappings: &[ColumnMapping]) -> bool {
        let fields =
            SPECS.iter().map(|spec| &spec.field).chain(mappings.iter().map(|it| &it.field));
        let mut measures = fields.filter(|field| **field > Field::Allocation);
        measures.any(|field| !self.candidates(field, mappings).is_empty())
    }

    fn lacks(&self, field: &Field, mappings: &[ColumnMapping]) -> Problem {
        let (name, columns) = (name(field), list(&self.names));
        let cause = match mapping(field, mappings) {
            Some(mapping) => format!(
                "--column gives {} for the {name}, but the columns are {columns}",
                Quoted(&mapping.header)
            ),
            None => format!(
                "as a CSV header this names no {name}; say which of {columns} it is with --column {name}=HEADER"
            ),
        };
        Problem::on_line(self.line, cause)
    }

    /// The columns to read, in the order of [`Field`].
    pub(super) fn columns(
        &self,
        mappings: &[ColumnMapping],
        warnings: &mut Warnings,
    ) -> Result<Vec<Column>, Problem> {
        let mapped = mappings.iter().map(|mapping| &mapping.field);
        let fields: std::collections::BTreeSet<_> =
            SPECS.iter().map(|spec| &spec.field).chain(mapped).collect();
        let mut columns = Vec::new();
        for field in fields {
            let mut candidates = self.candidates(field, mappings);
            if let [first, second, ..] = &candidates[..] {
                return Err(Problem::on_line(
                    self.line,
                    format_args!(
                        "columns {} and {}, {} and {}, could both be the {}; rename one, or choose with --column",
                        first.index + 1,
                        second.index + 1,
                        Quoted(&first.header),
                        Quoted(&second.header),
                        name(field)
                    ),
                ));
            }
            if candidates.is_empty()
                && mapping(field, mappings).is_some_and(|mapping| !mapping.header.is_empty())
            {
                return Err(self.lacks(field, mappings));
            }
            columns.append(&mut candidates);
        }
        self.keep_one_source_of_cpu_use(&mut columns, mappings)?;
        if columns.iter().all(|column| column.field <= Field::Allocation) {
            return Err(Problem::on_line(
                self.line,
                format_args!(
                    "none of {} is known as a counter; map one, as in --column cpu_time=HEADER:ms or --column cycles=HEADER",
                    list(&self.names)
                ),
            ));
        }
        let day = self.squashed.iter().position(|name| name == "date");
        if let Some(time) = columns.first_mut().filter(|first| first.field == Field::Time) {
            time.day = day.filter(|day| *day != time.index && time.scale.is_none());
        }
        self.warn_of_unread(&columns, mappings, warnings);
        Ok(columns)
    }

    /// CPU use comes from `cpu_time`, from its two halves or from `cpu_usage`. A mapped one wins.
    fn keep_one_source_of_cpu_use(
        &self,
        columns: &mut Vec<Column>,
        mappings: &[ColumnMapping],
    ) -> Result<(), Problem> {
        const SOURCES: [&[Field]; 3] =
            [&[Field::CpuTime], &[Field::UserTime, Field::SystemTime], &[Field::CpuUsage]];
        let has = |field: &Field| columns.iter().any(|column| column.field == *field);
        let is_mapped = |source: &&[Field]| {
            source.iter().any(|field| has(field) && mapping(field, mappings).is_some())
        };
        let is_whole = |source: &&[Field]| source.iter().all(has);
        let chosen =
            SOURCES.into_iter().find(is_mapped).or_else(|| SOURCES.into_iter().find(is_whole));
        if chosen.is_some_and(|chosen| !is_whole(&chosen)) {
            return Err(Problem::on_line(
                self.line,
                "user_time and system_time are read only together; map both",
            ));
        }
        columns.retain(|column| {
            !SOURCES.iter().any(|source| source.contains(&column.field) && Some(*source) != chosen)
        });
        Ok(())
    }

    fn warn_of_unread(
        &self,
        columns: &[Column],
        mappings: &[ColumnMapping],
        warnings: &mut Warnings,
    ) {
        let is_unread = |(index, _): &(usize, _)| {
            columns.iter().all(|column| column.index != *index && column.day != Some(*index))
        };
        let unread = list(self.names.iter().enumerate().filter(is_unread).map(|(_, name)| name));
        if mappings.is_empty() && !unread.is_empty() {
            let cause =
                format_args!("these columns are not read: {unread}; --column maps one to a field");
            warnings.push(Problem::on_line(self.line, cause));
        }
    }
}
