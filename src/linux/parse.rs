//! The text of cgroup files. Anything unexpected is `None`.

use crate::model::{Nanos, Stall};

/// The number after `key` in a file of `key value` lines.
pub(crate) fn field(text: &str, key: &str) -> Option<u64> {
    fields(text, [key])[0]
}

/// As [`field`] for each of `keys`, in one pass.
pub(crate) fn fields<const N: usize>(text: &str, keys: [&str; N]) -> [Option<u64>; N] {
    let (mut values, mut lines) = ([None; N], text.lines());
    while values.contains(&None)
        && let Some(line) = lines.next()
    {
        for (key, value) in keys.iter().zip(&mut values) {
            *value = value.or_else(|| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
        }
    }
    values
}

pub(crate) fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

/// The totals of a pressure file. Its averages move only every 2 s, which is too slow to use.
pub(crate) fn pressure(text: &str) -> Option<Stall> {
    let total = |kind: &str| {
        let line = text.lines().find(|line| line.starts_with(kind))?;
        number(line.rsplit_once('=').filter(|(before, _)| before.ends_with("total"))?.1)
            .map(Nanos::from_micros)
    };
    Some(Stall { some: total("some ")?, full: total("full ") })
}

/// A thread's run and wait time in nanoseconds. A kernel with accounting off prints zeros.
pub(crate) fn schedstat(text: &str) -> Option<(u64, u64)> {
    let mut numbers = text.split_ascii_whitespace().map(number);
    let (run, wait, timeslices) = (numbers.next()??, numbers.next()??, numbers.next()??);
    (timeslices > 0).then_some((run, wait))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_matched_whole() {
        let text = "inactive_file 5\nactive_file_x 6\nactive_file 7\n";
        assert_eq!(field(text, "active_file"), Some(7));
        assert_eq!(field("usage_usec -1\n", "usage_usec"), None);
    }

    #[test]
    fn pressure_needs_some_but_not_full() {
        let old = "some avg10=1.00 avg60=0.00 avg300=0.00 total=12\n";
        assert_eq!(pressure(old), Some(Stall { some: Nanos(12_000), full: None }));
        assert_eq!(pressure("some avg10=1.00 total=\n"), None);
        assert_eq!(pressure(""), None);
    }
}
