mod accounting;
mod eligibility;
mod fairness;
mod filters;
mod histories;
mod maintenance;
mod quota;
#[path = "../../../../benches/allocator/reference.rs"]
mod reference;
mod rounds;
#[expect(dead_code, reason = "the benchmark uses the rest")]
#[path = "../../../../benches/allocator/workload.rs"]
mod workload;

use super::*;
use crate::mesos::{Reservation, ReservationKind};

fn parse(text: &str) -> Resources {
    text.parse().unwrap()
}

fn revocable(text: &str) -> Resources {
    parse(text).map(|key| key.revocable = true)
}

fn refined(text: &str, child: &str) -> Resources {
    let reservation = Reservation::new(ReservationKind::Dynamic, role(child));
    parse(text).map(|key| key.reservations.push(reservation.clone()))
}

fn amounts(text: &str) -> Quantities {
    parse(text).quantities()
}

fn role(name: &str) -> Role {
    Role::new(name).unwrap()
}

fn roles(names: &str) -> BTreeSet<Role> {
    names.split_whitespace().map(role).collect()
}

fn wanting(names: &str) -> FrameworkOptions {
    FrameworkOptions { roles: roles(names), ..FrameworkOptions::default() }
}

fn framework(id: &str) -> FrameworkId {
    FrameworkId::new(id)
}

fn agent(id: &str) -> AgentId {
    AgentId::new(id)
}

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

const NOTHING: [&str; 0] = [];

/// An allocator and the time of its last round, with names for ids.
struct Cluster {
    allocator: Allocator,
    now: Time,
    offers: Vec<Grant>,
}

impl Cluster {
    fn new() -> Self {
        Self::with(Settings::default())
    }

    fn with(settings: Settings) -> Self {
        Self { allocator: Allocator::new(settings), now: Time::from_secs(100.0), offers: vec![] }
    }

    fn join(&mut self, id: &str, roles: &str) -> &mut Self {
        self.join_with(id, wanting(roles))
    }

    fn join_with(&mut self, id: &str, options: FrameworkOptions) -> &mut Self {
        self.allocator.add_framework(&framework(id), options);
        self.allocator.set_framework_active(&framework(id), true);
        self
    }

    fn agent(&mut self, id: &str, total: &str) -> &mut Self {
        self.agent_with(id, parse(total))
    }

    fn agent_with(&mut self, id: &str, total: Resources) -> &mut Self {
        self.allocator.add_agent(&agent(id), total);
        self
    }

    /// Adds an agent that the framework uses all of.
    fn uses(&mut self, id: &str, in_role: &str, used: Resources) -> &mut Self {
        let full = agent(&format!("full-{}", self.allocator.agents_ever_added));
        self.allocator.add_agent(&full, used.clone());
        self.allocator.add_used(&framework(id), &full, &used.allocated_to(&role(in_role)));
        self
    }

    fn quota(&mut self, name: &str, guarantees: &str, limits: &str) -> &mut Self {
        let quota = Quota { guarantees: amounts(guarantees), limits: amounts(limits) };
        self.allocator.set_quota(&role(name), quota);
        self
    }

    fn round_after(&mut self, seconds: f64) -> Round {
        self.now = self.now + secs(seconds);
        let round = self.allocator.allocate(self.now);
        self.allocator.audit();
        self.offers.extend(round.grants.clone());
        round
    }

    /// The next second's offers, each as its framework and resources.
    fn offers(&mut self) -> Vec<String> {
        let grants = self.round_after(1.0).grants;
        grants.iter().map(|grant| format!("{} {}", grant.framework, grant.resources)).collect()
    }

    fn winners(&mut self) -> Vec<String> {
        self.round_after(1.0).grants.iter().map(|grant| grant.framework.to_string()).collect()
    }

    fn decline_all(&mut self, seconds: f64) -> &mut Self {
        for Grant { framework, agent, resources, .. } in std::mem::take(&mut self.offers) {
            self.allocator.withdraw_offer(&framework, &agent, &resources);
            self.allocator.refuse(&framework, &agent, &resources, self.now, secs(seconds));
        }
        self
    }
}
