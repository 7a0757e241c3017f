//! The order of DRF during one round: a tree of roles with frameworks for leaves.
//!
//! The cluster's total is fixed for a round, so a grant changes only the shares on one path.

use std::collections::{BTreeSet, HashMap};

use super::Framework;
use super::filters::FrameworkRole;
use super::slot_map::SlotMap;
use super::totals::{Allocation, Totals};
use crate::mesos::{FrameworkId, Key, Quantities, Role};

const ROOT: usize = 0;

/// An active framework in a role that it has not suppressed.
pub(super) struct Candidate<'a> {
    pub(super) framework: &'a Framework,
    pub(super) role: Role,
    pub(super) slots: FrameworkRole,
    pub(super) least_offers: &'a [Quantities],
    node: usize,
}

impl Candidate<'_> {
    pub(super) fn may_have(&self, key: &Key) -> bool {
        let options = &self.framework.options;
        (options.takes_revocable || !key.revocable)
            && (options.takes_refined || key.reservations.len() <= 1)
            && key.is_allocatable_to(&self.role)
    }
}

#[derive(Clone, Copy)]
enum Competitor {
    Root,
    /// A role with its descendants, by slot.
    Subtree {
        role: usize,
        weight: f64,
    },
    /// A role's own frameworks, which compete with its children as one more.
    Own {
        role: usize,
    },
    Candidate(usize),
}

/// The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The bits of a float that is not negative, which sort as it does.
    share: u64,
    grants: u64,
    /// Siblings are numbered in the order of their names.
    node: usize,
}

struct Node {
    competitor: Competitor,
    parent: usize,
    rank: Rank,
}

/// What a search asks of a candidate, so that it need not walk past those who cannot win.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Need {
    pub(super) gpus: bool,
    pub(super) revocable: bool,
    /// Quota governs all that could make the offer large enough.
    pub(super) allowance: bool,
}

/// The ranking of only those who meet one need.
struct Lane {
    need: Need,
    /// Each node's children.
    queues: Vec<BTreeSet<Rank>>,
    has_retired: bool,
}

/// A top-level role.
#[derive(Clone, Copy)]
pub(super) struct TopRole {
    pub(super) role: usize,
    node: usize,
}

pub(super) struct Ranking<'a> {
    pub(super) candidates: Vec<Candidate<'a>>,
    /// A parent comes before its children.
    nodes: Vec<Node>,
    /// By the role's slot.
    node_of_role: Vec<usize>,
    /// Each is built when it is first asked for.
    lanes: Vec<Lane>,
}

impl<'a> Ranking<'a> {
    pub(super) fn new(
        totals: &Totals,
        frameworks: &'a SlotMap<FrameworkId, Framework>,
        weights: &HashMap<Role, f64>,
        least_offers: &'a [Quantities],
    ) -> Self {
        let node_of_role = vec![ROOT; totals.roles.capacity()];
        let mut ranking = Self { candidates: vec![], nodes: vec![], node_of_role, lanes: vec![] };
        ranking.push(totals, Competitor::Root, ROOT);
        let mut subscribers = Vec::new();
        for (role, of_role) in totals.roles.iter() {
            let parent = of_role.parent.map_or(ROOT, |parent| ranking.node_of_role[parent]);
            let weight = weights.get(&of_role.role).copied().unwrap_or(1.0);
            let subtree = ranking.push(totals, Competitor::Subtree { role, weight }, parent);
            ranking.node_of_role[role] = subtree;
            let own = match of_role.children {
                0 => subtree,
                _ => ranking.push(totals, Competitor::Own { role }, subtree),
            };
            subscribers.extend(of_role.subscribers());
            subscribers.sort_unstable_by_key(|&slot| &frameworks[slot].id);
            for slot in subscribers.drain(..) {
                let framework = &frameworks[slot];
                if framework.is_active && !framework.options.suppressed.contains(&of_role.role) {
                    let its_own = framework.options.least_offers.get(&of_role.role);
                    ranking.candidates.push(Candidate {
                        framework,
                        role: of_role.role.clone(),
                        slots: FrameworkRole { framework: slot, role },
                        least_offers: its_own.map_or(least_offers, Vec::as_slice),
                        node: ranking.nodes.len(),
                    });
                    ranking.push(totals, Competitor::Candidate(ranking.candidates.len() - 1), own);
                }
            }
        }
        ranking
    }

