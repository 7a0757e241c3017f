//! What is asked of one executor.

use super::order::Order;
use crate::model::{Action, Limit, Resource, State, Time};

/// Why work has to run for now, whatever limit is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reprieve {
    Stopping,
    Starting,
    /// It is serving an exec or a health probe. That is too brief to report, and only the limits that
    /// could starve the caller are lifted.
    Called,
}

/// A process has to run in order to freeze or to exit. Under our own limits that can take for ever,
/// so those are suspended meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Suspension {
    /// The demotion stays until it is late: that may be shared, and production would feel it move
    /// in every brief pause.
    Freezing {
        is_late: bool,
    },
    Reprieved(Reprieve),
}

impl Suspension {
    fn lifts(self, action: Action) -> bool {
        match action {
            Action::Throttle { .. } | Action::Kill => true,
            // It may be shared with all other batch work, and a start can repeat without end.
            Action::Demote => {
                matches!(
                    self,
                    Self::Freezing { is_late: true } | Self::Reprieved(Reprieve::Stopping)
                )
            }
            Action::Confine(it) if matches!(it.resource(), Resource::Disk | Resource::Memory) => {
                true
            }
            Action::Freeze => matches!(self, Self::Reprieved(_)),
            Action::Confine(_) => {
                matches!(self, Self::Reprieved(Reprieve::Stopping | Reprieve::Starting))
            }
            Action::Release => false,
        }
    }
}

pub(crate) struct Restraint<Target, Place> {
    pub(crate) target: Target,
    pub(super) orders: Vec<Order<Place>>,
    pub(super) suspension: Option<Suspension>,
    /// What its next orders are to go by.
    pub(super) wanted: State,
    /// `None` before its first round.
    demotion: Option<LastDemotion>,
    was_at_rest: bool,
}

/// A demotion as the last round began, and as it ended.
#[derive(Clone, Copy)]
struct LastDemotion {
    was_wanted: bool,
    was_done: bool,
}

impl<Target, Place> Restraint<Target, Place> {
    pub(super) fn new(target: Target) -> Self {
        let (suspension, wanted, demotion, was_at_rest) = Default::default();
        // Most are only ever demoted.
        Self { target, orders: Vec::with_capacity(1), suspension, wanted, demotion, was_at_rest }
    }

    pub(super) fn is_new(&self) -> bool {
        self.demotion.is_none()
    }

    /// Its demotion, if that is to be carried out now.
    pub(super) fn active_demotion(&self) -> Option<&Order<Place>> {
        let is_lifted = self.suspension.is_some_and(|it| it.lifts(Action::Demote));
        self.orders.iter().find(|it| it.action == Action::Demote && !(is_lifted || it.is_refused()))
    }

    /// Whether a round would leave it as demoted as it is. Any change may move the others' too.
    pub(super) fn keeps_demotion(&self) -> bool {
        let is_wanted = self.active_demotion().is_some();
        self.demotion.is_none_or(|last| last.was_wanted == is_wanted && last.was_done == is_wanted)
    }

    pub(super) fn is_settled(&self) -> bool {
        let is_in_force = |order: &Order<Place>| order.is_done() && !order.is_pending();
        !self.orders.is_empty() && self.orders.iter().all(is_in_force) && self.suspension.is_none()
    }

    /// Whether it is demoted and no more, as it was after its last round.
    pub(super) fn is_at_rest(&self) -> bool {
        self.was_at_rest && self.is_only_demoted() && self.is_settled()
    }

    /// Returns whether it is as demoted as it was to be.
    pub(super) fn end_round(&mut self) -> bool {
        self.orders.retain(|order| !(order.action == Action::Release && order.is_done()));
        self.was_at_rest = self.is_only_demoted() && self.is_settled();
        let is_demoted = self.active_demotion().is_some_and(Order::is_done);
        self.demotion.as_mut().is_some_and(|last| {
            last.was_done = is_demoted;
            last.was_wanted == is_demoted
        })
    }

    pub(super) fn is_only_demoted(&self) -> bool {
        self.orders.iter().map(|order| order.action).eq([Action::Demote])
    }

    pub(super) fn is_demoted(&self) -> bool {
        self.orders.iter().any(|order| order.action == Action::Demote && !order.is_refused())
    }

    /// The orders that are to be carried out now, each with the target.
    pub(crate) fn active(&mut self) -> impl Iterator<Item = (&Target, &mut Order<Place>)> {
        let (target, suspension) = (&self.target, self.suspension);
        let is_frozen = self.orders.iter().any(|order| order.action == Action::Freeze);
        let is_active = move |order: &&mut Order<Place>| {
            // A task that waits for a capped disk cannot freeze.
            let is_in_the_way = is_frozen && order.action.resource() == Some(Resource::Disk);
            !(order.is_refused()
                || is_in_the_way
                || suspension.is_some_and(|it| it.lifts(order.action)))
        };
        self.orders.iter_mut().filter(is_active).map(move |order| (target, order))
    }

    /// Vets the orders that are not suspended.
    pub(super) fn prepare(&mut self, now: Time, vet: impl Fn(&Target) -> Result<(), String>) {
        let was_wanted = self.active_demotion().is_some();
        self.demotion = Some(LastDemotion { was_wanted, was_done: false });
        for order in &mut self.orders {
            match self.suspension.filter(|suspension| suspension.lifts(order.action)) {
                None => order.vet(now, || vet(&self.target)),
                Some(Suspension::Reprieved(Reprieve::Stopping)) => order.skip("terminating"),
                Some(Suspension::Reprieved(Reprieve::Starting)) => order.skip("starting"),
                Some(Suspension::Reprieved(Reprieve::Called)) => {}
                // A process that is told to freeze runs no code of its own meanwhile.
                Some(Suspension::Freezing { .. }) => {}
            }
        }
    }

    /// Brings the orders in line with the wanted state. One that is `killed` keeps only its demotion.
    pub(super) fn take_orders(&mut self, state: State, may_freeze: bool, now: Time) {
        let is_wanted = |action: Action| {
            state.actions().any(|wanted| wanted == action)
                && (may_freeze || action != Action::Freeze)
                && (!state.killed || action == Action::Demote)
        };
        let is_frozen = self.orders.iter().any(|order| order.action == Action::Freeze);
        let stays = |order: &Order<Place>| match order.action {
            // It stays beneath a freeze, which may fail and will end.
            Action::Throttle { .. } if state.limit == Limit::Frozen => !state.killed,
            // A thaw is reported as the throttle that takes its place.
            Action::Throttle { .. } if is_frozen => false,
            Action::Release => true,
            action => is_wanted(action),
        };
        let mut lifted: Vec<_> = self.orders.extract_if(.., |order| !stays(order)).collect();
        let is_resized = |it: Resource| state.confinements.get(it).is_some();
        lifted.retain(|order| {
            order.action != Action::Demote && !order.action.resource().is_some_and(is_resized)
        });
        let mut is_replaced = false;
        for action in state.actions().filter(|&action| is_wanted(action)) {
            if self.orders.iter().all(|order| order.action != action) {
                self.orders.push(Order::new(action, now));
                is_replaced |= action.limit().is_some();
            }
        }
        if is_replaced || !lifted.is_empty() {
            self.orders.retain(|order| order.action != Action::Release);
        }
        // A kill, or another limit, is news enough.
        if !(lifted.is_empty() || is_replaced || state.killed) {
            let mut release = Order::new(Action::Release, now);
            release.places.extend(lifted.into_iter().flat_map(|order| order.places));
            self.orders.push(release);
        }
    }
}
