//! What a state machine keeps across a crash: JSON values under keys of the form `kind/name`.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::mesos::json;
use crate::model::Text;

/// Everything that is stored.
pub(crate) type Contents = BTreeMap<String, Vec<u8>>;

/// What a store holds, and the version of its keys and values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub(crate) name: &'static str,
    pub(crate) version: u64,
}

/// It must be durable before any later output is carried out.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Change {
    pub(crate) key: String,
    /// `None` removes the key.
    pub(crate) value: Option<Vec<u8>>,
}

impl Change {
    pub(crate) fn apply_to(self, contents: &mut Contents) {
        match self.value {
            Some(value) => contents.insert(self.key, value),
            None => contents.remove(&self.key),
        };
    }

    pub(super) fn put(kind: &str, name: impl Display, value: &impl Serialize) -> Self {
        Self::set(kind, name, Some(value))
    }

    pub(super) fn set(kind: &str, name: impl Display, value: Option<&impl Serialize>) -> Self {
        Self { key: format!("{kind}/{name}"), value: value.map(json::encode) }
    }

    pub(super) fn remove(kind: &str, name: impl Display) -> Self {
        Self::set(kind, name, None::<&()>)
    }
}

/// The values of one kind.
pub(super) fn read_all<T: DeserializeOwned>(
    contents: &Contents,
    kind: &str,
) -> Result<Vec<T>, String> {
    let prefix = format!("{kind}/");
    let entries = contents.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
    let read = |(key, value): (&String, &Vec<u8>)| {
        json::decode(value).map_err(|fault| format!("the entry {} is damaged: {fault}", Text(key)))
    };
    entries.map(read).collect()
}
