//! From TOML to a checked pipeline.

#[cfg(test)]
pub(crate) mod arbitrary;
mod built_in;
mod catalog;
mod diagnostic;
mod document;
mod edit;
pub(crate) mod excerpt;
#[cfg(feature = "cluster")]
pub(crate) mod jobs;
pub(crate) mod loader;
#[cfg(test)]
mod reference;
#[cfg(feature = "cluster")]
pub(crate) mod scenario;
mod secrets;
mod section;
#[cfg(test)]
mod sense_tests;
pub(crate) mod space;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub(crate) use built_in::PRESETS;
pub use diagnostic::ConfigError;
pub(crate) use diagnostic::{Errors, Place};
pub(crate) use section::to_toml;

use crate::model::encoding;
use crate::pipeline::{Builder, Pipeline, Raw, suggest_or_list};
use crate::sink::enforce::EnforceSettings;
use crate::source::cgroups::{AllocationRule, SourceSettings};
use crate::source::figure::FigureSettings;
use crate::source::workloads::PodSettings;
use crate::trace::{ConfigText, RecorderSettings};

/// A hundred times the longest preset, and small enough to go into every part of a recording.
const MAX_BYTES: u64 = 1 << 20;

/// A config that has been checked.
pub struct Config {
    pub(crate) text: ConfigText,
    pub(crate) settings: HostSettings,
    pub(crate) tests: Vec<loader::expectations::ConfigTest>,
    /// The config as TOML, with every default filled in.
    pub(crate) effective: String,
    /// Where in that text the host's sections end and the pipeline's begin.
    stages_from: usize,
    stages: Builder,
}

/// What only a live run needs.
#[derive(Clone, Debug)]
pub(crate) struct HostSettings {
    pub(crate) source: SourceSettings,
    pub(crate) allocations: Vec<AllocationRule>,
    pub(crate) figures: Vec<(String, FigureSettings)>,
    pub(crate) pods: PodSettings,
    pub(crate) sinks: Vec<loader::sinks::SinkSettings>,
    pub(crate) enforce: EnforceSettings,
    pub(crate) record: RecorderSettings,
}

impl Config {
    /// Checks `toml`. `name` stands for it in messages.
    pub fn parse(name: &str, toml: &str) -> Result<Self, ConfigError> {
        Self::from_text(ConfigText { name: name.into(), toml: toml.into(), overrides: Vec::new() })
    }

    /// Reads and checks a file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::from_text(read(path.as_ref())?)
    }

    /// One of the configs that are built in, such as `default` or `serenity`.
    pub fn preset(name: &str) -> Result<Self, ConfigError> {
        Self::from_text(preset(name)?)
    }

    /// The config's stages, to which more can be added.
    pub fn into_builder(self) -> Builder {
        self.stages
    }

    /// The config's stages, ready to run.
    pub fn into_pipeline(self) -> Pipeline {
        self.stages.assemble()
    }

    /// Every value that bears on decisions, defaults included, by the name that `--set` has for it.
    pub(crate) fn values(&self) -> BTreeMap<String, Raw> {
        let toml = self.effective[self.stages_from..].into();
        let stages = ConfigText { toml, ..ConfigText::default() };
        let sections = document::parse(&stages, &mut Errors::default());
        sections.iter().flat_map(section::Section::values).collect()
    }
}

/// What `--config` and `--set` come to. A name that is no file may be a preset's.
pub(crate) fn choose(path: Option<&Path>, overrides: &[String]) -> Result<ConfigText, ConfigError> {
    let text = match path {
        None => preset("default")?,
        Some(path) if !path.is_file() && is_bare_name(path) => preset(&path.to_string_lossy())?,
        Some(path) => read(path)?,
    };
    Ok(ConfigText { overrides: overrides.into(), ..text })
}

/// Whether it could be the name of something built in.
fn is_bare_name(path: &Path) -> bool {
    path.components().count() == 1 && path.extension().is_none()
}

/// The directory that the paths in a file start from.
pub(crate) fn directory_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

pub(crate) fn preset(name: &str) -> Result<ConfigText, ConfigError> {
    let Some((_, toml)) = PRESETS.iter().find(|preset| preset.0 == name) else {
        let help = suggest_or_list(name, "the presets", PRESETS.iter().map(|preset| preset.0));
        return Err(ConfigError::about_file(name, "no file or preset has this name", Some(&help)));
    };
    Ok(ConfigText { name: format!("preset {name}"), toml: (*toml).into(), overrides: Vec::new() })
}

fn read(path: &Path) -> Result<ConfigText, ConfigError> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| ConfigError::about_file(&name, &format!("cannot read it: {error}"), None),
    )?;
    decode(name, &bytes)
}

/// The text of a config, from the bytes that an editor has saved.
pub(crate) fn decode(name: String, bytes: &[u8]) -> Result<ConfigText, ConfigError> {
    let refuse = |message: String| ConfigError::about_file(&name, &message, None);
    if bytes.len() as u64 > MAX_BYTES {
        return Err(refuse(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let toml = encoding::decode(bytes).map_err(|error| refuse(error.to_string()))?;
    if toml.contains('\0') {
        let cause =
            "it holds NUL bytes, as UTF-16 without a byte-order mark does; save it as UTF-8";
        return Err(refuse(cause.into()));
    }
    // Text from a web page has these, and the parser's own message points at what looks right.
    if toml.contains('\u{a0}')
        && toml.parse::<toml::Table>().is_err()
        && toml.replace('\u{a0}', " ").parse::<toml::Table>().is_ok()
    {
        let lines = (1..).zip(toml.lines()).filter(|(_, line)| line.contains('\u{a0}'));
        let lines =
            Vec::from_iter(lines.take(10).map(|(number, _)| u32::to_string(&number))).join(", ");
        return Err(refuse(format!("it has a no-break space on line {lines}; type a plain one")));
    }
    Ok(ConfigText { toml, name, overrides: Vec::new() })
}
