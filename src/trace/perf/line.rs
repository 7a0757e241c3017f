//! One line of `perf stat`, from `-x` or `-j`.

use serde::Deserialize;

use crate::trace::error::{Error, Result, quote};
use crate::trace::json::JsonReader;
use crate::trace::number::Amount;
use crate::trace::rows::{MAX_ROW_BYTES, Row};

/// The key that only `perf stat -j` has.
pub(in crate::trace) const COUNT_KEY: &str = "counter-value";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Count {
    /// Perf has already scaled it up for any time that the event was multiplexed out.
    Value(f64),
    /// The cgroup did not run there.
    Idle,
    /// The event is not supported, or never had its turn on a counter.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) struct Line {
    /// Seconds since perf started. A line of totals has none.
    pub(super) elapsed: Option<f64>,
    /// The CPU, core or socket, if perf did not add them up.
    pub(super) place: String,
    pub(super) count: Count,
    pub(super) unit: String,
    pub(super) event: String,
    /// `None` if perf was not given any cgroup.
    pub(super) cgroup: Option<String>,
    pub(super) running_nanos: Option<f64>,
}

/// Perf follows the locale, but groups no digits in these forms, so a comma is a decimal mark.
fn number(text: &str) -> Option<f64> {
    let is_numeral = text.starts_with(|c: char| c.is_ascii_digit());
    text.replace(',', ".").parse().ok().filter(|number: &f64| is_numeral && number.is_finite())
}

/// Whether `text` starts with a time as perf writes it, to nine places.
pub(super) fn has_stamp(text: &str) -> bool {
    text.split_once('.').is_some_and(|(seconds, rest)| {
        seconds.parse::<u32>().is_ok() && rest.bytes().take_while(u8::is_ascii_digit).count() == 9
    })
}

pub(in crate::trace) fn has_count(object: &[u8]) -> bool {
    memchr::memmem::find(object, COUNT_KEY.as_bytes()).is_some()
}

