//! Times that are written as dates.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

const ADVICE: &str = "is not a time; write seconds, or a date such as 2024-06-30T12:00:00Z";
const AMBIGUOUS: &str =
    "could have the day or the month first; write the year first, as in 2024-06-30 12:00:00";

/// In these a space stands for any number of spaces, and so also for none.
const WEEKDAYS: &[&str] = &["%A, ", "%a, ", "%A ", "%a ", ""];
const DAYS: &[&str] = &[
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    // Nobody writes the month first with points.
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d/%b/%Y",
    "%Y-%b-%d",
    "%B %d, %Y",
    "%b %d, %Y",
    "%B %d %Y",
    "%b %d %Y",
    // As `date` prints it.
    "%b %d %H:%M:%S UTC %Y",
    "%b %d %I:%M:%S %p UTC %Y",
    "%b %d %H:%M:%S %Y",
];
const JOINTS: &[&str] = &["T", ", ", " AT ", " @ ", " "];
const CLOCKS: &[&str] = &["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", ""];
const ZONES: &[&str] = &["Z", " UTC", " GMT", ""];
const OFFSETS: &[&str] = &[" %:z", " %z", " %:::z", ""];

/// Seconds since the epoch. A date without a zone is in UTC. The error ends a sentence about `text`.
pub(crate) fn parse(text: &str) -> Result<f64, &'static str> {
    // Spreadsheets put a narrow no-break space before AM and PM.
    let text = text.to_ascii_uppercase().replace(char::is_whitespace, " ");
    let (_, text) = take(WEEKDAYS, &text).ok_or(ADVICE)?;
    let mut moments = DAYS.iter().filter_map(|day| moment(day, text));
    let first = moments.next().ok_or(ADVICE)?;
    if moments.any(|other| other != first) {
        return Err(AMBIGUOUS);
    }
    Ok(first.as_duration().as_secs_f64())
}

/// What the first format that fits makes of the start of `text`, and the rest.
fn take<'a>(formats: &[&str], text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    formats.iter().find_map(|format| {
        let (fields, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        Some((fields, text.get(length..)?))
    })
}

fn moment(day: &str, text: &str) -> Option<Timestamp> {
    let (day, rest) = take(&[day], text)?;
    // A year of two digits would pass for one in antiquity.
    let date = day.to_date().ok().filter(|date| *date >= Date::constant(1970, 1, 1))?;
    // `%Y` and `%y` stop after their digits, whatever follows.
    if rest.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    // ISO 8601 allows a decimal comma.
    let rest = take(JOINTS, rest)?.1.replace(',', ".");
    let (clock, rest) = take(CLOCKS, &rest)?;
    let (zone, rest) = take(OFFSETS, take(ZONES, rest)?.1)?;
    let time = if day.hour().is_some() { day } else { clock }.to_time().ok()?;
    let offset = zone.offset().unwrap_or(Offset::UTC);
    offset.to_timestamp(date.to_datetime(time)).ok().filter(|_| rest.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unambiguous_spelling_is_the_same_moment() {
        for text in [
            "2023-11-14T22:13:20.5Z",
            "2023-11-14 22:13:20,500",
            "2023/11/14 22:13:20.5 UTC",
            "14.11.2023 22:13:20.5",
            "2023-11-14 10:13:20.5 PM",
            "2023-11-15t3:43:20.5+05:30",
            "2023-11-14 17:13:20.5 -0500",
            "2023-11-14 23:13:20.5+01",
            "14/11/2023 22:13:20.5",
            "11/14/2023, 10:13:20.5\u{202f}pm",
            "14 Nov 2023 22:13:20.5",
            "14-Nov-23 22:13:20.5",
            "14-nov-2023 22:13:20.5",
            "Nov 14, 2023 @ 22:13:20.500",
            "Tuesday, November 14, 2023 at 10:13:20.5 PM",
            "Tue, 14 Nov 2023 23:13:20.5 +0100",
            "Tue Nov 14 2023 23:13:20.5 GMT+0100",
        ] {
            assert_eq!(parse(text), Ok(1_700_000_000.5), "{text}");
        }
        for text in ["Tue Nov 14 22:13:20 UTC 2023", "Tue Nov 14 10:13:20 PM UTC 2023"] {
            assert_eq!(parse(text), Ok(1_700_000_000.0), "{text}");
        }
        for text in ["1970-01-02", "2 January 1970", "02-Jan-1970", "Jan 2, 1970 12:00 AM"] {
            assert_eq!(parse(text), Ok(86_400.0), "{text}");
        }
    }

    #[test]
    fn what_could_be_two_moments_or_none_is_refused() {
        assert_eq!(parse("01/02/2024 10:00"), Err(AMBIGUOUS));
        for text in [
            "2023-11-14 22:13:20 PM",
            "2023-11-14 10:13:20.5 CET",
            "2023-02-30",
            "10/11/12 10:13",
            "Nov 14 22:13:20",
            "10:13:20",
            "é-é-éé é:é",
        ] {
            assert_eq!(parse(text), Err(ADVICE), "{text}");
        }
    }
}
