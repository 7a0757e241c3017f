//! Which signals are worth a plot.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::config::Config;
use crate::trace::ConfigText;

/// Detectors with no `input` read these, and a pipeline has them only if a stage does.
const READ_UNNAMED: [&str; 5] =
    ["memory_stall", "memory_available", "load_1m", "load_5m", "load_15m"];

/// A detector, as its config describes it.
#[derive(PartialEq, Serialize)]
pub(super) struct DetectorInput {
    detector: String,
    signal: String,
    /// The value that the signal must not pass, if the config names one.
    target: Option<f64>,
}

#[derive(Serialize)]
pub(super) struct Watched {
    #[serde(skip)]
    signals: BTreeSet<String>,
    watchers: Vec<DetectorInput>,
}

impl Default for Watched {
    fn default() -> Self {
        Self { signals: READ_UNNAMED.map(String::from).into(), watchers: Vec::new() }
    }
}

impl Watched {
    pub(super) fn has(&self, signal: &str) -> bool {
        self.signals.contains(signal)
    }

    pub(super) fn add(&mut self, signal: &str) {
        if !self.has(signal) {
            self.signals.insert(signal.into());
        }
    }

    /// Adds the inputs of a config's detectors.
    pub(super) fn learn(&mut self, config: &ConfigText) {
        let effective = Config::as_recorded(config.clone()).ok();
        let table = effective.and_then(|config| config.effective.parse::<toml::Table>().ok());
        let detectors = table.as_ref().and_then(|table| table.get("detector")?.as_array());
        let known: BTreeMap<_, _> =
            self.watchers.iter().map(|it| it.detector.clone()).zip(0..).collect();
        for input in detectors.into_iter().flatten().filter_map(input_of) {
            self.add(&input.signal);
            let input = DetectorInput { signal: super::name(&input.signal), ..input };
            match known.get(&input.detector).map(|&place: &usize| &mut self.watchers[place]) {
                // A target that a reload has changed would be wrong for part of the plot.
                Some(known) if *known != input => known.target = None,
                Some(_) => {}
                None => self.watchers.push(input),
            }
        }
    }

    pub(super) fn shrink_to(&mut self, room: usize) {
        self.watchers.truncate(room);
    }
}

fn input_of(table: &toml::Value) -> Option<DetectorInput> {
    let target = table.get("at_most").or(table.get("at_least"));
    Some(DetectorInput {
        detector: super::name(table.get("name")?.as_str()?),
        signal: table.get("input")?.as_str()?.into(),
        target: target.and_then(|value| value.clone().try_into().ok()),
    })
}
