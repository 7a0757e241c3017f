//! The types that settings have. Each checks its range once, when it is made.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::{Bytes, Glob, Text};

/// A setting's value as a config file gives it, before it is checked.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Raw {
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Raw>),
    Table(Vec<(String, Raw)>),
}

impl Raw {
    pub(crate) fn as_number(&self) -> Option<f64> {
        if let Raw::Number(number) = self { Some(*number) } else { None }
    }
}

impl fmt::Display for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Raw::Bool(value) => write!(f, "{value}"),
            Raw::Number(value) => write!(f, "{value}"),
            Raw::Text(text) => write!(f, "\"{}\"", Text(text)),
            Raw::List(items) => {
                let items: Vec<_> = items.iter().map(Raw::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Raw::Table(_) => f.write_str("a table"),
        }
    }
}

/// A type that a setting can have.
pub(crate) trait Value: Sized {
    /// What it accepts, worded to follow "must be".
    fn expected() -> String;
    fn parse(raw: &Raw) -> Option<Self>;
    /// The value as `check --print` and the reference give it, or `None` to leave the key out.
    fn to_raw(&self) -> Option<Raw> {
        None
    }
}

/// Implements [`Value`] from its `expected`, its `parse` and, if it has one, its `to_raw`.
macro_rules! impl_value {
    ($type:ty, $expected:expr, |$raw:ident| $parse:expr $(, |$it:ident| $to_raw:expr)?) => {
        impl $crate::pipeline::Value for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn parse($raw: &$crate::pipeline::Raw) -> Option<Self> {
                $parse
            }

            $(fn to_raw(&self) -> Option<$crate::pipeline::Raw> {
                let $it = self;
                $to_raw
            })?
        }
    };
}
pub(crate) use impl_value;

/// A number that its type does not allow.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{value} is not {expected}")]
pub struct OutOfRange {
    value: f64,
    expected: &'static str,
}

macro_rules! bounded {
    ($name:ident($inner:ty), $expected:literal, $allowed:expr) => {
        #[doc = concat!("A setting that is ", $expected, ".")]
        #[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
        pub struct $name(pub(crate) $inner);

        impl $name {
            /// Checks the range.
            pub fn new(value: $inner) -> Result<Self, OutOfRange> {
                let allowed: fn($inner) -> bool = $allowed;
                allowed(value)
                    .then_some(Self(value))
                    .ok_or(OutOfRange { value: value.into(), expected: $expected })
            }
        }

        impl_value!(
            $name,
            $expected,
            |raw| {
                let number = raw.as_number()?;
                let narrowed = number as $inner;
                Self::new(narrowed).ok().filter(|_| f64::from(narrowed) == number)
            },
            |it| Some(Raw::Number(it.0.into()))
        );
    };
}

bounded!(Number(f64), "a number", |x| x.is_finite());
bounded!(NonNegative(f64), "a number of 0 or more", |x| x.is_finite() && x >= 0.0);
bounded!(Positive(f64), "a number above 0", |x| x.is_finite() && x > 0.0);
bounded!(Fraction(f64), "a number from 0 to 1", |x| (0.0..=1.0).contains(&x));
bounded!(Share(f64), "a number above 0 and at most 1", |x| x > 0.0 && x <= 1.0);
bounded!(Count(u32), "a whole number from 0 to 1000000", |n| n <= 1_000_000);
bounded!(PositiveCount(u32), "a whole number from 1 to 1000000", |n| (1..=1_000_000).contains(&n));
bounded!(Window(u32), "a whole number from 2 to 10000", |n| (2..=10_000).contains(&n));

