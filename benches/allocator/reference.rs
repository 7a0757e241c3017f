//! The rules of allocation, written to be read rather than to be fast: for each offer it ranks
//! every framework afresh and tries them in turn. Tests and the benchmark compare against it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::successors;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::cluster::allocator::{FrameworkOptions, Grant, Settings, place_in_round};
use crate::mesos::operator::Quota;
use crate::mesos::{AgentId, Entry, FrameworkId, Key, Milli, Quantities, Resources, Role, Value};
use crate::model::Time;

/// One step on the way down to a framework. Siblings that tie go in this type's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Competitor {
    Own(Role),
    Subtree(Role),
    Framework(Role, FrameworkId),
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) framework: FrameworkId,
    pub(crate) role: Role,
    /// With no allocation role.
    pub(crate) resources: Resources,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    pub(crate) serial: u64,
    pub(crate) is_active: bool,
    pub(crate) total: Resources,
    pub(crate) offered: Vec<Claim>,
    pub(crate) used: Vec<Claim>,
    pub(crate) refused: Vec<(Claim, Time)>,
}

impl Host {
    pub(crate) fn held(&self) -> impl Iterator<Item = &Claim> {
        self.offered.iter().chain(&self.used)
    }

    pub(crate) fn free(&self) -> Resources {
        self.held().fold(self.total.clone(), |free, claim| free - &claim.resources)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub(crate) settings: Settings,
    /// Each with whether it is active.
    pub(crate) frameworks: BTreeMap<FrameworkId, (FrameworkOptions, bool)>,
    pub(crate) hosts: BTreeMap<AgentId, Host>,
    pub(crate) quotas: BTreeMap<Role, Quota>,
    pub(crate) weights: BTreeMap<Role, f64>,
    pub(crate) grants: BTreeMap<Competitor, u64>,
    random: Pcg64Mcg,
}

/// Added up from the hosts at the start of each round.
#[derive(Default)]
struct Sums {
    total: Quantities,
    plain_free: Quantities,
    held: BTreeMap<Competitor, Quantities>,
    /// By top-level role.
    charged: BTreeMap<Role, Quantities>,
}

impl Sums {
    fn hold(&mut self, claim: &Claim) {
        for step in path(&claim.role, &claim.framework) {
            *self.held.entry(step).or_default() += &claim.resources.quantities();
        }
        *self.charged.entry(top(&claim.role)).or_default() += &plain(&claim.resources);
    }
}

impl Reference {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            random: Pcg64Mcg::seed_from_u64(settings.seed),
            settings,
            frameworks: BTreeMap::new(),
            hosts: BTreeMap::new(),
            quotas: BTreeMap::new(),
            weights: BTreeMap::new(),
            grants: BTreeMap::new(),
        }
    }

    pub(crate) fn allocate(&mut self, now: Time) -> Vec<Grant> {
        let shuffle = self.random.next_u64();
        let mut order: Vec<_> = self.hosts.keys().cloned().collect();
        order.retain(|agent| self.hosts[agent].is_active);
        order.sort_by_cached_key(|agent| place_in_round(shuffle, self.hosts[agent].serial));
        let (mut sums, mut grants) = (self.sums(), Vec::new());
        for is_for_guarantees in [true, false] {
            for agent in &order {
                while let Some(claim) =
                    self.choose(&self.hosts[agent], &sums, is_for_guarantees, now)
                {
                    sums.hold(&claim);
                    sums.plain_free -= &plain(&claim.resources);
                    for step in path(&claim.role, &claim.framework) {
                        *self.grants.entry(step).or_default() += 1;
                    }
                    let Claim { framework, role, resources } = claim.clone();
                    let resources = resources.allocated_to(&role);
                    grants.push(Grant { framework, agent: agent.clone(), role, resources });
                    self.hosts.entry(agent.clone()).or_default().offered.push(claim);
                }
            }
        }
        grants
    }

    fn sums(&self) -> Sums {
        let mut sums = Sums::default();
        for host in self.hosts.values() {
            sums.total += &host.total.quantities();
            sums.plain_free += &plain(&host.free());
            host.held().for_each(|claim| sums.hold(claim));
            for entry in host.total.ordinary().iter() {
                if let Some(owner) = entry.key.reserved_for() {
                    let reserved = Resources::from_iter([entry.clone()]).quantities();
                    *sums.charged.entry(top(owner)).or_default() += &reserved;
                }
            }
        }
        sums
    }

    fn choose(
        &self,
        host: &Host,
        sums: &Sums,
        is_for_guarantees: bool,
        now: Time,
    ) -> Option<Claim> {
        let free = host.free();
        let mut headroom = Quantities::default();
        self.quotas.keys().for_each(|role| headroom += &self.unmet(role, sums));
        if free.is_empty() || (is_for_guarantees && headroom.is_empty()) {
            return None;
        }
        let mut surplus = sums.plain_free.clone();
        surplus -= &headroom;
        self.ranked(sums).into_iter().find_map(|(role, framework)| {
            let (options, _) = &self.frameworks[framework];
            let unmet = self.unmet(&top(role), sums);
            let permitted = free.filter(|key| {
                key.is_allocatable_to(role)
                    && (options.takes_revocable || !key.revocable)
                    && (options.takes_refined || key.reservations.len() < 2)
            });
            let offer = self.chop(&permitted, &top(role), sums, &surplus);
            let helps = plain(&offer).iter().any(|(name, _)| unmet.get(name).is_some());
            let least = options.least_offers.get(role).unwrap_or(&self.settings.least_offers);
            let is_refused = host.refused.iter().any(|(refused, until)| {
                (&refused.framework, &refused.role) == (framework, role)
                    && now < *until
                    && refused.resources.contains(&offer)
            });
            let is_taken = !offer.is_empty()
                && (helps || !is_for_guarantees)
                && (options.takes_gpus || host.total.amount("gpus") == Milli::ZERO)
                && (least.is_empty() || least.iter().any(|least| sizes(&offer).contains(least)))
                && !is_refused;
            is_taken.then(|| Claim {
                framework: framework.clone(),
                role: role.clone(),
                resources: offer,
            })
        })
    }

    /// The part of `role`'s guarantee that nothing covers yet.
    fn unmet(&self, role: &Role, sums: &Sums) -> Quantities {
        let mut unmet = self.quotas.get(role).cloned().unwrap_or_default().guarantees;
        unmet -= sums.charged.get(role).unwrap_or(&Quantities::default());
        unmet
    }

    fn chop(&self, offer: &Resources, role: &Role, sums: &Sums, surplus: &Quantities) -> Resources {
        let chopped = offer.iter().cloned().map(|mut entry| {
            if let (Value::Scalar(amount), true) = (&mut entry.value, is_plain(&entry.key)) {
                let of =
                    |quantities: &Quantities| quantities.get(&entry.key.name).unwrap_or_default();
                *amount = (*amount).min(of(&self.unmet(role, sums)) + of(surplus));
                if let Some(limit) =
                    self.quotas.get(role).and_then(|it| it.limits.get(&entry.key.name))
                {
                    *amount = (*amount).min(limit - sums.charged.get(role).map_or(Milli::ZERO, of));
                }
            }
            entry
        });
        chopped.collect()
    }

    /// Everyone who wants offers, compared step by step from the top of the tree.
    fn ranked(&self, sums: &Sums) -> Vec<(&Role, &FrameworkId)> {
        let mut bidders = Vec::new();
        for (framework, (options, _)) in self.frameworks.iter().filter(|(_, (_, active))| *active) {
            for role in options.roles.difference(&options.suppressed) {
                let ranks = path(role, framework).into_iter().map(|step| {
                    (self.share(&step, sums), self.grants.get(&step).copied().unwrap_or(0), step)
                });
                bidders.push((ranks.collect::<Vec<_>>(), (role, framework)));
            }
        }
        bidders.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        bidders.into_iter().map(|(_, bidder)| bidder).collect()
    }

    fn share(&self, competitor: &Competitor, sums: &Sums) -> f64 {
        let weight = match competitor {
            Competitor::Subtree(role) => self.weights.get(role).copied().unwrap_or(1.0),
            Competitor::Own(_) | Competitor::Framework(..) => 1.0,
        };
        let held = sums.held.get(competitor).into_iter().flat_map(Quantities::iter);
        let shares =
            held.filter_map(|(name, held)| Some(held.0 as f64 / sums.total.get(name)?.0 as f64));
        shares.fold(0.0, f64::max) / weight
    }
}

pub(crate) fn path(role: &Role, framework: &FrameworkId) -> Vec<Competitor> {
    let mut path: Vec<_> =
        successors(Some(role.clone()), Role::parent).map(Competitor::Subtree).collect();
    path.reverse();
    path.extend([
        Competitor::Own(role.clone()),
        Competitor::Framework(role.clone(), framework.clone()),
    ]);
    path
}

fn top(role: &Role) -> Role {
    role.parent().map_or_else(|| role.clone(), |parent| top(&parent))
}

fn is_plain(key: &Key) -> bool {
    !key.revocable && key.reserved_for().is_none()
}

fn plain(resources: &Resources) -> Quantities {
    resources.filter(is_plain).quantities()
}

/// Ranges and sets count by how many members they have.
fn sizes(resources: &Resources) -> Quantities {
    let size = |Entry { key, value }: &Entry| {
        let size = match value {
            Value::Scalar(amount) => *amount,
            Value::Ranges(ranges) => ranges.iter().map(|it| Milli(1000 * it.count() as u64)).sum(),
            Value::Set(items) => Milli(1000 * items.len() as u64),
        };
        (key.name.clone(), size)
    };
    resources.iter().map(size).collect()
}
