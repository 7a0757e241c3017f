//! The real pipeline on a simulated node: its samples go in, and its corrections are obeyed.

use anyhow::Context;

use super::machine::Machine;
use super::sensors::Sensors;
use crate::cluster::agent::container::{Ending, Report};
use crate::config::scenario::Scenario;
use crate::config::{Config, ConfigError};
use crate::model::{Action, ActionResult, Cpus, Event, Sample, State, Status, Time};
use crate::pipeline::{Pipeline, Tick};
use crate::sim::dice::Dice;
use crate::sim::trace::Truth;
use crate::sim::{Referee, Watch};
use crate::trace::ConfigText;

/// It lives and dies with the node's agent.
pub(super) struct Controller {
    pipeline: Pipeline,
    pub(super) sensors: Sensors,
    last_sample: Option<Time>,
}

/// What a node lends where the policy's estimate does not count.
#[derive(Clone, Copy)]
pub(in crate::sim) struct Loan {
    /// All revocable CPUs, used or not.
    pub(in crate::sim) total: Cpus,
    /// Whether it holds for a policy that has an estimate too.
    pub(in crate::sim) overrules: bool,
}

impl Controller {
    pub(super) fn new(
        scenario: &Scenario,
        config: &ConfigText,
        dice: Dice,
    ) -> Result<Self, ConfigError> {
        let config = Config::from_text(config.clone())?;
        let sensors = Sensors::new(scenario, &config.settings, dice);
        Ok(Self { pipeline: config.into_pipeline(), sensors, last_sample: None })
    }

    /// Decides on a sample that its sensors have read, and acts. Gives the slack to report, if any.
    pub(super) fn step(
        &mut self,
        sample: &Sample,
        machine: &mut Machine,
        loan: Option<Loan>,
        mut watch: Option<&mut Watch<'_>>,
        referee: Option<&mut Referee>,
    ) -> anyhow::Result<Option<Report>> {
        let before = self.last_sample.replace(sample.time);
        let trace = watch.as_mut().and_then(|watch| watch.trace.as_mut());
        let truth = match trace.is_some() || referee.is_some() {
            true => truth(machine, sample.time, before),
            false => Truth::default(),
        };
        if let Some(trace) = trace {
            if before.is_none() {
                trace.begin(&self.pipeline)?;
            }
            trace.write(sample, &truth)?;
        }
        let tick = self.pipeline.step(sample).context("the simulated node contradicts itself")?;
        if let Some(watch) = watch {
            watch.sink.emit(&tick)?;
        }
        if let Some(referee) = referee {
            referee.learn(&truth, &tick);
            referee.hear(&tick);
        }
        obey(&tick, machine, &mut self.sensors.results);

        let alive = machine.containers.iter().filter(|it| it.is_revocable() && it.slot.is_some());
        let granted = Cpus(alive.map(|it| it.allocation.0).sum());
        Ok(match loan.filter(|loan| loan.overrules || tick.estimate().is_none()) {
            Some(loan) => Some(Report::Slack { more: Cpus(loan.total.0 - granted.0), granted }),
            None => tick.events().iter().find_map(|event| match event {
                Event::Estimate { cpus } => Some(Report::Slack { more: *cpus, granted }),
                _ => None,
            }),
        })
    }
}

fn obey(tick: &Tick<'_>, machine: &mut Machine, results: &mut Vec<ActionResult>) {
    machine.containers.iter_mut().for_each(|container| container.state = State::default());
    for view in tick.restrained() {
        if let Some(it) = machine.containers.iter_mut().find(|it| it.slot == Some(view.slot())) {
            it.state = view.state();
        }
    }
    for correction in tick.corrections() {
        let (slot, action) = (correction.slot, correction.action);
        // Even a demotion that shields nobody is written without complaint.
        results.push(ActionResult::new(slot, action, Status::Done, "simulated"));
        if action == Action::Kill
            && let Some(target) = machine.containers.iter_mut().find(|it| it.slot == Some(slot))
        {
            target.end(tick.time().as_secs(), Ending::Preempted(correction.reason.clone()));
        }
    }
}

/// The means since the sample `before`. A first sample closes no interval.
fn truth(machine: &mut Machine, now: Time, before: Option<Time>) -> Truth {
    let mut truth = Truth::default();
    for container in &mut machine.containers {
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
