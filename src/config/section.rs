//! Reads settings out of one section, noting every error on the way.

use std::fmt::Write;

use super::diagnostic::{Errors, Place};
use crate::pipeline::{Keys, Raw, Settings, Value, impl_value, suggest};

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) key_place: Place,
    /// `None` on a line whose syntax error has been reported.
    pub(super) value: Option<Raw>,
    pub(super) value_place: Place,
}

#[derive(Debug)]
pub(super) struct Section {
    pub(super) kind: &'static str,
    /// Whether a file has at most one of its kind.
    pub(super) is_single: bool,
    pub(super) place: Place,
    pub(super) entries: Vec<Entry>,
    /// The tables within it that are read as sections of their own, such as `[[test.expect]]`.
    pub(super) children: Vec<Section>,
}

impl Section {
    /// Stands in for a single section that the file lacks.
    pub(super) fn empty(kind: &'static str, place: Place) -> Self {
        Self { kind, is_single: true, place, entries: Vec::new(), children: Vec::new() }
    }

    pub(super) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub(super) fn get<T: Value>(&self, key: &str) -> Option<T> {
        T::parse(self.entry(key)?.value.as_ref()?)
    }

    /// What `--set` calls it.
    pub(super) fn name(&self) -> Option<&str> {
        match self.entry("name").and_then(|entry| entry.value.as_ref()) {
            _ if self.is_single => Some(self.kind),
            Some(Raw::Text(name)) if self.kind != "test" => Some(name),
            _ => None,
        }
    }

    /// Each value but the name, under `STAGE.KEY`.
    pub(super) fn values(&self) -> impl Iterator<Item = (String, Raw)> {
        self.entries.iter().filter(|entry| entry.key != "name").filter_map(|entry| {
            Some((format!("{}.{}", self.name()?, entry.key), entry.value.clone()?))
        })
    }

    /// The place of a key's value, or of the section if it lacks the key.
    pub(super) fn place_of(&self, key: &str) -> &Place {
        self.entry(key).map_or(&self.place, |entry| &entry.value_place)
    }

    pub(super) fn header(&self) -> String {
        if self.is_single { format!("[{}]", self.kind) } else { format!("[[{}]]", self.kind) }
    }
}

/// A section while its keys are being taken.
pub(super) struct Reading<'a> {
    pub(super) section: &'a Section,
    pub(super) errors: &'a mut Errors,
    /// The config so far as TOML, with its defaults.
    effective: &'a mut String,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, String)>,
    /// Some value was refused, so its default stands in and may not fit the other keys.
    pub(super) has_bad_value: bool,
    /// It is not known which keys the section should have, so none is refused.
    pub(super) has_unknown_type: bool,
}

impl<'a> Reading<'a> {
    pub(super) fn new(
        section: &'a Section,
        errors: &'a mut Errors,
        effective: &'a mut String,
    ) -> Self {
        let gap = if effective.is_empty() { "" } else { "\n" };
        let _ = writeln!(effective, "{gap}{}", section.header());
        let (known, missing) = (Vec::new(), Vec::new());
        Self {
            section,
            errors,
            effective,
            known,
            missing,
            has_bad_value: false,
            has_unknown_type: false,
        }
    }

    pub(super) fn settings<T: Settings>(&mut self) -> Option<T> {
        let settings = T::read(self)?;
        for (key, value) in settings.values() {
            value.inspect(|value| self.note(key, value));
        }
        Some(settings)
    }

    /// A key such as `name`, which belongs to no settings struct.
    pub(super) fn label(&mut self, key: &'static str) -> Option<String> {
        self.take(key, true).inspect(|label: &String| self.note(key, &Raw::Text(label.clone())))
    }

    /// Takes a key that holds [`Section::children`], and says whether it is there.
    pub(super) fn tables(&mut self, key: &'static str) -> bool {
        self.take::<Tables>(key, false);
        self.section.entry(key).is_some()
    }

    pub(super) fn reject(&mut self, key: &str, message: impl Into<String>) {
        self.errors.add(self.section.place_of(key), message, None);
    }

    /// Reports the keys that nobody took, and the required ones that are missing.
    pub(super) fn finish(mut self) {
        let header = self.section.header();
        let is_unknown = |entry: &&Entry| {
            entry.value.is_some() && !self.has_unknown_type && !self.known.contains(&&*entry.key)
        };
        for Entry { key, key_place, .. } in self.section.entries.iter().filter(is_unknown) {
            let nearest = suggest(key, self.known.iter().copied());
            // A misspelt key is one error, and not also a missing key.
            self.missing.retain(|(name, _)| suggest(key, [*name]) != nearest || nearest.is_none());
            let help = nearest.unwrap_or_else(|| format!("its keys are {}", self.known.join(", ")));
            self.errors.add(key_place, format!("unknown key `{key}` in {header}"), Some(help));
        }
        for (key, expected) in self.missing {
            let message = format!("this {header} lacks the key `{key}`");
            self.errors.add(
                &self.section.place,
                message,
                Some(format!("`{key}` must be {expected}")),
            );
        }
    }

    pub(super) fn note(&mut self, key: &str, value: &Raw) {
        let _ = writeln!(self.effective, "{key} = {}", to_toml(value));
    }
}

impl Keys for Reading<'_> {
    fn take<T: Value>(&mut self, key: &'static str, required: bool) -> Option<T> {
        self.known.push(key);
        let Some(entry) = self.section.entry(key) else {
            self.missing.extend(required.then(|| (key, T::expected())));
            return None;
        };
        let value = entry.value.as_ref().and_then(T::parse);
        if let (Some(raw), None) = (&entry.value, &value) {
            // An address may hold a password, which must not reach a log.
            let given = if key == "url" { String::new() } else { format!(", not {raw}") };
            self.reject(key, format!("`{key}` must be {}{given}", T::expected()));
        }
        self.has_bad_value |= value.is_none();
        value
    }
}

/// Only checks the shape. Each table is read later, with its own place.
struct Tables;

impl_value!(Tables, "a table in braces, or a list of them", |raw| {
    let items = if let Raw::List(items) = raw { items } else { std::slice::from_ref(raw) };
    items.iter().all(|item| matches!(item, Raw::Table(_))).then_some(Self)
});

pub(crate) fn to_toml(raw: &Raw) -> toml::Value {
    match raw {
        Raw::Bool(flag) => (*flag).into(),
        Raw::Number(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            (*number as i64).into()
        }
        Raw::Number(number) => (*number).into(),
        Raw::Text(text) => text.as_str().into(),
        Raw::List(items) => items.iter().map(to_toml).collect::<Vec<_>>().into(),
        Raw::Table(pairs) => {
            toml::Value::Table(pairs.iter().map(|(key, it)| (key.clone(), to_toml(it))).collect())
        }
    }
}
