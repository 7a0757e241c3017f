//! `[[sink]]`

use crate::config::section::Reading;
use crate::http::UrlSetting;
use crate::pipeline::{Keys, Raw, Value, choice};
use crate::sink::influx::InfluxSettings;

choice! {
    enum SinkType {
        Influx = "influx",
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SinkSettings {
    pub(crate) name: String,
    pub(crate) influx: InfluxSettings,
}

impl super::Loader<'_> {
    pub(super) fn sinks(&mut self) -> Vec<SinkSettings> {
        let mut sinks = Vec::new();
        for section in self.all("sink") {
            let sink = self.read(section, |keys, _| (sink(keys, &sinks), true));
            sinks.extend(sink);
        }
        sinks
    }
}

fn sink(keys: &mut Reading<'_>, earlier: &[SinkSettings]) -> Option<SinkSettings> {
    let name = keys.label("name");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    match &name {
        Some(name) if name.is_empty() || !name.chars().all(is_plain) => {
            keys.reject("name", "a name must be made of letters, digits, `_` and `-`");
        }
        Some(name) if earlier.iter().any(|sink| sink.name == *name) => {
            keys.reject("name", format!("another sink is named `{name}`"));
        }
        _ => {}
    }
    if keys.label("type").is_some_and(|kind| SinkType::parse(&Raw::Text(kind)).is_none()) {
        keys.reject("type", format!("a sink's `type` must be {}", SinkType::expected()));
    }
    refuse_secrets(keys);
    let influx = keys.settings::<InfluxSettings>()?;
    let is_sound = !keys.has_bad_value;
    for (key, message) in influx.faults().filter(|_| is_sound) {
        keys.reject(key, message);
    }
    Some(SinkSettings { name: name?, influx })
}

/// As unknown keys these would be shown with their lines, and so reach the log.
fn refuse_secrets(keys: &mut Reading<'_>) {
    for key in ["password", "token"] {
        if keys.section.place_of(key) != keys.section.place_of(UrlSetting::UNSHOWN_KEY) {
            keys.take::<Unread>(key, false);
            let message = format!(
                "a config is copied into recordings, so it cannot hold a `{key}`; give `password_file` or `password_variable`"
            );
            keys.reject(UrlSetting::UNSHOWN_KEY, message);
        }
    }
}

/// Any value at all.
struct Unread;

impl Value for Unread {
    fn expected() -> String {
        "left out".into()
    }

    fn parse(_: &Raw) -> Option<Self> {
        Some(Self)
    }
}
