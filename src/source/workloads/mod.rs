//! Executors that an orchestrator lists: pods, or a Mesos agent's containers. Each is measured in
//! its cgroup where that is in reach, and otherwise by what the orchestrator says of it.

mod finder;
mod layout;
mod listing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use self::finder::{Finder, Place};
pub(crate) use self::layout::{Layout, is_container_id};
pub(crate) use self::listing::{Listing, Listings, Uid, Workload};
use super::Source;
use super::cgroups::CgroupSource;
use crate::linux::selection::Registration;
use crate::model::{Arrival, Class, Cpus, Executor, ExecutorId, Reading, Sample, Slot, Time};

/// A pod is listed before its cgroup is made, and for longer while its volumes are attached.
const LONGEST_UNPLACED: Duration = Duration::from_secs(60);

pub(crate) struct Workloads {
    listings: Listings,
    listing: Option<Arc<Listing>>,
    finder: Finder,
    /// Those whose cgroup has been seen. When it goes they have ended, whatever the listing says.
    placed: BTreeSet<Uid>,
    /// Those that are present without a cgroup.
    remote: BTreeMap<Uid, (Slot, Executor)>,
    said_out_of_reach: bool,
    /// Since when there have been workloads, and no way to measure any.
    blind_since: Option<Time>,
}

impl Workloads {
    /// Cgroups are looked for beneath `root`, which is a path below each hierarchy's own.
    pub(crate) fn new(listings: Listings, layout: Layout, root: String) -> Self {
        Self {
            listings,
            listing: None,
            finder: Finder::new(layout, root),
            placed: BTreeSet::new(),
            remote: BTreeMap::new(),
            said_out_of_reach: false,
            blind_since: None,
        }
    }

    /// The workload that an executor is, or is a part of.
    pub(crate) fn of(&self, executor: &Executor) -> Option<&Workload> {
        self.listing.as_ref()?.workloads.get(executor.container_id.as_ref()?)
    }

    /// Whether the orchestrator has told of anybody.
    pub(crate) fn has_any(&self) -> bool {
        self.listing.as_ref().is_some_and(|listing| !listing.workloads.is_empty())
    }

    /// The name and slot of each production executor that has no cgroup.
    pub(crate) fn remote_production(&self) -> impl Iterator<Item = (&str, Slot)> {
        let protected = self.remote.values().filter(|(_, it)| it.class != Class::Revocable);
        protected.map(|(slot, executor)| (executor.id.executor_id(), *slot))
    }

    /// Replaces `sample` with what can be read now. It never waits for the orchestrator.
    pub(crate) fn read(&mut self, source: &mut CgroupSource, sample: &mut Sample) {
        let latest = self.listings.borrow().clone();
        let before = std::mem::replace(&mut self.listing, latest.clone());
        let is_news = before.as_ref().map(Arc::as_ptr) != latest.as_ref().map(Arc::as_ptr);
        let changed = latest.as_ref().filter(|&listing| {
            self.finder.refresh(source.host(), is_news.then_some(listing)) | is_news
        });
        if let Some(listing) = changed {
            source.set_listed(self.registrations(listing));
        }
        let Ok(_) = source.read(sample);
        if let Some(listing) = changed {
            self.update_remote(listing, source, sample);
        }
        if let Some(listing) = &latest {
            include_counted(listing, source, sample);
            self.add_readings(listing, before.as_deref(), source, sample);
        }
        if let Some(node) = &mut sample.node {
            // Without the node's size there is no offer of slack.
            let known = latest.filter(|listing| listing.has_data || !self.placed.is_empty());
            node.cpus =
                known.and_then(|listing| source.given_cpus().or(listing.cpus).or(node.cpus));
        }
        self.warn_if_blind(sample.time);
    }

    fn warn_if_blind(&mut self, now: Time) {
        let is_blind = self.has_any() && self.placed.is_empty() && self.remote.is_empty();
        self.blind_since = self.blind_since.or(Some(now)).filter(|_| is_blind);
        if self.blind_since.is_some_and(|since| now.since(since) > LONGEST_UNPLACED)
            && !std::mem::replace(&mut self.said_out_of_reach, true)
        {
            warn!(
                "the orchestrator lists workloads, but no cgroup of any has been found, so nothing is \
                 protected; check --cgroup-root, and that the host's /sys/fs/cgroup is mounted"
            );
        }
    }

    /// The executor of each cgroup that was found.
    fn registrations(&mut self, listing: &Listing) -> BTreeMap<String, Registration> {
        let mut owners = BTreeMap::<&str, (&Uid, &Workload)>::new();
        for (uid, workload) in &listing.workloads {
            let owner = owners.entry(&workload.cgroup_key).or_insert((uid, workload));
            // Of two claims to one cgroup, the one that protects it counts.
            if owner.1.executor.class == Class::Revocable {
                *owner = (uid, workload);
            }
        }
        self.placed.retain(|uid| listing.workloads.contains_key(uid));
        let mut registrations = BTreeMap::new();
        for (key, places) in self.finder.found() {
            let owner = owners.get(key);
            self.placed.extend(owner.map(|(uid, _)| Arc::clone(uid)));
            for place in places {
                let registration = register(key, owner.map(|owner| owner.1), place, places.len());
                registrations.insert(place.id.clone(), registration);
            }
        }
        registrations
    }

