//! The real pipeline on a simulated node: its samples go in, and its corrections are obeyed.

use anyhow::Context;

use super::kernel::Kernel;
use super::sensors::Sensors;
use crate::cluster::agent::container::{Ending, Report};
use crate::config::scenario::Scenario;
use crate::config::{Config, ConfigError};
use crate::model::{Action, ActionResult, Cpus, Event, Sample, State, Status, Time};
use crate::pipeline::{Pipeline, Tick};
use crate::scoring::{AlarmScorer, Truth};
use crate::sim::Observer;
use crate::sim::rng::Rng;
use crate::trace::ConfigText;

/// It lives and dies with the node's agent.
pub(super) struct Controller {
    pipeline: Pipeline,
    pub(super) sensors: Sensors,
    last_sample: Option<Time>,
}

/// What a node lends where the policy's estimate does not count.
#[derive(Clone, Copy)]
pub(in crate::sim) struct FixedSlack {
    /// All revocable CPUs, used or not.
    pub(in crate::sim) total: Cpus,
    /// Whether it holds for a policy that has an estimate too.
    pub(in crate::sim) overrules: bool,
}

impl Controller {
    pub(super) fn new(
        scenario: &Scenario,
        config: &ConfigText,
        rng: Rng,
    ) -> Result<Self, ConfigError> {
        let config = Config::from_text(config.clone())?;
        let sensors = Sensors::new(scenario, &config.settings, rng);
        Ok(Self { pipeline: config.into_pipeline(), sensors, last_sample: None })
    }

    /// Decides on a sample that its sensors have read, and acts. Gives the slack to report, if any.
    pub(super) fn step(
        &mut self,
        sample: &Sample,
        kernel: &mut Kernel,
        fixed_slack: Option<FixedSlack>,
        mut observer: Option<&mut Observer<'_>>,
        scorer: Option<&mut AlarmScorer>,
    ) -> anyhow::Result<Option<Report>> {
        let before = self.last_sample.replace(sample.time);
        let trace = observer.as_mut().and_then(|observer| observer.trace.as_mut());
        let truth = match trace.is_some() || scorer.is_some() {
            true => truth(kernel, sample.time, before),
            false => Truth::default(),
        };
        if let Some(trace) = trace {
            if before.is_none() {
                trace.begin(&self.pipeline)?;
            }
            trace.write(sample, &truth)?;
        }
        let tick = self.pipeline.step(sample).context("the simulated node contradicts itself")?;
        if let Some(observer) = observer {
            observer.sink.emit(&tick)?;
        }
        if let Some(scorer) = scorer {
            scorer.learn(&truth, &tick);
            scorer.score(&tick);
        }
        apply(&tick, kernel, &mut self.sensors.results);

        let alive = kernel.containers.iter().filter(|it| it.is_revocable() && it.slot.is_some());
        let granted = Cpus(alive.map(|it| it.allocation.0).sum());
        let more = match fixed_slack.filter(|it| it.overrules || tick.estimate().is_none()) {
            Some(fixed) => Some(Cpus(fixed.total.0 - granted.0)),
            None => tick.events().iter().find_map(|event| match event {
                Event::Estimate { cpus } => Some(*cpus),
                _ => None,
            }),
        };
        Ok(more.map(|more| Report::Slack { more, granted }))
    }
}

fn apply(tick: &Tick<'_>, kernel: &mut Kernel, results: &mut Vec<ActionResult>) {
    kernel.containers.iter_mut().for_each(|container| container.state = State::default());
    for view in tick.restrained() {
        if let Some(it) = kernel.containers.iter_mut().find(|it| it.slot == Some(view.slot())) {
            it.state = view.state();
        }
    }
    for correction in tick.corrections() {
        let (slot, action) = (correction.slot, correction.action);
        // Even a demotion that shields nobody is written without complaint.
        results.push(ActionResult::new(slot, action, Status::Done, "simulated"));
        if action == Action::Kill
            && let Some(target) = kernel.containers.iter_mut().find(|it| it.slot == Some(slot))
        {
            target.end(tick.time().as_secs(), Ending::Preempted(correction.reason.clone()));
        }
    }
}

/// The means since the sample `before`. A first sample closes no interval.
fn truth(kernel: &mut Kernel, now: Time, before: Option<Time>) -> Truth {
    let mut truth = Truth::default();
    for container in &mut kernel.containers {
        let losses = std::mem::take(&mut container.since_sample);
        let Some(slot) = container.slot else { continue };
        if container.program.is_guilty(now.as_secs()) {
            truth.guilty.push(slot);
        }
        if let Some(before) = before.filter(|_| !container.is_revocable()) {
            let secs = now.secs_since(before);
            truth.add_service(slot, losses.ipc / secs, losses.stall / secs);
        }
    }
    truth
}
