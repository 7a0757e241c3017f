//! The output of `perf stat -I` for cgroups, from `-x` or `-j`. An interval is a sample.

mod counts;
mod event;
mod line;

use std::collections::BTreeMap;

use counts::Counts;
use event::Event;
pub(super) use line::{COUNT_KEY, has_count};
use line::{Line, has_stamp};

use super::error::{Error, Result, Warnings};
use super::json::JsonReader;
use super::rows::{Row, Rows};
use super::scrape::{
    MAX_EXECUTORS, Observation, RunningTotal, Scrape, ScrapeReader, TOO_MANY_EXECUTORS,
};
use crate::model::{ExecutorId, Nanos, Reading, Time};

const SEPARATORS: &[u8] = b";\t|,";
/// What the lines of one interval may hold in names: enough for 500 cgroups with 4 events on each of
/// 256 CPUs.
const MAX_INTERVAL_BYTES: usize = 128 << 20;
/// About what it takes to keep a line, apart from its names.
const LINE_BYTES: usize = 128;

/// The separator, if `line` is from `perf stat -x`.
pub(super) fn separator(line: &str) -> Option<u8> {
    SEPARATORS.iter().copied().find(|&separator| {
        let parsed = Line::of_row(&Row::split(line, separator), separator);
        // A table's row can have the same shape.
        let is_perfs = |parsed: Line| has_stamp(line) || Event::parse(&parsed.event).is_some();
        parsed.is_ok_and(|parsed| parsed.is_some_and(is_perfs))
    })
}

/// What to do, if `line` is from perf but in a form that is not read.
pub(super) fn unreadable_form(line: &str) -> Option<&'static str> {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_for_people = line.starts_with("Performance counter stats")
        || (words.starts_with(&["#", "time"]) && words.contains(&"counts"));
    (is_for_people || has_stamp(line)).then_some(
        "this looks like `perf stat`, but edited or in a form that is not read; run it with -I, with `-x,` or -j, and without --metric-only or --per-thread",
    )
}

pub(super) enum Lines {
    Separated(Box<Rows>),
    Json(Box<JsonReader>),
}

/// A line with a count, and where it stands.
struct TimedLine {
    line: Line,
    number: u64,
    elapsed: f64,
    /// A comment comes before it, as `# started on` does before each run in a file.
    may_start_run: bool,
}

pub(super) struct Intervals {
    lines: Lines,
    /// The first line of the next interval.
    ahead: Option<TimedLine>,
    /// When this run's last interval ended, in seconds since its start.
    previous: Option<f64>,
    /// The length of the runs before it in the file.
    offset: f64,
    has_begun: bool,
    cpu_times: BTreeMap<String, RunningTotal>,
}

impl Intervals {
    pub(super) fn new(lines: Lines) -> Self {
        Self {
            lines,
            ahead: None,
            previous: None,
            offset: 0.0,
            has_begun: false,
            cpu_times: BTreeMap::new(),
        }
    }

    fn next_line(&mut self) -> Result<Option<TimedLine>> {
        if let Some(ahead) = self.ahead.take() {
            return Ok(Some(ahead));
        }
        let (mut may_start_run, mut totals) = (false, None);
        loop {
            let (number, line) = match &mut self.lines {
                Lines::Separated(rows) => match rows.next()? {
                    None => return Ok(None),
                    Some(row) if row.is_comment() => {
                        may_start_run = true;
                        continue;
                    }
                    Some(row) => (row.line, Line::of_row(&row, rows.separator)?),
                },
                Lines::Json(json) => {
                    if !json.next_object()? {
                        return Ok(None);
                    }
                    may_start_run |= json.follows_comment;
                    (json.line(), Line::of_json(json)?)
                }
            };
            let Some(line) = line else { continue };
            if let Some(totals) = totals.filter(|_| line.elapsed.is_some() && !may_start_run) {
                let cause = "this count from perf has no time, and more intervals follow it";
                return Err(Error::at(totals, cause));
            }
            let lacks = match line.elapsed {
                Some(elapsed) if line.cgroup.is_some() => {
                    self.has_begun = true;
                    return Ok(Some(TimedLine { line, number, elapsed, may_start_run }));
                }
                Some(_) => "no cgroup; run `perf stat` with -a and --for-each-cgroup or -G",
                // The totals of `--summary`.
                None if self.has_begun => {
                    totals.get_or_insert(number);
                    continue;
                }
                None => "no time; run `perf stat` with an interval, such as -I 1000",
            };
            return Err(Error::at(number, format_args!("this count from perf has {lacks}")));
        }
    }

