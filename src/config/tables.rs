//! Splits a TOML file into its tables, each key with its place.

use std::collections::BTreeMap;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::diagnostic::{Errors, Place};
use super::section::{Entry, Reading, Section};
use crate::pipeline::{Raw, Settings, suggest_or_list};

/// Keys that hold tables, each of which is read as a section of this kind.
const NESTED: [&str; 3] = ["test.expect", "test.forbid", "trace.harm"];

/// The tables in the order of the file. Those of a `single` kind are written `[kind]`, and those of
/// a `repeated` kind `[[kind]]`.
pub(super) fn parse(
    toml: &str,
    single: &[&'static str],
    repeated: &[&'static str],
    errors: &mut Errors,
) -> Vec<Section> {
    let (root, syntax_errors) = DeTable::parse_recoverable(toml);
    let mut broken = BrokenLines::default();
    for error in syntax_errors {
        let span = error.span().unwrap_or(0..0);
        // One slip sets off several errors on its line, and only the first is the cause.
        if !broken.contain(span.start) {
            broken.add(toml, span.start);
            errors.add(&Place::Span(span), error.message(), None);
        }
    }
    let kinds = || single.iter().chain(repeated).copied();
    let mut found = Vec::new();
    for (key, value) in root.get_ref() {
        let (name, place) = (key.get_ref(), Place::Span(key.span()));
        let is_single = single.contains(&&**name);
        let (message, help) = match (kinds().find(|kind| kind == name), value.get_ref()) {
            (Some(kind), DeValue::Table(_)) if is_single => {
                found.push((kind, value));
                continue;
            }
            (Some(kind), _) if is_single => {
                (format!("`{kind}` must be one table"), format!("write `[{kind}]`"))
            }
            (Some(kind), DeValue::Array(items))
                if items.iter().all(|item| item.get_ref().is_table()) =>
            {
                found.extend(items.iter().map(|item| (kind, item)));
                continue;
            }
            (Some(kind), _) => {
                (format!("`{kind}` must be a list of tables"), format!("write `[[{kind}]]`"))
            }
            (None, _) if broken.contain(key.span().start) => continue,
            (None, _) => (
                format!("unknown section `{name}`"),
                suggest_or_list(name, "the sections", kinds()),
            ),
        };
        errors.add(&place, message, Some(help));
    }
    found.sort_by_key(|(_, table)| table.span().start);
    let read = |(kind, table)| section(kind, single.contains(&kind), table, &broken);
    found.into_iter().filter_map(read).collect()
}

/// The settings in the one table of a kind, or the defaults if the file lacks it.
pub(super) fn read_single<T: Settings>(
    sections: &[Section],
    kind: &'static str,
    errors: &mut Errors,
) -> Option<T> {
    let absent = Section::empty(kind, Place::Span(0..0));
    let section = of_kind(sections, kind).next().unwrap_or(&absent);
    read(section, errors, |keys| keys.settings())
}

pub(super) fn of_kind<'a>(
    sections: &'a [Section],
    kind: &'static str,
) -> impl Iterator<Item = &'a Section> + use<'a> {
    sections.iter().filter(move |section| section.kind == kind)
}

/// Takes keys from a section, and reports the rest.
pub(super) fn read<T>(
    section: &Section,
    errors: &mut Errors,
    take: impl FnOnce(&mut Reading<'_>) -> T,
) -> T {
    let mut unused = String::new();
    let mut keys = Reading::new(section, errors, &mut unused);
    let value = take(&mut keys);
    keys.finish();
    value
}

/// Where each line that has a syntax error starts, and where it ends.
#[derive(Default)]
struct BrokenLines(BTreeMap<usize, usize>);

impl BrokenLines {
    fn add(&mut self, toml: &str, offset: usize) {
        let (before, after) = toml.as_bytes().split_at(offset.min(toml.len()));
        let start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
        let end = memchr::memchr(b'\n', after).map_or(usize::MAX, |newline| before.len() + newline);
        self.0.insert(start, end);
    }

    fn contain(&self, offset: usize) -> bool {
        self.0.range(..=offset).next_back().is_some_and(|(_, end)| offset <= *end)
    }
}

/// `None` if the value is no table.
fn section(
    kind: &'static str,
    is_single: bool,
    value: &Spanned<DeValue<'_>>,
    broken: &BrokenLines,
) -> Option<Section> {
    let table = value.get_ref().as_table()?;
    let entries = table.iter().map(|(key, value)| Entry {
        key: key.get_ref().to_string(),
        key_place: Place::Span(key.span()),
        value: (!broken.contain(key.span().start)).then(|| raw(value.get_ref())),
        value_place: Place::Span(value.span()),
    });
    let mut children = Vec::new();
    for nested in NESTED {
        let key = nested.split_once('.').filter(|(parent, _)| *parent == kind);
        let Some(value) = key.and_then(|(_, key)| table.get(key)) else { continue };
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |all| all);
        children.extend(items.iter().filter_map(|item| section(nested, false, item, broken)));
    }
    let place = Place::Span(value.span());
    Some(Section { kind, is_single, place, entries: entries.collect(), children })
}

pub(super) fn raw(value: &DeValue<'_>) -> Raw {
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
        DeValue::Table(table) => {
            let pairs =
                table.iter().map(|(key, it)| (key.get_ref().to_string(), raw(it.get_ref())));
            Raw::Table(pairs.collect())
        }
    }
}
