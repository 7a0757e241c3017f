//! What the live loop measures and acts on.

use serde_json::{Value, json};

use super::platform::Orchestrator;
use crate::model::{Sample, Time};
use crate::pipeline::Tick;
use crate::sink::enforce::{Counts, Enforcer};
use crate::source::Source;
use crate::source::cgroups::CgroupSource;
use crate::source::figure::Figures;

pub(crate) trait Machine {
    fn now(&self) -> Time;

    /// Replaces `sample` with what can be read now.
    fn read(&mut self, sample: &mut Sample, figures: &mut Figures);

    /// Fills `earlier` with a sample that has to come before the one just read, if there is one.
    fn lead_in(&mut self, _sample: &mut Sample, _earlier: &mut Sample) -> bool {
        false
    }

    /// Adds to a sample what became of earlier actions.
    fn report(&mut self, sample: &mut Sample);

    fn enforce(&mut self, tick: &Tick<'_>);

    /// Writes the undo journal again if somebody has removed it.
    fn mend_journal(&mut self);

    /// `None` if it only observes.
    fn enforcement(&self) -> Option<Enforcement>;
}

/// What `status` shows of the actions.
#[derive(Default)]
pub(crate) struct Enforcement {
    pub(crate) limits: Vec<Value>,
    pub(crate) counts: Counts,
}

impl From<&Enforcer> for Enforcement {
    fn from(enforcer: &Enforcer) -> Self {
        let limits = enforcer.ledger.entries().map(|entry| json!({"cgroup": entry.cgroup.to_string_lossy(), "file": entry.file, "value": entry.ours.last(), "original": entry.original}));
        Self { limits: limits.collect(), counts: enforcer.counts }
    }
}

/// Cgroups that others make and own.
pub(super) struct CgroupMachine {
    pub(super) source: CgroupSource,
    pub(super) enforcer: Option<Enforcer>,
    pub(super) orchestrator: Option<Orchestrator>,
}

impl Machine for CgroupMachine {
    fn now(&self) -> Time {
        self.source.now()
    }

    fn read(&mut self, sample: &mut Sample, figures: &mut Figures) {
        if let Some(Orchestrator { workloads, .. }) = &mut self.orchestrator {
            workloads.read(&mut self.source, sample);
            // Until then a figure would be said to protect nobody.
            if workloads.has_any() {
                let everybody = || self.source.production().chain(workloads.remote_production());
                figures.add_to(sample, everybody);
            }
        } else {
            let Ok(_) = self.source.read(sample);
            figures.add_to(sample, || self.source.production());
        }
        for index in 0..sample.figures.len() {
            self.source.include(sample.figures[index].slot, sample);
        }
    }

    fn lead_in(&mut self, sample: &mut Sample, earlier: &mut Sample) -> bool {
        self.source.lead_in(sample, earlier)
    }

    fn report(&mut self, sample: &mut Sample) {
        if let Some(enforcer) = &mut self.enforcer {
            if let Some(orchestrator) = &mut self.orchestrator {
                orchestrator.evictions.collect(sample, enforcer);
            }
            enforcer.report(sample, &mut self.source);
        }
    }

    fn enforce(&mut self, tick: &Tick<'_>) {
        self.source.heed(tick);
        let Some(enforcer) = &mut self.enforcer else { return };
        let Some(orchestrator) = &mut self.orchestrator else {
            return enforcer.enforce(tick, &mut self.source);
        };
        orchestrator.evictions.enforce(tick, &orchestrator.workloads, enforcer, &mut self.source);
        orchestrator.publish(tick);
    }

    fn mend_journal(&mut self) {
        self.enforcer.iter_mut().for_each(|enforcer| enforcer.ledger.mend_journal());
    }

    fn enforcement(&self) -> Option<Enforcement> {
        self.enforcer.as_ref().map(Enforcement::from)
    }
}

/// Covers the ways out that do not pass through a stop: an error, or a panic.
impl Drop for CgroupMachine {
    fn drop(&mut self) {
        if let Some(enforcer) = &mut self.enforcer {
            enforcer.ledger.undo_all();
        }
    }
}
