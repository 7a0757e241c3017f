//! What the master shows of itself.

mod metrics;
mod v0;
mod v1;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

pub(crate) use self::v0::TaskPage;
use super::held::{PerAgent, sum_by_agent};
use super::{Framework, Master, Settings};
use crate::cluster::task::Task;
use crate::mesos::{Address, AgentId, MasterInfo, Resources, VERSION};

impl Master {
    pub(super) fn info(&self) -> MasterInfo {
        let (ip, port) = (self.settings.address.ip(), self.settings.address.port());
        MasterInfo {
            id: self.id.clone(),
            ip: if let IpAddr::V4(ip) = ip { u32::from_le_bytes(ip.octets()) } else { 0 },
            port,
            pid: Some(format!("master@{}", self.settings.address)),
            hostname: Some(ip.to_string()),
            version: Some(VERSION.into()),
            address: Some(Address {
                hostname: Some(ip.to_string()),
                ip: Some(ip.to_string()),
                port,
            }),
        }
    }

    fn flags(&self) -> BTreeMap<&'static str, String> {
        let Settings { address, heartbeat, agent_timeout, offer_timeout, .. } = self.settings;
        let text = |span| humantime::format_duration(span).to_string();
        let mut flags = BTreeMap::from([
            ("heartbeat", text(heartbeat)),
            ("agent_timeout", text(agent_timeout)),
            ("ip", address.ip().to_string()),
            ("port", address.port().to_string()),
        ]);
        flags.extend(offer_timeout.map(|span| ("offer_timeout", text(span))));
        flags
    }

    /// Each registered agent, shown with what is used and what is offered on it.
    fn each_agent(&self, show: impl Fn(&AgentId, &Resources, &Resources) -> Value) -> Value {
        let nothing = Resources::default();
        let on_agents = |held: fn(&Framework) -> &PerAgent| {
            sum_by_agent(self.frameworks.values().flat_map(|it| &held(it).on))
        };
        let (used, offered) = (on_agents(|it| &it.used), on_agents(|it| &it.offered));
        let show =
            |id| show(id, used.get(id).unwrap_or(&nothing), offered.get(id).unwrap_or(&nothing));
        self.agents.keys().map(show).collect()
    }

    fn completed_tasks(&self) -> impl Iterator<Item = &Task> {
        self.frameworks
            .values()
            .chain(&self.completed_frameworks)
            .flat_map(|framework| &framework.completed_tasks)
    }

    /// Those that were given up on, and are not down for maintenance.
    fn unreachable_agents(&self) -> usize {
        let absent = self.registry.agents.values().filter(|agent| agent.absent_since.is_some());
        absent.filter(|agent| agent.purged_at < agent.epoch).count()
    }
}
