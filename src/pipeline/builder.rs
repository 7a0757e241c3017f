//! Wires stages together by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::column::Scope;
use super::indicator::Indicator;
use super::metadata::{DeclaredFigure, Metadata, Need, Sampling, Unit};
use super::names::Names;
use super::signal::{BUILT_IN, figure_signal};
use super::stages::{Sources, Stages, StrategyStage};
use super::{
    Column, Detector, Filter, Findings, Frame, Guard, Pipeline, Signal, SignalName, Strategy,
    settings, suggest,
};
use crate::model::Text;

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

/// Where a name leads.
#[derive(Default)]
struct Index {
    /// Into [`Stages::readers`].
    stages: BTreeMap<Arc<str>, usize>,
    detectors: BTreeMap<Arc<str>, usize>,
    signals: BTreeMap<Arc<str>, Signal>,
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

/// Something that becomes a stage once the names of its inputs are resolved: the settings of a
/// built-in stage, or a closure `|wiring: &mut Wiring| MyStage { .. }`.
pub trait Blueprint<Stage: ?Sized> {
    /// Makes the stage. Faults go to `wiring`, and the stage is then never run.
    fn build(self, wiring: &mut Wiring<'_>) -> Box<Stage>;
}

macro_rules! closures_are_blueprints {
    ($($stage:ident),+) => {$(
        impl<F, S> Blueprint<dyn $stage> for F
        where
            F: FnOnce(&mut Wiring<'_>) -> S,
            S: $stage + 'static,
        {
            fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn $stage> {
                Box::new(self(wiring))
            }
        }
    )+};
}
closures_are_blueprints!(Filter, Detector, Strategy);

/// Collects stages in order. Each may name only built-in signals and what was added before it,
/// so a cycle cannot be written.
#[derive(Default)]
pub struct Builder {
    pub(super) stages: Stages,
    /// Filters whose settings were unusable, so that those who read them are not blamed too.
    unknown_scope: BTreeSet<usize>,
    index: Index,
    /// The signals in which harm has a known direction, each with the detector that says so.
    indicators: Vec<(Option<usize>, Indicator)>,
    /// The detectors that the strategy being wired sees, if not all.
    inputs: Option<Vec<usize>>,
    pub(crate) sampling: Sampling,
    pub(crate) faults: Vec<Fault>,
    /// Settings that can be run, but cannot do what they say. They keep no pipeline from being built,
    /// since a recording may hold them, and a custom filter may change a unit.
    pub(crate) ineffective: Vec<Fault>,
}

impl Pipeline {
    /// Starts an empty pipeline.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Adds a filter, whose output is the signal `name`. That signal belongs to the node if the
    /// filter's first input does.
    pub fn filter(&mut self, name: &str, blueprint: impl Blueprint<dyn Filter>) -> &mut Self {
        let (filter, metadata) =
            self.wire(name, |wiring| (blueprint.build(wiring), wiring.metadata));
        self.push_filter(name, metadata, filter);
        self
    }

    /// Declares the signal `name`, which samples' [`Figure`](crate::model::Figure)s of that name feed.
    pub fn figure(&mut self, name: &str) -> &mut Self {
        self.figure_every(name, Duration::ZERO, Duration::MAX)
    }

    pub(crate) fn figure_every(
        &mut self,
        name: &str,
        interval: Duration,
        max_age: Duration,
    ) -> &mut Self {
        self.stages.figures.push(DeclaredFigure { name: name.into(), interval, max_age });
        self.figure_signal(name, interval, max_age)
    }

    pub(super) fn figure_signal(
        &mut self,
        name: &str,
        interval: Duration,
        max_age: Duration,
    ) -> &mut Self {
        self.filter(name, |wiring: &mut Wiring<'_>| {
            (wiring.metadata.interval, wiring.metadata.is_figure) = (interval, true);
            if max_age < interval {
                let [max_age, interval] = [max_age, interval].map(humantime::format_duration);
                let message = format!("`max_age` is {max_age}, but the figure is read only every {interval}; raise it to at least that");
                wiring.note_ineffective("max_age", message);
            }
            figure_signal(name.into())
        })
    }

    /// Says in which direction the figure that was declared last shows harm.
    pub(crate) fn orient_figure(&mut self, is_higher_worse: bool) {
        if let Some((column, &metadata)) = self.stages.metadata.iter().enumerate().next_back() {
            let signal = Signal { column, scope: metadata.scope };
            self.indicators.push((None, Indicator::new(signal, metadata, is_higher_worse)));
        }
    }

    /// Adds a detector.
    pub fn detector(&mut self, name: &str, blueprint: impl Blueprint<dyn Detector>) -> &mut Self {
        let detector = self.wire(name, |wiring| blueprint.build(wiring));
        self.index.detectors.entry(name.into()).or_insert(self.stages.detectors.len());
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
        let (inputs, stage) = self.wire(name, |wiring| {
            let inputs = trigger.inputs.as_ref().map(|names| wiring.detectors(names));
            wiring.builder.inputs.clone_from(&inputs);
            (inputs, blueprint.build(wiring))
        });
        self.stages.names.strategies.push(name.into());
        let cooldown = trigger.cooldown;
        self.stages.strategies.push(StrategyStage { stage, inputs, cooldown, last_kill: None });
        self
    }

    /// Replaces the guard's default settings.
    pub fn guard(&mut self, guard: Guard) -> &mut Self {
        self.stages.guard = guard;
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
        Pipeline::new(self.stages)
    }

    /// The number of named stages.
    pub(crate) fn len(&self) -> usize {
        self.stages.readers.len()
    }

    /// Adds a filter that has no values. Built-in signals among its `inputs` are computed for it.
    pub(crate) fn idle_filter(&mut self, name: &str, inputs: &[&str]) {
        self.filter(name, |wiring: &mut Wiring<'_>| {
            inputs.iter().for_each(|&input| _ = wiring.signal("input", input));
            |_: &Frame<'_>, _: &mut Column| {}
        });
    }

