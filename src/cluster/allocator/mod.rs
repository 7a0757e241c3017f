//! Who is offered what: hierarchical weighted DRF, under quota, reservations and filters.
//!
//! The agents' holdings are the truth, and the totals cache their sums. A round ranks the frameworks
//! once and moves only each winner. An agent that nobody would take is passed over until something
//! happens that could change that. An unknown id is ignored everywhere.

mod agent;
mod amounts;
#[cfg(test)]
mod audit;
mod budget;
mod filters;
mod framework;
mod maintenance;
mod portion;
mod ranking;
mod round;
mod slot_map;
#[cfg(test)]
mod tests;
mod timer;
mod totals;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::agent::{Agent, Epochs};
use self::amounts::Change;
use self::filters::FrameworkRole;
use self::framework::Framework;
pub(crate) use self::framework::{FrameworkOptions, Grant, InverseGrant};
use self::maintenance::Maintenance;
use self::slot_map::SlotMap;
use self::timer::RoundTimer;
use self::totals::{Stage, Totals};
use crate::mesos::operator::Quota;
use crate::mesos::{AgentId, FrameworkId, Milli, Quantities, Resources, Role, Unavailability};
use crate::model::Time;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    /// The time between periodic rounds.
    pub(crate) interval: Duration,
    /// An offer must contain one of these. With none, anything may be offered.
    pub(crate) least_offers: Vec<Quantities>,
    /// Decides the order in which each round visits the agents.
    pub(crate) seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        let least = |name: &str, amount| Quantities::from_iter([(name.into(), Milli(amount))]);
        let least_offers = vec![least("cpus", 10), least("mem", 32_000)];
        Self { interval: Duration::from_secs(1), least_offers, seed: 0 }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Round {
    pub(crate) grants: Vec<Grant>,
    pub(crate) inverse_grants: Vec<InverseGrant>,
}

#[derive(Debug)]
pub(crate) struct Allocator {
    least_offers: Vec<Quantities>,
    timer: RoundTimer,
    random: Pcg64Mcg,
    frameworks: SlotMap<FrameworkId, Framework>,
    agents: SlotMap<AgentId, Agent>,
    agents_ever_added: u64,
    totals: Totals,
    quotas: BTreeMap<Role, Quota>,
    weights: HashMap<Role, f64>,
    epochs: Epochs,
}

