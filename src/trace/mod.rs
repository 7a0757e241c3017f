//! Trace formats, in and out.
//!
//! A recording holds samples. The reader of every other format gives a census at a time, which
//! the [`Tracker`] turns into a sample.

pub(crate) mod agent;
mod captures;
mod census;
mod detect;
mod epoch;
mod framer;
mod input;
mod messages;
mod meter;
mod nesting;
mod options;
mod perf;
mod problem;
mod recorder;
mod recording;
mod rows;
mod segments;
mod skim;
mod snapshot;
mod subtrees;
mod table;
mod tally;
mod tracker;
mod window;

pub(crate) use captures::read_states;
pub(crate) use census::{CensusReader, Sighting};
pub(crate) use detect::{Format, detect};
pub(crate) use framer::Framer;
pub(crate) use input::decode;
pub(crate) use meter::Meter;
pub(crate) use options::ReadOptions;
pub use problem::TraceError;
pub(crate) use problem::{Position, Problem, Warnings};
pub(crate) use recorder::{Recorder, RecorderSettings};
pub(crate) use recording::{Checkpoint, ConfigText, Line, Run, is_checkpoint};
pub(crate) use segments::{earlier_parts, last_written_part};
pub(crate) use table::{ColumnMapping, DecimalMark, parse_date};
pub(crate) use tracker::Tracker;
