//! Kills in the shape of Mesos's `QoSCorrection`.

use std::io::{self, Write};

use serde_json::json;

use super::{Sink, write_json_line};
use crate::model::Action;
use crate::pipeline::Tick;

/// Writes one `QoSCorrection` message a line, in protobuf's JSON. Mesos knows no correction but a
/// kill, so nothing else is written.
pub struct QosSink<W>(W);

impl<W: Write> QosSink<W> {
    /// Writes to `out`, which should be buffered.
    pub fn new(out: W) -> Self {
        Self(out)
    }
}

impl<W: Write> Sink for QosSink<W> {
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        for correction in tick.corrections().filter(|correction| correction.action == Action::Kill)
        {
            let target = tick.restrained().find(|view| view.slot() == correction.slot);
            let ids = [
                ("framework_id", correction.target.framework_id()),
                ("executor_id", Some(correction.target.executor_id())),
                ("container_id", target.and_then(|view| view.executor().container_id.as_deref())),
            ];
            let kill: serde_json::Map<_, _> = ids
                .into_iter()
                .filter_map(|(key, id)| Some((key.into(), json!({"value": id?}))))
                .collect();
            write_json_line(&mut self.0, &json!({"type": "KILL", "kill": kill}))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
