//! Reads settings out of one section, noting every error on the way.

use std::fmt::Write;

use super::diagnostic::{Errors, Place};
use crate::pipeline::{Keys, Raw, Settings, Value, suggest};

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

    pub(super) fn set(&mut self, entry: Entry) {
        self.entries.retain(|old| old.key != entry.key);
        self.entries.push(entry);
    }

    pub(super) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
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
}

impl<'a> Reading<'a> {
    pub(super) fn new(
        section: &'a Section,
        errors: &'a mut Errors,
        effective: &'a mut String,
    ) -> Self {
        let gap = if effective.is_empty() { "" } else { "\n" };
        let _ = writeln!(effective, "{gap}{}", section.header());
        Self {
            section,
            errors,
            effective,
            known: Vec::new(),
            missing: Vec::new(),
            has_bad_value: false,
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

    /// Reports the keys that nobody took, unless it is not known which keys the section should have.
    pub(super) fn finish(mut self, all_keys_are_known: bool) {
        let unknown = self
            .section
            .entries
            .iter()
            .filter(|entry| entry.value.is_some() && !self.known.contains(&&*entry.key));
        for entry in unknown.filter(|_| all_keys_are_known) {
            let nearest = suggest(&entry.key, self.known.iter().copied());
            // A misspelt key is one error, and not also a missing key.
            self.missing
                .retain(|(key, _)| suggest(&entry.key, [*key]) != nearest || nearest.is_none());
            let help = nearest.unwrap_or_else(|| format!("its keys are {}", self.known.join(", ")));
            self.errors.add(
                &entry.key_place,
                format!("unknown key `{}` in {}", entry.key, self.section.header()),
                Some(help),
            );
        }
        for (key, expected) in self.missing {
            let message = format!("this {} lacks the key `{key}`", self.section.header());
            self.errors.add(
                &self.section.place,
                message,
                Some(format!("`{key}` must be {expected}")),
            );
        }
    }

    fn note(&mut self, key: &str, value: &Raw) {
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
        match (&entry.value, &value) {
            // An address may hold a password, which must not reach a log.
            (Some(_), None) if key == "url" => {
                self.reject(key, format!("`{key}` must be {}", T::expected()))
            }
            (Some(raw), None) => {
                self.reject(key, format!("`{key}` must be {}, not {raw}", T::expected()))
            }
            _ => {}
        }
        self.has_bad_value |= value.is_none();
        value
    }
}

/// Only checks the shape. Each table is read later, with its own place.
struct Tables;

impl Value for Tables {
    fn expected() -> String {
        "a table in braces, or a list of them".into()
    }

    fn parse(raw: &Raw) -> Option<Self> {
        let items = if let Raw::List(items) = raw { items } else { std::slice::from_ref(raw) };
        items.iter().all(|item| matches!(item, Raw::Table(_))).then_some(Self)
    }
}

pub(crate) fn to_toml(raw: &Raw) -> toml::Value {
    match raw {
        Raw::Bool(flag) => (*flag).into(),
        Raw::Number(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            (*number as i64).into()
        }
        Raw::Number(number) => (*number).into(),
        Raw::Text(text) => text.as_str().into(),
        Raw::List(items) => items.iter().map(to_toml).collect::<Vec<_>>().into(),
        Raw::Table(pairs) => pairs
            .iter()
            .map(|(key, value)| (key.clone(), to_toml(value)))
            .collect::<toml::Table>()
            .into(),
    }
}
