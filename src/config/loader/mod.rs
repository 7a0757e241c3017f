//! Reads each section into its settings, and wires the stages.

pub(crate) mod expectations;
pub(crate) mod sinks;
mod unread;

use std::collections::BTreeSet;
use std::time::Duration;

use super::catalog::STAGE_TYPES;
use super::diagnostic::{Errors, Place};
use super::section::{Reading, Section};
use super::{Config, ConfigError, HostSettings, document, tables};
use crate::pipeline::estimator::Slack;
use crate::pipeline::strategy::Blame;
use crate::pipeline::{Builder, Guard, Keys, Sampling, Settings, Value, choice, suggest_or_list};
use crate::sink::enforce::EnforceSettings;
use crate::source::cgroups::SourceSettings;
use crate::source::figure::FigureSettings;
use crate::source::workloads::PodSettings;
use crate::trace::{ConfigText, RecorderSettings};

choice! {
    pub(super) enum EstimatorType {
        Slack = "slack",
    }
}

/// What becomes of settings that can be run, but cannot do what they say.
#[derive(Clone, Copy, PartialEq)]
enum Strictness {
    /// They are refused.
    Strict,
    /// They are run as they are.
    Lenient,
}

impl Config {
    pub(crate) fn from_text(text: ConfigText) -> Result<Self, ConfigError> {
        load(text, Strictness::Strict)
    }

    /// For a config that has been run. It is played as it was, even if it could not work.
    pub(crate) fn as_recorded(text: ConfigText) -> Result<Self, ConfigError> {
        load(text, Strictness::Lenient)
    }
}

/// Whether a config has a ladder with `blame = "experiment"`.
pub(crate) fn has_experiment(text: &ConfigText) -> bool {
    document::parse(text, &mut Errors::default()).iter().any(is_experiment)
}

/// Whether such a ladder answers every detector.
pub(crate) fn tests_all_harm(text: &ConfigText) -> bool {
    let answers_all = |it: &Section| is_experiment(it) && it.get::<Vec<String>>("inputs").is_none();
    document::parse(text, &mut Errors::default()).iter().any(answers_all)
}

fn is_experiment(section: &Section) -> bool {
    section.get::<String>("type").is_some_and(|it| it == "ladder")
        && section.get("blame") == Some(Blame::Experiment)
}

fn load(text: ConfigText, strictness: Strictness) -> Result<Config, ConfigError> {
    let mut errors = Errors::default();
    let sections = document::parse(&text, &mut errors);
    let (effective, stages) = Default::default();
    let mut loader = Loader { sections: &sections, strictness, errors, effective, stages };
    let settings = loader.host_settings();
    let tests = loader.tests();
    let stages_from = loader.effective.len();
    loader.pipeline();
    // A misspelt name would leave a detector unread as well, and is one error.
    if strictness == Strictness::Strict && loader.errors.is_empty() {
        loader.refuse_unread_detectors();
    }
    // A file that an editor has truncated must not replace a policy on a reload.
    if loader.errors.is_empty() && loader.stages.len() == 0 {
        let help = "`slackwater preset default` prints one to start from";
        loader.errors.add(&Place::Span(0..0), "this config has no stage", Some(help.into()));
    }
    let Loader { errors, effective, stages, .. } = loader;
    match settings {
        Some(settings) if errors.is_empty() => {
            Ok(Config { text, settings, tests, effective, stages_from, stages })
        }
        _ => Err(errors.finish(&text)),
    }
}

struct Loader<'a> {
    sections: &'a [Section],
    strictness: Strictness,
    errors: Errors,
    effective: String,
    stages: Builder,
}

impl<'a> Loader<'a> {
    fn all(&self, kind: &'static str) -> impl Iterator<Item = &'a Section> + use<'a> {
        tables::of_kind(self.sections, kind)
    }

