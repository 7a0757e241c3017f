//! One key that is searched: its values, laid out along a line from 0 to 1.

use std::time::Duration;

use super::keys::{ParameterKeys, Scale};
use crate::config::Place;
use crate::config::section::{Reading, to_toml};
use crate::pipeline::{Number, Raw, Value};

#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub(crate) key: String,
    domain: Domain,
    pub(super) key_place: Place,
    pub(super) domain_place: Place,
}

#[derive(Clone, Debug)]
enum Domain {
    /// At least one.
    Values(Vec<Raw>),
    Range(Range),
}

#[derive(Clone, Copy, Debug)]
struct Range {
    least: f64,
    most: f64,
    unit: Unit,
    scale: Scale,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Real,
    Whole,
    Seconds,
}

impl Unit {
    fn amount(self, raw: &Raw) -> Option<f64> {
        match self {
            Unit::Seconds => Duration::parse(raw).map(|span| span.as_secs_f64()),
            Unit::Real | Unit::Whole => Number::parse(raw).map(|number| number.0),
        }
    }

    fn raw(self, amount: f64) -> Raw {
        if self != Unit::Seconds {
            return Raw::Number(amount);
        }
        let span = Duration::from_micros((amount * 1e6).round() as u64);
        Raw::Text(humantime::format_duration(span).to_string().replace(' ', ""))
    }
}

impl Range {
    fn read(ends: &[Raw], scale: Scale) -> Result<Self, &'static str> {
        const SHAPE: &str = "`range` must be two numbers or two durations, the least first";
        let [least, most] = ends else { return Err(SHAPE) };
        let unit = if matches!(most, Raw::Text(_)) { Unit::Seconds } else { Unit::Real };
        match unit.amount(least).zip(unit.amount(most)) {
            Some((least, _)) if least <= 0.0 && scale == Scale::Log => {
                Err("a `range` on a log scale must start above 0")
            }
            Some((least, most)) if least < most && (most - least).is_finite() => {
                Ok(Self { least, most, unit, scale })
            }
            _ => Err(SHAPE),
        }
    }

    fn warp(self, amount: f64) -> f64 {
        if self.scale == Scale::Log { libm::log(amount) } else { amount }
    }

    /// The ends on the line. Whole numbers at the ends get as much of it as those between.
    fn ends(self) -> (f64, f64) {
        let margin = if self.unit == Unit::Whole { 0.5 } else { 0.0 };
        (self.warp(self.least - margin), self.warp(self.most + margin))
    }

    /// Rounded to what a person would write, which also keeps the search from splitting hairs.
    fn at(self, position: f64) -> f64 {
        let (start, end) = self.ends();
        let warped = start + position * (end - start);
        let (exact, fineness) = match self.scale {
            Scale::Linear => (warped, (self.most - self.least) / 20.0),
            Scale::Log => {
                let exact = libm::exp(warped);
                (exact, (exact / 10.0).min((self.most - self.least) / 20.0))
            }
        };
        let finest = if self.unit == Unit::Whole { 0.0 } else { -300.0 };
        let exponent = libm::log10(fineness).floor().max(finest);
        let steps = (exact / libm::exp10(exponent)).round();
        let rounded = format!("{steps}e{exponent}").parse().unwrap_or(exact);
        f64::clamp(rounded, self.least, self.most)
    }
}

impl Parameter {
    pub(super) fn read(keys: &mut Reading<'_>) -> Option<Self> {
        let ParameterKeys { key, range, scale, values } = keys.settings()?;
        let (domain_key, domain) = match (range, values) {
            _ if keys.has_bad_value => return None,
            _ if !key.contains('.') || key.contains('=') => {
                ("key", Err("`key` must be STAGE.KEY, as in \"guard.max_kills\""))
            }
            (Some(ends), None) => ("range", Range::read(&ends, scale).map(Domain::Range)),
            (None, Some(values)) if values.is_empty() => ("values", Err("`values` is empty")),
            (None, Some(_)) if scale == Scale::Log => ("scale", Err("`scale` needs a `range`")),
            (None, Some(values)) => ("values", Ok(Domain::Values(values))),
            _ => ("values", Err("a parameter needs either `range` or `values`")),
        };
        let domain = domain.inspect_err(|message| keys.reject(domain_key, *message)).ok()?;
        let [key_place, domain_place] = ["key", domain_key].map(|it| keys.section.place_of(it));
        Some(Self { key, domain, key_place: key_place.clone(), domain_place: domain_place.clone() })
    }

    /// An argument for `--set`.
    pub(crate) fn assignment(&self, value: &Raw) -> String {
        match value {
            // Bare, it needs no quotes in a shell.
            Raw::Text(text) if text != "0" && Duration::parse(value).is_some() => {
                format!("{}={text}", self.key)
            }
            _ => format!("{}={}", self.key, to_toml(value)),
        }
    }

    pub(crate) fn value_at(&self, position: f64) -> Raw {
        match &self.domain {
            Domain::Values(values) => {
                values[((position * values.len() as f64) as usize).min(values.len() - 1)].clone()
            }
            Domain::Range(range) => range.unit.raw(range.at(position)),
        }
    }

    /// Where a value lies, or the nearest end. `None` for one that is not among the `values`.
    pub(crate) fn position_of(&self, value: &Raw) -> Option<f64> {
        match &self.domain {
            Domain::Values(values) => {
                let index = values.iter().position(|known| known == value)?;
                Some((index as f64 + 0.5) / values.len() as f64)
            }
            Domain::Range(range) => {
                let amount = range.unit.amount(value)?.clamp(range.least, range.most);
                let (start, end) = range.ends();
                Some((range.warp(amount) - start) / (end - start))
            }
        }
    }

    /// How far along the line the next value is, where there are few.
    pub(crate) fn spacing(&self) -> f64 {
        match &self.domain {
            Domain::Values(values) => 1.0 / values.len() as f64,
            Domain::Range(range) if range.unit == Unit::Whole => {
                1.0 / (range.most - range.least + 1.0)
            }
            Domain::Range(_) => 0.0,
        }
    }

    /// The values that the file spells out.
    pub(super) fn written_values(&self) -> Vec<Raw> {
        match &self.domain {
            Domain::Values(values) => values.clone(),
            Domain::Range(range) => [range.least, range.most].map(|end| range.unit.raw(end)).into(),
        }
    }

    /// Keeps to whole numbers if the ends are whole and the key refuses what lies between.
    pub(super) fn learn_unit(&mut self, accepts: impl Fn(&Self, &Raw) -> bool) {
        let Domain::Range(range @ Range { least, most, unit: Unit::Real, .. }) = self.domain else {
            return;
        };
        let takes = |amount| accepts(self, &Raw::Number(amount));
        if least.fract() == 0.0 && most.fract() == 0.0 && !takes(least + 0.5) && !takes(most - 0.5)
        {
            self.domain = Domain::Range(Range { unit: Unit::Whole, ..range });
        }
    }
}
