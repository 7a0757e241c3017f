//! What came of one sample.

use super::{Pipeline, SampleError, Scope, Subject};
use crate::model::{
    Bytes, Correction, Cpus, Event, Executor, Report, Sample, Slot, Slowdown, State, Time,
    Unmeasured,
};

/// The events of one sample, and the state that it left.
#[derive(Clone, Copy)]
pub struct Tick<'a> {
    pub(super) pipeline: &'a Pipeline,
}

impl Pipeline {
    /// Runs every stage over the next sample.
    ///
    /// Under the default config its cost follows the sample's readings and the limits in force. It
    /// takes a pass over all executors only if the node was read, somebody came or went, there is
    /// harm, or corrections are paused.
    pub fn step(&mut self, sample: &Sample) -> Result<Tick<'_>, SampleError> {
        self.run(sample)?;
        Ok(self.last_tick())
    }

    pub(crate) fn last_tick(&self) -> Tick<'_> {
        Tick { pipeline: self }
    }
}

impl<'a> Tick<'a> {
    /// The 0-based number of the sample.
    pub fn index(&self) -> u64 {
        self.pipeline.next_index().saturating_sub(1)
    }

    /// The sample's time.
    pub fn time(&self) -> Time {
        self.pipeline.clock.stamp
    }

    /// Everything that happened, causes before effects.
    pub fn events(&self) -> &'a [Event] {
        &self.pipeline.events
    }

    /// The corrections among the events.
    pub fn corrections(&self) -> impl Iterator<Item = &'a Correction> + use<'a> {
        self.events().iter().filter_map(|event| match event {
            Event::Correction(correction) => Some(correction),
            _ => None,
        })
    }

    pub(crate) fn contentions(&self) -> impl Iterator<Item = &'a Report> + use<'a> {
        self.events().iter().filter_map(|event| match event {
            Event::Contention(report) => Some(report),
            _ => None,
        })
    }

    /// Whether corrections are off, because of a pause, a stall or the end of the run.
    pub fn is_halted(&self) -> bool {
        self.pipeline.halt().is_some()
    }

    /// Whether revocable work is being paused and let go in order to measure its effect.
    pub fn is_probing(&self) -> bool {
        self.pipeline.plan.is_probing
    }

    /// The latest slack estimate.
    pub fn estimate(&self) -> Option<Cpus> {
        self.pipeline.estimate
    }

    /// The latest estimate of the memory slack. Only a Kubernetes node has one.
    pub fn memory_estimate(&self) -> Option<Bytes> {
        self.pipeline.memory_estimate()
    }

    /// Every executor, in order of arrival.
    pub fn executors(&self) -> impl Iterator<Item = ExecutorView<'a>> + use<'a> {
        self.views(&self.pipeline.roster.present)
    }

    /// The executors whose wanted state is anything but free.
    pub fn restrained(&self) -> impl Iterator<Item = ExecutorView<'a>> + use<'a> {
        self.views(&self.pipeline.plan.open)
    }

    /// Those of them that are more than demoted.
    pub(crate) fn limited(&self) -> impl Iterator<Item = ExecutorView<'a>> + use<'a> {
        self.views(&self.pipeline.plan.active)
    }

    /// The node's signals that have a value, by name.
    pub fn node_signals(&self) -> impl Iterator<Item = (&'a str, f64)> + use<'a> {
        signals(self.pipeline, Subject::NODE, Scope::Node)
    }

    fn views(&self, subjects: &'a [Subject]) -> impl Iterator<Item = ExecutorView<'a>> + use<'a> {
        let pipeline = self.pipeline;
        subjects.iter().filter_map(move |&subject| {
            let executor = pipeline.roster.executor(subject)?;
            Some(ExecutorView { pipeline, subject, executor })
        })
    }
}

/// One executor after a sample.
#[derive(Clone, Copy)]
pub struct ExecutorView<'a> {
    pipeline: &'a Pipeline,
    subject: Subject,
    executor: &'a Executor,
}

impl<'a> ExecutorView<'a> {
    /// Who it is.
    pub fn executor(&self) -> &'a Executor {
        self.executor
    }

    /// Its slot.
    pub fn slot(&self) -> Slot {
        self.subject.slot()
    }

    /// Its wanted state.
    pub fn state(&self) -> State {
        self.pipeline.plan.state(self.subject)
    }

    /// Whether its latest kill answers a shortage of memory, which cannot wait for a grace period.
    pub(crate) fn is_kill_urgent(&self) -> bool {
        self.pipeline.plan.entries.get(self.subject).is_some_and(|entry| entry.is_urgent)
    }

    /// Whether the limit in that state is only a probe's, which lasts for a moment.
    pub fn is_probed(&self) -> bool {
        self.pipeline.plan.is_probed(self.subject)
    }

    /// What it is losing to revocable work, or why that is not known. Revocable work has none.
    pub fn slowdown(&self) -> Result<Slowdown, Unmeasured> {
        let measurement = self.pipeline.plan.slowdown(self.subject)?;
        Ok(self.pipeline.stages.names.slowdown(self.executor.id.clone(), measurement))
    }

    /// Whether the host has failed to put its wanted state in force.
    pub fn has_failed(&self) -> bool {
        self.pipeline.plan.entries.get(self.subject).is_some_and(|entry| entry.has_failed())
    }

    /// Its signals that have a value, by name.
    pub fn signals(&self) -> impl Iterator<Item = (&'a str, f64)> + use<'a> {
        signals(self.pipeline, self.subject, Scope::Executor)
    }
}

fn signals(
    pipeline: &Pipeline,
    subject: Subject,
    scope: Scope,
) -> impl Iterator<Item = (&str, f64)> {
    let stages = &pipeline.stages;
    let described = stages.names.signals.iter().zip(&stages.metadata);
    described
        .zip(&pipeline.columns)
        .filter(move |((_, of), _)| of.scope == scope)
        .filter_map(move |((name, _), column)| Some((&**name, column.get(subject)?)))
}