fn is_integer(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A counter that was never enabled has "run" 100% of its time: that is how an idle cgroup shows.
fn count(text: &str, percent_running: Option<f64>) -> Option<Count> {
    match &*text.to_ascii_lowercase() {
        "<not counted>" if percent_running == Some(100.0) => Some(Count::Idle),
        "<not counted>" | "<not supported>" => Some(Count::Unknown),
        _ => number(text).map(Count::Value),
    }
}

/// Whether `text` is like `CPU3`, `S0-D0-C1` or `N0`, and if so how many cells the place takes:
/// all but a CPU are followed by their number of CPUs.
fn place_cells(text: &str) -> Option<usize> {
    let is_numbered = |prefix| {
        text.to_ascii_uppercase()
            .strip_prefix(prefix)
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    [("CPU", 1), ("S", 2), ("N", 2)]
        .into_iter()
        .find(|place| is_numbered(place.0))
        .map(|place| place.1)
}

impl Line {
    /// `Ok(None)` for a line that holds only a derived metric.
    pub(super) fn of_row(row: &Row, separator: u8) -> Result<Option<Self>> {
        let cells: Vec<_> = row.cells().collect();
        let cells: Vec<&str> = cells.iter().map(|cell| &**cell).collect();
        let (first, rest) = cells.split_first().unwrap_or((&"", &[]));
        let is_stamp = number(first).is_some() || first.eq_ignore_ascii_case("summary");
        let timed = Self::of_cells(rest, separator).filter(|_| is_stamp);
        let timed = timed.map(|line| Self { elapsed: number(first), ..line });
        let totals = || Self::of_cells(&cells, separator).filter(|_| !has_stamp(first));
        if let Some(line) = timed.or_else(totals) {
            return Ok(Some(line));
        }
        let is_metric = |cells: &[&str]| {
            let start = cells.first().and_then(|cell| place_cells(cell)).unwrap_or(0);
            cells.get(start..start + 3).is_some_and(|cells| cells == ["", "", ""])
        };
        if (is_stamp && is_metric(rest)) || is_metric(&cells) {
            return Ok(None);
        }
        let text = quote(&cells.join(&char::from(separator).to_string()));
        let cause = format!(
            "{text} is cut short, damaged or not from perf, whose lines have a time, a count, a unit, an event, a cgroup, a run time and a percentage"
        );
        Err(Error::at(row.line, cause))
    }

    /// Reads what follows the time. Perf quotes nothing, so a cell that holds the separator falls
    /// apart and is put together again here.
    fn of_cells(cells: &[&str], separator: u8) -> Option<Self> {
        let join = |cells: &[&str]| cells.join(&char::from(separator).to_string());
        let (place, cells) = cells.split_at_checked(place_cells(cells.first()?).unwrap_or(0))?;
        let has_split_decimal =
            separator == b',' && is_integer(cells.first()?) && is_integer(cells.get(1)?);
        let (value, cells) =
            cells.split_at(1_usize.min(cells.len()) + usize::from(has_split_decimal));
        let (unit, cells) = cells.split_first().filter(|(unit, _)| number(unit).is_none())?;
        // The terms of `pmu/term,term/` lie between two slashes.
        let mut slashes = 0;
        let last = cells.iter().position(|cell| {
            slashes += cell.matches('/').count();
            slashes % 2 == 0
        })?;
        let (event, cells) = cells.split_at(last + 1);
        if event[0].is_empty() || number(event[0]).is_some() {
            return None;
        }
        let percent = |cell: &str| number(cell).filter(|percent| *percent <= 100.0);
        let is_tail = |start: usize| matches!(cells.get(start..), Some([nanos, running, ..]) if is_integer(nanos) && percent(running).is_some());
        // A cgroup may be named with digits alone, and then only the percentage's form tells.
        let has_numeric_name = is_tail(1) && !is_integer(cells[2]);
        let tail =
            if has_numeric_name { 1 } else { (0..cells.len()).find(|&start| is_tail(start))? };
        // With `--repeat` the variance comes before the run time.
        let cgroup = match &cells[..tail] {
            [cgroup @ .., variance] if variance.strip_suffix('%').and_then(number).is_some() => {
                cgroup
            }
            cgroup => cgroup,
        };
        Some(Self {
            elapsed: None,
            place: place.first().copied().unwrap_or_default().into(),
            count: count(&join(value), percent(cells[tail + 1]))?,
            unit: (*unit).into(),
            event: join(event),
            cgroup: (!cgroup.is_empty()).then(|| join(cgroup)),
            running_nanos: number(cells[tail]),
        })
    }

    /// `Ok(None)` for a line that holds only a derived metric.
    pub(super) fn of_json(json: &mut JsonReader) -> Result<Option<Self>> {
        let object: Object = json.parse().or_else(|error| {
            serde_json::from_slice(&mend(json.take_line()?.0)).map_err(|_| error)
        })?;
        if json.text().len() > MAX_ROW_BYTES {
            return Err(json.error("this line is longer than 1 MiB"));
        }
        let (Some(value), Some(event)) = (object.counter_value, object.event) else {
            return match memchr::memmem::find(json.text(), b"\"metric") {
                Some(_) if !has_count(json.text()) => Ok(None),
                _ => {
                    Err(json
                        .error("this is no count from perf: it lacks `counter-value` or `event`"))
                }
            };
        };
        let text =
            |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let value = text(value);
        let count = count(value.trim(), object.pcnt_running.0).ok_or_else(|| {
            json.error(format_args!("the `counter-value` {} is not a count", quote(&value)))
        })?;
        let elapsed = object
            .interval
            .map(|it| it.0.ok_or_else(|| json.error("the `interval` is not a time")));
        Ok(Some(Self {
            elapsed: elapsed.transpose()?,
            place: object.cpu.map(text).unwrap_or_default(),
            count,
            unit: object.unit.unwrap_or_default().trim().into(),
            event: event.trim().into(),
            cgroup: object.cgroup,
            running_nanos: object.event_runtime.0,
        }))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a line of `perf stat -j`")]
struct Object {
    #[serde(alias = "timestamp")]
    interval: Option<Amount>,
    #[serde(alias = "core", alias = "cache", alias = "cluster")]
    #[serde(alias = "die", alias = "socket", alias = "node")]
    cpu: Option<serde_json::Value>,
    counter_value: Option<serde_json::Value>,
    unit: Option<String>,
    event: Option<String>,
    cgroup: Option<String>,
    event_runtime: Amount,
    pcnt_running: Amount,
}

/// Perf's JSON is not always JSON: its numbers take the locale's decimal comma, and the metric at
/// the end, which is not read, can be `nan`.
fn mend(object: &[u8]) -> Vec<u8> {
    let mut mended = match memchr::memmem::find(object, b"\"metric-value\"") {
        Some(metric) => [&object[..metric], b"\"metric\":0}"].concat(),
        None => object.into(),
    };
    let mut in_string = false;
    for index in 0..mended.len() {
        in_string ^= mended[index] == b'"';
        if !in_string && matches!(mended[index..], [b'0'..=b'9', b',', b'0'..=b'9', ..]) {
            mended[index + 1] = b'.';
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Option<Line>> {
        let separator = if text.contains(';') { b';' } else { b',' };
        Line::of_row(&Row::split(text, separator), separator)
    }

    #[test]
    fn every_layout_of_a_row_gives_its_count_and_cgroup() {
        for (text, cgroup) in [
            ("  1.5,30.25,msec,task-clock,a/b,30250000,100.00,0.1,CPUs utilized", Some("a/b")),
            ("1.5;30,25;msec;task-clock;a/b;30250000;100,00;0;CPUs utilized", Some("a/b")),
            ("1.5,30,25,msec,task-clock,a/b,30250000,100,00,0,CPUs utilized", Some("a/b")),
            ("1.5,CPU1,30.25,msec,task-clock,a/b,30250000,100.00,,", Some("a/b")),
            ("1.5,S0-D0-C1,2,30.25,msec,task-clock,a/b,30250000,100.00,,", Some("a/b")),
            ("1.5,30.25,,cpu/event=1,umask=2/,a,b,30250000,100.00,,", Some("a,b")),
            ("1.5,30.25,msec,task-clock,a/b,0.10%,30250000,100.00,,", Some("a/b")),
            ("1.5,30.25,msec,task-clock,1234,0,100.00,,", Some("1234")),
            ("1.5,30.25,msec,task-clock,,30250000,100.00,,", Some("")),
            ("1.5,30.25,msec,task-clock,30250000,100.00,2.004,CPUs utilized", None),
            ("1.5,30,25,msec,task-clock,30250000,100,00,2,CPUs utilized", None),
        ] {
            let line = parse(text).unwrap().unwrap();
            let found = (line.elapsed, line.count, line.cgroup.as_deref());
            assert_eq!(found, (Some(1.5), Count::Value(30.25), cgroup), "{text}");
        }
    }

    #[test]
    fn not_counted_is_idle_only_if_the_counter_missed_nothing() {
        let counts = [
            "<not counted>,,cycles,a,0,100.00",
            "<not counted>,,cycles,a,0,0.00",
            "<not supported>,,cycles,a,0,100.00",
        ]
        .map(|text| parse(&format!("1.0,{text},,")).unwrap().unwrap().count);
        assert_eq!(counts, [Count::Idle, Count::Unknown, Count::Unknown]);
    }

    #[test]
    fn totals_have_no_time_and_metrics_no_count() {
        for text in [
            "summary,61.88,msec,task-clock,a,618,100.00,,",
            "61.88,msec,task-clock,a,618,100.00,,",
            "61,,cycles,a,618,100.00,,",
        ] {
            assert_eq!(parse(text).unwrap().unwrap().elapsed, None, "{text}");
        }
        for text in ["1.0,,,,,,1.29,stalled cycles per insn", "1.0,CPU0,,,,,1.29,x", ",,,,,,1.29,x"]
        {
            assert_eq!(parse(text), Ok(None), "{text}");
        }
    }

    #[test]
    fn a_row_that_is_cut_before_its_percentage_is_refused() {
        let text = "1.5,S0,2,30,,cycles,a/b,30250000,";
        for end in 1..=text.len() {
            assert!(parse(&text[..end]).is_err(), "{}", &text[..end]);
        }
    }
}
