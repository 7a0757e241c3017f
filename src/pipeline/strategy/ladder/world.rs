//! A closed loop for the ladder's tests: jobs obey their corrections, and a model gives the harm.

use std::collections::BTreeMap;

use crate::model::{Action, Event, Slot};
use crate::pipeline::Builder;
use crate::pipeline::testing::{Node, Step};

pub(super) struct World {
    pub(super) node: Node,
    pub(super) web: Slot,
    /// Each job's slot, the CPUs that it wants, and those that it may use.
    pub(super) jobs: BTreeMap<&'static str, (Slot, f64, f64)>,
    pub(super) now: f64,
    pub(super) log: Vec<(f64, String, Action)>,
    pub(super) steps: Vec<Step>,
}

impl World {
    pub(super) fn of(
        stages: fn(&mut Builder) -> &mut Builder,
        period: f64,
        jobs: &[(&'static str, f64)],
    ) -> Self {
        let mut node = Node::new(stages);
        node.every(period);
        let web = node.production("web");
        let jobs = jobs
            .iter()
            .map(|&(name, wants)| (name, (node.revocable(name), wants, f64::INFINITY)))
            .collect();
        Self { node, web, jobs, now: 0.0, log: Vec::new(), steps: Vec::new() }
    }

    /// `signal` gives production's `x` from the time and from what each job really uses.
    pub(super) fn run(&mut self, seconds: f64, signal: impl Fn(f64, &dyn Fn(&str) -> f64) -> f64) {
        let end = self.now + seconds - 1e-6;
        while self.now < end {
            let applied = self.node.sample.applied;
            let used = |name: &str| {
                self.jobs
                    .get(name)
                    .map_or(0.0, |&(_, wants, cap)| if applied { wants.min(cap) } else { wants })
            };
            for (name, &(slot, ..)) in &self.jobs {
                self.node.uses(slot, used(name));
            }
            let step = self.node.set(self.web, signal(self.now, &used)).step();
            self.now = step.time;
            for (name, action) in step.actions() {
                self.log.push((step.time, name.into(), action));
                self.jobs.get_mut(name).unwrap().2 = match action {
                    Action::Throttle { cpus } => cpus.0,
                    Action::Release => f64::INFINITY,
                    _ => 0.0,
                };
                if action == Action::Kill && applied {
                    self.node.depart(self.jobs.remove(name).unwrap().0);
                }
            }
            self.steps.push(step);
        }
    }

    /// A new pipeline takes over after `downtime` seconds, in which no limit holds.
    pub(super) fn restart(&mut self, stages: fn(&mut Builder) -> &mut Builder, downtime: f64) {
        self.node.restart(stages, downtime);
        self.jobs.values_mut().for_each(|job| job.2 = f64::INFINITY);
        self.now += downtime;
        self.log.clear();
        self.steps.clear();
    }

    pub(super) fn actions(&self, job: &str) -> Vec<Action> {
        self.log.iter().filter(|entry| entry.1 == job).map(|entry| entry.2).collect()
    }

    pub(super) fn verbs(&self, job: &str) -> Vec<&str> {
        self.actions(job).into_iter().map(Action::verb).collect()
    }

    pub(super) fn times(&self, action: Action) -> Vec<f64> {
        self.log.iter().filter(|entry| entry.2 == action).map(|entry| entry.0).collect()
    }

    pub(super) fn reasons(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().flat_map(|step| &step.events).filter_map(|event| match event {
            Event::Correction(correction) => Some(&*correction.reason),
            _ => None,
        })
    }

    pub(super) fn verdicts(&self) -> Vec<(&str, Option<bool>)> {
        let events = self.steps.iter().flat_map(|step| &step.events);
        let verdict = |event: &Event| match event {
            Event::Verdict(verdict) => Some((verdict.action.verb(), verdict.helped)),
            _ => None,
        };
        events.filter_map(verdict).collect()
    }
}
