//! Tables as text, which is also Markdown.

use std::fmt;
use std::iter::once;

pub(crate) fn row(first: impl ToString, rest: impl IntoIterator<Item: ToString>) -> Vec<String> {
    once(first.to_string()).chain(rest.into_iter().map(|cell| cell.to_string())).collect()
}

/// The first `words` columns hold words, and the rest numbers.
pub(crate) fn table(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    words: usize,
    header: &[impl ToString],
    body: impl IntoIterator<Item = Vec<String>>,
) -> fmt::Result {
    let mut lines =
        Vec::from_iter(once(header.iter().map(ToString::to_string).collect()).chain(body));
    let width = |at: usize| lines.iter().map(|line| line[at].chars().count()).fold(3, usize::max);
    let widths = Vec::from_iter((0..header.len()).map(width));
    let rule = |at| format!("{:->1$}", if at < words { '-' } else { ':' }, widths[at]);
    lines.insert(1, (0..header.len()).map(rule).collect());
    writeln!(f, "\n{title}\n")?;
    for line in lines {
        for (at, (cell, &width)) in line.iter().zip(&widths).enumerate() {
            match at < words {
                true => write!(f, "| {cell:<width$} ")?,
                false => write!(f, "| {cell:>width$} ")?,
            }
        }
        writeln!(f, "|")?;
    }
    Ok(())
}
