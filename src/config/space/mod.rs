//! From TOML to what `slackwater tune` searches, and what it scores on.

pub(super) mod keys;
mod parameter;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use self::keys::TraceKeys;
pub(crate) use self::keys::{AlarmRules, HarmKeys, Objective, SearchKeys};
pub(crate) use self::parameter::Parameter;
use super::excerpt::ReadKeys;
#[cfg(feature = "cluster")]
pub(crate) use super::scenario::Scenario;
use super::section::Section;
use super::tables::{self, of_kind, read, read_single};
use super::{Config, ConfigError, Errors, Place, directory_of};
use crate::pipeline::Raw;
use crate::trace::ConfigText;

const SINGLE: [&str; 3] = ["search", "objective", "alarms"];
const REPEATED: [&str; 2] = ["parameter", "trace"];
pub(crate) const MOST_SEEDS: u32 = 1000;
const MOST_PARAMETERS: usize = 100;

/// A build without the simulator refuses every scenario, and tunes on traces alone.
#[cfg(not(feature = "cluster"))]
pub(crate) struct Scenario {
    pub(crate) name: String,
}

#[cfg(not(feature = "cluster"))]
impl Scenario {
    fn choose_in(_: &Path, name: &Path) -> Result<Self, ConfigError> {
        let help = "build it with the cargo feature `cluster`, or tune on traces";
        let message = "this build lacks the simulator";
        Err(ConfigError::about_file(&name.to_string_lossy(), message, Some(help)))
    }
}

/// A search space that has been checked against its starting config. It has a parameter, and a
/// scenario or a trace.
pub(crate) struct Space {
    pub(crate) text: ConfigText,
    /// Where its relative paths start.
    pub(crate) directory: PathBuf,
    pub(crate) search: SearchKeys,
    pub(crate) objective: Objective,
    pub(crate) alarm_rules: AlarmRules,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) scenarios: Vec<Scenario>,
    pub(crate) traces: Vec<LabelledTrace>,
}

pub(crate) struct LabelledTrace {
    pub(crate) path: PathBuf,
    /// That of the path.
    pub(crate) place: Place,
    pub(crate) reading: ReadKeys,
    pub(crate) is_held_out: bool,
    /// `None` if the trace is to bring its own ground truth.
    pub(crate) harm: Option<Vec<(HarmKeys, Place)>>,
}

impl Space {
    pub(crate) fn load(path: &Path, start: &Config) -> Result<Self, ConfigError> {
        Self::from_text(super::read(path)?, directory_of(path), &start.text)
    }

    pub(crate) fn from_text(
        text: ConfigText,
        directory: &Path,
        start: &ConfigText,
    ) -> Result<Self, ConfigError> {
        let errors = &mut Errors::default();
        let tables = tables::parse(&text.toml, &SINGLE, &REPEATED, errors);
        let search = read_single::<SearchKeys>(&tables, "search", errors);
        let objective = read_single::<Objective>(&tables, "objective", errors);
        let alarm_rules = read_single::<AlarmRules>(&tables, "alarms", errors);
        let given = search.as_ref().zip(of_kind(&tables, "search").next());
        let scenarios = given.map(|(keys, at)| read_search(keys, at, directory, errors));
        if let Some((objective, at)) = objective.as_ref().zip(of_kind(&tables, "objective").next())
            && objective.is_void()
        {
            errors.add(&at.place, "every weight is 0, so no config is better than another", None);
        }
        let parameters = read_parameters(&tables, start, errors);
        let traces =
            Vec::from_iter(of_kind(&tables, "trace").filter_map(|it| read_trace(it, errors)));
        let (Some(search), Some(objective), Some(alarm_rules), true) =
            (search, objective, alarm_rules, errors.is_empty())
        else {
            return Err(std::mem::take(errors).finish(&text));
        };
        let (directory, scenarios) = (directory.into(), scenarios.unwrap_or_default());
        let refuse = |message, help| Err(ConfigError::about_file(&text.name, message, Some(help)));
        if parameters.is_empty() {
            return refuse(
                "it has no parameter to search",
                "add a [[parameter]] with `key` and `range`",
            );
        }
        if scenarios.is_empty() && traces.iter().all(|trace| trace.is_held_out) {
            let help = "add `scenarios` under [search], or a [[trace]] that is not held out";
            return refuse("it has nothing for the search to run on", help);
        }
        Ok(Self { text, directory, search, objective, alarm_rules, parameters, scenarios, traces })
    }