/// Declares an enum that a config spells as one of a few words.
macro_rules! choice {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name { $($(#[$doc])* $variant,)+ }

        impl $crate::pipeline::Value for $name {
            fn expected() -> String {
                format!("one of {}", [$(concat!('"', $word, '"')),+].join(", "))
            }

            fn parse(raw: &$crate::pipeline::Raw) -> Option<Self> {
                match String::parse(raw)?.as_str() {
                    $($word => Some(Self::$variant),)+
                    _ => None,
                }
            }

            fn to_raw(&self) -> Option<$crate::pipeline::Raw> {
                let word = match self { $(Self::$variant => $word,)+ };
                Some($crate::pipeline::Raw::Text(word.into()))
            }
        }
    };
}
pub(crate) use choice;

// Any value at all, for another reader to judge.
impl_value!(Raw, "a value of that key", |raw| Some(raw.clone()), |it| Some(it.clone()));

impl_value!(
    bool,
    "true or false",
    |raw| if let Raw::Bool(value) = raw { Some(*value) } else { None },
    |it| Some(Raw::Bool(*it))
);

impl_value!(
    String,
    "text",
    |raw| if let Raw::Text(text) = raw { Some(text.clone()) } else { None },
    |it| Some(Raw::Text(it.clone()))
);

impl_value!(
    Glob,
    "a cgroup glob such as \"prod/*\" or \"slice:batch\"",
    |raw| String::parse(raw)?.parse().ok(),
    |it| it.text.to_raw()
);

impl_value!(
    PathBuf,
    "a path",
    |raw| String::parse(raw).filter(|path| !path.is_empty()).map(Self::from),
    |it| Some(Raw::Text(it.display().to_string()))
);

impl_value!(
    Duration,
    "a duration of at most a year, such as \"250ms\" or \"10s\"",
    |raw| {
        const YEAR: Duration = Duration::from_secs(366 * 86_400);
        match raw {
            // Zero is the one duration that needs no unit.
            Raw::Number(0.0) => Some(Duration::ZERO),
            Raw::Text(text) => humantime::parse_duration(text).ok().filter(|span| *span <= YEAR),
            _ => None,
        }
    },
    |it| Some(Raw::Text(humantime::format_duration(*it).to_string()))
);

impl_value!(
    Bytes,
    "a number of bytes, or a size such as \"64MiB\"",
    |raw| match raw {
        Raw::Number(bytes) if *bytes >= 0.0 && bytes.fract() == 0.0 => {
            Some(Bytes(*bytes as u64))
        }
        Raw::Text(text) => parse_size::parse_size(text).ok().map(Bytes),
        _ => None,
    },
    |it| Some(match it.0 % (1 << 20) {
        0 => Raw::Text(format!("{}MiB", it.0 >> 20)),
        _ => Raw::Number(it.0 as f64),
    })
);

impl<T: Value> Value for Option<T> {
    fn expected() -> String {
        T::expected()
    }

    fn parse(raw: &Raw) -> Option<Self> {
        T::parse(raw).map(Some)
    }

    fn to_raw(&self) -> Option<Raw> {
        self.as_ref()?.to_raw()
    }
}

impl<T: Value> Value for Vec<T> {
    fn expected() -> String {
        format!("a list, each item {}", T::expected())
    }

    fn parse(raw: &Raw) -> Option<Self> {
        match raw {
            Raw::List(items) => items.iter().map(T::parse).collect(),
            _ => None,
        }
    }

    fn to_raw(&self) -> Option<Raw> {
        Some(Raw::List(self.iter().filter_map(T::to_raw).collect()))
    }
}

/// The name of a built-in signal, a figure, or a filter further up.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::From)]
#[from(&str)]
pub struct SignalName(pub(crate) String);

impl From<&SignalName> for SignalName {
    fn from(name: &SignalName) -> Self {
        name.clone()
    }
}

impl_value!(SignalName, "a signal's name", |raw| String::parse(raw).map(Self), |it| it.0.to_raw());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_checked_at_both_ends() {
        assert!(Share::new(1.0).is_ok());
        assert!(Share::new(0.0).is_err());
        assert!(Number::new(f64::NAN).is_err());
        assert_eq!(Fraction::new(1.5).unwrap_err().to_string(), "1.5 is not a number from 0 to 1");
    }

    #[test]
    fn a_count_is_never_rounded_or_clamped() {
        for bad in [2.5, -1.0, 1e12, f64::NAN] {
            assert_eq!(Count::parse(&Raw::Number(bad)), None, "{bad}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(Duration::parse(&Raw::Number(10.0)), None);
        let parsed = Duration::parse(&Raw::Text("1m 30s".into()));
        assert_eq!(parsed, Some(Duration::from_secs(90)));
    }
}