    /// Takes the name of a filter that has errors of its own.
    pub(crate) fn broken_filter(&mut self, name: &str) {
        self.idle_filter(name, &[]);
        self.unknown_scope.insert(self.stages.filters.len() - 1);
    }

    /// Takes the name of a detector that has errors of its own.
    pub(crate) fn broken_detector(&mut self, name: &str) {
        self.detector(name, |_: &mut Wiring<'_>| |_: &Frame<'_>, _: &mut Findings| {});
    }

    fn push_filter(
        &mut self,
        name: &str,
        mut metadata: Metadata,
        filter: Box<dyn Filter>,
    ) -> Signal {
        let signal = Signal { column: self.stages.filters.len(), scope: metadata.scope };
        metadata.origin.get_or_insert(signal.column);
        self.index.signals.entry(name.into()).or_insert(signal);
        self.stages.names.signals.push(name.into());
        self.stages.filters.push(filter);
        self.stages.metadata.push(metadata);
        signal
    }

    /// The metadata of a signal that is read from samples.
    fn metadata(&self, scope: Scope, unit: Unit, needs: &[Need]) -> Metadata {
        let is_swept = needs.iter().any(|need| need.is_swept());
        Metadata {
            scope,
            unit: Some(unit),
            is_cpu_wait: needs.iter().any(|need| need.is_cpu_wait()),
            resource: needs.iter().find_map(|need| need.resource()),
            interval: if is_swept { self.sampling.sweep_interval } else { Duration::ZERO },
            ..Metadata::default()
        }
    }