    pub(super) fn lane(&mut self, need: Need) -> usize {
        if let Some(lane) = self.lanes.iter().position(|lane| lane.need == need) {
            return lane;
        }
        let mut queues = vec![BTreeSet::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let can_win = match node.competitor {
                Competitor::Root => false,
                Competitor::Subtree { .. } | Competitor::Own { .. } => !queues[index].is_empty(),
                Competitor::Candidate(candidate) => {
                    let options = &self.candidates[candidate].framework.options;
                    (options.takes_gpus || !need.gpus)
                        && (options.takes_revocable || !need.revocable)
                }
            };
            if can_win {
                queues[node.parent].insert(node.rank);
            }
        }
        self.lanes.push(Lane { need, queues, has_retired: false });
        self.lanes.len() - 1
    }

    /// Takes a role that can win nothing more out of a lane.
    pub(super) fn retire(&mut self, lane: usize, top: TopRole) {
        self.lanes[lane].queues[ROOT].remove(&self.nodes[top.node].rank);
        self.lanes[lane].has_retired = true;
    }

    pub(super) fn has_retired(&self, lane: usize) -> bool {
        self.lanes[lane].has_retired
    }

    pub(super) fn restore_retired(&mut self) {
        self.lanes.clear();
    }

    /// The top-level roles of a lane, in order.
    pub(super) fn tops(&self, lane: usize) -> impl Iterator<Item = TopRole> {
        self.lanes[lane].queues[ROOT].iter().filter_map(|rank| self.top_above(rank.node))
    }

    /// The top-level roles above some roles, in order.
    pub(super) fn tops_above(&self, roles: impl Iterator<Item = usize>) -> Vec<TopRole> {
        let mut tops: Vec<_> =
            roles.filter_map(|role| self.top_above(self.node_of_role[role])).collect();
        tops.sort_by_key(|top| self.nodes[top.node].rank);
        tops.dedup_by_key(|top| top.node);
        tops
    }

    /// The first candidate under a top-level role that `is_chosen`.
    pub(super) fn find(
        &self,
        lane: usize,
        top: TopRole,
        is_chosen: impl Fn(&Candidate) -> bool,
    ) -> Option<usize> {
        self.find_under(&self.lanes[lane], top.node, &is_chosen)
    }

    /// Moves a candidate and those above it to where the totals now put them.
    pub(super) fn update(&mut self, totals: &Totals, candidate: usize) {
        let mut index = self.candidates[candidate].node;
        while index != ROOT {
            let rank = self.rank(totals, self.nodes[index].competitor, index);
            let node = &mut self.nodes[index];
            for queue in self.lanes.iter_mut().map(|lane| &mut lane.queues[node.parent]) {
                if queue.remove(&node.rank) {
                    queue.insert(rank);
                }
            }
            node.rank = rank;
            index = node.parent;
        }
    }

    fn find_under(
        &self,
        lane: &Lane,
        node: usize,
        is_chosen: &impl Fn(&Candidate) -> bool,
    ) -> Option<usize> {
        match self.nodes[node].competitor {
            Competitor::Candidate(candidate) => {
                is_chosen(&self.candidates[candidate]).then_some(candidate)
            }
            _ => lane.queues[node].iter().find_map(|it| self.find_under(lane, it.node, is_chosen)),
        }
    }

    fn top_above(&self, mut node: usize) -> Option<TopRole> {
        while self.nodes[node].parent != ROOT {
            node = self.nodes[node].parent;
        }
        let Competitor::Subtree { role, .. } = self.nodes[node].competitor else { return None };
        Some(TopRole { role, node })
    }

    fn push(&mut self, totals: &Totals, competitor: Competitor, parent: usize) -> usize {
        let node = self.nodes.len();
        let rank = self.rank(totals, competitor, node);
        self.nodes.push(Node { competitor, parent, rank });
        node
    }

    fn rank(&self, totals: &Totals, competitor: Competitor, node: usize) -> Rank {
        let (allocation, weight): (Option<&Allocation>, _) = match competitor {
            Competitor::Root => (None, 1.0),
            Competitor::Subtree { role, weight } => (Some(&totals.roles[role].subtree), weight),
            Competitor::Own { role } => (Some(&totals.roles[role].own), 1.0),
            Competitor::Candidate(candidate) => {
                let slots = self.candidates[candidate].slots;
                let member = totals.roles[slots.role].members.get(&slots.framework);
                (member.map(|member| &member.allocation), 1.0)
            }
        };
        let share = allocation.map_or(0.0, |it| it.held.dominant_share(&totals.total) / weight);
        Rank { share: share.to_bits(), grants: allocation.map_or(0, |it| it.grants), node }
    }
}
