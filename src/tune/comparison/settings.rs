//! The values in which two configs differ.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::config::{Config, to_toml};
use crate::model::Text;

#[derive(Serialize)]
pub(crate) struct Change {
    /// `STAGE.KEY`
    key: String,
    old: Option<toml::Value>,
    new: Option<toml::Value>,
}

/// Defaults count as values. Of a stage that only one has, just the type is listed.
pub(crate) fn changes(old: &Config, new: &Config) -> Vec<Change> {
    let (old, new) = (old.values(), new.values());
    let is_listed = |key: &&String| {
        let type_key = format!("{}.type", key.split('.').next().unwrap_or_default());
        old.get(*key) != new.get(*key)
            && (old.get(&type_key) == new.get(&type_key) || **key == type_key)
    };
    let change = |key: &String| Change {
        key: key.clone(),
        old: old.get(key).map(to_toml),
        new: new.get(key).map(to_toml),
    };
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    keys.into_iter().filter(is_listed).map(change).collect()
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] =
            [&self.old, &self.new].map(|it| it.as_ref().map_or("none".into(), ToString::to_string));
        write!(f, "{}: {} -> {}", Text(&self.key), Text(&old), Text(&new))
    }
}
