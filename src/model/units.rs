//! Quantities that carry their unit, and how they read in a sentence.

use std::fmt::{self, Write};
use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A moment, to the microsecond. In JSON it is seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Time(i64);

impl Time {
    /// The moment `seconds` after the epoch.
    pub fn from_secs(seconds: f64) -> Self {
        Self((seconds * 1e6).round() as i64)
    }

    /// Seconds since the epoch.
    pub fn as_secs(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// How long after `earlier` this is, or zero if it is not after it.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// As [`Time::since`], in seconds. Per-executor loops use it to avoid `Duration`'s divisions.
    pub fn secs_since(self, earlier: Time) -> f64 {
        self.micros_since(earlier) / 1e6
    }

    pub(crate) fn micros_since(self, earlier: Time) -> f64 {
        self.0.saturating_sub(earlier.0).max(0) as f64
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        let micros = i64::try_from(span.as_micros()).unwrap_or(i64::MAX);
        Time(self.0.saturating_add(micros))
    }
}

impl From<f64> for Time {
    fn from(seconds: f64) -> Self {
        Self::from_secs(seconds)
    }
}

impl From<Time> for f64 {
    fn from(time: Time) -> f64 {
        time.as_secs()
    }
}

/// A rate of CPU use: 1.0 is one logical CPU kept busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Cpus(pub f64);

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.0 == 1.0 { "CPU" } else { "CPUs" };
        write!(f, "{} {unit}", Approx(self.0))
    }
}

/// An amount of time in nanoseconds, as kernel counters give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nanos(pub u64);

impl Nanos {
    /// Rounds to the nearest nanosecond. A negative amount gives zero.
    pub fn from_secs(seconds: f64) -> Self {
        Self((seconds * 1e9).round() as u64)
    }

    pub(crate) fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1000))
    }

    pub(crate) fn as_secs(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

/// An amount of memory or storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, unit) = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]
            .into_iter()
            .find(|(size, _)| self.0 >= *size)
            .unwrap_or((1, "B"));
        write!(f, "{} {unit}", Approx(self.0 as f64 / size as f64))
    }
}

/// The same number, but 0 for -0, which comes of an empty sum or a change of sign.
#[inline]
pub(crate) fn plain_zero(number: f64) -> f64 {
    number + 0.0
}

/// A number shown to about three significant digits.
pub(crate) struct Approx(pub(crate) f64);

impl fmt::Display for Approx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.0.abs();
        if size != 0.0 && !(1e-5..1e6).contains(&size) {
            return write!(f, "{:.2e}", self.0);
        }
        let decimals = [100.0, 10.0, 1.0, 0.1, 0.01, 1e-3, 1e-4]
            .iter()
            .take_while(|&&bound| size < bound)
            .count();
        let text = format!("{:.decimals$}", plain_zero(self.0));
        match decimals {
            0 => f.write_str(&text),
            _ => f.write_str(text.trim_end_matches('0').trim_end_matches('.')),
        }
    }
}

/// Text from outside, with control characters escaped so that it can neither forge a log line
/// nor drive a terminal.
pub(crate) struct Text<'a>(pub(crate) &'a str);

impl Text<'_> {
    /// Whether a character moves the cursor, or reorders the text around it.
    pub(crate) fn is_unsafe(c: char) -> bool {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }

    /// Escapes each line, and joins them with `line_break`.
    pub(crate) fn lines(&self, line_break: &str) -> String {
        Vec::from_iter(self.0.split('\n').map(|line| Text(line).to_string())).join(line_break)
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            if Self::is_unsafe(c) {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_survives_json_to_the_microsecond() {
        let time = Time::from_secs(1_434_126_327.184_461);
        let json = serde_json::to_string(&time).unwrap();
        assert_eq!(json, "1434126327.184461");
        assert_eq!(serde_json::from_str::<Time>(&json).unwrap(), time);
    }

    #[test]
    fn extreme_times_saturate() {
        let (first, last) = (Time::from_secs(-1e300), Time::from_secs(1e300));
        assert_eq!(first.since(last), Duration::ZERO);
        assert_eq!(last + last.since(first), last);
    }

    #[test]
    fn numbers_read_short() {
        let shown = [0.0, 0.449_999, 5.9, 120.4, 0.001_234, 2.2e9].map(|x| Approx(x).to_string());
        assert_eq!(shown, ["0", "0.45", "5.9", "120", "0.00123", "2.20e9"]);
        assert_eq!(Bytes(3 << 19).to_string(), "1.5 MiB");
    }

    #[test]
    fn zero_has_no_sign() {
        assert_eq!([Approx(-0.0).to_string(), Cpus(-0.0).to_string()], ["0", "0 CPUs"]);
    }

    #[test]
    fn outside_text_stays_on_its_line() {
        assert_eq!(Text("a\nb\x1b[2J").to_string(), "a\\nb\\u{1b}[2J");
    }
}
