//! Executors that an orchestrator lists: pods, or a Mesos agent's containers. Each is measured in
//! its cgroup where that is in reach, and otherwise by what the orchestrator says of it.

mod annotations;
mod descriptions;
mod finder;
mod layout;
mod listing;
mod pool;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

#[cfg(feature = "kubernetes")]
pub(crate) use self::annotations::PREFIX;
pub(crate) use self::descriptions::Complaint;
use self::descriptions::Descriptions;
use self::finder::{Finder, Place};
pub(crate) use self::layout::{Layout, is_container_id};
pub(crate) use self::listing::{Ceiling, Listing, Listings, PodDetails, Uid, Workload};
use self::pool::Pool;
pub(crate) use self::settings::PodSettings;
use super::Source;
use super::cgroups::CgroupSource;
use crate::linux::selection::{Registration, is_within};
use crate::model::{Arrival, Class, Cpus, Executor, ExecutorId, Reading, Sample, Slot, Time};

/// A pod is listed before its cgroup is made, and for longer while its volumes are attached.
const LONGEST_UNPLACED: Duration = Duration::from_secs(60);
/// How long a revocable pod is left alone for being created. Its owner can draw that out at will.
const LONGEST_CREATION: Duration = Duration::from_secs(30);

pub(crate) struct Workloads {
    listings: Listings,
    listing: Option<Arc<Listing>>,
    finder: Finder,
    /// Those whose cgroup has been seen. When it goes they have ended, whatever the listing says.
    placed: BTreeSet<Uid>,
    /// Those that are present without a cgroup.
    remote: BTreeMap<Uid, (Slot, Executor)>,
    /// Until when each revocable workload that has a cgroup is no executor, since it is being created.
    created_by: BTreeMap<Uid, Option<Time>>,
    descriptions: Descriptions,
    /// The operator's bounds have changed since the last sample.
    is_reconfigured: bool,
    pool: Option<Pool>,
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
            created_by: BTreeMap::new(),
            descriptions: Descriptions::default(),
            is_reconfigured: false,
            pool: None,
            said_out_of_reach: false,
            blind_since: None,
        }
    }

    /// Has samples tell of the part of the node that its orchestrator hands out.
    #[cfg(any(feature = "kubernetes", test))]
    pub(crate) fn share(
        &mut self,
        stated: tokio::sync::watch::Receiver<crate::model::Allocatable>,
    ) {
        self.pool = Some(Pool::new(stated));
    }

    /// Takes effect with the next sample.
    pub(crate) fn configure(&mut self, bounds: PodSettings) {
        (self.descriptions.bounds, self.is_reconfigured) = (Some(bounds), true);
    }

    pub(crate) fn complain(&mut self, complaint: Complaint) {
        self.descriptions.complaints.push(complaint);
    }

    /// What has been found wrong with pods since the latest sample was begun, once.
    #[cfg(feature = "kubernetes")]
    pub(crate) fn take_complaints(&mut self) -> Vec<Complaint> {
        std::mem::take(&mut self.descriptions.complaints)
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
        let now = source.now();
        self.descriptions.complaints.clear();
        let is_due = self.created_by.values().flatten().any(|&time| now >= time)
            || (latest.is_some() && std::mem::take(&mut self.is_reconfigured));
        let changed = latest.as_ref().filter(|&listing| {
            self.finder.refresh(source.host(), is_news.then_some(listing)) | is_news | is_due
        });
        if let Some(listing) = changed {
            self.descriptions.update(listing, |key| self.finder.has(key));
            if let Some(pool) = &mut self.pool {
                let places = self.finder.found().flat_map(|(_, places)| places);
                pool.locate(places.map(|place| &*place.id));
            }
            let own = source.host().cgroups_of("self").unwrap_or_default();
            source.set_listed(self.registrations(listing, &own, now));
        }
        let Ok(_) = source.read(sample);
        if let Some(listing) = changed {
            self.update_remote(listing, source, sample);
        }
        if let Some(listing) = &latest {
            include_counted(listing, source, sample);
            self.add_readings(listing, before.as_deref(), source, sample);
            if let Some(pool) = self.pool.as_mut().filter(|_| !self.placed.is_empty()) {
                pool.read(listing, source, sample);
            }
        }
        self.descriptions.add_figures(sample, |uid| {
            let slots = source.production().map(|(_, slot)| slot);
            slots.filter(|&slot| source.listed_in(slot).is_some_and(|it| it.0 == uid)).collect()
        });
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

    /// The executor of each cgroup that was found. The sidecar is in the cgroups `own`.
    fn registrations(
        &mut self,
        listing: &Listing,
        own: &[String],
        now: Time,
    ) -> BTreeMap<String, Registration> {
        let mut owners = BTreeMap::<&str, (&Uid, &Workload)>::new();
        for (uid, workload) in &listing.workloads {
            let owner = owners.entry(&workload.cgroup_key).or_insert((uid, workload));
            // Anybody can make a mirror pod that claims a cgroup. The pod that it is named after
            // counts, and after that the claim that protects it.
            let rank = |(uid, it): (&Uid, &Workload)| {
                (*uid == it.cgroup_key, it.executor.class != Class::Revocable, !it.pod.is_bystander)
            };
            if rank((uid, workload)) > rank(*owner) {
                *owner = (uid, workload);
            }
        }
        self.placed.retain(|uid| listing.workloads.contains_key(uid));
        let (mut registrations, mut created_by) = (BTreeMap::new(), BTreeMap::new());
        for (key, places) in self.finder.found() {
            let owner = owners.get(key);
            self.placed.extend(owner.map(|(uid, _)| Arc::clone(uid)));
            let holds_sidecar =
                places.iter().any(|place| own.iter().any(|it| is_within(it, &place.id)));
            if holds_sidecar || owner.is_some_and(|(_, it)| it.pod.is_bystander) {
                continue;
            }
            if let Some(&(uid, workload)) =
                owner.filter(|it| it.1.executor.class == Class::Revocable)
            {
                let until = self.created_by.remove(uid).unwrap_or(Some(now + LONGEST_CREATION));
                let until = until.filter(|until| now < *until && workload.pod.is_starting);
                created_by.insert(Arc::clone(uid), until);
                if until.is_some() {
                    continue;
                }
            }
            for place in places {
                let mut registration =
                    register(key, owner.map(|owner| owner.1), place, places.len());
                registration.executor.terms.budget =
                    owner.and_then(|(uid, _)| self.descriptions.budget(uid));
                registrations.insert(place.id.clone(), registration);
            }
        }
        self.created_by = created_by;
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
    executor.terms.memory.iter_mut().for_each(|bytes| bytes.0 /= places as u64);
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
        let executor = Executor { container_id: Some(uid.clone()), ..Executor::new(id, class) };
        let allocation = Some(Cpus(2.0));
        Self {
            executor,
            cgroup_key: uid,
            allocation,
            reading: None,
            leaves_by: None,
            pod: PodDetails::default(),
        }
    }

    pub(crate) fn uid(digit: u8) -> String {
        format!("0000000{digit}-aaaa-bbbb-cccc-dddddddddddd")
    }
}
