//! The operator's bounds on what a pod may say of itself.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::Glob;
use crate::pipeline::{Count, Raw, Share, impl_value, settings};

settings! {
    /// What a production pod may ask for [in its annotations](kubernetes.md).
    pub(crate) struct PodSettings() {
        /// The namespaces whose pods may ask. Without it, all of them.
        namespaces: Option<Vec<Glob>> = None,
        /// The least budget. A pod that asks for less gets this.
        min_budget: Share = Share(0.02),
        /// The greatest budget.
        max_budget: Share = Share(0.5),
        /// Adds the signal `pod_figure`, a pod's figure as a multiple of its target, and the `missed_target`
        /// detector `pod_target`. Without it, `--kubernetes` adds them if a ladder with `blame = "experiment"`
        /// answers every detector, since then no job is limited for long on a pod's word alone.
        figures: Option<bool> = None,
        /// The most pods on a node whose figures are fetched.
        max_figures: Count = Count(32),
        /// Where pods' addresses lie. Without it, anywhere but on loopback and link-local networks.
        networks: Option<Vec<Network>> = None,
    }
}

impl PodSettings {
    pub(super) fn may_fetch_from(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        match &self.networks {
            _ if address.is_unspecified() || address.is_multicast() => false,
            Some(networks) => networks.iter().any(|network| network.0.contains(&address)),
            None => !(address.is_loopback() || is_link_local),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Network(IpNet);

impl_value!(
    Network,
    "a network such as \"10.244.0.0/16\"",
    |raw| String::parse(raw)?.parse().ok().map(Self),
    |it| Some(Raw::Text(it.0.to_string()))
);
