//! Standard output that several agents share.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;

use super::Output;
use crate::sink::{BackgroundWriter, JsonSink, Sink, TextSink};

/// Passes on whole lines when it is flushed, each marked with its agent if it has one.
#[derive(Clone)]
pub(super) struct SharedOutput {
    out: Arc<Mutex<BackgroundWriter>>,
    pub(super) form: Output,
    agent: Option<String>,
    pending: Vec<u8>,
}

impl SharedOutput {
    pub(super) fn start(form: Output) -> anyhow::Result<Self> {
        let out = BackgroundWriter::spawn("output", io::stdout())
            .context("cannot start the output's thread")?;
        Ok(Self { out: Arc::new(Mutex::new(out)), form, agent: None, pending: Vec::new() })
    }

    /// Where a pipeline's events go. `agent` is a name of ours, which needs no escaping.
    pub(super) fn sink(&self, agent: Option<&str>) -> Box<dyn Sink + Send> {
        let out = Self { agent: agent.map(Into::into), pending: Vec::new(), ..self.clone() };
        match self.form {
            Output::Text => Box::new(TextSink::new(out)),
            Output::Json => Box::new(JsonSink::new(out)),
        }
    }

    /// A reader that has gone or fallen behind is no reason to stop what is running.
    pub(super) fn say(&mut self, text: impl std::fmt::Display, json: &impl serde::Serialize) {
        let _ = self.form.write(self, text, json).and_then(|()| self.flush());
    }
}

impl Write for SharedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut out = self.out.lock().unwrap_or_else(PoisonError::into_inner);
        for line in std::mem::take(&mut self.pending).split_inclusive(|byte| *byte == b'\n') {
            match (&self.agent, self.form, line.strip_suffix(b"}\n")) {
                (Some(agent), Output::Json, Some(members)) => {
                    out.write_all(members)?;
                    writeln!(out, ",\"agent\":\"{agent}\"}}")?;
                }
                (Some(agent), Output::Text, _) => {
                    write!(out, "{agent}  ")?;
                    out.write_all(line)?;
                }
                _ => out.write_all(line)?,
            }
        }
        out.flush()
    }
}
