//! Clusters for the allocator's benchmark.

use std::collections::BTreeMap;
use std::time::Duration;

use super::reference::{Claim, Host, Reference};
use crate::cluster::allocator::{Allocator, FrameworkOptions, Grant, Settings};
use crate::mesos::operator::Quota;
use crate::mesos::{AgentId, FrameworkId, Milli, Resources, Role};
use crate::model::Time;

const AGENT: &str = "cpus:24;mem:4096;disk:4096;ports:[31000-32000]";
/// Its ports leave the agent's in nine pieces.
const TASK: &str = "cpus:8;mem:1024;disk:512;ports:[31010-31019,31100-31109,31200-31209,\
    31300-31309,31400-31409,31500-31509,31600-31609,31700-31709]";
const REFUSAL: Duration = Duration::from_secs(3600);

/// A cluster before its first round. Each agent runs one task, of each framework in turn.
pub(crate) struct Workload(Reference);

/// What a round offered.
#[derive(Debug, PartialEq)]
pub(crate) struct Offers(Vec<Grant>);

impl Offers {
    /// How many there are.
    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// The CPUs on offer from each agent that has any offer.
    pub(crate) fn cpus_by_agent(&self) -> Vec<f64> {
        let mut cpus = BTreeMap::<_, Milli>::new();
        for grant in &self.0 {
            *cpus.entry(&grant.agent).or_default() += grant.resources.amount("cpus");
        }
        cpus.into_values().map(Milli::as_f64).collect()
    }
}

impl Workload {
    /// The CPUs that no task uses on each agent.
    pub(crate) const FREE_CPUS: f64 = 16.0;

    /// The frameworks are dealt out among the roles. Neither number may be zero.
    pub(crate) fn new(agents: usize, frameworks: usize, roles: usize) -> Self {
        let mut cluster = Reference::new(Settings::default());
        let member = |index: usize| {
            let framework =
                FrameworkId::new(format!("0f9c1b6e-52d7-4a83-b1c4-7e2a90d35f68-{index:04}"));
            (framework, Role::new(&format!("role{}", index % roles)).expect("a valid role"))
        };
        for (framework, role) in (0..frameworks).map(member) {
            let options = FrameworkOptions { roles: [role].into(), ..FrameworkOptions::default() };
            cluster.frameworks.insert(framework, (options, true));
        }
        for index in 0..agents {
            let (framework, role) = member(index % frameworks);
            let host = Host {
                serial: index as u64,
                is_active: true,
                total: parse(AGENT),
                used: vec![Claim { framework, role, resources: parse(TASK) }],
                ..Host::default()
            };
            cluster.hosts.insert(AgentId::new(format!("agent-{index:07}")), host);
        }
        Self(cluster)
    }

    /// For one agent and one framework to a role. Beyond its task, every other role is guaranteed
    /// and limited to a fifth of an agent's free scalars. The rest are guaranteed one and a half
    /// agents' and limited to three. So offers are chopped, and both passes have work.
    pub(crate) fn with_quota(mut self) -> Self {
        let beyond_task = |more: &str| (parse(TASK) + &parse(more)).quantities();
        let small = beyond_task("cpus:3.2;mem:614.4;disk:716.8");
        let small = Quota { guarantees: small.clone(), limits: small };
        let large = Quota {
            guarantees: beyond_task("cpus:24;mem:4608;disk:5376"),
            limits: beyond_task("cpus:48;mem:9216;disk:10752"),
        };
        let roles = self.0.frameworks.values().flat_map(|(options, _)| options.roles.clone());
        self.0.quotas = roles.zip([small, large].into_iter().cycle()).collect();
        self
    }

    /// Every framework has refused what is free on every agent.
    pub(crate) fn with_all_refused(mut self) -> Self {
        for host in self.0.hosts.values_mut() {
            let free = host.free();
            for (framework, (options, _)) in &self.0.frameworks {
                for role in options.roles.iter().cloned() {
                    let claim =
                        Claim { framework: framework.clone(), role, resources: free.clone() };
                    host.refused.push((claim, Time::default() + REFUSAL));
                }
            }
        }
        self
    }

    /// Loads the allocator. Each call of the result is one round.
    pub(crate) fn allocator(&self) -> impl FnMut() -> Offers + use<> {
        let (cluster, now) = (&self.0, Time::default());
        let mut allocator = Allocator::new(cluster.settings.clone());
        for (id, (options, is_active)) in &cluster.frameworks {
            allocator.add_framework(id, options.clone());
            allocator.set_framework_active(id, *is_active);
        }
        for (role, quota) in &cluster.quotas {
            allocator.set_quota(role, quota.clone());
        }
        for (agent, host) in &cluster.hosts {
            allocator.add_agent(agent, host.total.clone());
            for Claim { framework, role, resources } in &host.used {
                allocator.add_used(framework, agent, &resources.allocated_to(role));
            }
            for (Claim { framework, role, resources }, _) in &host.refused {
                allocator.refuse(framework, agent, &resources.allocated_to(role), now, REFUSAL);
            }
        }
        move || Offers(allocator.allocate(now).grants)
    }

    /// The same, for an allocator that ranks every framework afresh for each offer.
    pub(crate) fn naive_allocator(&self) -> impl FnMut() -> Offers + use<> {
        let mut reference = self.0.clone();
        move || Offers(reference.allocate(Time::default()))
    }

    /// The least that any allocator does: it copies what is free on each agent into an offer, to
    /// each framework in turn.
    pub(crate) fn bare_loop(&self) -> impl FnMut() -> Offers + use<> {
        let free: Vec<_> =
            self.0.hosts.iter().map(|(id, host)| (id.clone(), host.free())).collect();
        let bidders = self.0.frameworks.iter().flat_map(|(id, (options, _))| {
            options.roles.iter().map(|role| (id.clone(), role.clone()))
        });
        let bidders: Vec<_> = bidders.collect();
        move || {
            let pairs = free.iter().cloned().zip(bidders.iter().cloned().cycle());
            let grants = pairs.map(|((agent, resources), (framework, role))| Grant {
                framework,
                agent,
                role,
                resources,
            });
            Offers(grants.collect())
        }
    }
}

fn parse(text: &str) -> Resources {
    text.parse().expect("valid resources")
}
