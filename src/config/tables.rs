//! Splits a scenario or a search space into its tables, each key with its place.

use toml::de::{DeTable, DeValue};

use super::diagnostic::{Errors, Place};
use super::document::Reader;
use super::section::{Reading, Section};
use crate::pipeline::{Settings, suggest};

pub(super) struct Table {
    pub(super) section: Section,
    /// Those on lines with no syntax error.
    keys: Vec<(String, Place)>,
}

impl Table {
    fn empty(kind: &'static str) -> Self {
        Self { section: Section::new(kind, Place::Span(0..0), Vec::new()), keys: Vec::new() }
    }
}

/// Tables of one kind come in the order of the file.
pub(super) fn parse(
    toml: &str,
    single: &[&'static str],
    repeated: &[&'static str],
    errors: &mut Errors,
) -> Vec<Table> {
    let (root, syntax_errors) = DeTable::parse_recoverable(toml);
    let mut reader = Reader { toml, broken_lines: Vec::new() };
    for error in syntax_errors {
        let span = error.span().unwrap_or(0..0);
        if !reader.is_on_broken_line(span.start) {
            let before = &toml.as_bytes()[..span.start.min(toml.len())];
            reader.broken_lines.push(memchr::memrchr(b'\n', before).map_or(0, |at| at + 1));
            errors.add(&Place::Span(span), error.message(), None);
        }
    }
    let mut tables = Vec::new();
    for (key, value) in root.get_ref() {
        let (name, place) = (key.get_ref(), Place::Span(key.span()));
        let kinds = single.iter().chain(repeated).copied();
        let Some(kind) = kinds.clone().find(|kind| kind == name) else {
            if !reader.is_on_broken_line(key.span().start) {
                let all =
                    || format!("the sections are {}", Vec::from_iter(kinds.clone()).join(", "));
                let help = suggest(name, kinds.clone()).unwrap_or_else(all);
                errors.add(&place, format!("unknown section `{name}`"), Some(help));
            }
            continue;
        };
        let is_single = single.contains(&kind);
        let items = match value.get_ref() {
            DeValue::Table(_) if is_single => std::slice::from_ref(value),
            DeValue::Array(items)
                if !is_single && items.iter().all(|it| it.get_ref().is_table()) =>
            {
                &items[..]
            }
            _ => {
                let (shape, header) = match is_single {
                    true => ("one table", format!("[{kind}]")),
                    false => ("a list of tables", format!("[[{kind}]]")),
                };
                let help = format!("write `{header}`");
                errors.add(&place, format!("`{kind}` must be {shape}"), Some(help));
                continue;
            }
        };
        tables.extend(items.iter().filter_map(|item| {
            let table = item.get_ref().as_table()?;
            let sound = table.keys().filter(|key| !reader.is_on_broken_line(key.span().start));
            let keys = sound.map(|key| (key.get_ref().to_string(), Place::Span(key.span())));
            let section = reader.section(kind, Place::Span(item.span()), table);
            Some(Table { section, keys: keys.collect() })
        }));
    }
    tables
}

/// The defaults if the file lacks the table.
pub(super) fn read_single<T: Settings>(
    tables: &[Table],
    kind: &'static str,
    errors: &mut Errors,
) -> Option<T> {
    let absent = Table::empty(kind);
    let table = tables.iter().find(|table| table.section.kind == kind).unwrap_or(&absent);
    let settings: T = Reading::new(&table.section, errors, &mut String::new()).settings()?;
    // Not left to the reading, which takes any table that configs lack for a repeated one.
    let known: Vec<_> = settings.values().into_iter().map(|(key, _)| key).collect();
    for (key, place) in table.keys.iter().filter(|(key, _)| !known.contains(&key.as_str())) {
        let help = suggest(key, known.iter().copied())
            .unwrap_or_else(|| format!("its keys are {}", known.join(", ")));
        errors.add(place, format!("unknown key `{key}` in [{kind}]"), Some(help));
    }
    Some(settings)
}
