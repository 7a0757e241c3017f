//! Wires stages together by name.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::column::Scope;
use super::estimator::{Estimator, Slack};
use super::names::Names;
use super::signal::{BUILT_IN, FigureSignal, Need};
use super::{
    Blueprint, Column, Detector, Filter, Frame, Guard, Pipeline, Signal, SignalName, Strategy,
    settings,
};
use crate::model::{Text, Time};

settings! {
    /// Every strategy takes these keys beside its own.
    pub struct Trigger() {
        /// The detectors whose contentions it sees. Without it, all of them.
        inputs: Option<Vec<String>> = None,
        /// After a kill by this strategy, it kills nobody for this long, whatever the signals do.
        cooldown: Duration = Duration::ZERO,
    }
}

/// A stage that cannot be wired as described.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) stage: String,
    pub(crate) key: String,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
}

/// Every reason why a pipeline could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct BuildError(Vec<Fault>);

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, fault) in self.0.iter().enumerate() {
            let separator = if number == 0 { "" } else { "\n" };
            write!(f, "{separator}{}.{}: {}", Text(&fault.stage), fault.key, fault.message)?;
            if let Some(help) = &fault.help {
                write!(f, "; {help}")?;
            }
        }
        Ok(())
    }
}

/// "did you mean …?", if any of `known` is close enough to `name`.
pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let name = name.to_lowercase();
    // Jaro-Winkler forgives a missing word, but not one slip in a short name.
    let likeness = |known: &str| match strsim::damerau_levenshtein(&name, known) {
        0 => 2.0,
        1 => 1.0 + strsim::jaro_winkler(&name, known) / 2.0,
        _ => strsim::jaro_winkler(&name, known),
    };
    // The distance takes room for the product of both lengths, and nobody mistypes so long a name.
    let known = known.into_iter().filter(|known| name.len().max(known.len()) <= 100);
    let scored = known.map(|known| (likeness(known), known));
    let (score, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.75).then(|| format!("did you mean `{nearest}`?"))
}

/// The columns of the built-in signals that a stage reads, directly or through filters.
type Sources = BTreeSet<usize>;

pub(super) struct StrategyStage {
    pub(super) stage: Box<dyn Strategy>,
    /// Indices of detectors; `None` for all.
    pub(super) inputs: Option<Vec<usize>>,
    pub(super) cooldown: Duration,
    pub(super) last_kill: Option<Time>,
}

/// The stages of a pipeline. Filter n writes column n.
#[derive(Default)]
pub(super) struct Stages {
    pub(super) names: Names,
    pub(super) filters: Vec<Box<dyn Filter>>,
    pub(super) scopes: Vec<Scope>,
    pub(super) detectors: Vec<Box<dyn Detector>>,
    pub(super) strategies: Vec<StrategyStage>,
    pub(super) estimator: Option<Estimator>,
    /// Every named stage, with its sources.
    pub(super) readers: Vec<(Arc<str>, Sources)>,
    pub(super) needs: Vec<(usize, Need)>,
    /// Each valve, and whether it starts open.
    pub(super) valves: Vec<(String, bool)>,
}

impl Stages {
    fn push_filter(&mut self, name: &str, scope: Scope, filter: Box<dyn Filter>) -> Signal {
        let column = self.filters.len();
        self.names.signals.push(name.into());
        self.filters.push(filter);
        self.scopes.push(scope);
        Signal { column, scope }
    }

    fn sources_of(&self, name: &str) -> Option<&Sources> {
        self.readers.iter().find(|(reader, _)| **reader == *name).map(|(_, sources)| sources)
    }
}

/// Collects stages in order. Each may name only built-in signals and what was added before it,
/// so a cycle cannot be written.
#[derive(Default)]
pub struct Builder {
    stages: Stages,
    guard: Option<Guard>,
    /// Filters whose settings were unusable, so that those who read them are not blamed too.
    unknown_scope: Vec<usize>,
    pub(crate) faults: Vec<Fault>,
}

impl Builder {
    /// Adds a filter, whose output is the signal `name`. That signal belongs to the node if the
    /// filter's first input does.
    pub fn filter(&mut self, name: &str, blueprint: impl Blueprint<dyn Filter>) -> &mut Self {
        let (filter, scope) = self.wire(name, |wiring| blueprint.build(wiring));
        self.stages.push_filter(name, scope, filter);
        self
    }

