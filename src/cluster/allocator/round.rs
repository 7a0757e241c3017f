//! The two passes over the agents: first for roles short of their guarantee, then for all.

use std::cell::Cell;
use std::ptr;

use super::agent::{Agent, Take};
use super::amounts::is_plain;
use super::budget::Budgets;
use super::ledger::Ledger;
use super::portion::{Part, is_enough, reaches};
use super::ranking::{Bidder, Need, Ranking, Top};
use super::{Allocator, Grant};
use crate::mesos::{Key, Milli, Quantities, Resources};

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Guarantees,
    Everyone,
}

struct Choice {
    top: Top,
    bidder: usize,
    take: Take,
}

struct NoTaker {
    may_be_for_quota: bool,
}

struct Auction<'a> {
    ledger: &'a mut Ledger,
    ranking: Ranking<'a>,
    budgets: Budgets,
    has_quota: bool,
    /// Every bidder's least offers. What reaches none of them needs no search.
    thresholds: Vec<&'a [Quantities]>,
}

/// Offers what it can of the agents in `slots`, in that order.
pub(super) fn run(
    allocator: &mut Allocator,
    slots: impl ExactSizeIterator<Item = usize> + Clone,
) -> Vec<Grant> {
    let Allocator { agents, frameworks, ledger, quotas, weights, least_offers, epochs, .. } =
        allocator;
    let mut grants = Vec::new();
    if slots.len() == 0 {
        return grants;
    }
    let ranking = Ranking::new(ledger, frameworks, weights, least_offers);
    let mut thresholds = Vec::new();
    for bidder in &ranking.bidders {
        if !thresholds.contains(&bidder.least_offers) {
            thresholds.push(bidder.least_offers);
        }
    }
    let budgets = Budgets::new(quotas, ledger);
    let has_quota = !quotas.is_empty();
    let mut auction = Auction { ledger, ranking, budgets, has_quota, thresholds };
    if has_quota {
        for slot in slots.clone() {
            auction.offer_all(&mut agents[slot], Pass::Guarantees, &mut grants);
        }
        auction.ranking.restore_retired();
    }
    for slot in slots {
        let rest = auction.offer_all(&mut agents[slot], Pass::Everyone, &mut grants);
        agents[slot].set_unwanted(*epochs, rest.may_be_for_quota);
    }
    grants
}

impl Auction<'_> {
    /// Each winner takes all that it may, and the rest goes to the next.
    fn offer_all(&mut self, agent: &mut Agent, pass: Pass, grants: &mut Vec<Grant>) -> NoTaker {
        loop {
            match self.choose(agent, pass) {
                Ok(choice) => grants.push(self.grant(agent, choice)),
                Err(no_taker) => return no_taker,
            }
        }
    }

    fn choose(&mut self, agent: &Agent, pass: Pass) -> Result<Choice, NoTaker> {
        let free: Vec<_> = agent.free().iter().map(Part::whole).collect();
        let is_of_use = pass == Pass::Everyone || self.budgets.are_helped_by(agent.free());
        if free.is_empty() || !is_of_use || !self.could_suffice(&free, |_| true) {
            return Err(NoTaker { may_be_for_quota: false });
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
            let owners = agent.free().iter().filter_map(|entry| entry.key.reserved_for());
            let owners = owners.filter_map(|owner| self.ledger.roles.slot(owner));
            search.among(self, self.ranking.tops_above(owners).into_iter())
        };
        for top in search.spent {
            self.ranking.retire(lane, top);
        }
        choice.ok_or(NoTaker { may_be_for_quota: search.was_cut || self.ranking.has_retired(lane) })
    }

    fn grant(&mut self, agent: &mut Agent, Choice { top, bidder, take }: Choice) -> Grant {
        let Bidder { framework, role, slots, .. } = &self.ranking.bidders[bidder];
        let grant = Grant {
            framework: framework.id.clone(),
            agent: agent.id.clone(),
            role: role.clone(),
            resources: agent.offer(slots.framework, role, take),
        };

        self.ledger.post_grant(slots.role, slots.framework, &grant.resources);
        self.budgets.charge(top.role, &grant.resources);
        self.ranking.update(self.ledger, bidder);
        grant
    }

    /// Whether the parts that are `kept` would be a large enough offer for any bidder.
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
        if part.is_scalar() { !is_plain(key) } else { self.ledger.total.get(&key.name) > 0 }
    }

    /// Whether the role's allowance is too small for an offer to any of its bidders, on any agent
    /// where nothing escapes quota.
    fn is_exhausted(&self, lane: usize, top: Top) -> bool {
        let most = |name: &str| match self.ledger.total.get(name) {
            0 => Milli(u64::MAX),
            _ => self.budgets.allowance(self.ledger, top.role, name),
        };
        self.ranking.find(lane, top, |bidder| reaches(bidder.least_offers, most)).is_none()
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
    spent: Vec<Top>,
}

