//! Splits a scenario into its tables, each key with its place.

use toml::de::{DeTable, DeValue};

use crate::config::diagnostic::{Errors, Place};
use crate::config::document::Reader;
use crate::config::section::Section;
use crate::pipeline::suggest;

const SINGLE: [&str; 3] = ["scenario", "node", "faults"];
const REPEATED: [&str; 2] = ["service", "batch"];

pub(super) struct Table {
    pub(super) section: Section,
    /// Those on lines with no syntax error.
    pub(super) keys: Vec<(String, Place)>,
}

impl Table {
    pub(super) fn empty(kind: &'static str) -> Self {
        Self { section: Section::new(kind, Place::Span(0..0), Vec::new()), keys: Vec::new() }
    }
}

/// Tables of one kind come in the order of the file.
pub(super) fn parse(toml: &str, errors: &mut Errors) -> Vec<Table> {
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
        let kinds = SINGLE.into_iter().chain(REPEATED);
        let Some(kind) = kinds.clone().find(|kind| kind == name) else {
            if !reader.is_on_broken_line(key.span().start) {
                let all =
                    || format!("the sections are {}", Vec::from_iter(kinds.clone()).join(", "));
                let help = suggest(name, kinds.clone()).unwrap_or_else(all);
                errors.add(&place, format!("unknown section `{name}`"), Some(help));
            }
            continue;
        };
        let is_single = SINGLE.contains(&kind);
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
