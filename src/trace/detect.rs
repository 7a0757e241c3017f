//! Tells a trace's format from its first lines. A file's name plays no part.

use std::io::{BufRead, Cursor, Read};

use super::captures::Captures;
use super::framer::Piece;
use super::problem::Quoted;
use super::rows::{MAX_ROW_BYTES, Rows};
use super::snapshot::{Snapshots, is_snapshot};
use super::table::{HeaderSearch, Table};
use super::{CensusReader, Framer, Problem, ReadOptions, Warnings, is_checkpoint, perf};

/// How many lines of text may come before a header, or before perf's first line.
const MAX_TITLE_LINES: usize = 100;
const FORMATS: &str =
    "a trace is JSON from Mesos, a recording, the output of `perf stat -I`, or CSV with a header";

const NOT_TEXT: &str = "it holds NUL bytes, so it is binary, an archive, or UTF-16 without a byte-order mark; save it as UTF-8";

/// Files that are mistaken for traces, by how they start.
const NOT_TRACES: [(&[u8], &str); 9] = [
    (b"PK\x03\x04", "this is a zip archive or a workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "this is a workbook; save the sheet as CSV"),
    (b"\xfd7zXZ", "this is compressed with xz; unpack it, or use gzip or zstd"),
    (b"BZh9", "this is compressed with bzip2; unpack it, or use gzip or zstd"),
    (b"\x1f\x8b", "this is compressed twice; unpack it once"),
    (b"\x28\xb5\x2f\xfd", "this is compressed twice; unpack it once"),
    (b"PERFILE2", "this is a perf.data file; what is read is the output of `perf stat -I -x,`"),
    (b"HTTP/", "this starts with HTTP headers; save the body alone"),
    (b"<", "this is HTML or XML, perhaps an error page that was saved in place of a reply"),
];

pub(crate) enum Format {
    Recording(Box<Framer>),
    Censuses(Box<dyn CensusReader>),
}

/// The formats, as far as they differ in the options that they take.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Recording,
    Captures,
    Table,
    Other,
}

pub(crate) fn detect(
    text: Box<dyn BufRead>,
    options: &ReadOptions,
    warnings: &mut Warnings,
) -> Result<Format, Problem> {
    let (family, format) = examine(Head { text, bytes: Vec::new(), line: 0 }, options, warnings)?;
    let is_recording = family == Family::Recording;
    let misplaced = [
        (
            is_recording && !options.revocable.is_empty(),
            "--revocable",
            "a recording carries each executor's class",
        ),
        (is_recording && options.cpus.is_some(), "--cpus", "a recording carries the node's size"),
        (
            family != Family::Captures && options.grants.is_some(),
            "--state",
            "this is no capture of a Mesos agent",
        ),
        (
            family != Family::Table && !options.columns.is_empty(),
            "--column",
            "this is not CSV with a header",
        ),
        (
            family != Family::Table && options.decimal_mark.is_some(),
            "--decimal",
            "this is not CSV with a header",
        ),
    ];
    for (_, flag, reason) in misplaced.into_iter().filter(|option| option.0) {
        warnings.push(Problem::of_file(format_args!("{flag} is ignored: {reason}")));
    }
    Ok(format)
}

fn examine(
    mut head: Head,
    options: &ReadOptions,
    warnings: &mut Warnings,
) -> Result<(Family, Format), Problem> {
    let (mut search, mut title) = (HeaderSearch::new(&options.columns), None::<(u64, String)>);
    let mut lines_left = MAX_TITLE_LINES;
    while lines_left > 0 && head.next_line(title.is_none())? {
        let line = String::from_utf8_lossy(&head.bytes).into_owned();
        let line = line.trim_matches([' ', '\r', '\n', '\u{feff}']);
        if line.trim().is_empty() {
            continue;
        }
        lines_left -= 1;
        if starts_json(line) {
            if line.chars().nth(1) == Some('\0') {
                return Err(Problem::of_file(NOT_TEXT));
            }
            return match title {
                // Perf's warnings share its output. Before other JSON, text may be a lost beginning.
                Some((number, title)) if !perf::is_json(line.as_bytes()) => Err(Problem::on_line(
                    number,
                    format_args!(
                        "{} comes before the JSON on line {}; remove it",
                        Quoted(&title),
                        head.line
                    ),
                )),
                _ => examine_json(head.into_framer(), options),
            };
        }
        head.check_is_text(title.is_none())?;
        let is_comment = line.starts_with('#');
        if !is_comment && let Some(separator) = perf::separator(line) {
            let reader = perf::Intervals::of_rows(head.into_rows(separator));
            return Ok((Family::Other, Format::Censuses(Box::new(reader))));
        }
        if let Some(header) = search.try_line(head.line, line) {
            let table = Table::new(head.into_rows(header.separator), header, options, warnings)?;
            return Ok((Family::Table, Format::Censuses(Box::new(table))));
        }
        if let Some(advice) = perf::unreadable_form(line) {
            return Err(Problem::on_line(head.line, advice));
        }
        if !is_comment {
            title.get_or_insert_with(|| (head.line, line.into()));
        }
    }
    match (search.nearest_miss(), title) {
        (Some(problem), _) => Err(problem),
        (None, Some((number, title))) => Err(Problem::on_line(
            number,
            format_args!("{} starts no trace: {FORMATS}", Quoted(&title)),
        )),
        (None, None) if lines_left == 0 => Err(Problem::on_line(
            head.line,
            format_args!("more than {MAX_TITLE_LINES} lines of comment come before the trace"),
        )),
        (None, None) => Err(Problem::of_file(format_args!("it is empty; {FORMATS}"))),
    }
}

