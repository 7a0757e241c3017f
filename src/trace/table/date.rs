//! Times that are written as dates.

use std::time::SystemTime;

const ADVICE: &str = "is not a time; write seconds, or a date such as 2024-06-30T12:00:00Z";

/// Seconds since the epoch. A date without a zone is in UTC. The error ends a sentence about `text`.
pub(crate) fn parse(text: &str) -> Result<f64, &'static str> {
    let text = text.to_ascii_uppercase();
    let (date, clock) = text.split_once(['T', ' ']).unwrap_or((&text, "0:00"));
    let (year, month, day) = match date.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
        [year, month, day] if year.len() == 4 => (year, month, day),
        // Nobody writes the month first with points.
        [day, month, year] if year.len() == 4 && date.contains('.') => (year, month, day),
        [_, _, _] if date.starts_with(|c: char| c.is_ascii_digit()) => {
            return Err(
                "could have the day or the month first; write the year first, as in 2024-06-30 12:00:00",
            );
        }
        _ => return Err(ADVICE),
    };
    let half = ["AM", "PM"].into_iter().position(|half| clock.ends_with(half));
    let clock = if half.is_some() { &clock[..clock.len() - 2] } else { clock };
    let clock = clock.trim_end_matches("UTC").trim_end_matches('Z').trim();
    let (clock, zone) = clock.split_at(clock.find(['+', '-']).unwrap_or(clock.len()));
    let (hour, minute, second) = match clock.trim_end().split(':').collect::<Vec<_>>()[..] {
        [hour, minute] => (hour, minute, "00"),
        [hour, minute, second] => (hour, minute, second),
        _ => return Err(ADVICE),
    };
    let hour = match (half, hour.parse::<usize>()) {
        (None, _) => hour.to_owned(),
        (Some(half), Ok(hour @ 1..=12)) => (hour % 12 + 12 * half).to_string(),
        (Some(_), _) => return Err(ADVICE),
    };
    let (second, fraction) = second.split_once(['.', ',']).unwrap_or((second, "0"));
    let whole = format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{minute}:{second}Z");
    let seconds = || {
        let since_epoch =
            humantime::parse_rfc3339(&whole).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        let fraction: f64 = format!("0.{}", digits(fraction)?).parse().ok()?;
        Some(since_epoch.as_secs_f64() + fraction - offset_secs(zone)?)
    };
    seconds().ok_or(ADVICE)
}

fn digits(text: &str) -> Option<&str> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then_some(text)
}

/// Of nothing, `+02`, `+0200` or `+02:00`.
fn offset_secs(zone: &str) -> Option<f64> {
    let Some((sign, amount)) = zone.split_at_checked(1) else { return Some(0.0) };
    let amount = amount.replace(':', "");
    let (hours, minutes) = match digits(&amount)?.len() {
        2 => (&*amount, "0"),
        4 => amount.split_at(2),
        _ => return None,
    };
    let seconds = hours.parse::<f64>().ok()? * 3600.0 + minutes.parse::<f64>().ok()? * 60.0;
    Some(if sign == "-" { -seconds } else { seconds })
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
        ] {
            assert_eq!(parse(text), Ok(1_700_000_000.5), "{text}");
        }
    }

    #[test]
    fn what_could_be_two_moments_or_none_is_refused() {
        assert!(parse("01/02/2024 10:00").unwrap_err().contains("the day or the month"));
        for text in [
            "2023-11-14 22:13:20 PM",
            "2023-11-14 10:13:20.5 CET",
            "2023-02-30",
            "10:13:20",
            "é-é-éé é:é",
        ] {
            assert_eq!(parse(text), Err(ADVICE), "{text}");
        }
    }
}
