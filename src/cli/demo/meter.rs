//! What the agents' pipelines see and do, passed to the demo's thread and added up.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc;

use serde::Serialize;

use super::workspace::AGENT_CPUS;
use crate::model::{Action, Class, Cpus, Event, ExecutorId, Time};
use crate::pipeline::Tick;
use crate::sink::{Sink, Stamped};

/// One tick of one agent.
pub(super) struct AgentTick {
    pub(super) agent: String,
    pub(super) time: Time,
    pub(super) events: Vec<Stamped<Event>>,
    /// The CPUs that each executor has used since the tick before.
    usage: Vec<(ExecutorId, Class, f64)>,
}

pub(super) struct ChannelSink {
    pub(super) agent: String,
    pub(super) ticks: mpsc::Sender<AgentTick>,
}

impl Sink for ChannelSink {
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        let usage = tick.executors().filter_map(|view| {
            let (_, used) = view.signals().find(|(name, _)| *name == "cpu_usage")?;
            Some((view.executor().id.clone(), view.executor().class, used))
        });
        let events =
            tick.events().iter().map(|event| Stamped::new(event.name(), tick, event.clone()));
        let (agent, time) = (self.agent.clone(), tick.time());
        let summary = AgentTick { agent, time, events: events.collect(), usage: usage.collect() };
        // Once the demo has stopped listening there is nobody to tell.
        let _ = self.ticks.send(summary);
        Ok(())
    }
}

/// Shares of the agents' CPUs, over the whole run.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Utilization {
    pub(super) without_revocable: f64,
    pub(super) with_revocable: f64,
    /// The part of that which went to executors that were later killed.
    pub(super) preempted: f64,
}

/// All amounts but the counts are seconds of CPU time.
#[derive(Default)]
pub(super) struct Meter {
    /// Each agent's latest tick, and what all of its executors were using then.
    latest: BTreeMap<String, (Time, Cpus)>,
    capacity: f64,
    production: f64,
    revocable: f64,
    preempted: f64,
    by_executor: BTreeMap<ExecutorId, f64>,
    pub(super) samples: u64,
    pub(super) contentions: u64,
    pub(super) corrections: u64,
    pub(super) kills: u64,
}

impl Meter {
    pub(super) fn add(&mut self, tick: &AgentTick) {
        let in_use = Cpus(tick.usage.iter().map(|(_, _, used)| used).sum());
        let before = self.latest.insert(tick.agent.clone(), (tick.time, in_use));
        let span = before.map_or(0.0, |(before, _)| tick.time.secs_since(before));
        self.samples += 1;
        self.capacity += AGENT_CPUS.0 * span;
        for (executor, class, used) in &tick.usage {
            if *class == Class::Revocable {
                self.revocable += used * span;
                *self.by_executor.entry(executor.clone()).or_default() += used * span;
            } else {
                self.production += used * span;
            }
        }
        for line in &tick.events {
            match &line.body {
                Event::Contention(_) => self.contentions += 1,
                Event::Correction(correction) if !correction.probe => {
                    self.corrections += 1;
                    if correction.action == Action::Kill && !correction.repeat {
                        self.kills += 1;
                        self.preempted +=
                            self.by_executor.remove(&correction.target).unwrap_or(0.0);
                    }
                }
                _ => {}
            }
        }
    }

    /// What the busiest agent's executors use now.
    pub(super) fn peak(&self) -> Cpus {
        Cpus(self.latest.values().map(|(_, in_use)| in_use.0).fold(0.0, f64::max))
    }

    pub(super) fn utilization(&self) -> Utilization {
        let share = |seconds: f64| if self.capacity > 0.0 { seconds / self.capacity } else { 0.0 };
        Utilization {
            without_revocable: share(self.production),
            with_revocable: share(self.production + self.revocable),
            preempted: share(self.preempted),
        }
    }
}
