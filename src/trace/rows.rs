//! Cuts separated text into rows, each with its line and of bounded size.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use super::error::{Error, Result};

/// A thousand times a row of fifty columns.
pub(super) const MAX_ROW_BYTES: usize = 1 << 20;
const LOOK_AHEAD_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Row {
    pub(super) line: u64,
    record: csv::ByteRecord,
}

impl Row {
    /// One line on its own.
    pub(super) fn split(line: &str, separator: u8) -> Self {
        let mut record = csv::ByteRecord::new();
        // Reading from memory, with no rule on the number of cells, cannot fail.
        let _ = reader(line.as_bytes(), separator).read_byte_record(&mut record);
        Self { line: 0, record }
    }

    pub(super) fn len(&self) -> usize {
        self.record.len()
    }

    /// A cell without its padding. One beyond the end of the row is empty.
    pub(super) fn cell(&self, index: usize) -> Cow<'_, str> {
        match String::from_utf8_lossy(self.record.get(index).unwrap_or_default()) {
            Cow::Borrowed(text) => unpad(text).into(),
            Cow::Owned(text) => unpad(&text).to_owned().into(),
        }
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = Cow<'_, str>> {
        (0..self.len()).map(|index| self.cell(index))
    }

    pub(super) fn is_comment(&self) -> bool {
        self.cell(0).starts_with('#')
    }
}

/// Quotes that follow a space are still there, since CSV gives them no meaning.
fn unpad(cell: &str) -> &str {
    let bare = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\0'));
    let quoted = bare.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(bare)
}

fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

pub(super) struct Rows {
    reader: csv::Reader<Lines>,
    ahead: VecDeque<Result<Row>>,
    pub(super) separator: u8,
}

impl Rows {
    /// `line` is the number of the line with which `text` starts.
    pub(super) fn new(text: Box<dyn BufRead>, separator: u8, line: u64) -> Self {
        let lines = Lines { text, line, row_start: None, row_bytes: 0, last_byte: b'\n' };
        Self { reader: reader(lines, separator), ahead: VecDeque::new(), separator }
    }

    /// The next row that has anything in it.
    pub(super) fn next(&mut self) -> Result<Option<Row>> {
        self.ahead.pop_front().or_else(|| self.read()).transpose()
    }

    /// What `find` first makes of `current` or of a row soon after it. Those rows are still to come.
    pub(super) fn find_from<T>(
        &mut self,
        current: &Row,
        mut find: impl FnMut(&Row) -> Option<T>,
    ) -> Option<T> {
        let (mut found, mut index, mut bytes) = (find(current), 0, 0);
        while found.is_none() && bytes < LOOK_AHEAD_BYTES {
            if index == self.ahead.len() {
                let row = self.read()?;
                self.ahead.push_back(row);
            }
            let row = self.ahead[index].as_ref().ok()?;
            bytes += row.record.as_slice().len() + row.len() * size_of::<usize>();
            (found, index) = (find(row), index + 1);
        }
        found
    }

    fn read(&mut self) -> Option<Result<Row>> {
        let mut row = Row { line: 0, record: csv::ByteRecord::new() };
        loop {
            let read = self.reader.read_byte_record(&mut row.record);
            let lines = self.reader.get_mut();
            (row.line, lines.row_bytes) = (lines.row_start.take().unwrap_or(lines.line), 0);
            match read {
                Ok(false) => return None,
                Ok(true) if row.cells().all(|cell| cell.is_empty()) => {}
                Ok(true) => return Some(Ok(row)),
                Err(error) => {
                    return Some(Err(Error::at(row.line, Error::unreadable(error).cause)));
                }
            }
        }
    }
}

/// Feeds the CSV reader at most a line at a time. That reader has no limit on a row's size, and its
/// own line numbers go wrong after a blank line or a lone carriage return.
struct Lines {
    text: Box<dyn BufRead>,
    line: u64,
    row_start: Option<u64>,
    row_bytes: usize,
    last_byte: u8,
}

impl Read for Lines {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let available = self.text.fill_buf()?;
        let available = &available[..available.len().min(into.len())];
        let end = memchr::memchr2(b'\n', b'\r', available);
        let piece = end.map_or(available, |end| &available[..=end]);
        if end != Some(0) {
            self.row_start.get_or_insert(self.line);
        }
        let ends_crlf = self.last_byte == b'\r' && piece == b"\n";
        self.line += u64::from(end.is_some() && !ends_crlf);
        self.last_byte = piece.last().copied().unwrap_or_default();
        let length = piece.len();
        into[..length].copy_from_slice(piece);
        self.text.consume(length);
        self.row_bytes += if self.row_start.is_some() { length } else { 0 };
        if self.row_bytes > MAX_ROW_BYTES {
            let cause = "this row is longer than 1 MiB, or a quote in it is not closed";
            return Err(io::Error::other(cause));
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_knows_its_line_whatever_the_line_ends() {
        for end in ["\n", "\r\n", "\r"] {
            let text = ["a,1", "", " , ", "\"b", "b\",2", "c, \"3\""].join(end);
            let mut rows = Rows::new(Box::new(io::Cursor::new(text)), b',', 5);
            let found = std::iter::from_fn(|| rows.next().unwrap());
            let found: Vec<_> = found.map(|row| format!("{}:{}", row.line, row.cell(1))).collect();
            assert_eq!(found, ["5:1", "8:2", "10:3"], "{end:?}");
        }
    }

    #[test]
    fn an_endless_row_is_refused() {
        let endless = io::BufReader::new(b"a\n\"".chain(io::repeat(b'\n')));
        let mut rows = Rows::new(Box::new(endless), b',', 1);
        rows.next().unwrap();
        let error = rows.next().unwrap_err();
        assert!(error.line == Some(2) && error.cause.contains("not closed"), "{error:?}");
    }
}
