//! What is wrong with a trace, and where.

use std::collections::BTreeSet;
use std::fmt;

use crate::model::Text;

/// A trace that cannot be read, with the place where that shows.
#[derive(Debug, thiserror::Error)]
pub struct TraceError {
    pub(crate) file: String,
    pub(crate) problem: Problem,
}

impl fmt::Display for TraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Text(&self.file))?;
        if let Some(line) = self.problem.line {
            write!(f, ": line {line}")?;
        }
        if let Some(column) = self.problem.column {
            write!(f, ", column {column}")?;
        }
        write!(f, ": {}", Text(&self.problem.cause))
    }
}

/// A place in a text. Both numbers start at 1, and the column counts bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) line: u64,
    pub(crate) column: u64,
}

/// A [`TraceError`] that does not know its file yet.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(super) line: Option<u64>,
    column: Option<u64>,
    pub(super) cause: String,
}

impl Problem {
    pub(crate) fn of_file(cause: impl fmt::Display) -> Self {
        Self { line: None, column: None, cause: cause.to_string() }
    }

    pub(crate) fn on_line(line: u64, cause: impl fmt::Display) -> Self {
        Self { line: Some(line), ..Self::of_file(cause) }
    }

    pub(crate) fn at(position: Position, cause: impl fmt::Display) -> Self {
        Self { column: Some(position.column), ..Self::on_line(position.line, cause) }
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::of_file(format_args!("cannot read it: {error}"))
    }
}

/// Problems that do not end the reading, until the caller takes them.
#[derive(Debug, Default)]
pub(crate) struct Warnings {
    waiting: Vec<Problem>,
    raised: BTreeSet<&'static str>,
}

impl Warnings {
    pub(crate) fn push(&mut self, warning: Problem) {
        self.waiting.push(warning);
    }

    /// Keeps only the first warning about a topic, since a trace repeats itself on every sample.
    pub(super) fn once(&mut self, topic: &'static str, line: u64, cause: impl fmt::Display) {
        if self.raised.insert(topic) {
            self.push(Problem::on_line(line, cause));
        }
    }

    pub(crate) fn take(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.waiting)
    }
}

/// The start of a text from a trace, in backticks.
pub(super) struct Quoted<'a>(pub(super) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(80) {
            Some((end, _)) => write!(f, "`{}…`", &self.0[..end]),
            None => write!(f, "`{}`", self.0),
        }
    }
}
