//! The output of `perf stat -I` for cgroups, from `-x` or `-j`. An interval is a sample.

mod counts;
mod event;
mod line;

use std::collections::BTreeMap;

use counts::Counts;
use event::Event;
use line::Line;

use super::census::{Census, CensusReader, MAX_EXECUTORS, Sighting, TOO_MANY_EXECUTORS};
use super::rows::{Row, Rows};
use super::tally::Tally;
use super::{Framer, Problem, Warnings};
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

/// Whether `text` starts with a time as perf writes it, to nine places.
fn has_stamp(text: &str) -> bool {
    text.split_once('.').is_some_and(|(seconds, rest)| {
        seconds.parse::<u32>().is_ok() && rest.bytes().take_while(u8::is_ascii_digit).count() == 9
    })
}

/// Whether an object is from `perf stat -j`.
pub(super) fn is_json(object: &[u8]) -> bool {
    const KEY: &[u8] = b"\"counter-value\"";
    memchr::memmem::find_iter(object, KEY)
        .any(|start| object[start + KEY.len()..].trim_ascii_start().starts_with(b":"))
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

enum Lines {
    Separated(Box<Rows>),
    Json(Box<Framer>),
}

/// A line with a count, and where it stands.
struct Placed {
    line: Line,
    number: u64,
    elapsed: f64,
    /// A comment comes before it, as `# started on` does before each run in a file.
    may_start_run: bool,
}

pub(super) struct Intervals {
    lines: Lines,
    /// The first line of the next interval.
    ahead: Option<Placed>,
    /// When this run's last interval ended, in seconds since its start.
    previous: Option<f64>,
    /// The length of the runs before it in the file.
    offset: f64,
    has_begun: bool,
    cpu_times: BTreeMap<String, Tally>,
}

impl Intervals {
    pub(super) fn of_rows(rows: Rows) -> Self {
        Self::new(Lines::Separated(Box::new(rows)))
    }

    pub(super) fn of_json(framer: Framer) -> Self {
        Self::new(Lines::Json(Box::new(framer)))
    }

    fn new(lines: Lines) -> Self {
        Self {
            lines,
            ahead: None,
            previous: None,
            offset: 0.0,
            has_begun: false,
            cpu_times: BTreeMap::new(),
        }
    }

    fn next_line(&mut self) -> Result<Option<Placed>, Problem> {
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
                Lines::Json(framer) => {
                    if !framer.advance()? {
                        return Ok(None);
                    }
                    may_start_run |= framer.follows_comment();
                    (framer.start().line, Line::of_json(framer)?)
                }
            };
            let Some(line) = line else { continue };
            if let Some(totals) = totals.filter(|_| line.elapsed.is_some() && !may_start_run) {
                return Err(Problem::on_line(
                    totals,
                    "this count from perf has no time, and more intervals follow it",
                ));
            }
            let lacks = match line.elapsed {
                Some(elapsed) if line.cgroup.is_some() => {
                    self.has_begun = true;
                    return Ok(Some(Placed { line, number, elapsed, may_start_run }));
                }
                Some(_) => "no cgroup; run `perf stat` with -a and --for-each-cgroup or -G",
                // The totals of `--summary`.
                None if self.has_begun => {
                    totals.get_or_insert(number);
                    continue;
                }
                None => "no time; run `perf stat` with an interval, such as -I 1000",
            };
            return Err(Problem::on_line(number, format_args!("this count from perf has {lacks}")));
        }
    }

    /// The counts of the interval that starts with `first`, by cgroup in the order of the file.
    fn gather(
        &mut self,
        first: Placed,
        warnings: &mut Warnings,
    ) -> Result<Vec<(String, Counts)>, Problem> {
        let (mut cgroups, mut places) = (Vec::<(String, Counts)>::new(), BTreeMap::new());
        let (elapsed, mut held) = (first.elapsed, 0);
        let mut next = Some(first);
        while let Some(Placed { mut line, number, .. }) =
            next.take_if(|next| next.elapsed == elapsed)
        {
            let name = line.cgroup.take().unwrap_or_default().trim_matches('/').to_owned();
            held += LINE_BYTES + name.len() + line.place.len() + line.event.len();
            if held > MAX_INTERVAL_BYTES {
                let cause =
                    format_args!("this interval is larger than {} MiB", MAX_INTERVAL_BYTES >> 20);
                return Err(Problem::on_line(number, cause));
            }
            if name.is_empty() {
                warnings.once(
                    "machine",
                    number,
                    "counts for the whole machine are skipped: it is no executor",
                );
            } else {
                let place = *places.entry(name).or_insert_with_key(|name| {
                    cgroups.push((name.clone(), Counts::default()));
                    cgroups.len() - 1
                });
                if place == MAX_EXECUTORS {
                    return Err(Problem::on_line(number, TOO_MANY_EXECUTORS));
                }
                cgroups[place].1.add(line);
            }
            next = self.next_line()?;
        }
        self.ahead = next;
        Ok(cgroups)
    }

    /// Takes the end of an interval in, unless time has gone back within one run.
    fn check_order(&mut self, first: &Placed, warnings: &mut Warnings) -> Result<(), Problem> {
        let Some(previous) = self.previous.filter(|previous| first.elapsed < *previous) else {
            return Ok(());
        };
        if !first.may_start_run {
            return Err(Problem::on_line(
                first.number,
                format_args!(
                    "time goes back from {previous} to {}; keep perf's lines in their order, and one run in a file",
                    first.elapsed
                ),
            ));
        }
        warnings.once(
            "appended",
            first.number,
            "another run of perf starts here, and is taken to follow without a pause",
        );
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

impl CensusReader for Intervals {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        let Some(first) = self.next_line()? else { return Ok(None) };
        self.check_order(&first, warnings)?;
        let (mut census, elapsed) = (Census::on_line(first.number), first.elapsed);
        let cgroups = self.gather(first, warnings)?;
        let (time, length) = (Time::from_secs(self.offset + elapsed), self.length(elapsed));
        (census.not_before, census.may_nest) = (Some(time), true);
        let mut earlier = std::mem::take(&mut self.cpu_times);
        for (name, counts) in cgroups {
            let mut tally = earlier.remove(&name).unwrap_or_default();
            let usage = counts.cpu_secs().map(|used| length.map_or(0.0, |length| used / length));
            let reading = Reading {
                time: Some(time),
                cpu_time: usage.map(|usage| tally.advance(time, usage)),
                perf: counts.window(time, length.map(Nanos::from_secs)),
                ..Reading::default()
            };
            let mut sighting = Sighting::new(ExecutorId::new(None, &name), reading);
            if counts.has_no_known_event() {
                sighting.flaw = Some(
                    "has none of the events that are read: task-clock, cycles, instructions and cache-misses",
                );
            } else if counts.has_dead_clock() {
                sighting.flaw = Some(
                    "has no CPU use: its clock counts 0 while it runs, as cpu-clock does on some kernels; count task-clock",
                );
            } else if counts.is_mismatched() {
                sighting.flaw = Some(
                    "has no IPC: its cycles and instructions have different modifiers, such as :u on one alone",
                );
            }
            census.add(sighting).map_err(|cause| Problem::on_line(census.line, cause))?;
            self.cpu_times.insert(name, tally);
        }
        Ok(Some(census))
    }
}