    /// An error about the file as a whole.
    pub(crate) fn refuse(&self, message: &str, help: &str) -> ConfigError {
        ConfigError::about_file(&self.text.name, message, Some(help))
    }
}

impl Objective {
    fn is_void(&self) -> bool {
        let Self { missed_harm, delay, false_alarm, lost_work, time_in_harm } = self;
        [missed_harm, delay, false_alarm, lost_work, time_in_harm].iter().all(|it| it.0 == 0.0)
    }
}

fn read_search(keys: &SearchKeys, at: &Section, base: &Path, errors: &mut Errors) -> Vec<Scenario> {
    for (key, seeds) in [("seeds", keys.seeds), ("held_out_seeds", keys.held_out_seeds)] {
        if seeds.0 > MOST_SEEDS {
            errors.add(at.place_of(key), format!("`{key}` must be at most {MOST_SEEDS}"), None);
        }
    }
    let mut scenarios = Vec::new();
    for name in &keys.scenarios.0 {
        match Scenario::choose_in(base, name) {
            Ok(scenario) => scenarios.push(scenario),
            Err(error) => error.diagnostics.into_iter().for_each(|cause| {
                errors.add(at.place_of("scenarios"), cause.in_short(), cause.help);
            }),
        }
    }
    scenarios
}

fn read_trace(section: &Section, errors: &mut Errors) -> Option<LabelledTrace> {
    let (keys, reading, has_labels) = read(section, errors, |keys| {
        (keys.settings::<TraceKeys>(), keys.settings::<ReadKeys>(), keys.tables("harm"))
    });
    let window =
        |child: &Section| Some((read(child, errors, |keys| keys.settings())?, child.place.clone()));
    let harm = section.children.iter().filter_map(window).collect();
    let (TraceKeys { path, held_out }, place) = (keys?, section.place_of("path").clone());
    let harm = has_labels.then_some(harm);
    Some(LabelledTrace { path, place, reading: reading?, is_held_out: held_out, harm })
}

fn read_parameters(tables: &[Section], start: &ConfigText, errors: &mut Errors) -> Vec<Parameter> {
    let mut parameters: Vec<Parameter> = Vec::new();
    for (number, section) in of_kind(tables, "parameter").enumerate() {
        if number == MOST_PARAMETERS {
            let message = format!("a space holds at most {MOST_PARAMETERS} parameters");
            errors.add(&section.place, message, None);
            break;
        }
        let Some(parameter) = read(section, errors, Parameter::read) else { continue };
        match parameters.iter().any(|earlier| earlier.key == parameter.key) {
            true => errors.add(&parameter.key_place, "a parameter further up has this key", None),
            false => parameters.push(parameter),
        }
    }
    let given = parameters.clone();
    let check = |parameter: &Parameter, value: &Raw| check_value(parameter, value, &given, start);
    for parameter in &mut parameters {
        let results =
            Vec::from_iter(parameter.written_values().iter().map(|it| check(parameter, it)));
        // If no value will do, the key itself is the likelier mistake.
        let is_all_refused = results.len() > 1 && results.iter().all(Result::is_err);
        let mut causes = results.into_iter().filter_map(Result::err).flat_map(|it| it.diagnostics);
        let Some(cause) = causes.next() else {
            parameter.learn_unit(|parameter, value| check(parameter, value).is_ok());
            continue;
        };
        let is_about_key = is_all_refused && causes.any(|other| other.message == cause.message);
        let place = if is_about_key { &parameter.key_place } else { &parameter.domain_place };
        errors.add(place, cause.message, cause.help);
    }
    parameters
}

/// A value is good if the starting config takes it, alone or beside an extreme of another parameter
/// of the same stage: more votes may need more voters.
fn check_value(
    parameter: &Parameter,
    value: &Raw,
    all: &[Parameter],
    start: &ConfigText,
) -> Result<(), ConfigError> {
    let load = |other: Option<String>| {
        let own = parameter.assignment(value);
        let overrides = start.overrides.iter().cloned().chain(other).chain([own]).collect();
        Config::from_text(ConfigText { overrides, ..start.clone() }).map(drop)
    };
    let stage = |of: &Parameter| of.key.split('.').next().map(str::to_owned);
    load(None).or_else(|error| {
        let neighbours = all.iter().filter(|other| stage(other) == stage(parameter));
        let mut extremes = neighbours
            .flat_map(|other| [0.0, 1.0].map(|end| other.assignment(&other.value_at(end))));
        if extremes.any(|other| load(Some(other)).is_ok()) { Ok(()) } else { Err(error) }
    })
}