    fn update_remote(&mut self, listing: &Listing, source: &mut CgroupSource, sample: &mut Sample) {
        let is_remote = |uid: &Uid, workload: &Workload| {
            workload.reading.is_some() && !self.placed.contains(uid)
        };
        self.remote.retain(|uid, (slot, executor)| {
            let workload = listing.workloads.get(uid);
            let stays = workload.is_some_and(|it| is_remote(uid, it) && it.executor == *executor);
            if !stays {
                sample.departures.push(*slot);
                source.slots().give_back(*slot);
            }
            stays
        });
        for (uid, workload) in &listing.workloads {
            if !is_remote(uid, workload) {
                continue;
            }
            let executor = &workload.executor;
            // One that has no statistics yet may have no cgroup yet either.
            let has_started = workload.reading.as_ref().is_some_and(|it| it.time.is_some());
            if has_started && !std::mem::replace(&mut self.said_out_of_reach, true) {
                warn!(
                    "no cgroup of {} is in reach. It and any like it are measured through the agent, \
                     and can be killed, but not demoted, throttled or frozen",
                    executor.id
                );
            }
            if self.remote.contains_key(uid) {
                continue;
            }
            let Some(slot) = source.slots().take() else { return };
            sample.arrivals.push(Arrival::new(slot, executor.clone()));
            self.remote.insert(Arc::clone(uid), (slot, executor.clone()));
        }
    }

    /// Adds what only the orchestrator has measured. A reading of its that is unchanged is left out.
    fn add_readings(
        &self,
        listing: &Listing,
        before: Option<&Listing>,
        source: &CgroupSource,
        sample: &mut Sample,
    ) {
        let Sample { readings, arrivals, .. } = sample;
        let if_new = |uid: &Uid, slot: Slot| {
            let workload = listing.workloads.get(uid)?;
            let told = workload.reading.as_ref()?;
            let last = before.and_then(|before| before.workloads.get(uid)?.reading.as_ref());
            let is_new = last != Some(told) || arrivals.iter().any(|arrival| arrival.slot == slot);
            is_new.then(|| Reading { slot, allocation: workload.allocation, ..told.clone() })
        };
        readings.retain_mut(|reading| {
            let Some((uid, visibility)) = source.listed_in(reading.slot) else { return true };
            let Some(told) = listing.workloads.get(uid).and_then(|it| it.reading.as_ref()) else {
                return true;
            };
            // With Mesos's default isolation a container has a cgroup only in the freezer.
            if !visibility.has_cpu_time {
                return if_new(uid, reading.slot).map(|told| *reading = told).is_some();
            }
            if !visibility.has_counters {
                reading.perf = told.perf;
            }
            reading.cache_occupancy = told.cache_occupancy;
            reading.memory = reading.memory.or(told.memory);
            true
        });
        readings.extend(self.remote.iter().filter_map(|(uid, (slot, _))| if_new(uid, *slot)));
    }
}

/// The orchestrator's hardware counts need readings that come as evenly as the source's own do.
fn include_counted(listing: &Listing, source: &mut CgroupSource, sample: &mut Sample) {
    for index in 0..sample.readings.len() {
        let slot = sample.readings[index].slot;
        let workload = source.listed_in(slot).and_then(|(uid, _)| listing.workloads.get(uid));
        if workload.is_some_and(|it| it.reading.as_ref().is_some_and(|told| told.perf.is_some())) {
            source.include(slot, sample);
        }
    }
}

/// A pod that the listing lacks is protected, under the name of its cgroup.
fn register(key: &str, workload: Option<&Workload>, place: &Place, places: usize) -> Registration {
    let unknown = || Executor::new(ExecutorId::new(None, &format!("pod{key}")), Class::Unmarked);
    let mut executor = workload.map_or_else(unknown, |workload| workload.executor.clone());
    if let Some(container) = &place.container {
        let name = format!("{}/{container}", executor.id.executor_id());
        executor.id = ExecutorId::new(executor.id.framework_id(), &name);
    }
    let allocation = workload.and_then(|it| Some(Cpus(it.allocation?.0 / places as f64)));
    Registration { executor, allocation }
}

#[cfg(test)]
impl Listing {
    pub(crate) fn of(workloads: impl IntoIterator<Item = Workload>) -> Self {
        let with_uid = |it: Workload| (it.executor.container_id.clone().unwrap(), it);
        let workloads = workloads.into_iter().map(with_uid).collect();
        Self { workloads, cpus: None, has_data: true }
    }
}

#[cfg(test)]
impl Workload {
    /// One whose UID is [`Workload::uid`] of `digit`.
    pub(crate) fn example(name: &str, digit: u8, class: Class) -> Self {
        let (id, uid) = (ExecutorId::new(Some("team"), name), Uid::from(Self::uid(digit)));
        let executor = Executor { id, class, container_id: Some(uid.clone()) };
        let allocation = Some(Cpus(2.0));
        Self { executor, cgroup_key: uid, allocation, reading: None, leaves_by: None }
    }

    pub(crate) fn uid(digit: u8) -> String {
        format!("0000000{digit}-aaaa-bbbb-cccc-dddddddddddd")
    }
}