    /// Declares the signal `name`, which samples' [`Figure`](crate::model::Figure)s of that name feed.
    pub fn figure(&mut self, name: &str) -> &mut Self {
        self.filter(name, |_: &mut Wiring<'_>| FigureSignal(name.into()))
    }

    /// Adds a detector.
    pub fn detector(&mut self, name: &str, blueprint: impl Blueprint<dyn Detector>) -> &mut Self {
        let (detector, _) = self.wire(name, |wiring| blueprint.build(wiring));
        self.stages.names.detectors.push(name.into());
        self.stages.detectors.push(detector);
        self
    }

    /// Adds a strategy.
    pub fn strategy(
        &mut self,
        name: &str,
        trigger: Trigger,
        blueprint: impl Blueprint<dyn Strategy>,
    ) -> &mut Self {
        let ((inputs, stage), _) = self.wire(name, |wiring| {
            let inputs = trigger.inputs.as_ref().map(|names| wiring.detectors(names));
            (inputs, blueprint.build(wiring))
        });
        self.stages.names.strategies.push(name.into());
        self.stages.strategies.push(StrategyStage {
            stage,
            inputs,
            cooldown: trigger.cooldown,
            last_kill: None,
        });
        self
    }

    /// Sets the slack estimator. Without one, nothing is estimated.
    pub fn estimator(&mut self, slack: Slack) -> &mut Self {
        self.stages.readers.retain(|(name, _)| **name != *"estimator");
        let estimator = self.wire_as("estimator", |wiring| Estimator::new(slack, wiring)).0;
        self.stages.estimator = Some(estimator);
        self
    }

    /// Replaces the guard's default settings.
    pub fn guard(&mut self, guard: Guard) -> &mut Self {
        self.guard = Some(guard);
        self
    }

    /// The pipeline, or every fault in its wiring. The builder is left empty.
    pub fn build(&mut self) -> Result<Pipeline, BuildError> {
        let built = std::mem::take(self);
        if !built.faults.is_empty() {
            return Err(BuildError(built.faults));
        }
        Ok(built.assemble())
    }

    /// For a builder whose faults have been dealt with.
    pub(crate) fn assemble(self) -> Pipeline {
        Pipeline::new(self.stages, self.guard.unwrap_or_else(Guard::new))
    }

    /// The number of named stages.
    pub(crate) fn len(&self) -> usize {
        self.stages.readers.len()
    }

    /// Takes the name of a filter that has errors of its own.
    pub(crate) fn broken_filter(&mut self, name: &str) {
        self.filter(name, |_: &mut Wiring<'_>| Silent);
        self.unknown_scope.push(self.stages.filters.len() - 1);
    }

    /// Takes the name of a detector that has errors of its own.
    pub(crate) fn broken_detector(&mut self, name: &str) {
        self.detector(name, |_: &mut Wiring<'_>| Silent);
    }

    fn wire<T>(&mut self, name: &str, build: impl FnOnce(&mut Wiring<'_>) -> T) -> (T, Scope) {
        const SECTIONS: [&str; 5] = ["source", "enforce", "record", "guard", "estimator"];
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let problem = if name.is_empty() || !name.chars().all(is_plain) {
            Some("must be made of letters, digits, `_` and `-`")
        } else if BUILT_IN.iter().any(|signal| signal.name == name) {
            Some("is the name of a built-in signal")
        } else if SECTIONS.contains(&name) {
            Some("is the name of a section")
        } else {
            self.stages.sources_of(name).map(|_| "is the name of another stage")
        };
        self.wire_as(name, |wiring| {
            if let Some(problem) = problem {
                wiring.reject("name", format_args!("`{}` {problem}", Text(name)));
            }
            build(wiring)
        })
    }

    fn wire_as<T>(&mut self, name: &str, build: impl FnOnce(&mut Wiring<'_>) -> T) -> (T, Scope) {
        let mut wiring =
            Wiring { builder: self, stage: name, sources: Sources::new(), scope: None };
        let built = build(&mut wiring);
        let Wiring { sources, scope, .. } = wiring;
        self.stages.readers.push((name.into(), sources));
        (built, scope.unwrap_or(Scope::Executor))
    }
}

struct Silent;

impl Filter for Silent {
    fn run(&mut self, _: &Frame<'_>, _: &mut Column) {}
}

impl Detector for Silent {
    fn run(&mut self, _: &Frame<'_>, _: &mut super::Findings) {}
}

/// Resolves the names that one stage reads. `key` is the setting that an error is about.
pub struct Wiring<'a> {
    builder: &'a mut Builder,
    stage: &'a str,
    sources: Sources,
    scope: Option<Scope>,
}

impl Wiring<'_> {
    /// A signal of either the node or the executors.
    pub fn signal(&mut self, key: &str, name: impl Into<SignalName>) -> Signal {
        self.resolve(key, &name.into().0, None)
    }

    /// A signal that each executor has.
    pub fn executor_signal(&mut self, key: &str, name: impl Into<SignalName>) -> Signal {
        self.resolve(key, &name.into().0, Some(Scope::Executor))
    }

    /// A signal of the node.
    pub fn node_signal(&mut self, key: &str, name: impl Into<SignalName>) -> Signal {
        self.resolve(key, &name.into().0, Some(Scope::Node))
    }

    /// Refuses a setting.
    pub fn reject(&mut self, key: &str, message: fmt::Arguments<'_>) {
        self.fault(key, message.to_string(), None);
    }

    /// Refuses a span of time that is zero.
    pub(super) fn reject_zero(&mut self, key: &str, span: Duration) {
        if span.is_zero() {
            self.reject(key, format_args!("`{key}` must be above 0"));
        }
    }

    /// Lets the operator open and close this stage, and gives the name to do it by.
    pub(super) fn valve(&mut self, starts_open: bool) -> String {
        self.builder.stages.valves.push((self.stage.into(), starts_open));
        self.stage.into()
    }

    /// Wires a signal that the stage works well without, so that its absence is not reported.
    pub(super) fn optional(&mut self, wire: impl FnOnce(&mut Self) -> Signal) -> Signal {
        let sources = self.sources.clone();
        let signal = wire(self);
        self.sources = sources;
        signal
    }

    /// Says that the stage reads something from samples directly.
    pub(super) fn need(&mut self, need: Need) {
        let column = self.builder.stages.filters.len();
        self.builder.stages.needs.push((column, need));
        self.sources.insert(column);
    }

    fn resolve(&mut self, key: &str, name: &str, wanted: Option<Scope>) -> Signal {
        let Some(signal) = self.find(name) else {
            let added = self.builder.stages.names.signals.iter().map(|name| &**name);
            let help = suggest(name, BUILT_IN.iter().map(|signal| signal.name).chain(added))
                .unwrap_or_else(|| {
                    "a stage reads built-in signals, figures, and filters above it".into()
                });
            self.fault(key, format!("no signal is named `{}`", Text(name)), Some(help));
            return Signal::UNKNOWN;
        };
        if wanted.is_some_and(|scope| scope != signal.scope)
            && !self.builder.unknown_scope.contains(&signal.column)
        {
            let (is, needed) = match signal.scope {
                Scope::Node => ("the node", "each executor"),
                Scope::Executor => ("each executor", "the node"),
            };
            self.reject(
                key,
                format_args!("`{name}` is a signal of {is}, and `{key}` needs one of {needed}"),
            );
        }
        match self.builder.stages.sources_of(name) {
            Some(sources) => self.sources.extend(sources),
            None => self.sources.extend([signal.column]),
        }
        self.scope.get_or_insert(signal.scope);
        signal
    }

    fn find(&mut self, name: &str) -> Option<Signal> {
        let stages = &mut self.builder.stages;
        if let Some(column) = stages.names.signals.iter().position(|known| **known == *name) {
            return Some(Signal { column, scope: stages.scopes[column] });
        }
        let built_in = BUILT_IN.iter().find(|signal| signal.name == name)?;
        let signal = stages.push_filter(name, built_in.scope, (built_in.build)());
        stages.needs.extend(built_in.needs.iter().map(|&need| (signal.column, need)));
        Some(signal)
    }

    fn detectors(&mut self, names: &[String]) -> Vec<usize> {
        if names.is_empty() {
            self.reject(
                "inputs",
                format_args!("`inputs` is empty; leave it out to take every detector"),
            );
        }
        let mut found = Vec::new();
        for name in names {
            let known = &self.builder.stages.names.detectors;
            match known.iter().position(|known| **known == **name) {
                Some(index) => found.push(index),
                None => {
                    let help = suggest(name, known.iter().map(|name| &**name));
                    self.fault("inputs", format!("no detector is named `{}`", Text(name)), help);
                }
            }
        }
        found
    }

    fn fault(&mut self, key: &str, message: String, help: Option<String>) {
        self.builder.faults.push(Fault {
            stage: self.stage.into(),
            key: key.into(),
            message,
            help,
        });
    }
}
