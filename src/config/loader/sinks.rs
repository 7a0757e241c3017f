//! `[[sink]]`

use std::collections::BTreeSet;

use crate::config::section::Reading;
use crate::http::UrlSetting;
use crate::pipeline::{Keys, Raw};
use crate::sink::influx::InfluxSettings;

#[derive(Clone, Debug)]
pub(crate) struct SinkSettings {
    pub(crate) name: String,
    pub(crate) influx: InfluxSettings,
}

pub(super) fn read(keys: &mut Reading<'_>, names: &mut BTreeSet<String>) -> Option<SinkSettings> {
    let name = keys.label("name");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    match &name {
        Some(name) if name.is_empty() || !name.chars().all(is_plain) => {
            keys.reject("name", "a name must be made of letters, digits, `_` and `-`");
        }
        Some(name) if names.contains(name) => {
            keys.reject("name", format!("another sink is named `{name}`"));
        }
        _ => {}
    }
    if keys.label("type").is_some_and(|kind| kind != "influx") {
        keys.reject("type", "a sink's `type` must be one of \"influx\"");
    }
    refuse_secrets(keys);
    let influx = keys.settings::<InfluxSettings>()?;
    let is_sound = !keys.has_bad_value;
    for (key, message) in influx.faults().filter(|_| is_sound) {
        keys.reject(key, message);
    }
    names.extend(name.clone());
    Some(SinkSettings { name: name?, influx })
}

/// As unknown keys these would be shown with their lines, and so reach the log.
fn refuse_secrets(keys: &mut Reading<'_>) {
    for key in ["password", "token"] {
        if keys.section.place_of(key) != keys.section.place_of(UrlSetting::UNSHOWN_KEY) {
            keys.take::<Raw>(key, false);
            let message = format!(
                "a config is copied into recordings, so it cannot hold a `{key}`; give `password_file` or `password_variable`"
            );
            keys.reject(UrlSetting::UNSHOWN_KEY, message);
        }
    }
}
