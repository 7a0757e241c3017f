//! What the benchmark of the offer pool runs. The pool's tests run it too.

use std::time::Duration;

use crate::cluster::framework::Need;
use crate::cluster::framework::offers::{Group, HeldOffer, Mode, OfferPool};
use crate::mesos::{AgentId, Form, FrameworkId, Key, Milli, Offer, OfferId, Resources};
use crate::model::Time;

/// A pool of offers, and groups of tasks that wait because none is large enough.
pub(crate) struct Workload {
    pool: OfferPool,
    agents: usize,
    needs: Vec<Need>,
    offered: usize,
}

impl Workload {
    /// One offer from each of `agents`.
    pub(crate) fn new(agents: usize, groups: u64) -> Self {
        let need = |group| Need {
            cpus: Milli(1000),
            revocable: false,
            mem: Milli((2048 + group) * 1000),
            ports: 0,
        };
        let mut workload = Self {
            pool: OfferPool::new(Duration::from_secs(60), Duration::ZERO),
            agents,
            needs: (0..groups).map(need).collect(),
            offered: 0,
        };
        workload.renew(agents);
        workload
    }

    /// Replaces the oldest `count` offers with new ones.
    pub(crate) fn renew(&mut self, count: usize) {
        let id = |number: usize| OfferId::new(format!("O{number}"));
        let resources = Resources::scalar(Key::plain("cpus"), Milli(4000))
            + &Resources::scalar(Key::plain("mem"), Milli(1_024_000));
        for number in self.offered..self.offered + count {
            if let Some(oldest) = number.checked_sub(self.agents) {
                self.pool.cancel(&id(oldest));
            }
            let host = format!("S{}", number % self.agents);
            let offer = Offer {
                id: id(number),
                framework_id: FrameworkId::new("F"),
                agent_id: AgentId::new(host.as_str()),
                hostname: host,
                resources: resources.to_wire(Form::Refined),
                ..Offer::default()
            };
            self.pool.add(Time::default(), offer, Mode::None);
        }
        self.offered += count;
    }

    /// Seeks an offer for each group as the scheduler does, and counts the offers examined.
    pub(crate) fn match_with_bans(&mut self) -> usize {
        let mut examined = 0;
        for (group, need) in self.needs.iter().enumerate() {
            self.pool.matching(Group(group), 1, |held| {
                examined += 1;
                need.check(&held.resources).is_ok()
            });
        }
        examined
    }

    /// The same search with no memory of what did not fit.
    pub(crate) fn match_by_rescan(&mut self) -> usize {
        let examined = |need: &Need| {
            let fits = |held: &HeldOffer| need.check(&held.resources).is_ok();
            self.pool.all().position(fits).map_or(self.agents, |index| index + 1)
        };
        self.needs.iter().map(examined).sum()
    }
}
