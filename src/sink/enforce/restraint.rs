//! What is asked of one executor's cgroup.

use super::order::Order;
use crate::model::{Action, Limit, State, Time};
use crate::source::cgroups::Cgroup;

/// A process has to run in order to freeze or to exit. Under our own throttle or demotion that can
/// take for ever, so those stand aside meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Errand {
    Freezing,
    Stopping,
}

pub(super) struct Restraint {
    pub(super) cgroup: Cgroup,
    pub(super) demotion: Option<Order>,
    /// It stays beneath a freeze, which may fail and will end.
    pub(super) throttle: Option<Order>,
    pub(super) freeze: Option<Order>,
    pub(super) release: Option<Order>,
    pub(super) errand: Option<Errand>,
}

impl Errand {
    pub(super) fn lifts(self, action: Action) -> bool {
        action != Action::Release && (self == Errand::Stopping || action != Action::Freeze)
    }
}

fn renew(order: &mut Option<Order>, action: Option<Action>, now: Time) {
    if order.as_ref().map(|order| order.action) != action {
        *order = action.map(|action| Order::new(action, now));
    }
}

impl Restraint {
    pub(super) fn new(cgroup: Cgroup) -> Self {
        Self { cgroup, demotion: None, throttle: None, freeze: None, release: None, errand: None }
    }

    pub(super) fn orders(&self) -> impl Iterator<Item = &Order> {
        [&self.demotion, &self.throttle, &self.freeze, &self.release].into_iter().flatten()
    }

    /// The limits that are to be in force now, with their cgroup.
    pub(super) fn limits(&mut self) -> impl Iterator<Item = (&Cgroup, &mut Order)> {
        let Self { cgroup, demotion, throttle, freeze, errand, .. } = self;
        let (cgroup, errand) = (&*cgroup, *errand);
        let limits = [demotion, throttle, freeze].into_iter().flatten();
        limits
            .filter(move |order| !errand.is_some_and(|errand| errand.lifts(order.action)))
            .map(move |order| (cgroup, order))
    }

    /// Brings the orders in line with the wanted state.
    pub(super) fn take_orders(&mut self, state: State, may_freeze: bool, now: Time) {
        renew(&mut self.demotion, state.demoted.then_some(Action::Demote), now);
        let was_frozen = self.freeze.is_some();
        let mut lifted = Vec::new();
        match state.limit {
            // Its kill is the news, and no release is reported.
            _ if state.killed => (self.throttle, self.freeze) = (None, None),
            Limit::Free => {
                lifted.extend(self.throttle.take().into_iter().chain(self.freeze.take()))
            }
            Limit::Throttled(_) => {
                // A thaw is reported as the throttle that takes its place.
                self.throttle.take_if(|_| was_frozen);
                renew(&mut self.throttle, Some(state.limit.action()), now);
                (self.freeze, self.release) = (None, None);
            }
            Limit::Frozen if may_freeze => {
                renew(&mut self.freeze, Some(Action::Freeze), now);
                self.release = None;
            }
            Limit::Frozen => lifted.extend(self.freeze.take()),
        }
        self.release = Order::release(lifted, now).or(self.release.take());
    }
}
