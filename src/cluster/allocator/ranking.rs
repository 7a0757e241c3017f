//! The order of DRF during one round: a tree of roles with frameworks for leaves.
//!
//! The cluster's total is fixed for a round, so a grant changes only the shares on one path.

use std::collections::{BTreeSet, HashMap};

use super::Framework;
use super::filters::Refuser;
use super::ledger::{Account, Ledger};
use super::table::Table;
use crate::mesos::{FrameworkId, Key, Quantities, Role};

const ROOT: usize = 0;

/// An active framework in a role that it has not suppressed.
pub(super) struct Bidder<'a> {
    pub(super) framework: &'a Framework,
    pub(super) role: Role,
    pub(super) slots: Refuser,
    pub(super) least_offers: &'a [Quantities],
    node: usize,
}

impl Bidder<'_> {
    pub(super) fn may_have(&self, key: &Key) -> bool {
        let appetite = &self.framework.appetite;
        (appetite.takes_revocable || !key.revocable)
            && (appetite.takes_refined || key.reservations.len() <= 1)
            && key.is_allocatable_to(&self.role)
    }
}

#[derive(Clone, Copy)]
enum Contender {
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
    Bidder(usize),
}

/// The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    /// The bits of a float that is not negative, which sort as it does.
    share: u64,
    grants: u64,
    /// Siblings are numbered in the order of their names.
    node: usize,
}

struct Node {
    contender: Contender,
    parent: usize,
    standing: Standing,
}

/// What a search asks of a bidder, so that it need not walk past those who cannot win.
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
    queues: Vec<BTreeSet<Standing>>,
    has_retired: bool,
}

/// A top-level role.
#[derive(Clone, Copy)]
pub(super) struct Top {
    pub(super) role: usize,
    node: usize,
}

pub(super) struct Ranking<'a> {
    pub(super) bidders: Vec<Bidder<'a>>,
    /// A parent comes before its children.
    nodes: Vec<Node>,
    /// By the role's slot.
    node_of_role: Vec<usize>,
    /// Each is built when it is first asked for.
    lanes: Vec<Lane>,
}