    fn wire<T>(&mut self, name: &str, build: impl FnOnce(&mut Wiring<'_>) -> T) -> T {
        const SECTIONS: [&str; 5] = ["source", "enforce", "record", "guard", "estimator"];
        // Stored configs may have stages of these names, which then hide the signals.
        const HIDEABLE: [&str; 4] =
            ["io_stall", "refaults", "memory_bandwidth", "parent_memory_available"];
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let problem = if name.is_empty() || !name.chars().all(is_plain) {
            Some("must be made of letters, digits, `_` and `-`")
        } else if BUILT_IN.iter().any(|signal| signal.name == name) && !HIDEABLE.contains(&name) {
            Some("is the name of a built-in signal")
        } else if SECTIONS.contains(&name) {
            Some("is the name of a section")
        } else {
            self.index.stages.get(name).map(|_| "is the name of another stage")
        };
        self.wire_as(name, |wiring| {
            if let Some(problem) = problem {
                wiring.reject("name", format_args!("`{}` {problem}", Text(name)));
            }
            build(wiring)
        })
    }

    pub(super) fn wire_as<T>(&mut self, name: &str, build: impl FnOnce(&mut Wiring<'_>) -> T) -> T {
        let (sources, metadata) = Default::default();
        let mut wiring = Wiring { builder: self, stage: name, sources, metadata, has_input: false };
        let built = build(&mut wiring);
        let (sources, readers) = (wiring.sources, &mut self.stages.readers);
        let place = *self.index.stages.entry(name.into()).or_insert(readers.len());
        match readers.get_mut(place) {
            // A second estimator replaces the first.
            Some(reader) if name == "estimator" => reader.1 = sources,
            _ => readers.push((name.into(), sources)),
        }
        built
    }
}

/// Resolves the names that one stage reads. `key` is the setting that an error is about.
pub struct Wiring<'a> {
    builder: &'a mut Builder,
    stage: &'a str,
    sources: Sources,
    has_input: bool,
    /// That of the first signal wired. A filter changes it to that of its output.
    pub(super) metadata: Metadata,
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

    /// A signal that each executor has, and that the stage takes to be in `unit`.
    pub(super) fn executor_signal_in(
        &mut self,
        unit: Unit,
        key: &str,
        name: impl Into<SignalName>,
    ) -> Signal {
        let signal = self.executor_signal(key, name);
        self.expect_unit(unit, key, signal)
    }

    pub(super) fn expect_unit(&mut self, wanted: Unit, key: &str, signal: Signal) -> Signal {
        if let Some((is, _)) = self.unit_of(signal).filter(|(_, unit)| *unit != wanted) {
            self.note_ineffective(key, format!("{is}, and `{key}` needs {}", wanted.phrase()));
        }
        signal
    }

    /// Checks that `signal` can take the value of `key`.
    pub(super) fn expect_within(&mut self, signal: Signal, key: &str, value: f64) {
        if let Some((is, _)) = self.unit_of(signal).filter(|(_, unit)| !unit.admits(value)) {
            self.note_ineffective(key, format!("`{key}` is {value}, but {is}"));
        }
    }

    /// A signal's unit, and the clause that states it.
    fn unit_of(&self, signal: Signal) -> Option<(String, Unit)> {
        let unit = self.builder.stages.metadata.get(signal.column)?.unit?;
        let name = self.builder.stages.names.signals.get(signal.column)?;
        Some((format!("`{name}` is {}", unit.phrase()), unit))
    }

    /// Says that the detector takes one direction of `signal` for harm, and perhaps holds it to a `target`.
    pub(super) fn indicate(&mut self, signal: Signal, is_higher_worse: bool, target: Option<f64>) {
        let Builder { stages, indicators, .. } = &mut *self.builder;
        if let Some(&metadata) =
            stages.metadata.get(signal.column).filter(|it| it.scope == Scope::Executor)
        {
            let mut indicator = Indicator::new(signal, metadata, is_higher_worse);
            indicator.target = target;
            indicators.push((Some(stages.detectors.len()), indicator));
        }
    }

    /// One indicator for each signal that the strategy hears of, and the metadata of every signal.
    /// A target counts for more than a detector without one, and that for more than a figure's own keys.
    pub(super) fn indicators(&self) -> (Vec<Indicator>, Vec<Metadata>) {
        let Builder { stages, indicators, inputs, .. } = &*self.builder;
        let is_heard = |detector: Option<usize>| {
            detector.zip(inputs.as_ref()).is_none_or(|(it, all)| all.contains(&it))
        };
        let mut heard: Vec<_> = indicators.iter().filter(|it| is_heard(it.0)).collect();
        heard.sort_by_key(|(detector, it)| {
            (it.signal.column, it.target.is_none(), detector.is_none())
        });
        heard.dedup_by_key(|(_, it)| it.signal.column);
        (heard.into_iter().map(|it| it.1).collect(), stages.metadata.clone())
    }

    /// The name of this stage, and those of what was added before it.
    pub(super) fn names(&self) -> (Arc<str>, Names) {
        (self.stage.into(), self.builder.stages.names.clone())
    }

    pub(super) fn sampling(&self) -> Sampling {
        self.builder.sampling
    }

    /// Notes a setting that can be run, but cannot do what it says.
    pub(super) fn note_ineffective(&mut self, key: &str, message: String) {
        let (stage, key) = (self.stage.into(), key.into());
        self.builder.ineffective.push(Fault { stage, key, message, help: None });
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

    /// Whether a stage has the name of this built-in signal.
    pub(super) fn is_hidden(&self, name: &str) -> bool {
        self.builder.index.stages.contains_key(name)
    }

    /// Says that the stage reads something from the executors' footprints, which no signal holds.
    pub(super) fn need_footprints(&mut self, need: Need) {
        self.builder.stages.needs.push((usize::MAX, need));
    }

    /// Says that the filter reads something from samples directly, and gives it in `unit`.
    pub(super) fn need(&mut self, need: Need, unit: Unit) {
        self.metadata = self.builder.metadata(Scope::Executor, unit, &[need]);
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
            let message =
                format!("`{name}` is a signal of {is}, and `{key}` needs one of {needed}");
            self.fault(key, message, None);
        }
        match self.builder.index.stages.get(name) {
            Some(_) if key == "type" => {
                let message =
                    format!("this type reads the built-in signal `{name}`, which a stage hides");
                self.fault(key, message, Some("rename that stage".into()));
            }
            Some(&place) => self.sources.extend(&self.builder.stages.readers[place].1),
            None => self.sources.extend([signal.column]),
        }
        if !std::mem::replace(&mut self.has_input, true) {
            self.metadata = self.builder.stages.metadata[signal.column];
        }
        signal
    }

    fn find(&mut self, name: &str) -> Option<Signal> {
        let builder = &mut *self.builder;
        if let Some(&signal) = builder.index.signals.get(name) {
            return Some(signal);
        }
        let built_in = BUILT_IN.iter().find(|signal| signal.name == name)?;
        let metadata = builder.metadata(built_in.scope, built_in.unit, built_in.needs);
        let signal = builder.push_filter(name, metadata, (built_in.build)());
        builder.stages.needs.extend(built_in.needs.iter().map(|&need| (signal.column, need)));
        Some(signal)
    }

    fn detectors(&mut self, names: &[String]) -> Vec<usize> {
        if names.is_empty() {
            let message = format_args!("`inputs` is empty; leave it out to take every detector");
            self.reject("inputs", message);
        }
        let mut found = Vec::new();
        for name in names {
            match self.builder.index.detectors.get(&**name) {
                Some(&index) => found.push(index),
                None => {
                    let known = &self.builder.stages.names.detectors;
                    let help = suggest(name, known.iter().map(|name| &**name));
                    self.fault("inputs", format!("no detector is named `{}`", Text(name)), help);
                }
            }
        }
        found
    }

    fn fault(&mut self, key: &str, message: String, help: Option<String>) {
        let (stage, key) = (self.stage.into(), key.into());
        self.builder.faults.push(Fault { stage, key, message, help });
    }
}
