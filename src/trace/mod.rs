//! Trace formats, in and out.

mod framer;
mod input;
mod recorder;
mod recording;
mod segments;
mod snapshot;
mod tracker;

use std::fmt;

pub(crate) use framer::{Framer, Layout};
pub(crate) use input::decode;
pub(crate) use recorder::{Recorder, RecorderSettings};
pub(crate) use recording::{Checkpoint, ConfigText, Line, Run, is_checkpoint};
pub(crate) use segments::earlier_parts;
pub(crate) use snapshot::Snapshot;
pub(crate) use tracker::Tracker;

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
        if let Some(Position { line, column }) = self.problem.at {
            write!(f, ": line {line}, column {column}")?;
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
    pub(crate) at: Option<Position>,
    pub(crate) cause: String,
}

impl Problem {
    pub(crate) fn at(position: Position, cause: impl fmt::Display) -> Self {
        Self { at: Some(position), cause: cause.to_string() }
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self { at: None, cause: format!("cannot read it: {error}") }
    }
}
