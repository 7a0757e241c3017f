//! A config's text as sections of keys, each with its place, and with `--set` applied.

use toml::de::DeValue;

use super::diagnostic::{Errors, Place};
use super::section::{Entry, Section};
use super::tables::{self, raw};
use crate::pipeline::{Raw, suggest_or_list};
use crate::trace::ConfigText;

/// Sections that a config has at most once, as `[source]`.
pub(super) const SINGLE: [&str; 5] = ["source", "enforce", "record", "guard", "estimator"];
/// Sections that it may have many of, as `[[filter]]`.
const REPEATED: [&str; 7] =
    ["allocation", "figure", "filter", "detector", "strategy", "sink", "test"];

/// The sections, in the order of the file.
pub(super) fn parse(text: &ConfigText, errors: &mut Errors) -> Vec<Section> {
    let mut sections = tables::parse(&text.toml, &SINGLE, &REPEATED, errors);
    for (index, assignment) in text.overrides.iter().enumerate() {
        if let Err((message, help)) =
            apply_override(assignment, Place::Override(index), &mut sections)
        {
            errors.add(&Place::Override(index), message, help);
        }
    }
    sections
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
        sections.push(Section::empty(kind, place.clone()));
    }
    let Some(index) = sections.iter().position(|section| section.name() == Some(stage)) else {
        let stages = sections.iter().filter_map(Section::name).filter(|it| !SINGLE.contains(it));
        let help = suggest_or_list(stage, "the names", stages.chain(SINGLE));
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
