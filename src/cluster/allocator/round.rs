//! The two passes over the agents: first for roles short of their guarantee, then for all.

use std::cell::Cell;
use std::ptr;

use super::agent::{Agent, Take};
use super::budget::Budgets;
use super::portion::{Part, is_enough, reaches};
use super::ranking::{Candidate, Need, Ranking, TopRole};
use super::totals::Totals;
use super::{Allocator, Grant};
use crate::mesos::{Key, Milli, Quantities, Resources};

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Guarantees,
    Everyone,
}

struct Choice {
    top: TopRole,
    candidate: usize,
    take: Take,
}

struct Unallocated {
    may_be_for_quota: bool,
}

struct RoundState<'a> {
    totals: &'a mut Totals,
    ranking: Ranking<'a>,
    budgets: Budgets,
    has_quota: bool,
    /// Every candidate's least offers. What reaches none of them needs no search.
    thresholds: Vec<&'a [Quantities]>,
}

/// Offers what it can of the agents in `slots`, in that order.
pub(super) fn run(
    allocator: &mut Allocator,
    slots: impl ExactSizeIterator<Item = usize> + Clone,
) -> Vec<Grant> {
    let Allocator { agents, frameworks, totals, quotas, weights, least_offers, epochs, .. } =
        allocator;
    let mut grants = Vec::new();
    if slots.len() == 0 {
        return grants;
    }
    let ranking = Ranking::new(totals, frameworks, weights, least_offers);
    let mut thresholds = Vec::new();
    for candidate in &ranking.candidates {
        if !thresholds.contains(&candidate.least_offers) {
            thresholds.push(candidate.least_offers);
        }
    }
    let budgets = Budgets::new(quotas, totals);
    let has_quota = !quotas.is_empty();
    let mut round = RoundState { totals, ranking, budgets, has_quota, thresholds };
    if has_quota {
        for slot in slots.clone() {
            round.offer_all(&mut agents[slot], Pass::Guarantees, &mut grants);
        }
        round.ranking.restore_retired();
    }
    for slot in slots {
        let rest = round.offer_all(&mut agents[slot], Pass::Everyone, &mut grants);
        agents[slot].set_unwanted(*epochs, rest.may_be_for_quota);
    }
    grants
}

impl RoundState<'_> {
    /// Each winner takes all that it may, and the rest goes to the next.
    fn offer_all(&mut self, agent: &mut Agent, pass: Pass, grants: &mut Vec<Grant>) -> Unallocated {
        loop {
            match self.choose(agent, pass) {
                Ok(choice) => grants.push(self.grant(agent, choice)),
                Err(unallocated) => return unallocated,
            }
        }
    }

    fn choose(&mut self, agent: &Agent, pass: Pass) -> Result<Choice, Unallocated> {
        let free: Vec<_> = agent.free.iter().map(Part::whole).collect();
        let is_of_use = pass == Pass::Everyone || self.budgets.are_helped_by(&agent.free);
        if free.is_empty() || !is_of_use || !self.could_suffice(&free, |_| true) {
            return Err(Unallocated { may_be_for_quota: false });
        }
        let need = Need {
            gpus: agent.has_gpus,
            revocable: self.depends_on(&free, |key| key.revocable),
            allowance: self.has_quota && free.iter().all(|part| !self.escapes_quota(*part)),
        };
        let lane = self.ranking.lane(need);
        let mut search = Search {
            agent,
            pass,
            need,
            lane,
            free: &free,
            was_cut: false,
            blocks_all: Cell::new(None),
            spent: vec![],
        };
        let choice = if !self.depends_on(&free, |key| key.reserved_for().is_some()) {
            search.among(self, self.ranking.tops(lane))
        } else {
            let owners = agent.free.iter().filter_map(|entry| entry.key.reserved_for());
            let owners = owners.filter_map(|owner| self.totals.roles.slot(owner));
            search.among(self, self.ranking.tops_above(owners).into_iter())
        };
        for top in search.spent {
            self.ranking.retire(lane, top);
        }
        choice.ok_or(Unallocated {
            may_be_for_quota: search.was_cut || self.ranking.has_retired(lane),
        })
    }

    fn grant(&mut self, agent: &mut Agent, Choice { top, candidate, take }: Choice) -> Grant {
        let Candidate { framework, role, slots, .. } = &self.ranking.candidates[candidate];
        let grant = Grant {
            framework: framework.id.clone(),
            agent: agent.id.clone(),
            role: role.clone(),
            resources: agent.offer(slots.framework, role, take),
        };

        self.totals.post_grant(slots.role, slots.framework, &grant.resources);
        self.budgets.charge(top.role, &grant.resources);
        self.ranking.update(self.totals, candidate);
        grant
    }

    /// Whether the parts that are `kept` would be a large enough offer for any candidate.
    fn could_suffice(&self, free: &[Part], kept: impl Fn(&Key) -> bool) -> bool {
        let parts = free.iter().copied().filter(|part| kept(&part.entry.key));
        self.thresholds.iter().any(|least| is_enough(parts.clone(), least))
    }

    /// Whether what suffices would no longer do so without the parts of some kind.
    fn depends_on(&self, free: &[Part], is_of_kind: impl Fn(&Key) -> bool) -> bool {
        free.iter().any(|part| is_of_kind(&part.entry.key))
            && !self.could_suffice(free, |key| !is_of_kind(key))
    }

    /// Whether it adds, without being cut, to a name that is a scalar somewhere in the cluster.
    fn escapes_quota(&self, part: Part) -> bool {
        let key = &part.entry.key;
        if part.is_scalar() { !key.is_plain() } else { self.totals.total.get(&key.name) > 0 }
    }

    /// Whether the role's allowance is too small for an offer to any of its candidates, on any agent
    /// where nothing escapes quota.
    fn is_exhausted(&self, lane: usize, top: TopRole) -> bool {
        let most = |name: &str| match self.totals.total.get(name) {
            0 => Milli(u64::MAX),
            _ => self.budgets.allowance(self.totals, top.role, name),
        };
        self.ranking.find(lane, top, |candidate| reaches(candidate.least_offers, most)).is_none()
    }
}

