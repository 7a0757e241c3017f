//! One turn of the live loop, which the sidecar and the embedded agent share.

use std::io;
use std::time::Instant;

use anyhow::Context;
use tracing::error;

use super::control::{Call, Request};
use super::monitoring::Monitoring;
use super::status::History;
use super::{ManagedNode, Upkeep};
use crate::model::{Action, Carryover, Command, Event, Finding, Sample};
use crate::pipeline::{Pipeline, suggest};
use crate::sink::Sink;
use crate::source::figure::Figures;
use crate::trace::{ConfigText, Recorder};

#[derive(PartialEq)]
enum Output {
    Working,
    HasFailed,
    Closed,
}

pub(crate) struct ControlLoop {
    pub(super) config: ConfigText,
    pub(crate) pipeline: Pipeline,
    pub(super) figures: Figures,
    pub(super) recorder: Option<Recorder>,
    sink: Box<dyn Sink>,
    output: Output,
    history: History,
    pub(super) monitoring: Option<Monitoring>,
    sample: Sample,
    /// Holds a sample that waits its turn.
    spare: Sample,
    /// For the next sample.
    commands: Vec<Command>,
    carryover: Option<Box<Carryover>>,
    /// Dropping it frees the state directory, so the node has to undo its limits before.
    pub(super) upkeep: Option<Upkeep>,
}

/// Whether it changes the kill budget, or convicts somebody.
fn is_for_the_record(event: &Event) -> bool {
    match event {
        Event::Correction(correction) => correction.action == Action::Kill,
        Event::Outcome(outcome) => outcome.action == Action::Kill,
        Event::Attribution(attribution) => attribution.finding == Finding::Guilty,
        _ => false,
    }
}

impl ControlLoop {
    pub(crate) fn new(
        config: ConfigText,
        mut pipeline: Pipeline,
        figures: Figures,
        recorder: Option<Recorder>,
        sink: Box<dyn Sink>,
        upkeep: Option<Upkeep>,
    ) -> Self {
        pipeline.inherit_slack(upkeep.as_ref().and_then(Upkeep::inherited_slack));
        let commands = upkeep.iter().flat_map(|it| it.inherited_switches(&pipeline)).collect();
        let carryover = upkeep.as_ref().and_then(Upkeep::inherited_carryover).map(Box::new);
        let (output, (history, sample, spare)) = (Output::Working, Default::default());
        Self {
            config,
            pipeline,
            figures,
            recorder,
            sink,
            output,
            history,
            monitoring: None,
            sample,
            spare,
            commands,
            carryover,
            upkeep,
        }
    }

    /// Whether the output's reader has gone.
    pub(super) fn is_output_closed(&self) -> bool {
        self.output == Output::Closed
    }

    /// Reads a sample, or makes one of `command`; then records, decides, reports and acts.
    pub(crate) fn step(
        &mut self,
        node: &mut impl ManagedNode,
        command: Option<Command>,
    ) -> anyhow::Result<()> {
        if let Some(upkeep) = &mut self.upkeep {
            self.commands.extend(upkeep.tend(node, &self.pipeline)?.then_some(Command::Lapse));
        }
        let (mut began, last, sample) = (Instant::now(), self.sample.time, &mut self.sample);
        if let Some(command) = command {
            // This sample comes out of turn, and a rate over a sliver of time would be noise.
            sample.clear();
            sample.time = node.now();
            sample.commands.push(command);
        } else {
            node.read(sample, &mut self.figures);
            if node.lead_in(sample, &mut self.spare) {
                // Time never goes back.
                self.spare.time = self.spare.time.max(last);
                std::mem::swap(&mut self.sample, &mut self.spare);
                self.process(node, began)?;
                std::mem::swap(&mut self.sample, &mut self.spare);
                began = Instant::now();
            }
        }
        self.process(node, began)
    }