impl Allocator {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            least_offers: settings.least_offers,
            timer: RoundTimer::new(settings.interval),
            random: Pcg64Mcg::seed_from_u64(settings.seed),
            frameworks: SlotMap::default(),
            agents: SlotMap::default(),
            agents_ever_added: 0,
            totals: Totals::default(),
            quotas: BTreeMap::new(),
            weights: HashMap::new(),
            epochs: Epochs::default(),
        }
    }

    /// It is inactive at first. A known framework is only updated.
    pub(crate) fn add_framework(&mut self, id: &FrameworkId, options: FrameworkOptions) {
        if self.frameworks.slot(id).is_none() {
            self.frameworks
                .insert(id.clone(), Framework { id: id.clone(), ..Framework::default() });
        }
        self.update_framework(id, options);
    }

    /// A role that stops being suppressed is revived. What it holds in a role that it has left
    /// still counts against that role.
    pub(crate) fn update_framework(&mut self, id: &FrameworkId, mut options: FrameworkOptions) {
        let Some(slot) = self.frameworks.slot(id) else { return };
        options.suppressed.retain(|role| options.roles.contains(role));
        let old = std::mem::replace(&mut self.frameworks[slot].options, options.clone());
        for role in options.roles.difference(&old.roles) {
            self.totals.subscribe(role, slot);
        }
        let left = &old.roles - &options.roles;
        self.clear_filters(slot, &left);
        for role in &left {
            self.totals.unsubscribe(role, slot);
        }
        let revived = &(&old.suppressed - &options.suppressed) - &left;
        if !revived.is_empty() {
            self.revive(id, &revived);
        }
        if self.frameworks[slot].is_active && old != options {
            self.demand_rose();
        }
    }

    /// Deactivating clears its filters.
    pub(crate) fn set_framework_active(&mut self, id: &FrameworkId, is_active: bool) {
        let Some(slot) = self.frameworks.slot(id) else { return };
        self.frameworks[slot].is_active = is_active;
        if is_active {
            self.demand_rose();
        } else {
            self.clear_filters(slot, &self.frameworks[slot].options.roles.clone());
            self.clear_inverse_filters(slot);
        }
    }

    /// Drops whatever it still holds.
    pub(crate) fn remove_framework(&mut self, id: &FrameworkId) {
        let Some(slot) = self.frameworks.slot(id) else { return };
        self.set_framework_active(id, false);
        self.update_framework(id, FrameworkOptions::default());
        for agent in self.agents.values_mut() {
            agent.evict(&mut self.totals, slot);
        }
        self.frameworks.remove(id);
        self.epochs.quota += 1;
    }

    /// As on the wire, no roles means all of its roles.
    pub(crate) fn suppress(&mut self, id: &FrameworkId, roles: &BTreeSet<Role>) {
        let Some(slot) = self.frameworks.slot(id) else { return };
        let roles = self.named_or_all(slot, roles);
        self.frameworks[slot].options.suppressed.extend(roles);
    }

    /// Also clears those roles' filters and every inverse-offer filter. No roles means all.
    pub(crate) fn revive(&mut self, id: &FrameworkId, roles: &BTreeSet<Role>) {
        let Some(slot) = self.frameworks.slot(id) else { return };
        let roles = self.named_or_all(slot, roles);
        self.clear_filters(slot, &roles);
        self.clear_inverse_filters(slot);
        let suppressed = &mut self.frameworks[slot].options.suppressed;
        if !suppressed.is_disjoint(&roles) {
            suppressed.retain(|role| !roles.contains(role));
            self.demand_rose();
        }
        self.timer.run_soon();
    }

    /// It is active at first. A known agent only gets the new total.
    pub(crate) fn add_agent(&mut self, id: &AgentId, total: Resources) {
        if self.agents.slot(id).is_none() {
            self.agents.insert(id.clone(), Agent::new(id.clone(), self.agents_ever_added));
            self.agents_ever_added += 1;
        }
        self.set_agent_total(id, total);
    }

    pub(crate) fn set_agent_active(&mut self, id: &AgentId, is_active: bool) {
        let Some(agent) = self.agents.get_mut(id) else { return };
        agent.is_active = is_active;
        if is_active {
            self.timer.run_soon();
        }
    }

    /// What is held may exceed the new total, and then none of that kind is free.
    pub(crate) fn set_agent_total(&mut self, id: &AgentId, total: Resources) {
        let Some(agent) = self.agents.get_mut(id) else { return };
        agent.set_total(&mut self.totals, total);
        self.epochs.quota += 1;
        self.timer.run_soon();
    }

    /// Clears the agent's filters and inverse offers, so that every framework thinks again.
    pub(crate) fn set_unavailability(
        &mut self,
        id: &AgentId,
        unavailability: Option<Unavailability>,
    ) {
        let Some(agent) = self.agents.get_mut(id) else { return };
        agent.maintenance = unavailability.map(Maintenance::new);
        agent.filters = Default::default();
        agent.wake();
        self.timer.run_soon();
    }

    /// Drops whatever is still held on it.
    pub(crate) fn remove_agent(&mut self, id: &AgentId) {
        let Some(mut agent) = self.agents.remove(id) else { return };
        for slot in agent.holdings.keys().copied().collect::<Vec<_>>() {
            agent.evict(&mut self.totals, slot);
        }
        agent.set_total(&mut self.totals, Resources::default());
        self.epochs.quota += 1;
    }

    /// Frees what was granted. It waits for the next round, so a decline cannot start a busy loop.
    pub(crate) fn withdraw_offer(
        &mut self,
        framework: &FrameworkId,
        agent: &AgentId,
        resources: &Resources,
    ) {
        self.amend(framework, agent, Stage::Offered, Change::Subtract, resources);
    }

    /// Adds a filter in each allocation role of `resources`, and frees nothing.
    pub(crate) fn refuse(
        &mut self,
        framework: &FrameworkId,
        agent: &AgentId,
        resources: &Resources,
        now: Time,
        span: Duration,
    ) {
        let Some(framework) = self.frameworks.slot(framework) else { return };
        let Some(agent) = self.agents.get_mut(agent) else { return };
        let Some(until) = self.timer.end_of_filter(now, span) else { return };
        let subscribed = &self.frameworks[framework].options.roles;
        for name in resources.allocation_roles().into_iter().filter(|r| subscribed.contains(r)) {
            let Some(role) = self.totals.roles.slot(name) else { continue };
            let refused = resources.filter(|key| key.allocation.as_ref() == Some(name));
            if agent.filters.add(FrameworkRole { framework, role }, refused.unallocated(), until) {
                agent.wake();
            }
        }
    }

    /// The resources carry their allocation roles, to which it need not subscribe.
    pub(crate) fn add_used(
        &mut self,
        framework: &FrameworkId,
        agent: &AgentId,
        resources: &Resources,
    ) {
        self.amend(framework, agent, Stage::Used, Change::Add, resources);
    }

    pub(crate) fn remove_used(
        &mut self,
        framework: &FrameworkId,
        agent: &AgentId,
        resources: &Resources,
    ) {
        self.amend(framework, agent, Stage::Used, Change::Subtract, resources);
    }

    /// The inverse offer returns when `refusal` is over.
    pub(crate) fn close_inverse_offer(
        &mut self,
        framework: &FrameworkId,
        agent: &AgentId,
        now: Time,
        refusal: Duration,
    ) {
        let maintenance = self.agents.get_mut(agent).and_then(|agent| agent.maintenance.as_mut());
        if let Some((maintenance, framework)) = maintenance.zip(self.frameworks.slot(framework)) {
            maintenance.close(framework, self.timer.end_of_filter(now, refusal));
        }
    }

    /// An unset quota clears it. Only a top-level role can have one.
    pub(crate) fn set_quota(&mut self, role: &Role, quota: Quota) {
        if quota.is_unset() || role.parent().is_some() {
            self.quotas.remove(role);
        } else {
            self.quotas.insert(role.clone(), quota);
        }
        self.epochs.quota += 1;
        self.timer.run_soon();
    }

    /// A weight that is not finite and above 0 is ignored.
    pub(crate) fn set_weight(&mut self, role: &Role, weight: f64) {
        if weight.is_finite() && weight > 0.0 {
            self.weights.insert(role.clone(), weight);
            self.timer.run_soon();
        }
    }

    /// For each role with any, its descendants included: reserved scalars, used or not, plus the
    /// unreserved ones in use. Offers and revocable resources do not count.
    pub(crate) fn consumed(&self) -> BTreeMap<Role, Quantities> {
        self.totals.consumed()
    }

    /// The ordinary scalars that the role and its descendants hold.
    pub(crate) fn offered_or_allocated(&self, role: &Role) -> Quantities {
        self.totals.roles.get(role).map(|of_role| of_role.ordinary.quantities()).unwrap_or_default()
    }

    /// What is neither offered nor used.
    pub(crate) fn available(&self, agent: &AgentId) -> Resources {
        self.agents.get(agent).map(|agent| agent.free.clone()).unwrap_or_default()
    }

    /// When to call [`Allocator::allocate`], which may be in the past. With no agent it is never.
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        (!self.agents.is_empty()).then(|| self.timer.next_deadline())
    }

    pub(crate) fn allocate(&mut self, now: Time) -> Round {
        self.timer.begin_round(now);
        let shuffle = self.random.next_u64();
        let (mut open, mut leaving) = (Vec::new(), Vec::new());
        for (slot, agent) in self.agents.slots_mut() {
            if agent.filters.expire(now) {
                agent.wake();
            }
            if agent.is_worth_a_visit(self.epochs) {
                open.push((place_in_round(shuffle, agent.serial), slot));
            }
            if agent.is_active && agent.maintenance.is_some() {
                leaving.push(slot);
            }
        }
        open.sort_unstable();
        let grants = round::run(self, open.iter().map(|(_, slot)| *slot));
        let mut inverse_grants = Vec::new();
        for slot in leaving {
            self.agents[slot].ask_to_leave(&self.frameworks, now, &mut inverse_grants);
        }
        Round { grants, inverse_grants }
    }

    fn amend(
        &mut self,
        id: &FrameworkId,
        agent: &AgentId,
        stage: Stage,
        change: Change,
        resources: &Resources,
    ) {
        if let Some((slot, agent)) = self.frameworks.slot(id).zip(self.agents.get_mut(agent)) {
            agent.amend(&mut self.totals, slot, stage, change, resources);
            self.epochs.quota += 1;
        }
    }

    fn demand_rose(&mut self) {
        self.epochs.demand += 1;
        self.timer.run_soon();
    }

    fn named_or_all(&self, framework: usize, named: &BTreeSet<Role>) -> BTreeSet<Role> {
        let all = &self.frameworks[framework].options.roles;
        if named.is_empty() { all.clone() } else { all & named }
    }

    fn clear_filters(&mut self, framework: usize, roles: &BTreeSet<Role>) {
        let roles: BTreeSet<_> = roles.iter().filter_map(|r| self.totals.roles.slot(r)).collect();
        if roles.is_empty() {
            return;
        }
        for agent in self.agents.values_mut() {
            if agent.filters.clear(framework, &roles) {
                agent.wake();
            }
        }
    }

    fn clear_inverse_filters(&mut self, framework: usize) {
        for maintenance in self.agents.values_mut().filter_map(|agent| agent.maintenance.as_mut()) {
            maintenance.clear_filter(framework);
        }
    }
}

/// A random sort key. Unlike a shuffle, it orders two agents alike whichever others are left out.
pub(crate) fn place_in_round(shuffle: u64, serial: u64) -> u64 {
    Pcg64Mcg::seed_from_u64(shuffle ^ serial).next_u64()
}
