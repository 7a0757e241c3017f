//! Numbers as spreadsheets and people write them.

use std::str::FromStr;

/// What exporters write for a value that they do not have.
const BLANKS: [&str; 12] = [
    "",
    "-",
    "--",
    "na",
    "n/a",
    "nan",
    "null",
    "none",
    "\\n",
    "inf",
    "<not counted>",
    "<not supported>",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    fn symbol(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err("expected `point` or `comma`"),
        }
    }
}

/// A cell, read under both decimal marks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Numeral {
    /// It has neither a point nor a comma.
    Plain(f64),
    /// Only one mark makes a number of it.
    Shows(DecimalMark, f64),
    /// Like `1.234`.
    Ambiguous {
        with_point: f64,
        with_comma: f64,
    },
    Invalid,
}

impl Numeral {
    pub(super) fn of(text: &str) -> Self {
        if !text.contains(['.', ',']) {
            return parse(text, DecimalMark::Point).map_or(Self::Invalid, Self::Plain);
        }
        match (parse(text, DecimalMark::Point), parse(text, DecimalMark::Comma)) {
            (Some(with_point), Some(with_comma)) => Self::Ambiguous { with_point, with_comma },
            (Some(number), None) => Self::Shows(DecimalMark::Point, number),
            (None, Some(number)) => Self::Shows(DecimalMark::Comma, number),
            (None, None) => Self::Invalid,
        }
    }
}

/// Whether a cell stands for no value. A spreadsheet's errors, such as `#DIV/0!`, do.
pub(in crate::trace) fn is_blank(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    BLANKS.iter().any(|blank| text.eq_ignore_ascii_case(blank))
        || ["inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word))
        || (text.starts_with('#') && text.ends_with(['!', '?', 'A']))
}

/// Whether a spreadsheet has cut a long number down to a form such as `1.23457E+11`.
pub(super) fn is_abbreviated(text: &str) -> bool {
    text.split_once("E+").is_some_and(|(digits, _)| digits.len() == "1.23457".len())
}

/// Digits may be grouped in threes, by the other mark, a space or an apostrophe.
fn parse(text: &str, mark: DecimalMark) -> Option<f64> {
    let is_grouping =
        |c: char| c == mark.other().symbol() || c.is_whitespace() || matches!(c, '\'' | '’' | '_');
    let number = if text.contains(|c| c == ',' || is_grouping(c)) {
        let (whole, fraction) = text.split_once(mark.symbol()).unwrap_or((text, ""));
        let mut groups = whole.trim_start_matches(['+', '-']).split(is_grouping);
        let first = groups.next()?;
        let may_lead = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !groups.all(|group| {
            may_lead && group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit())
        }) {
            return None;
        }
        format!("{}.{fraction}", whole.replace(is_grouping, "")).parse()
    } else {
        text.parse()
    };
    number.ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn a_number_shows_its_decimal_mark_where_it_can() {
        for (text, numeral) in [
            ("1234", Numeral::Plain(1234.0)),
            ("2e9", Numeral::Plain(2e9)),
            ("1\u{202f}234'567", Numeral::Plain(1_234_567.0)),
            ("0.125", Numeral::Shows(Point, 0.125)),
            ("1234,567", Numeral::Shows(Comma, 1234.567)),
            ("1,5E+3", Numeral::Shows(Comma, 1500.0)),
            ("1,234,567", Numeral::Shows(Point, 1_234_567.0)),
            ("-1.234,5", Numeral::Shows(Comma, -1234.5)),
            ("1\u{a0}234,5", Numeral::Shows(Comma, 1234.5)),
            ("1.234", Numeral::Ambiguous { with_point: 1.234, with_comma: 1234.0 }),
            ("12,500", Numeral::Ambiguous { with_point: 12500.0, with_comma: 12.5 }),
        ] {
            assert_eq!(Numeral::of(text), numeral, "{text}");
        }
    }

    #[test]
    fn what_is_nearly_a_number_is_none() {
        for text in ["1 2", "1,23,4", "1.2.3", "about 5", "5%", "1e999", "0x10", ",", "１２"] {
            assert_eq!(Numeral::of(text), Numeral::Invalid, "{text}");
        }
    }
}
