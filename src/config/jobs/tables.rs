//! Splits a jobs file into its tables, each key with its place.

use toml::de::{DeTable, DeValue};

use crate::config::diagnostic::{Errors, Place};
use crate::config::document::Reader;
use crate::config::section::Section;
use crate::pipeline::suggest;

const KINDS: [&str; 3] = ["framework", "service", "batch"];

pub(super) struct Table {
    pub(super) section: Section,
    /// Those on lines with no syntax error.
    pub(super) keys: Vec<(String, Place)>,
}

/// In the order of the file.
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
    let mut found = Vec::new();
    for (key, value) in root.get_ref() {
        let (name, place) = (key.get_ref(), Place::Span(key.span()));
        match (KINDS.into_iter().find(|kind| kind == name), value.get_ref()) {
            (Some(kind @ "framework"), DeValue::Table(_)) => found.push((kind, value)),
            (Some("framework"), _) => {
                errors.add(
                    &place,
                    "`framework` must be one table",
                    Some("write `[framework]`".into()),
                );
            }
            (Some(kind), DeValue::Array(items))
                if items.iter().all(|it| it.get_ref().is_table()) =>
            {
                found.extend(items.iter().map(|item| (kind, item)));
            }
            (Some(kind), _) => {
                let help = format!("write `[[{kind}]]`");
                errors.add(&place, format!("`{kind}` must be a list of tables"), Some(help));
            }
            (None, _) if reader.is_on_broken_line(key.span().start) => {}
            (None, _) => {
                let all = || format!("the sections are {}", KINDS.join(", "));
                let help = suggest(name, KINDS).unwrap_or_else(all);
                errors.add(&place, format!("unknown section `{name}`"), Some(help));
            }
        }
    }
    found.sort_by_key(|(_, value)| value.span().start);
    let tables = found.into_iter().filter_map(|(kind, value)| {
        let table = value.get_ref().as_table()?;
        let sound = table.keys().filter(|key| !reader.is_on_broken_line(key.span().start));
        Some(Table {
            section: reader.section(kind, Place::Span(value.span()), table),
            keys: sound.map(|key| (key.get_ref().to_string(), Place::Span(key.span()))).collect(),
        })
    });
    tables.collect()
}