/// One walk down the ranking for what is free on one agent.
struct Search<'a> {
    agent: &'a Agent,
    pass: Pass,
    need: Need,
    lane: usize,
    free: &'a [Part<'a>],
    was_cut: bool,
    /// A refusal known to contain all that is free. Many frameworks share one.
    blocks_all: Cell<Option<&'a Resources>>,
    /// The roles that no later search in this lane need visit.
    spent: Vec<TopRole>,
}

impl<'a> Search<'a> {
    fn among(&mut self, round: &RoundState, tops: impl Iterator<Item = TopRole>) -> Option<Choice> {
        let mut allowed = Vec::with_capacity(self.free.len());
        for top in tops {
            if self.pass == Pass::Guarantees && !round.budgets.is_short(top.role) {
                self.spent.push(top);
                continue;
            }
            let is_cut = self.cut(round, top, &mut allowed);
            self.was_cut |= is_cut;
            if let Some(choice) = self.within(round, top, &allowed) {
                return Some(choice);
            }
            if is_cut && self.need.allowance && round.is_exhausted(self.lane, top) {
                self.spent.push(top);
            }
        }
        None
    }

    /// Fills `allowed` with what quota leaves to a role, and returns whether that is less than all.
    fn cut(&self, round: &RoundState, top: TopRole, allowed: &mut Vec<Part<'a>>) -> bool {
        allowed.clear();
        let mut is_cut = false;
        for &Part { entry, mut size } in self.free {
            if round.has_quota && entry.key.is_plain() && entry.value.as_scalar().is_some() {
                let most = round.budgets.allowance(round.totals, top.role, &entry.key.name);
                is_cut |= most < size;
                size = size.min(most);
            }
            if size > Milli::ZERO {
                allowed.push(Part { entry, size });
            }
        }
        is_cut
    }

    fn within(&self, round: &RoundState, top: TopRole, allowed: &[Part]) -> Option<Choice> {
        let helps = |part: &Part| {
            let key = &part.entry.key;
            part.is_scalar() && key.is_plain() && round.budgets.is_short_of(top.role, &key.name)
        };
        if self.pass == Pass::Guarantees && !allowed.iter().any(helps) {
            return None;
        }
        let candidate = round.ranking.find(self.lane, top, |candidate| {
            let offer = offer_to(candidate, allowed);
            let blocks = |refused| {
                self.is_all_within(refused) || offer.clone().all(|part| part.is_within(refused))
            };
            !self.agent.filters.refused_by(candidate.slots).any(blocks)
                && is_enough(offer, candidate.least_offers)
        })?;
        let offer = offer_to(&round.ranking.candidates[candidate], allowed);
        let is_all = offer.clone().map(|part| part.size).eq(self.free.iter().map(|part| part.size));
        let take = if is_all { Take::All } else { Take::Only(offer.map(Part::to_entry).collect()) };
        Some(Choice { top, candidate, take })
    }

    fn is_all_within(&self, refused: &'a Resources) -> bool {
        let is_within = self.blocks_all.get().is_some_and(|known| ptr::eq(known, refused))
            || refused.contains(&self.agent.free);
        if is_within {
            self.blocks_all.set(Some(refused));
        }
        is_within
    }
}

fn offer_to<'a>(
    candidate: &Candidate,
    allowed: &[Part<'a>],
) -> impl Iterator<Item = Part<'a>> + Clone {
    allowed.iter().copied().filter(|part| candidate.may_have(&part.entry.key))
}