impl<'a> Ranking<'a> {
    pub(super) fn new(
        ledger: &Ledger,
        frameworks: &'a Table<FrameworkId, Framework>,
        weights: &HashMap<Role, f64>,
        least_offers: &'a [Quantities],
    ) -> Self {
        let node_of_role = vec![ROOT; ledger.roles.capacity()];
        let mut ranking = Self { bidders: vec![], nodes: vec![], node_of_role, lanes: vec![] };
        ranking.push(ledger, Contender::Root, ROOT);
        let mut subscribers = Vec::new();
        for (role, books) in ledger.roles.iter() {
            let parent = books.parent.map_or(ROOT, |parent| ranking.node_of_role[parent]);
            let weight = weights.get(&books.role).copied().unwrap_or(1.0);
            let subtree = ranking.push(ledger, Contender::Subtree { role, weight }, parent);
            ranking.node_of_role[role] = subtree;
            let own = match books.children {
                0 => subtree,
                _ => ranking.push(ledger, Contender::Own { role }, subtree),
            };
            subscribers.extend(books.subscribers());
            subscribers.sort_unstable_by_key(|&slot| &frameworks[slot].id);
            for slot in subscribers.drain(..) {
                let framework = &frameworks[slot];
                if framework.is_active && !framework.appetite.suppressed.contains(&books.role) {
                    let its_own = framework.appetite.least_offers.get(&books.role);
                    ranking.bidders.push(Bidder {
                        framework,
                        role: books.role.clone(),
                        slots: Refuser { framework: slot, role },
                        least_offers: its_own.map_or(least_offers, Vec::as_slice),
                        node: ranking.nodes.len(),
                    });
                    ranking.push(ledger, Contender::Bidder(ranking.bidders.len() - 1), own);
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
            let can_win = match node.contender {
                Contender::Root => false,
                Contender::Subtree { .. } | Contender::Own { .. } => !queues[index].is_empty(),
                Contender::Bidder(bidder) => {
                    let appetite = &self.bidders[bidder].framework.appetite;
                    (appetite.takes_gpus || !need.gpus)
                        && (appetite.takes_revocable || !need.revocable)
                }
            };
            if can_win {
                queues[node.parent].insert(node.standing);
            }
        }
        self.lanes.push(Lane { need, queues, has_retired: false });
        self.lanes.len() - 1
    }

    /// Takes a role that can win nothing more out of a lane.
    pub(super) fn retire(&mut self, lane: usize, top: Top) {
        self.lanes[lane].queues[ROOT].remove(&self.nodes[top.node].standing);
        self.lanes[lane].has_retired = true;
    }

    pub(super) fn has_retired(&self, lane: usize) -> bool {
        self.lanes[lane].has_retired
    }

    pub(super) fn restore_retired(&mut self) {
        self.lanes.clear();
    }

    /// The top-level roles of a lane, in order.
    pub(super) fn tops(&self, lane: usize) -> impl Iterator<Item = Top> {
        self.lanes[lane].queues[ROOT].iter().filter_map(|standing| self.top_above(standing.node))
    }

    /// The top-level roles above some roles, in order.
    pub(super) fn tops_above(&self, roles: impl Iterator<Item = usize>) -> Vec<Top> {
        let mut tops: Vec<_> =
            roles.filter_map(|role| self.top_above(self.node_of_role[role])).collect();
        tops.sort_by_key(|top| self.nodes[top.node].standing);
        tops.dedup_by_key(|top| top.node);
        tops
    }

    /// The first bidder under a top-level role that `is_chosen`.
    pub(super) fn find(
        &self,
        lane: usize,
        top: Top,
        is_chosen: impl Fn(&Bidder) -> bool,
    ) -> Option<usize> {
        self.find_under(&self.lanes[lane], top.node, &is_chosen)
    }

    /// Moves a bidder and those above it to where the ledger now puts them.
    pub(super) fn update(&mut self, ledger: &Ledger, bidder: usize) {
        let mut index = self.bidders[bidder].node;
        while index != ROOT {
            let standing = self.standing(ledger, self.nodes[index].contender, index);
            let node = &mut self.nodes[index];
            for queue in self.lanes.iter_mut().map(|lane| &mut lane.queues[node.parent]) {
                if queue.remove(&node.standing) {
                    queue.insert(standing);
                }
            }
            node.standing = standing;
            index = node.parent;
        }
    }

    fn find_under(
        &self,
        lane: &Lane,
        node: usize,
        is_chosen: &impl Fn(&Bidder) -> bool,
    ) -> Option<usize> {
        match self.nodes[node].contender {
            Contender::Bidder(bidder) => is_chosen(&self.bidders[bidder]).then_some(bidder),
            _ => lane.queues[node].iter().find_map(|it| self.find_under(lane, it.node, is_chosen)),
        }
    }

    fn top_above(&self, mut node: usize) -> Option<Top> {
        while self.nodes[node].parent != ROOT {
            node = self.nodes[node].parent;
        }
        let Contender::Subtree { role, .. } = self.nodes[node].contender else { return None };
        Some(Top { role, node })
    }

    fn push(&mut self, ledger: &Ledger, contender: Contender, parent: usize) -> usize {
        let node = self.nodes.len();
        let standing = self.standing(ledger, contender, node);
        self.nodes.push(Node { contender, parent, standing });
        node
    }

    fn standing(&self, ledger: &Ledger, contender: Contender, node: usize) -> Standing {
        let (account, weight): (Option<&Account>, _) = match contender {
            Contender::Root => (None, 1.0),
            Contender::Subtree { role, weight } => (Some(&ledger.roles[role].subtree), weight),
            Contender::Own { role } => (Some(&ledger.roles[role].own), 1.0),
            Contender::Bidder(bidder) => {
                let slots = self.bidders[bidder].slots;
                let member = ledger.roles[slots.role].members.get(&slots.framework);
                (member.map(|member| &member.account), 1.0)
            }
        };
        let share = account.map_or(0.0, |it| it.held.dominant_share(&ledger.total) / weight);
        Standing { share: share.to_bits(), grants: account.map_or(0, |it| it.grants), node }
    }
}
