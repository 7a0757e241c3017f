//! A config's text as sections of keys, each with its place, and with `--set` applied.

use toml::de::DeValue;

use super::diagnostic::{Errors, Place};
use super::section::{Entry, Section};
use super::tables::{self, raw};
use crate::pipeline::{Raw, suggest_or_list};
use crate::trace::ConfigText;

/// Sections that a config has at most once, as `[source]`.
pub(super) const SINGLE: [&str; 6] = ["source", "pods", "enforce", "record", "guard", "estimator"];
/// Sections that it may have many of, as `[[filter]]`.
const REPEATED: [&str; 7] =
    ["allocation", "figure", "filter", "detector", "strategy", "sink", "test"];

/// The sections, in the order of the file.
pub(super) fn parse(text: &ConfigText, errors: &mut Errors) -> Vec<Section> {
    let mut sections = tables::parse(&text.toml, &SINGLE, &REPEATED, errors);
    for (index, assignment) in text.overrides.iter().enumerate() {
        apply_override(assignment, Place::Override(index), &mut sections, errors);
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

fn apply_override(text: &str, place: Place, sections: &mut Vec<Section>, errors: &mut Errors) {
    let Some((stage, key, value)) = split_override(text) else {
        let help = "as in --set guard.max_kills=3";
        return errors.add(&place, "expected stage.key=value", Some(help.into()));
    };
    let absent = SINGLE
        .into_iter()
        .find(|kind| *kind == stage && sections.iter().all(|it| it.kind != stage));
    sections.extend(absent.map(|kind| Section::empty(kind, place.clone())));
    let Some(section) = sections.iter_mut().find(|section| section.name() == Some(stage)) else {
        let stages = sections.iter().filter_map(Section::name).filter(|it| !SINGLE.contains(it));
        let help = suggest_or_list(stage, "the names", stages.chain(SINGLE));
        return errors.add(&place, format!("no stage or section is named `{stage}`"), Some(help));
    };
    section.entries.retain(|old| old.key != key);
    let (key, value) = (key.into(), Some(value));
    section.entries.push(Entry { key, key_place: place.clone(), value, value_place: place });
}
