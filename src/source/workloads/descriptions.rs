//! Keeps what pods have been granted up to date, fetches their figures, and tells of what is wrong.

use std::collections::BTreeMap;

use tracing::warn;

use super::annotations::Description;
use super::{Listing, PodSettings, Uid};
use crate::model::{Executor, Sample, Slot};
use crate::source::figure::PodFeed;

/// Something that a pod's owner should hear of.
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
pub(crate) struct Complaint {
    pub(crate) pod: Executor,
    /// That of its Event.
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

#[derive(Default)]
pub(super) struct Descriptions {
    /// Without them, annotations are not read.
    pub(super) bounds: Option<PodSettings>,
    granted: BTreeMap<Uid, Description>,
    feeds: BTreeMap<Uid, (Executor, PodFeed)>,
    /// Those of the latest sample.
    pub(super) complaints: Vec<Complaint>,
}

impl Descriptions {
    pub(super) fn budget(&self, uid: &Uid) -> Option<f64> {
        self.granted.get(uid)?.budget
    }

    /// Only a pod that `is_there` is fetched from, since the address of one that has gone is soon another's.
    pub(super) fn update(&mut self, listing: &Listing, is_there: impl Fn(&str) -> bool) {
        let Some(bounds) = &self.bounds else { return };
        let annotated =
            || listing.workloads.iter().filter(|(_, it)| !it.pod.annotations.is_empty());
        let granted = annotated().map(|(uid, it)| (uid.clone(), Description::of(it, bounds)));
        let before = std::mem::replace(&mut self.granted, granted.collect());
        let most = bounds.max_figures.0 as usize;
        // Those that are fetched keep their place.
        let mut kept = 0;
        self.feeds.retain(|uid, (_, feed)| {
            let stays =
                self.granted.get(uid).is_some_and(|it| it.figure.as_ref() == Some(&feed.figure))
                    && listing.workloads.get(uid).is_some_and(|it| is_there(&it.cgroup_key));
            kept += usize::from(stays);
            stays && kept <= most
        });
        for ((uid, workload), description) in annotated().zip(self.granted.values_mut()) {
            let pod = &workload.executor;
            let is_due = is_there(&workload.cgroup_key) && !self.feeds.contains_key(uid);
            match description.figure.as_ref().filter(|_| is_due) {
                Some(figure) if self.feeds.len() < most => {
                    self.feeds.insert(uid.clone(), (pod.clone(), PodFeed::start(&pod.id, figure.clone())));
                }
                Some(_) => description.faults.push(format!(
                    "its figure is not fetched: the policy's pods.max_figures allows {most} on a node"
                )),
                None => {}
            }
            let is_news = before.get(uid).is_none_or(|it| it.faults != description.faults);
            if is_news && !description.faults.is_empty() {
                let message = description.faults.join(". Also, ");
                warn!("{}: {message}", pod.id);
                self.complaints.push(Complaint {
                    pod: pod.clone(),
                    reason: "BadAnnotation",
                    message,
                });
            }
        }
    }

    /// Adds the values that have come since the last sample, for the executors that `slots` gives.
    pub(super) fn add_figures(&mut self, sample: &mut Sample, slots: impl Fn(&Uid) -> Vec<Slot>) {
        for (uid, (pod, feed)) in &mut self.feeds {
            if let Some(value) = feed.take() {
                sample
                    .figures
                    .extend(slots(uid).into_iter().map(|slot| PodFeed::figure(slot, value)));
            }
            if let Some(cause) = feed.take_lasting_fault(sample.time) {
                let message = format!("its figure has no value: {cause}");
                self.complaints.push(Complaint {
                    pod: pod.clone(),
                    reason: "FigureUnreadable",
                    message,
                });
            }
        }
    }
}
