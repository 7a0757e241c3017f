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
                matches!(self, Self::Freezing { is_late: true } | Self::Reprieved(Reprieve::Stopping))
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
}

impl<Target, Place> Restraint<Target, Place> {
    pub(super) fn new(target: Target) -> Self {
        Self { target, orders: Vec::new(), suspension: None }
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
