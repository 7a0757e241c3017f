//! One agent's resources: what it has, and who holds what of it.

use std::collections::BTreeMap;

use super::amounts::Change;
use super::filters::Filters;
use super::maintenance::Maintenance;
use super::slot_map::SlotMap;
use super::totals::{Stage, Totals};
use super::{Framework, InverseGrant};
use crate::mesos::{AgentId, FrameworkId, Milli, Resources, Role};
use crate::model::Time;

/// Counts of the changes elsewhere that can give an unchanged agent a taker. A grant is not one,
/// since it only tightens quota.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Epochs {
    /// A framework may want more than it did.
    pub(super) demand: u64,
    /// Quota may allow more than it did.
    pub(super) quota: u64,
}

/// When nobody would take what was free.
#[derive(Clone, Copy, Debug)]
struct Unwanted {
    since: Epochs,
    may_be_for_quota: bool,
}

/// How much of what is free an offer takes. Most take all, which needs no arithmetic.
pub(super) enum Take {
    All,
    Only(Resources),
}

/// With allocation roles.
#[derive(Debug, Default)]
pub(super) struct Holding {
    pub(super) offered: Resources,
    pub(super) used: Resources,
}

#[derive(Debug, Default)]
pub(super) struct Agent {
    pub(super) id: AgentId,
    /// Unlike a slot, it is never reused.
    pub(super) serial: u64,
    pub(super) is_active: bool,
    pub(super) has_gpus: bool,
    pub(super) filters: Filters,
    pub(super) maintenance: Option<Maintenance>,
    pub(super) total: Resources,
    /// By the framework's slot. None is empty.
    pub(super) holdings: BTreeMap<usize, Holding>,
    pub(super) free: Resources,
    unwanted: Option<Unwanted>,
}

impl Agent {
    pub(super) fn new(id: AgentId, serial: u64) -> Self {
        Self { id, serial, is_active: true, ..Self::default() }
    }

    pub(super) fn is_worth_a_visit(&self, now: Epochs) -> bool {
        let still_holds = |Unwanted { since, may_be_for_quota }| {
            since.demand == now.demand && (!may_be_for_quota || since.quota == now.quota)
        };
        self.is_active && !self.free.is_empty() && !self.unwanted.is_some_and(still_holds)
    }

    pub(super) fn set_unwanted(&mut self, since: Epochs, may_be_for_quota: bool) {
        self.unwanted = Some(Unwanted { since, may_be_for_quota });
    }

    /// Has the next round look at it again.
    pub(super) fn wake(&mut self) {
        self.unwanted = None;
    }

    pub(super) fn set_total(&mut self, totals: &mut Totals, total: Resources) {
        totals.post_total(Change::Add, &total);
        totals.post_total(Change::Subtract, &self.total);
        self.has_gpus = total.amount("gpus") > Milli::ZERO;
        self.total = total;
        self.recount(totals);
    }

    /// Gives what was taken, allocated to `role`.
    pub(super) fn offer(&mut self, framework: usize, role: &Role, take: Take) -> Resources {
        let taken = match take {
            Take::All => std::mem::take(&mut self.free),
            Take::Only(part) => {
                self.free -= &part;
                part
            }
        };
        let allocated = taken.into_allocated_to(role);
        match &mut self.holdings.entry(framework).or_default().offered {
            offered if offered.is_empty() => offered.clone_from(&allocated),
            offered => *offered += &allocated,
        }
        allocated
    }

    pub(super) fn amend(
        &mut self,
        totals: &mut Totals,
        framework: usize,
        stage: Stage,
        change: Change,
        resources: &Resources,
    ) {
        let holding = self.holdings.entry(framework).or_default();
        let held = match stage {
            Stage::Offered => &mut holding.offered,
            Stage::Used => &mut holding.used,
        };
        let before = held.clone();
        match change {
            Change::Add => *held += resources,
            Change::Subtract => *held -= resources,
        }
        // Posting the outcome keeps the sums true when more is returned than was held.
        totals.post_held(Change::Add, framework, stage, held);
        totals.post_held(Change::Subtract, framework, stage, &before);
        if holding.offered.is_empty() && holding.used.is_empty() {
            self.holdings.remove(&framework);
        }
        self.recount(totals);
    }

    /// Frees all that a framework holds, and forgets its inverse offer.
    pub(super) fn evict(&mut self, totals: &mut Totals, framework: usize) {
        if let Some(maintenance) = &mut self.maintenance {
            maintenance.close(framework, None);
        }
        if let Some(holding) = self.holdings.remove(&framework) {
            totals.post_held(Change::Subtract, framework, Stage::Offered, &holding.offered);
            totals.post_held(Change::Subtract, framework, Stage::Used, &holding.used);
            self.recount(totals);
        }
    }

    pub(super) fn ask_to_leave(
        &mut self,
        frameworks: &SlotMap<FrameworkId, Framework>,
        now: Time,
        asked: &mut Vec<InverseGrant>,
    ) {
        let Some(maintenance) = &mut self.maintenance else { return };
        for &slot in self.holdings.keys() {
            if frameworks[slot].is_active && maintenance.open(slot, now) {
                asked.push(InverseGrant {
                    framework: frameworks[slot].id.clone(),
                    agent: self.id.clone(),
                    unavailability: maintenance.unavailability,
                });
            }
        }
    }

    /// Starts from the total, because what is returned is not free while more is held than exists.
    fn recount(&mut self, totals: &mut Totals) {
        let mut free = self.total.clone();
        for held in self.holdings.values().flat_map(|holding| [&holding.offered, &holding.used]) {
            if !held.is_empty() {
                free -= &held.unallocated();
            }
        }
        totals.post_free(Change::Add, &free);
        totals.post_free(Change::Subtract, &self.free);
        self.free = free;
        self.wake();
    }
}
