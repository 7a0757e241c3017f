//! The part of the node that pods share: what the kubelet hands out, less the cores that some have alone.

use std::time::Duration;

use tokio::sync::watch;

use super::Listing;
use crate::linux::selection::lineage;
use crate::model::{Allocatable, Cpus, Sample, Slot, Time};
use crate::source::cgroups::CgroupSource;

/// A container is pinned as it starts, and stays so.
const PINS_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    /// What the node's object says. It stays empty for an account that may not read that.
    stated: watch::Receiver<Allocatable>,
    /// The cgroup that holds all pods.
    top: Option<String>,
    exclusive: Vec<(Slot, Cpus)>,
    next_pins: Time,
}

impl Pool {
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    pub(super) fn new(stated: watch::Receiver<Allocatable>) -> Self {
        Self { stated, top: None, exclusive: Vec::new(), next_pins: Time::default() }
    }

    /// Takes the cgroups of pods. The top is kept while there are none.
    pub(super) fn locate<'a>(&mut self, mut pods: impl Iterator<Item = &'a str>) {
        let is_top = |id: &&str| id.ends_with("kubepods") || id.ends_with("kubepods.slice");
        let found = pods.find_map(|pod| lineage(pod).filter(is_top).last());
        self.top = found.map(str::to_owned).or(self.top.take());
    }

    /// Comes with every sample, and adds to those that have the node.
    pub(super) fn read(&mut self, listing: &Listing, source: &CgroupSource, sample: &mut Sample) {
        if !(sample.arrivals.is_empty() && sample.departures.is_empty()) {
            self.next_pins = Time::default();
        }
        let Some(node) = sample.node else { return };
        if sample.time >= self.next_pins {
            self.next_pins = sample.time + PINS_EVERY;
            // The API does not tell whether the kubelet has the static policy, so the cgroups have to.
            let fewer_than_all = (node.cpus.unwrap_or_default().0 as usize).saturating_sub(1);
            let pinned = |(_, slot)| {
                let whole =
                    listing.workloads.get(source.listed_in(slot)?.0)?.pod.whole_cpus as usize;
                let most = Some(whole.min(fewer_than_all)).filter(|most| *most > 0)?;
                let count = source.pinned_cpus(slot, most).len().min(most);
                (count > 0).then_some((slot, Cpus(count as f64)))
            };
            self.exclusive = source.production().filter_map(pinned).collect();
        }
        let stated = self.stated.borrow().clone();
        let (limit, memory_used) =
            self.top.as_ref().and_then(|top| source.read_pool(top, sample)).unzip();
        let memory = stated.memory.into_iter().chain(limit.flatten()).min();
        sample.allocatable =
            Some(Allocatable { exclusive: self.exclusive.clone(), memory, memory_used, ..stated });
    }
}