/// A title can start with a bracket too.
fn starts_json(line: &str) -> bool {
    match line.trim_start().strip_prefix('[').map(str::trim_start) {
        Some(rest) => rest.is_empty() || rest.starts_with(['{', '[', ']']),
        None => line.trim_start().starts_with('{'),
    }
}

fn examine_json(mut framer: Framer, options: &ReadOptions) -> Result<(Family, Format), Problem> {
    // An empty list is an idle agent's reply or a trace without snapshots. What follows decides.
    let mut empty_lists = 0;
    let first = loop {
        match framer.next_piece()? {
            Piece::ListEnd { is_empty } => empty_lists += u64::from(is_empty),
            piece => break piece,
        }
    };
    framer.repeat(first);
    if first == Piece::Object(()) && is_checkpoint(framer.value()) {
        return Ok((Family::Recording, Format::Recording(Box::new(framer))));
    }
    framer.fold_keys();
    let (family, reader): (_, Box<dyn CensusReader>) = match first {
        Piece::Object(()) if perf::is_json(framer.value()) => {
            (Family::Other, Box::new(perf::Intervals::of_json(framer)))
        }
        Piece::Object(()) if !is_snapshot(&framer)? => {
            let captures = Captures::new(framer, empty_lists, options.grants.clone());
            (Family::Captures, Box::new(captures))
        }
        _ => (Family::Other, Box::new(Snapshots(framer))),
    };
    Ok((family, Format::Censuses(reader)))
}

/// The start of a trace, a line at a time. The latest line can be handed on with the rest.
struct Head {
    text: Box<dyn BufRead>,
    bytes: Vec<u8>,
    line: u64,
}

impl Head {
    /// Reads at most a row's worth. With `stops_at_brace` it reads no further than it must to see
    /// that the line is an object, for whose answer its writer may be waiting.
    fn next_line(&mut self, stops_at_brace: bool) -> Result<bool, Problem> {
        if self.bytes.ends_with(b"\r") && self.text.fill_buf()?.starts_with(b"\n") {
            self.text.consume(1);
        }
        self.bytes.clear();
        self.line += 1;
        while self.bytes.len() <= MAX_ROW_BYTES {
            let available = self.text.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', available);
            let length = end.map_or(available.len(), |end| end + 1);
            self.bytes.extend_from_slice(&available[..length]);
            self.text.consume(length);
            if end.is_some() || length == 0 || (stops_at_brace && self.bytes.starts_with(b"{")) {
                break;
            }
        }
        Ok(!self.bytes.is_empty())
    }

    fn check_is_text(&self, is_first: bool) -> Result<(), Problem> {
        // Perf's `<not counted>` is no markup.
        let may_be_magic = is_first && !self.bytes.starts_with(b"<not ");
        let known = NOT_TRACES.iter().find(|(magic, _)| self.bytes.starts_with(magic));
        if let Some((_, advice)) = known.filter(|_| may_be_magic) {
            Err(Problem::of_file(advice))
        } else if self.bytes.contains(&0) {
            Err(Problem::of_file(NOT_TEXT))
        } else if self.bytes.len() > MAX_ROW_BYTES {
            let cause = format_args!("this line is longer than {} MiB", MAX_ROW_BYTES >> 20);
            Err(Problem::on_line(self.line, cause))
        } else {
            Ok(())
        }
    }

    fn into_text(self) -> Box<dyn BufRead> {
        Box::new(Cursor::new(self.bytes).chain(self.text))
    }

    fn into_framer(self) -> Framer {
        let line = self.line;
        Framer::from_line(self.into_text(), line)
    }

    fn into_rows(self, separator: u8) -> Rows {
        let line = self.line;
        Rows::new(self.into_text(), separator, line)
    }
}
