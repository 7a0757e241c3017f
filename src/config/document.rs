//! A config's text as sections of keys, each with its place, and with `--set` applied.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::diagnostic::{Errors, Place};
use super::section::{Entry, Section};
use crate::pipeline::{Raw, suggest};
use crate::trace::ConfigText;

/// Sections that a config has at most once, as `[source]`.
pub(super) const SINGLE: [&str; 5] = ["source", "enforce", "record", "guard", "estimator"];
/// Sections that it may have many of, as `[[filter]]`.
pub(super) const REPEATED: [&str; 7] =
    ["allocation", "figure", "filter", "detector", "strategy", "sink", "test"];
/// Keys that hold tables, each of which is read as a section of this kind.
const NESTED: [&str; 3] = ["test.expect", "test.forbid", "trace.harm"];

/// The sections, with those of one kind in the order of the file.
pub(super) fn parse(text: &ConfigText, errors: &mut Errors) -> Vec<Section> {
    let (root, syntax_errors) = DeTable::parse_recoverable(&text.toml);
    let mut broken_lines = Vec::new();
    for error in syntax_errors {
        let span = error.span().unwrap_or(0..0);
        let before = &text.toml.as_bytes()[..span.start.min(text.toml.len())];
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
        // One slip sets off several errors on its line, and only the first is the cause.
        if !broken_lines.contains(&line_start) {
            broken_lines.push(line_start);
            errors.add(&Place::Span(span), error.message(), None);
        }
    }
    let mut sections = Vec::new();
    let reader = Reader { toml: &text.toml, broken_lines };
    for (key, value) in root.get_ref() {
        reader.read_top_level(
            key.get_ref(),
            &Place::Span(key.span()),
            value,
            &mut sections,
            errors,
        );
    }
    for (index, assignment) in text.overrides.iter().enumerate() {
        if let Err((message, help)) =
            apply_override(assignment, Place::Override(index), &mut sections)
        {
            errors.add(&Place::Override(index), message, help);
        }
    }
    sections
}

pub(super) struct Reader<'a> {
    pub(super) toml: &'a str,
    /// The starts of the lines that have a syntax error.
    pub(super) broken_lines: Vec<usize>,
}

impl Reader<'_> {
    pub(super) fn is_on_broken_line(&self, offset: usize) -> bool {
        let before = &self.toml.as_bytes()[..offset.min(self.toml.len())];
        self.broken_lines.contains(&memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1))
    }

    fn read_top_level(
        &self,
        name: &str,
        place: &Place,
        value: &Spanned<DeValue<'_>>,
        sections: &mut Vec<Section>,
        errors: &mut Errors,
    ) {
        let single = SINGLE.into_iter().find(|kind| *kind == name);
        let repeated = REPEATED.into_iter().find(|kind| *kind == name);
        match (single, repeated, value.get_ref()) {
            (Some(kind), _, DeValue::Table(table)) => {
                sections.push(self.section(kind, place.clone(), table))
            }
            (Some(kind), ..) => errors.add(
                place,
                format!("`{kind}` must be one table"),
                Some(format!("write `[{kind}]`")),
            ),
            (_, Some(kind), DeValue::Array(items))
                if items.iter().all(|item| item.get_ref().is_table()) =>
            {
                let section = |item: &Spanned<DeValue<'_>>| {
                    Some(self.section(kind, Place::Span(item.span()), item.get_ref().as_table()?))
                };
                sections.extend(items.iter().filter_map(section));
            }
            (_, Some(kind), _) => errors.add(
                place,
                format!("`{kind}` must be a list of tables"),
                Some(format!("write `[[{kind}]]`")),
            ),
            _ if self.is_on_broken_line(value.span().start) => {}
            _ => {
                let all = SINGLE.into_iter().chain(REPEATED);
                let help = suggest(name, all.clone()).unwrap_or_else(|| {
                    format!("the sections are {}", all.collect::<Vec<_>>().join(", "))
                });
                errors.add(place, format!("unknown section `{name}`"), Some(help));
            }
        }
    }

    pub(super) fn section(&self, kind: &'static str, place: Place, table: &DeTable<'_>) -> Section {
        let entries = table.iter().map(|(key, value)| Entry {
            key: key.get_ref().to_string(),
            key_place: Place::Span(key.span()),
            value: (!self.is_on_broken_line(key.span().start)).then(|| raw(value.get_ref())),
            value_place: Place::Span(value.span()),
        });
        let mut section = Section::new(kind, place, entries.collect());
        for nested in NESTED {
            let key = nested.split_once('.').filter(|(parent, _)| *parent == kind);
            let Some(value) = key.and_then(|(_, key)| table.get(key)) else { continue };
            let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |all| all);
            section.children.extend(items.iter().filter_map(|item| {
                Some(self.section(nested, Place::Span(item.span()), item.get_ref().as_table()?))
            }));
        }
        section
    }
}

fn raw(value: &DeValue<'_>) -> Raw {
    match value {
        DeValue::String(text) => Raw::Text(text.to_string()),
        DeValue::Integer(integer) => Raw::Number(
            i128::from_str_radix(integer.as_str(), integer.radix())
                .map_or(f64::INFINITY, |whole| whole as f64),
        ),
        DeValue::Float(float) => Raw::Number(float.as_str().parse().unwrap_or(f64::NAN)),
        DeValue::Boolean(flag) => Raw::Bool(*flag),
        DeValue::Datetime(time) => Raw::Text(time.to_string()),
        DeValue::Array(items) => Raw::List(items.iter().map(|item| raw(item.get_ref())).collect()),
        DeValue::Table(table) => Raw::Table(
            table
                .iter()
                .map(|(key, value)| (key.get_ref().to_string(), raw(value.get_ref())))
                .collect(),
        ),
    }
}

/// The stage, the key and the value in an argument of `--set`.
pub(super) fn split_override(assignment: &str) -> Option<(&str, &str, Raw)> {
    let (path, value) = assignment.split_once('=')?;
    let ((stage, key), value) = (path.trim().split_once('.')?, value.trim());
    // A shell strips quotes, so what is not a TOML value is taken as text.
    let value = DeValue::parse(value)
        .map_or_else(|_| Raw::Text(value.into()), |parsed| raw(parsed.get_ref()));
    Some((stage, key, value))
}

fn apply_override(
    assignment: &str,
    place: Place,
    sections: &mut Vec<Section>,
) -> Result<(), (String, Option<String>)> {
    let Some((stage, key, value)) = split_override(assignment) else {
        return Err((
            "expected stage.key=value".into(),
            Some("as in --set guard.max_kills=3".into()),
        ));
    };
    if let Some(kind) = SINGLE
        .into_iter()
        .find(|kind| *kind == stage && sections.iter().all(|section| section.kind != stage))
    {
        sections.push(Section::new(kind, place.clone(), Vec::new()));
    }
    let Some(index) = sections.iter().position(|section| section.name() == Some(stage)) else {
        let names = || sections.iter().filter_map(Section::name);
        let help = suggest(stage, names().chain(SINGLE)).unwrap_or_else(|| {
            format!(
                "the names are {}",
                names()
                    .filter(|name| !SINGLE.contains(name))
                    .chain(SINGLE)
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        });
        return Err((format!("no stage or section is named `{stage}`"), Some(help)));
    };
    sections[index].set(Entry {
        key: key.into(),
        key_place: place.clone(),
        value: Some(value),
        value_place: place,
    });
    Ok(())
}