    fn read<T>(
        &mut self,
        section: &Section,
        read: impl FnOnce(&mut Reading<'_>, &mut Builder) -> T,
    ) -> T {
        let mut reading = Reading::new(section, &mut self.errors, &mut self.effective);
        let value = read(&mut reading, &mut self.stages);
        let ineffective =
            self.stages.ineffective.drain(..).filter(|_| self.strictness == Strictness::Strict);
        for fault in self.stages.faults.drain(..).chain(ineffective) {
            // A key whose value was refused has its default, and that is not the user's fault too.
            let place = section.place_of(&fault.key);
            let is_about_names =
                fault.help.is_some() || fault.key == "name" || fault.key == "inputs";
            if (is_about_names && !reading.errors.has(place))
                || fault.key == "inputs"
                || !reading.has_bad_value
            {
                reading.errors.add(place, fault.message, fault.help);
            }
        }
        reading.finish();
        value
    }

    /// A section that every config has, if only with its defaults.
    fn single<T: Settings>(
        &mut self,
        kind: &'static str,
        check: impl FnOnce(&mut T, &mut Reading<'_>),
    ) -> Option<T> {
        let absent = Section::empty(kind, Place::Span(0..0));
        let section = self.all(kind).next().unwrap_or(&absent);
        self.read(section, |keys, _| {
            let mut settings = keys.settings()?;
            check(&mut settings, keys);
            Some(settings)
        })
    }

    fn repeated<T>(
        &mut self,
        kind: &'static str,
        mut read: impl FnMut(&mut Reading<'_>, &mut Builder) -> Option<T>,
    ) -> Vec<T> {
        self.all(kind).filter_map(|section| self.read(section, &mut read)).collect()
    }

    fn host_settings(&mut self) -> Option<HostSettings> {
        let source = self.single("source", |source: &mut SourceSettings, keys| {
            if !(Duration::from_millis(10)..=Duration::from_secs(3600)).contains(&source.interval) {
                keys.reject("interval", "`interval` must be from 10ms to 1h");
            }
        });
        if let Some(SourceSettings { interval, sweep_interval, calm_below, .. }) = source {
            self.stages.sampling = Sampling { interval, sweep_interval, calm_below: calm_below.0 };
        }
        let has_experiment = self.all("strategy").any(is_experiment);
        let enforce =
            self.single("enforce", |enforce, keys| settle_period(enforce, has_experiment, keys));
        let record = self.single("record", |record: &mut RecorderSettings, keys| {
            let least = RecorderSettings::LEAST_SIZE;
            if record.max_size < least {
                keys.reject("max_size", format!("`max_size` must be at least {least}"));
            }
        });
        let allocations = self.repeated("allocation", |keys, _| keys.settings());
        let figures = self.repeated("figure", figure);
        let pods = self.single("pods", |pods: &mut PodSettings, keys| {
            if pods.max_budget < pods.min_budget {
                keys.reject("max_budget", "`max_budget` must be at least `min_budget`");
            }
        });
        if pods.as_ref().is_some_and(|pods| pods.figures == Some(true)) {
            self.stages.pod_figures();
        }
        let mut names = BTreeSet::new();
        let sinks = self.repeated("sink", |keys, _| sinks::read(keys, &mut names));
        let (source, pods, enforce, record) = (source?, pods?, enforce?, record?);
        Some(HostSettings { source, allocations, figures, pods, sinks, enforce, record })
    }

    fn pipeline(&mut self) {
        for kind in ["filter", "detector", "strategy"] {
            self.all(kind).for_each(|section| self.read(section, stage));
        }
        self.repeated("estimator", |keys, stages| {
            keys.take::<EstimatorType>("type", false);
            keys.settings::<Slack>().map(|slack| _ = stages.estimator(slack))
        });
        if let Some(guard) = self.single("guard", check_guard) {
            self.stages.guard(guard);
        }
    }
}

/// The experiment's throttles are loose and last long, so their bursts have to be short.
fn settle_period(enforce: &mut EnforceSettings, has_experiment: bool, keys: &mut Reading<'_>) {
    match enforce.throttle_period {
        Some(period) if !(Duration::from_millis(1)..=Duration::from_secs(1)).contains(&period) => {
            keys.reject("throttle_period", "`throttle_period` must be from 1ms to 1s");
        }
        None if has_experiment => {
            enforce.throttle_period = Some(EnforceSettings::SHORT_PERIOD);
            enforce.throttle_period.to_raw().inspect(|raw| keys.note("throttle_period", raw));
        }
        _ => {}
    }
}

fn check_guard(guard: &mut Guard, keys: &mut Reading<'_>) {
    if guard.window.is_zero() {
        keys.reject("window", "`window` must be above 0, or the budget would bound nothing");
    }
}

fn figure(keys: &mut Reading<'_>, stages: &mut Builder) -> Option<(String, FigureSettings)> {
    let (name, settings) = (keys.label("name"), keys.settings::<FigureSettings>());
    if let Some(name) = &name {
        let (interval, max_age) =
            settings.as_ref().map(|it| (it.interval, it.max_age)).unwrap_or_default();
        stages.figure_every(name, interval, max_age);
        settings
            .as_ref()
            .and_then(FigureSettings::is_higher_worse)
            .inspect(|&it| stages.orient_figure(it));
    }
    let settings = settings?;
    for (key, message) in settings.faults().filter(|_| !keys.has_bad_value).collect::<Vec<_>>() {
        keys.reject(key, message);
    }
    Some((name?, settings))
}

fn stage(keys: &mut Reading<'_>, stages: &mut Builder) {
    let kind = keys.section.kind;
    // A stage without a name is still checked, under one that nothing can refer to.
    let name = keys.label("name").unwrap_or_else(|| format!("-{}", stages.len()));
    let type_name = keys.label("type");
    let of_kind = || STAGE_TYPES.iter().filter(|stage| stage.section == kind);
    let stage_type = of_kind().find(|stage| Some(stage.name) == type_name.as_deref());
    if let (None, Some(unknown)) = (stage_type, &type_name) {
        let help = match STAGE_TYPES.iter().find(|stage| stage.name == unknown) {
            Some(stage) => format!("`{unknown}` is a [[{}]]", stage.section),
            None => suggest_or_list(unknown, "the types", of_kind().map(|stage| stage.name)),
        };
        let message = format!("unknown {kind} type `{unknown}`");
        keys.errors.add(keys.section.place_of("type"), message, Some(help));
    }
    if stage_type.and_then(|stage| (stage.add)(keys, stages, &name)).is_none() {
        // The name is kept, so that the stages that read this one are not blamed for it.
        match kind {
            "filter" => stages.broken_filter(&name),
            _ => stages.broken_detector(&name),
        }
    }
    keys.has_unknown_type = stage_type.is_none();
}
