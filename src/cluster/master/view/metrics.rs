//! The master's metrics, under Mesos's names.

use crate::cluster::master::{Framework, Master};
use crate::cluster::metrics::{Metrics, add_resources, add_tasks, spelling};
use crate::mesos::{Quantities, Resources, Role};
use crate::model::Time;

/// Of a framework, as it appears in the names of its metrics.
const LONGEST_NAME: usize = 255;

impl Master {
    pub(crate) fn metrics(&self, now: Time) -> Metrics {
        let (agents, frameworks) = (|| self.agents.values(), || self.frameworks.values());
        let counts = [
            ("elected", 1),
            ("outstanding_offers", frameworks().map(|it| it.offers.len() as u64).sum()),
            ("slaves_unreachable", self.unreachable_agents() as u64),
            ("operator_event_stream_subscribers", self.accounting.out.watchers.len() as u64),
            ("broken_invariants", self.counts.broken_invariants),
        ];
        let endings = self.counts.endings.iter().map(|(cause, count)| (cause.as_str(), *count));
        let counts = counts.into_iter().chain(endings);
        let mut metrics: Metrics =
            counts.map(|(name, count)| (format!("master/{name}"), count as f64)).collect();
        metrics.insert("master/uptime_secs".into(), now.secs_since(self.started));
        let mut split = |kind: &str, [yes, no]: [&str; 2], flags: Vec<bool>| {
            let count = flags.iter().filter(|flag| **flag).count();
            metrics.insert(format!("master/{kind}_{yes}"), count as f64);
            metrics.insert(format!("master/{kind}_{no}"), (flags.len() - count) as f64);
        };
        let (active, connected) = (["active", "inactive"], ["connected", "disconnected"]);
        split("slaves", active, agents().map(|it| it.is_active).collect());
        split("slaves", connected, agents().map(|it| it.session.is_some()).collect());
        split("frameworks", active, frameworks().map(|it| it.is_active).collect());
        split("frameworks", connected, frameworks().map(|it| it.connection.is_some()).collect());
        let total =
            self.agents.keys().fold(Resources::default(), |sum, id| sum + &self.total_of(id));
        let used = frameworks().flat_map(|it| it.used.on.values()).sum();
        add_resources(&mut metrics, "master", &total, &used);
        let tasks = frameworks().flat_map(Framework::listed_tasks);
        add_tasks(&mut metrics, "master", tasks.map(|task| task.state), &self.counts.tasks_ended);
        frameworks().for_each(|framework| framework.add_metrics(&mut metrics));

        let mut add_quota = |role: &Role, figure: &str, amounts: &Quantities| {
            let prefix = format!("allocator/mesos/quota/roles/{}/resources", role.as_str());
            for (name, amount) in amounts.iter() {
                metrics.insert(format!("{prefix}/{name}/{figure}"), amount.as_f64());
            }
        };
        for (role, consumed) in self.accounting.allocator.consumed() {
            add_quota(&role, "consumed", &consumed);
        }
        for (role, quota) in &self.registry.quotas {
            add_quota(role, "guarantee", &quota.guarantees);
            add_quota(role, "limit", &quota.limits);
            let held = self.accounting.allocator.offered_or_allocated(role);
            let names = quota.guarantees.iter().chain(quota.limits.iter()).map(|(name, _)| name);
            let mut figures: Quantities =
                names.map(|name| (name.clone(), Default::default())).collect();
            figures += &held;
            add_quota(role, "offered_or_allocated", &figures);
        }
        metrics
    }
}

impl Framework {
    pub(in crate::cluster::master) fn add_metrics(&self, metrics: &mut Metrics) {
        // A slash in the name would seem to start another part of the key.
        let name = &self.info.name[..self.info.name.floor_char_boundary(LONGEST_NAME)];
        let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let prefix = format!("master/frameworks/{}/{}", name.replace('+', "%20"), self.id.as_str());
        let mut add = |key: String, amount: u64| {
            *metrics.entry(format!("{prefix}/{key}")).or_default() += amount as f64
        };
        add("subscribed".into(), self.connection.is_some().into());
        for (event, count) in &self.events_sent {
            add("events".into(), *count);
            add(format!("events/{event}"), *count);
        }
        for task in self.listed_tasks().filter(|task| !task.state.is_terminal()) {
            add(format!("tasks/active/{}", spelling(task.state)), 1);
        }
        for (state, count) in &self.tasks_ended {
            add(format!("tasks/terminal/{}", spelling(state)), *count);
        }
    }
}
