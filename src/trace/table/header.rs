//! Finds a table's header, and the column of each field.

use std::collections::BTreeMap;

use super::column::{Column, ColumnMapping, Field, HEADERS, normalise};
use crate::trace::error::{Error, Warnings, quote};
use crate::trace::rows::Row;

const SEPARATORS: &[u8] = b",;\t|";
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
/// How many names a message lists.
const MAX_LISTED: usize = 20;

/// Looks for the first line that names a time, an executor and a measure.
#[derive(Default)]
pub(in crate::trace) struct HeaderSearch {
    /// The line that was most like a header, with how many fields and how many words it has.
    nearest: Option<((usize, usize), Error)>,
}

impl HeaderSearch {
    pub(in crate::trace) fn try_line(
        &mut self,
        line: u64,
        text: &str,
        mappings: &[ColumnMapping],
    ) -> Option<Header> {
        for &separator in SEPARATORS.iter().filter(|it| text.as_bytes().contains(it)) {
            let mut names: Vec<String> =
                Row::split(text, separator).cells().map(Into::into).collect();
            while names.pop_if(|name| name.is_empty()).is_some() {}
            if names.len() > MAX_COLUMNS {
                let cause = format_args!("this line has more than {MAX_COLUMNS} columns");
                self.nearest = Some(((usize::MAX, 0), Error::at(line, cause)));
                continue;
            }
            let columns = candidates(&names, mappings);
            let words = names.iter().filter(|name| name.starts_with(char::is_alphabetic));
            let score = (columns.len(), words.count());
            let is_nearest = names.len() > 1 && Some(score) > self.nearest.as_ref().map(|it| it.0);
            let mut header = Header { separator, line, names, columns, day: None };
            match header.settle(mappings) {
                Ok(()) => return Some(header),
                Err(cause) if is_nearest => self.nearest = Some((score, Error::at(line, cause))),
                Err(_) => {}
            }
        }
        None
    }

    pub(in crate::trace) fn nearest_miss(self) -> Option<Error> {
        self.nearest.map(|(_, error)| error)
    }
}

/// The last mapping of a field is the one that counts.
fn by_field(mappings: &[ColumnMapping]) -> BTreeMap<&Field, &ColumnMapping> {
    mappings.iter().map(|mapping| (&mapping.field, mapping)).collect()
}

/// For each field in turn, the columns with the best claim to it. More than one is a tie.
fn candidates(names: &[String], mappings: &[ColumnMapping]) -> Vec<Column> {
    let normal: Vec<_> = names.iter().map(|name| normalise(name)).collect();
    let column = |field: &Field, index: usize, form| Column {
        field: field.clone(),
        index,
        header: names[index].clone(),
        form,
    };
    let (mappings, mut columns) = (by_field(mappings), Vec::new());
    for (field, mapping) in &mappings {
        let (among, wanted) = match names.contains(&mapping.header) {
            true => (names, mapping.header.clone()),
            false => (&normal[..], normalise(&mapping.header)),
        };
        let named = (0..names.len()).filter(|&index| !wanted.is_empty() && among[index] == wanted);
        columns.extend(named.map(|index| column(field, index, mapping.form_under(&names[index]))));
    }
    let mapped: Vec<_> = columns.iter().map(|column| column.index).collect();
    for (field, _) in HEADERS.iter().filter(|(field, _)| !mappings.contains_key(field)) {
        let free = (0..names.len()).filter(|index| !mapped.contains(index));
        let claims: Vec<_> =
            free.filter_map(|it| Some((it, field.recognise(&normal[it])?))).collect();
        let best = claims.iter().map(|(_, (rank, _))| *rank).min();
        let tied = claims.into_iter().filter(|(_, (rank, _))| Some(*rank) == best);
        columns.extend(tied.map(|(index, (_, form))| column(field, index, form)));
    }
    columns.sort_by(|a, b| a.field.cmp(&b.field));
    columns
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter().filter(|name| !name.is_empty());
    let listed: Vec<_> = names.by_ref().take(MAX_LISTED).map(|name| quote(name)).collect();
    match names.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

pub(in crate::trace) struct Header {
    pub(in crate::trace) separator: u8,
    line: u64,
    /// Without the empty ones at the end.
    pub(super) names: Vec<String>,
    /// Those that are read, in the order of [`Field`], and so with the time first.
    pub(super) columns: Vec<Column>,
    /// A column of dates that is beside the time.
    pub(super) day: Option<usize>,
}

impl Header {
    /// Leaves one column for each field that is read, or says why this is no header.
    fn settle(&mut self, mappings: &[ColumnMapping]) -> Result<(), String> {
        let (mappings, all) = (by_field(mappings), list(&self.names));
        let has = |field: &Field| self.columns.iter().any(|column| column.field == *field);
        let mapped = mappings.values().filter(|it| !it.header.is_empty()).map(|it| &it.field);
        let mut needed = [&Field::Time, &Field::Executor].into_iter().chain(mapped);
        if let Some(field) = needed.find(|field| !has(field)) {
            let name = field.name();
            return Err(match mappings.get(field).map(|mapping| quote(&mapping.header)) {
                Some(given) => {
                    format!("--column gives {given} for the {name}, but the columns are {all}")
                }
                None => format!(
                    "as a CSV header this names no {name}; say which of {all} it is with --column {name}=HEADER"
                ),
            });
        }
        if let Some([a, b]) = self.columns.windows(2).find(|pair| pair[0].field == pair[1].field) {
            let ([first, second], name) = ([a, b].map(|it| it.index + 1), a.field.name());
            let headers = list([&a.header, &b.header]);
            return Err(format!(
                "columns {first} and {second}, {headers}, could both be the {name}; rename one, or choose with --column"
            ));
        }
        // CPU use comes from one of these. A mapped one wins.
        const SOURCES: [&[Field]; 3] =
            [&[Field::CpuTime], &[Field::UserTime, Field::SystemTime], &[Field::CpuUsage]];
        let is_mapped =
            |source: &&[Field]| source.iter().any(|it| has(it) && mappings.contains_key(it));
        let is_whole = |source: &&[Field]| source.iter().all(has);
        let chosen = SOURCES.into_iter().find(is_mapped).or(SOURCES.into_iter().find(is_whole));
        if chosen.is_some_and(|chosen| !is_whole(&chosen)) {
            return Err("user_time and system_time are read only together; map both".into());
        }
        let unused = SOURCES.into_iter().filter(|source| Some(*source) != chosen).flatten();
        self.columns.retain(|column| unused.clone().all(|field| *field != column.field));
        if self.columns.iter().all(|column| column.field <= Field::Allocation) {
            return Err(format!(
                "none of {all} is known as a counter; map one, as in --column cpu_time=HEADER:ms or --column cycles=HEADER"
            ));
        }
        let (time, day) =
            (&self.columns[0], self.names.iter().position(|it| normalise(it) == "date"));
        self.day = day.filter(|day| *day != time.index && time.form.scale.is_none());
        Ok(())
    }

    pub(in crate::trace) fn warn_of_unread(&self, warnings: &Warnings) {
        let read: Vec<_> = self.columns.iter().map(|it| it.index).chain(self.day).collect();
        let unread = self.names.iter().enumerate().filter(|(index, _)| !read.contains(index));
        let unread = list(unread.map(|(_, name)| name));
        if !unread.is_empty() {
            let cause =
                format!("these columns are not read: {unread}; --column maps one to a field");
            warnings.log(Error::at(self.line, cause));
        }
    }
}