    /// The counts of the interval that starts with `first`, by cgroup in the order of the file.
    fn gather(
        &mut self,
        first: TimedLine,
        warnings: &mut Warnings,
    ) -> Result<Vec<(String, Counts)>> {
        let (mut cgroups, mut places) = (Vec::<(String, Counts)>::new(), BTreeMap::new());
        let (elapsed, mut held) = (first.elapsed, 0);
        let mut next = Some(first);
        while let Some(TimedLine { mut line, number, .. }) =
            next.take_if(|next| next.elapsed == elapsed)
        {
            let name = line.cgroup.take().unwrap_or_default().trim_matches('/').to_owned();
            held += LINE_BYTES + name.len() + line.place.len() + line.event.len();
            if held > MAX_INTERVAL_BYTES {
                let cause =
                    format_args!("this interval is larger than {} MiB", MAX_INTERVAL_BYTES >> 20);
                return Err(Error::at(number, cause));
            }
            if name.is_empty() {
                let cause = "counts for the whole machine are skipped: it is no executor";
                warnings.once("machine", number, cause);
            } else {
                let place = *places.entry(name).or_insert_with_key(|name| {
                    cgroups.push((name.clone(), Counts::default()));
                    cgroups.len() - 1
                });
                if place == MAX_EXECUTORS {
                    return Err(Error::at(number, TOO_MANY_EXECUTORS));
                }
                cgroups[place].1.add(line);
            }
            next = self.next_line()?;
        }
        self.ahead = next;
        Ok(cgroups)
    }

    /// Takes the end of an interval in, unless time has gone back within one run.
    fn check_order(&mut self, first: &TimedLine, warnings: &mut Warnings) -> Result<()> {
        let Some(previous) = self.previous.filter(|previous| first.elapsed < *previous) else {
            return Ok(());
        };
        if !first.may_start_run {
            let cause = format!(
                "time goes back from {previous} to {}; keep perf's lines in their order, and one run in a file",
                first.elapsed
            );
            return Err(Error::at(first.number, cause));
        }
        let cause = "another run of perf starts here, and is taken to follow without a pause";
        warnings.once("appended", first.number, cause);
        (self.previous, self.offset) = (None, self.offset + previous);
        Ok(())
    }

    /// The length of the interval that ends at `elapsed`. The first in a file began with perf,
    /// unless the file has lost its start, which the length of the next one shows.
    fn length(&mut self, elapsed: f64) -> Option<f64> {
        let next_length =
            self.ahead.as_ref().map(|next| next.elapsed - elapsed).filter(|length| *length > 0.0);
        match self.previous.replace(elapsed) {
            Some(previous) => Some(elapsed - previous),
            None => Some(elapsed).filter(|_| next_length.is_none_or(|next| elapsed < 1.5 * next)),
        }
        .filter(|length| *length > 0.0)
    }
}

impl ScrapeReader for Intervals {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Scrape>> {
        let Some(first) = self.next_line()? else { return Ok(None) };
        self.check_order(&first, warnings)?;
        let (mut scrape, elapsed) = (Scrape::at(first.number), first.elapsed);
        let cgroups = self.gather(first, warnings)?;
        let (time, length) = (Time::from_secs(self.offset + elapsed), self.length(elapsed));
        (scrape.not_before, scrape.may_nest) = (Some(time), true);
        let mut earlier = std::mem::take(&mut self.cpu_times);
        for (name, counts) in cgroups {
            let mut total = earlier.remove(&name).unwrap_or_default();
            let usage = counts.cpu_secs().map(|used| length.map_or(0.0, |length| used / length));
            let reading = Reading {
                time: Some(time),
                cpu_time: usage.map(|usage| total.advance(time, usage)),
                perf: counts.window(time, length.map(Nanos::from_secs)),
                ..Reading::default()
            };
            let observation = Observation::new(ExecutorId::new(None, &name), reading);
            scrape.add(Observation { warning: counts.warning(), ..observation }, scrape.line)?;
            self.cpu_times.insert(name, total);
        }
        Ok(Some(scrape))
    }
}
