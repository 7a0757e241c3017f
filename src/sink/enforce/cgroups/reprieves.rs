//! A unit that is starting or stopping has a timeout to meet, so it is not limited meanwhile.

use super::super::{Enforcer, Isolation, Reprieve};
use super::CgroupLimits;
use crate::linux::systemd::Transition;
use crate::pipeline::Tick;

impl Enforcer<CgroupLimits> {
    /// For a host with no orchestrator, before a tick is carried out.
    pub(crate) fn reprieve_units(&mut self, tick: &Tick<'_>) {
        self.reprieves.clear();
        let Some(transitions) = self.isolation.transitions.as_ref().filter(|it| !it.is_empty())
        else {
            return;
        };
        for cgroup in tick.restrained().filter_map(|view| self.isolation.target(view.slot())) {
            let reprieve = match transitions.of(&cgroup.id) {
                Some(Transition::Starting) => Reprieve::Starting,
                Some(Transition::Stopping) => Reprieve::Stopping,
                None => continue,
            };
            self.reprieves.insert(cgroup.id.clone(), reprieve);
        }
    }
}
