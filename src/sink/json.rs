//! Events as JSON Lines.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::{Sink, Tally, write_json_line};
use crate::model::{Class, Event, ExecutorId, State, Time};
use crate::pipeline::Tick;

/// A variant as JSON output spells it.
pub(super) fn json_name(variant: impl Serialize) -> String {
    serde_json::from_value(serde_json::json!(variant)).unwrap_or_default()
}

/// One line of output.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Stamped<T> {
    event: &'static str,
    index: u64,
    pub(crate) time: Time,
    #[serde(flatten)]
    pub(crate) body: T,
}

impl<T> Stamped<T> {
    pub(crate) fn new(event: &'static str, tick: &Tick<'_>, body: T) -> Self {
        Self { event, index: tick.index(), time: tick.time(), body }
    }
}

/// The last line of output.
#[derive(Serialize)]
#[serde(tag = "event", rename = "summary")]
pub(crate) struct Summary<T> {
    #[serde(flatten)]
    pub(crate) counts: T,
}

/// An executor's state and signals.
#[derive(Debug, Serialize)]
struct ExecutorLine<'a> {
    executor: &'a ExecutorId,
    class: Class,
    state: State,
    signals: BTreeMap<&'a str, f64>,
}

/// Writes one JSON object for each event.
pub struct JsonSink<W> {
    out: W,
    with_ticks: bool,
    tally: Tally,
}

impl<W: Write> JsonSink<W> {
    /// Writes to `out`, which should be buffered.
    pub fn new(out: W) -> Self {
        Self { out, with_ticks: false, tally: Tally::default() }
    }

    /// Closes each sample with a `tick` line that has every signal.
    #[must_use]
    pub fn with_ticks(self, with_ticks: bool) -> Self {
        Self { with_ticks, ..self }
    }
}

impl<W: Write> Sink for JsonSink<W> {
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        #[derive(Serialize)]
        struct Signals<'a> {
            node: BTreeMap<&'a str, f64>,
            executors: Vec<ExecutorLine<'a>>,
        }
        self.tally.add(tick);
        for event in tick.events() {
            write_json_line(&mut self.out, &Stamped::<&Event>::new(event.name(), tick, event))?;
        }
        if self.with_ticks {
            let executors = tick.executors().map(|view| ExecutorLine {
                executor: &view.executor().id,
                class: view.executor().class,
                state: view.state(),
                signals: view.signals().collect(),
            });
            let signals =
                Signals { node: tick.node_signals().collect(), executors: executors.collect() };
            write_json_line(&mut self.out, &Stamped::new("tick", tick, signals))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        write_json_line(&mut self.out, &Summary { counts: &self.tally })?;
        self.flush()
    }
}
