//! What a number in the column of times counts, where nobody has said.

use std::ops::Range;

use super::field::squash;
use super::header::Column;
use crate::trace::epoch::{self, END_OF_TIME};

/// The years 2000 to 2100, in a spreadsheet's days.
const THIS_CENTURY: Range<f64> = 36_526.0..73_051.0;
/// A spreadsheet's day for 1 January 1970.
const EPOCH_DAY: f64 = 25_569.0;
const DAY_SECS: f64 = 86_400.0;
/// Nobody reads a node more often than this, in seconds. In days it is a quarter of an hour.
const SHORTEST_STEP: f64 = 0.01;
/// From here up, a step is as likely in milliseconds as in seconds.
const LONGEST_STEP: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clock {
    /// Since the start of the trace, or of the machine.
    Seconds,
    /// A spreadsheet's date.
    Days,
}

impl Clock {
    /// Judges by the first time that is none since the epoch, and by the step from one of an
    /// executor's rows to its next. The error ends a sentence about the first.
    pub(super) fn of(first: f64, step: Option<f64>, column: &Column) -> Result<Self, String> {
        let is_dated = column.day.is_some() || squash(&column.header).starts_with("date");
        let may_be_days = THIS_CENTURY.contains(&first) && column.day.is_none();
        let doubt = |what: &str, unit: &str| {
            let (seconds, other) = (column.argument("s"), column.argument(unit));
            Err(format!("could be seconds or {what}; say which with {seconds} or {other}"))
        };
        match step {
            _ if may_be_days && is_dated => Ok(Self::Days),
            _ if is_dated || first >= END_OF_TIME => Err(format!(
                "is no likely time since the epoch; write a date as 2024-06-30 12:00:00, or give the unit of a count, as in {}",
                column.argument("ms")
            )),
            Some(..SHORTEST_STEP) if may_be_days => Ok(Self::Days),
            Some(..1.0) if may_be_days => doubt("a spreadsheet's days", "days"),
            Some(LONGEST_STEP..) => doubt("milliseconds", "ms"),
            _ => Ok(Self::Seconds),
        }
    }

    /// The seconds of a number whose unit is stated, or shows in its size.
    pub(super) fn evident(cell: &str, number: f64, scale: Option<f64>) -> Option<f64> {
        match scale {
            Some(DAY_SECS) if THIS_CENTURY.contains(&number) => {
                Some(Self::Days.seconds(cell, number))
            }
            Some(scale) => Some(number * scale),
            None => epoch::seconds(number),
        }
    }

    pub(super) fn seconds(self, cell: &str, number: f64) -> f64 {
        match self {
            Self::Seconds => number,
            Self::Days => {
                // Five places tell seconds apart and eight milliseconds. What is finer is only the
                // spreadsheet's rounding, which would show in every rate.
                let places = cell.rsplit_once(['.', ',']).map_or(0, |(_, places)| places.len());
                let ticks = 10_f64.powi(places.clamp(5, 8) as i32 - 5);
                ((number - EPOCH_DAY) * DAY_SECS * ticks).round() / ticks
            }
        }
    }
}