    fn process(&mut self, node: &mut impl ManagedNode, began: Instant) -> anyhow::Result<()> {
        let sample = &mut self.sample;
        sample.commands.splice(..0, self.commands.drain(..));
        sample.carryover = self.carryover.take();
        node.report(sample);
        if let Some(recorder) = &mut self.recorder {
            recorder.sample(sample, &self.pipeline, &self.config);
        }
        self.pipeline.step(sample).context("the source contradicts itself")?;
        let tick = self.pipeline.last_tick();
        // Before the kill, so that a sidecar which crashes on each one still keeps its budget.
        if let Some(upkeep) =
            self.upkeep.as_mut().filter(|_| tick.events().iter().any(is_for_the_record))
        {
            upkeep.save_carryover(&self.pipeline);
        }
        // Said before it is done, so that a crash leaves no action unexplained.
        match self.sink.emit(&tick).and_then(|()| self.sink.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.output = Output::Closed,
            Err(error) if self.output == Output::Working => {
                error!(
                    "cannot write to standard output: {error}; lines are lost, and protection goes on"
                );
                self.output = Output::HasFailed;
            }
            _ => {}
        }
        node.enforce(&tick);
        if let Some(upkeep) = self.upkeep.as_mut().filter(|_| tick.corrections().next().is_some()) {
            upkeep.note_corrections();
        }
        self.history.note(sample, &tick);
        if let Some(monitoring) = &mut self.monitoring {
            let status = || self.history.status(&self.pipeline, &self.figures, &self.config, node);
            monitoring.note(sample, &self.pipeline.last_tick(), began.elapsed(), status);
        }
        Ok(())
    }

    /// Whether it is paused, or will be by a pause that it has inherited.
    #[cfg(feature = "kubernetes")]
    pub(super) fn is_paused(&self) -> bool {
        self.pipeline.switches().paused || self.commands.contains(&Command::Pause)
    }

    /// Carries out an operator's command now, and keeps its effect for the next run.
    pub(super) fn switch(
        &mut self,
        node: &mut impl ManagedNode,
        command: Command,
    ) -> anyhow::Result<()> {
        self.step(node, Some(command))?;
        let _ = self.upkeep.as_mut().map(|upkeep| upkeep.save_switches(&self.pipeline));
        Ok(())
    }

    /// Serves a request from the control socket.
    pub(crate) fn answer(&mut self, node: &mut impl ManagedNode, call: Call) -> anyhow::Result<()> {
        if call.is_abandoned() {
            return Ok(());
        }
        let valves = || self.pipeline.valve_positions().map(|(name, _)| name);
        let refusal = match &call.request {
            Request::Command(Command::Valve { name, .. })
                if valves().all(|valve| valve != name) =>
            {
                let help = suggest(name, valves()).map(|help| format!("; {help}"));
                Some(format!("the config has no valve named `{name}`{}", help.unwrap_or_default()))
            }
            Request::Command(Command::Stop) => Some("send SIGTERM to stop the sidecar".into()),
            Request::Command(command) => {
                self.switch(node, command.clone())?;
                None
            }
            Request::Status => None,
        };
        let answer = match refusal {
            Some(refusal) => serde_json::json!({"error": refusal}),
            None => self.history.status(&self.pipeline, &self.figures, &self.config, node).json(),
        };
        let _ = call.reply.send(answer);
        Ok(())
    }

    /// For a run that has lifted its limits for good.
    pub(crate) fn dismiss_watcher(&mut self) {
        self.upkeep.iter_mut().for_each(Upkeep::dismiss_watcher);
    }

    /// Saves what the pipeline has learned, and closes the recording, the output and the monitoring.
    pub(crate) fn finish(&mut self) {
        self.upkeep.iter_mut().for_each(|upkeep| upkeep.save(&self.pipeline));
        self.recorder.take().into_iter().for_each(Recorder::finish);
        // The summary is the least of what a failing output loses.
        let _ = self.sink.finish();
        self.monitoring.take().into_iter().for_each(Monitoring::close);
    }
}
