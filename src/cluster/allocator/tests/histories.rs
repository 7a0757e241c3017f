//! Seeded random histories, told to the allocator and to the naive reference alike.

use std::iter::successors;

use super::reference::{Claim, Host, Reference, path};
use super::*;
use crate::mesos::Value;

const ROLES: [&str; 8] = ["*", "a", "a/x", "a/x/p", "a/y", "a-b", "b", "c"];
const TOP_ROLES: [&str; 5] = ["*", "a", "a-b", "b", "absent"];

struct History {
    random: fastrand::Rng,
    fast: Allocator,
    naive: Reference,
    now: Time,
    /// Without quota, more agents are passed over for longer.
    has_quota: bool,
    grants: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let settings = Settings { seed, ..Settings::default() };
        Self {
            random: fastrand::Rng::with_seed(seed),
            fast: Allocator::new(settings.clone()),
            naive: Reference::new(settings),
            now: Time::default(),
            has_quota: !seed.is_multiple_of(4),
            grants: 0,
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn one_in(&mut self, many: u32) -> bool {
        self.random.u32(..many) == 0
    }

    fn some_roles(&mut self, one_in: u32) -> BTreeSet<Role> {
        ROLES.into_iter().filter(|_| self.one_in(one_in)).map(role).collect()
    }

    fn options(&mut self) -> FrameworkOptions {
        let roles = self.some_roles(4);
        let least = [&[][..], &["cpus:2"], &["cpus:1;mem:64", "disk:50"], &["ports:5"]];
        let least_offers = self.some_roles(5).into_iter();
        FrameworkOptions {
            least_offers: least_offers
                .map(|role| (role, self.pick(&least).iter().copied().map(amounts).collect()))
                .collect(),
            suppressed: &roles & &self.some_roles(6),
            roles,
            takes_revocable: self.random.bool(),
            takes_refined: self.random.bool(),
            takes_gpus: self.random.bool(),
        }
    }

    fn total(&mut self) -> Resources {
        let base = ["cpus:4;mem:256;disk:100;ports:[1-8]", "cpus:2;mem:512", "cpus:8", "disk:60"];
        let extras = [
            parse("cpus(a):2;mem(a):64"),
            parse("cpus(a/x):1;ports(b):[20-29]"),
            parse("cpus(b):3;tags:{p,q}"),
            parse("gpus:1"),
            refined("cpus(a):1", "a/x"),
            revocable("cpus:3"),
            revocable("cpus(b):1"),
        ];
        let base = parse(self.pick(&base));
        extras.iter().filter(|_| self.one_in(7)).fold(base, |total, extra| total + extra)
    }

    fn step(&mut self) {
        let framework = framework(&format!("f{}", self.random.u8(..6)));
        let agent = agent(&format!("a{}", self.random.u8(..7)));
        match self.random.u8(..32) {
            0..=3 => self.change_framework(&framework),
            4..=6 => self.change_agent(&agent),
            7 if self.has_quota => self.set_quota(),
            8 => {
                let (role, weight) = (role(self.pick(&ROLES)), self.pick(&[0.5, 1.0, 3.0]));
                self.fast.set_weight(&role, weight);
                self.naive.weights.insert(role, weight);
            }
            9..=20 => self.answer_offer(&agent),
            21..=23 => self.end_task(&agent),
            _ => self.allocate(),
        }
        self.forget_past_grants();
    }

    fn change_framework(&mut self, id: &FrameworkId) {
        let Some((mut options, mut is_active)) = self.naive.frameworks.remove(id) else {
            let options = self.options();
            self.fast.add_framework(id, options.clone());
            self.fast.set_framework_active(id, true);
            self.naive.frameworks.insert(id.clone(), (options, true));
            return;
        };
        let mut named = &options.roles & &self.some_roles(2);
        named.extend(options.roles.first().cloned());
        let mut unfiltered = BTreeSet::new();
        match self.random.u8(..9) {
            0 => return self.remove_framework(id),
            1 | 2 => {
                is_active = !is_active || self.random.bool();
                self.fast.set_framework_active(id, is_active);
                unfiltered.extend(options.roles.iter().filter(|_| !is_active).cloned());
            }
            3 => {
                self.fast.suppress(id, &named);
                options.suppressed.extend(named);
            }
            4..=6 => {
                self.fast.revive(id, &named);
                options.suppressed = &options.suppressed - &named;
                unfiltered = named;
            }
            _ => {
                let new = self.options();
                self.fast.update_framework(id, new.clone());
                unfiltered =
                    &(&options.roles - &new.roles) | &(&options.suppressed - &new.suppressed);
                options = new;
            }
        }
        for host in self.naive.hosts.values_mut() {
            host.refused.retain(|(it, _)| it.framework != *id || !unfiltered.contains(&it.role));
        }
        self.naive.frameworks.insert(id.clone(), (options, is_active));
    }

    fn remove_framework(&mut self, id: &FrameworkId) {
        self.fast.remove_framework(id);
        for host in self.naive.hosts.values_mut() {
            host.offered.retain(|claim| claim.framework != *id);
            host.used.retain(|claim| claim.framework != *id);
            host.refused.retain(|(claim, _)| claim.framework != *id);
        }
    }

    fn change_agent(&mut self, id: &AgentId) {
        let total = self.total();
        let Some(mut host) = self.naive.hosts.remove(id) else {
            let serial = self.fast.agents_ever_added;
            self.fast.add_agent(id, total.clone());
            let host = Host { serial, is_active: true, total, ..Host::default() };
            self.naive.hosts.insert(id.clone(), host);
            return;
        };
        match self.random.u8(..7) {
            0 => return self.fast.remove_agent(id),
            1 | 2 => {
                host.is_active = !host.is_active || self.random.bool();
                self.fast.set_agent_active(id, host.is_active);
            }
            3 => {
                self.fast.set_unavailability(id, None);
                host.refused.clear();
            }
            _ => {
                self.fast.set_agent_total(id, total.clone());
                host.total = total;
            }
        }
        self.naive.hosts.insert(id.clone(), host);
    }

    fn set_quota(&mut self) {
        let guarantees = amounts(self.pick(&["", "", "cpus:1.5", "cpus:6;mem:300", "disk:70"]));
        let limits = ["", "cpus:1.5;mem:20", "cpus:6;mem:300", "cpus:9", "disk:70;ports:1"];
        let quota = Quota { guarantees, limits: amounts(self.pick(&limits)) };
        let role = role(self.pick(&TOP_ROLES));
        self.fast.set_quota(&role, quota.clone());
        self.naive.quotas.insert(role, quota);
    }

    /// Launches a task on part of an offer, or on none of it, and refuses the rest.
    fn answer_offer(&mut self, agent: &AgentId) {
        let (launches, span) = (self.one_in(3), secs(self.pick(&[0.0, 0.1, 3.0, 60.0])));
        let Some(host) = self.naive.hosts.get_mut(agent) else { return };
        let Some(offer) = host.offered.pop() else { return };
        let Claim { framework, role, resources } = &offer;
        let task = resources.iter().filter(|_| launches).cloned().map(|mut entry| {
            if let Value::Scalar(amount) = &mut entry.value {
                amount.0 = amount.0 * self.random.u64(1..=4) / 4;
            }
            entry
        });
        let task: Resources = task.collect();
        self.fast.add_used(framework, agent, &task.allocated_to(role));
        self.fast.withdraw_offer(framework, agent, &resources.allocated_to(role));
        let rest = resources.clone() - &task;
        self.fast.refuse(framework, agent, &rest.allocated_to(role), self.now, span);
        let is_subscribed = self.naive.frameworks[framework].0.roles.contains(role);
        if let Some(until) = self.fast.timer.end_of_filter(self.now, span).filter(|_| is_subscribed)
        {
            host.refused.push((Claim { resources: rest, ..offer.clone() }, until));
        }
        host.used.extend(launches.then_some(Claim { resources: task, ..offer }));
    }

    fn end_task(&mut self, agent: &AgentId) {
        if let Some(task) = self.naive.hosts.get_mut(agent).and_then(|host| host.used.pop()) {
            self.fast.remove_used(&task.framework, agent, &task.resources.allocated_to(&task.role));
        }
    }

    fn allocate(&mut self) {
        self.now = self.now + secs(self.pick(&[0.0, 0.3, 1.0, 1.0]));
        let grants = self.fast.allocate(self.now).grants;
        assert_eq!(grants, self.naive.allocate(self.now), "seed {}", self.naive.settings.seed);
        self.grants += grants.len();
        self.fast.audit();
        assert_eq!(self.fast.consumed(), self.consumed());
        for (id, host) in &self.naive.hosts {
            assert_eq!(self.fast.available(id), host.free());
        }
    }

    fn consumed(&self) -> BTreeMap<Role, Quantities> {
        let mut consumed = BTreeMap::<_, Quantities>::new();
        for host in self.naive.hosts.values() {
            let reserved = host.total.iter().filter_map(|it| Some((it.key.reserved_for()?, it)));
            let used =
                host.used.iter().flat_map(|task| task.resources.iter().map(|it| (&task.role, it)));
            for (role, entry) in
                reserved.chain(used.filter(|(_, it)| it.key.reservations.is_empty()))
            {
                let amount = Resources::from_iter([entry.clone()]).ordinary().quantities();
                for role in successors(Some(role.clone()), Role::parent) {
                    *consumed.entry(role).or_default() += &amount;
                }
            }
        }
        consumed.retain(|_, amount| !amount.is_empty());
        consumed
    }

    /// A count lasts while some framework under it subscribes or holds a scalar.
    fn forget_past_grants(&mut self) {
        let mut kept = BTreeSet::new();
        for (id, (options, _)) in &self.naive.frameworks {
            kept.extend(options.roles.iter().flat_map(|role| path(role, id)));
        }
        for claim in self.naive.hosts.values().flat_map(Host::held) {
            if !claim.resources.quantities().is_empty() {
                kept.extend(path(&claim.role, &claim.framework));
            }
        }
        self.naive.grants.retain(|competitor, _| kept.contains(competitor));
    }
}

#[test]
fn the_allocator_grants_what_the_naive_reference_grants() {
    let mut grants = 0;
    for seed in 0..60 {
        let mut history = History::new(seed);
        (0..500).for_each(|_| history.step());
        grants += history.grants;
    }
    assert!(grants > 3000, "only {grants} grants were compared");
}
