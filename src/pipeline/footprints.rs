//! What the samples have told of the node's hardware, and of who uses which part of it.

use std::sync::Arc;

use super::{PerExecutor, Subject};
use crate::model::{Bytes, DiskTraffic, Disks, Footprint, Hardware, Placement, Reading, Resource};

/// The latest of each figure.
#[derive(Debug, Default)]
pub(super) struct Known {
    pub(super) placement: Option<Placement>,
    pub(super) page_cache: Option<Bytes>,
    pub(super) cache_occupancy: Option<Bytes>,
    pub(super) memory_bandwidth: Option<Bytes>,
    pub(super) limits: Vec<Resource>,
}

#[derive(Debug, Default)]
pub(super) struct Footprints {
    pub(super) hardware: Arc<Hardware>,
    /// Boxed, since only the few that are active have one.
    known: PerExecutor<Box<Known>>,
    /// As of the last reading of the node.
    pub(super) traffic: Vec<(Subject, DiskTraffic)>,
}

impl Footprints {
    pub(super) fn note(&mut self, subject: Subject, reading: &Reading, footprint: &Footprint) {
        let known = self.known.entry(subject, Box::default);
        known.placement = footprint.placement.or(known.placement);
        known.page_cache = footprint.page_cache.or(known.page_cache);
        known.cache_occupancy = reading.cache_occupancy.or(known.cache_occupancy);
        known.memory_bandwidth = footprint.memory_bandwidth.or(known.memory_bandwidth);
        known.limits.clone_from(&footprint.limits);
        if !footprint.disks.is_empty() {
            self.traffic.retain(|(user, _)| *user != subject);
            self.traffic.extend(footprint.disks.iter().map(|traffic| (subject, *traffic)));
        }
    }

    pub(super) fn get(&self, subject: Subject) -> Option<&Known> {
        self.known.get(subject).map(Box::as_ref)
    }

    pub(super) fn placement(&self, subject: Subject) -> Option<Placement> {
        self.get(subject)?.placement
    }

    pub(super) fn page_cache(&self, subject: Subject) -> Option<f64> {
        Some(self.get(subject)?.page_cache?.0 as f64)
    }

    /// The bytes a second that it puts on the busiest of `disks`.
    pub(super) fn load(&self, subject: Subject, disks: Disks) -> f64 {
        let own =
            self.traffic.iter().filter(|(user, it)| *user == subject && disks.contains(it.disk));
        own.map(|(_, traffic)| traffic.load()).fold(0.0, f64::max)
    }

    /// The bytes a second that rivals put on the disks of `victim`.
    pub(super) fn rivals_load(&self, victim: Subject, is_rival: impl Fn(Subject) -> bool) -> f64 {
        let disks = self.shared_disks(victim, &is_rival, 0.0);
        let theirs =
            self.traffic.iter().filter(|(user, it)| disks.contains(it.disk) && is_rival(*user));
        theirs.map(|(_, traffic)| traffic.load()).sum()
    }

    /// The disks of `victim` on which rivals have at least this `share` of the load.
    pub(super) fn shared_disks(
        &self,
        victim: Subject,
        is_rival: impl Fn(Subject) -> bool,
        share: f64,
    ) -> Disks {
        let is_shared = |own: &&DiskTraffic| {
            let rivals =
                self.traffic.iter().filter(|(user, it)| it.disk == own.disk && is_rival(*user));
            let load: f64 = rivals.map(|(_, traffic)| traffic.load()).sum();
            load >= LEAST_TRAFFIC && load >= share * (load + own.load())
        };
        let own = self.traffic.iter().filter(|(user, _)| *user == victim).map(|(_, it)| it);
        own.filter(is_shared).map(|traffic| traffic.disk).collect()
    }
}

/// No disk is kept busy by fewer bytes a second, and no cap is tighter.
pub(super) const LEAST_TRAFFIC: f64 = (1 << 20) as f64;
/// A job needs about this much page cache for its own code, and is never left less.
pub(super) const LEAST_PAGE_CACHE: f64 = (32 << 20) as f64;
