//! What the live loop measures and acts on.

use super::platform::Orchestrator;
use crate::model::{ApiHealth, Sample, Time};
use crate::pipeline::Tick;
use crate::sink::Sink;
use crate::sink::enforce::cgroups::CgroupLimits;
use crate::sink::enforce::{Enforce, Enforcer};
use crate::source::Source;
use crate::source::cgroups::CgroupSource;
use crate::source::figure::Figures;

pub(crate) trait ManagedNode {
    fn now(&self) -> Time;

    /// Replaces `sample` with what can be read now.
    fn read(&mut self, sample: &mut Sample, figures: &mut Figures);

    /// Fills `earlier` with a sample that has to come before the one just read, if there is one.
    fn lead_in(&mut self, _sample: &mut Sample, _earlier: &mut Sample) -> bool {
        false
    }

    /// `None` if it only observes.
    fn enforcer(&mut self) -> Option<&mut dyn Enforce>;

    /// Adds to a sample what became of earlier actions.
    fn report(&mut self, sample: &mut Sample) {
        self.enforcer().into_iter().for_each(|enforcer| enforcer.report(sample));
    }

    fn enforce(&mut self, tick: &Tick<'_>);

    /// `None` off Kubernetes.
    fn api_health(&self) -> Option<ApiHealth> {
        None
    }
}

pub(super) enum Mode {
    Observing(Box<CgroupSource>),
    Enforcing(Box<Enforcer<CgroupLimits>>),
}

impl Mode {
    pub(super) fn source(&self) -> &CgroupSource {
        match self {
            Mode::Observing(source) => source,
            Mode::Enforcing(enforcer) => &enforcer.isolation.source,
        }
    }

    pub(super) fn source_mut(&mut self) -> &mut CgroupSource {
        match self {
            Mode::Observing(source) => source,
            Mode::Enforcing(enforcer) => &mut enforcer.isolation.source,
        }
    }
}

/// Cgroups that others make and own.
pub(super) struct CgroupNode {
    pub(super) mode: Mode,
    pub(super) orchestrator: Option<Orchestrator>,
}

impl ManagedNode for CgroupNode {
    fn now(&self) -> Time {
        self.mode.source().now()
    }

    fn read(&mut self, sample: &mut Sample, figures: &mut Figures) {
        let source = self.mode.source_mut();
        if let Some(Orchestrator { workloads, .. }) = &mut self.orchestrator {
            workloads.read(source, sample);
            // Until then a figure would be said to protect nobody.
            if workloads.has_any() {
                let everybody = || source.production().chain(workloads.remote_production());
                figures.add_to(sample, everybody);
            }
        } else {
            let Ok(_) = source.read(sample);
            figures.add_to(sample, || source.production());
        }
        for index in 0..sample.figures.len() {
            source.include(sample.figures[index].slot, sample);
        }
    }

    fn api_health(&self) -> Option<ApiHealth> {
        self.orchestrator.as_ref()?.api_health()
    }

    fn lead_in(&mut self, sample: &mut Sample, earlier: &mut Sample) -> bool {
        self.mode.source_mut().lead_in(sample, earlier)
    }

    fn enforcer(&mut self) -> Option<&mut dyn Enforce> {
        if let Mode::Enforcing(enforcer) = &mut self.mode { Some(&mut **enforcer) } else { None }
    }

    fn report(&mut self, sample: &mut Sample) {
        let Mode::Enforcing(enforcer) = &mut self.mode else { return };
        if let Some(orchestrator) = &mut self.orchestrator {
            orchestrator.evictions.collect(sample, enforcer);
        }
        enforcer.report(sample);
    }

    fn enforce(&mut self, tick: &Tick<'_>) {
        self.mode.source_mut().note_tick(tick);
        match (&mut self.mode, &mut self.orchestrator) {
            (Mode::Observing(_), _) => {}
            (Mode::Enforcing(enforcer), None) => {
                enforcer.reprieve_units(tick);
                drop(enforcer.emit(tick));
            }
            (Mode::Enforcing(enforcer), Some(orchestrator)) => {
                orchestrator.evictions.enforce(tick, &mut orchestrator.workloads, enforcer);
                orchestrator.publish(tick);
            }
        }
    }
}