impl<'a> Search<'a> {
    fn among(&mut self, auction: &Auction, tops: impl Iterator<Item = Top>) -> Option<Choice> {
        let mut allowed = Vec::with_capacity(self.free.len());
        for top in tops {
            if self.pass == Pass::Guarantees && !auction.budgets.is_short(top.role) {
                self.spent.push(top);
                continue;
            }
            let is_cut = self.cut(auction, top, &mut allowed);
            self.was_cut |= is_cut;
            if let Some(choice) = self.within(auction, top, &allowed) {
                return Some(choice);
            }
            if is_cut && self.need.allowance && auction.is_exhausted(self.lane, top) {
                self.spent.push(top);
            }
        }
        None
    }

    /// Fills `allowed` with what quota leaves to a role, and returns whether that is less than all.
    fn cut(&self, auction: &Auction, top: Top, allowed: &mut Vec<Part<'a>>) -> bool {
        allowed.clear();
        let mut is_cut = false;
        for &Part { entry, mut size } in self.free {
            if auction.has_quota && is_plain(&entry.key) && entry.value.as_scalar().is_some() {
                let most = auction.budgets.allowance(auction.ledger, top.role, &entry.key.name);
                is_cut |= most < size;
                size = size.min(most);
            }
            if size > Milli::ZERO {
                allowed.push(Part { entry, size });
            }
        }
        is_cut
    }

    fn within(&self, auction: &Auction, top: Top, allowed: &[Part]) -> Option<Choice> {
        let helps = |part: &Part| {
            let key = &part.entry.key;
            part.is_scalar() && is_plain(key) && auction.budgets.is_short_of(top.role, &key.name)
        };
        if self.pass == Pass::Guarantees && !allowed.iter().any(helps) {
            return None;
        }
        let bidder = auction.ranking.find(self.lane, top, |bidder| {
            let offer = offer_to(bidder, allowed);
            let blocks = |refused| {
                self.is_all_within(refused) || offer.clone().all(|part| part.is_within(refused))
            };
            !self.agent.filters.refused_by(bidder.slots).any(blocks)
                && is_enough(offer, bidder.least_offers)
        })?;
        let offer = offer_to(&auction.ranking.bidders[bidder], allowed);
        let is_all = offer.clone().map(|part| part.size).eq(self.free.iter().map(|part| part.size));
        let take = if is_all { Take::All } else { Take::Only(offer.map(Part::to_entry).collect()) };
        Some(Choice { top, bidder, take })
    }

    fn is_all_within(&self, refused: &'a Resources) -> bool {
        let is_within = self.blocks_all.get().is_some_and(|known| ptr::eq(known, refused))
            || refused.contains(self.agent.free());
        if is_within {
            self.blocks_all.set(Some(refused));
        }
        is_within
    }
}

fn offer_to<'a>(bidder: &Bidder, allowed: &[Part<'a>]) -> impl Iterator<Item = Part<'a>> + Clone {
    allowed.iter().copied().filter(|part| bidder.may_have(&part.entry.key))
}
