//! A unit that is starting or stopping has a timeout to meet, so it is not limited meanwhile.

use super::super::{Enforcer, Isolation, Reprieve};
use super::CgroupLimits;
use crate::linux::systemd::{self, Transition};
use crate::model::Limit;
use crate::pipeline::Tick;

impl Enforcer<CgroupLimits> {
    /// For a host with no orchestrator, before a tick is carried out.
    pub(crate) fn reprieve_units(&mut self, tick: &Tick<'_>) {
        self.reprieves.clear();
        let Some(transitions) = self.isolation.transitions.as_ref() else { return };
        for view in tick.restrained() {
            let Some(cgroup) = self.isolation.target(view.slot()) else { continue };
            let is_in_the_way = || {
                view.state().limit == Limit::Frozen
                    && systemd::is_stuck_on(self.isolation.source.host(), cgroup)
            };
            let reprieve = match transitions.of(&cgroup.id) {
                Some(Transition::Starting) => Reprieve::Starting,
                Some(Transition::Stopping) => Reprieve::Stopping,
                // systemd can tell us nothing until it is free.
                None if is_in_the_way() => Reprieve::Called,
                None => continue,
            };
            self.reprieves.insert(cgroup.id.clone(), reprieve);
        }
    }
}
