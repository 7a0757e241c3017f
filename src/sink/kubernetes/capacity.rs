//! Publishes the slack as an extended resource of the node.
//!
//! The scheduler takes what pods hold off the capacity, so the capacity is that plus the estimate.
//! It is never less than they hold, or a kubelet that restarts would turn them out.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Event;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::model::{Cpus, Text};
use crate::source::kubernetes::{Claims, Failure, SLACK, call, follow, quantity};
use crate::source::workloads::Uid;

/// An estimate is rounded down to this many millicpus, since each write goes to every scheduler.
const STEP_MILLICPUS: u64 = 100;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// An estimate, with the pods that it has made room for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Offer {
    millicpus: u64,
    counted: BTreeSet<Uid>,
}

impl Offer {
    pub(super) fn new(cpus: Cpus, counted: BTreeSet<Uid>) -> Self {
        let steps = (cpus.0 * 1000.0).round() as u64 / STEP_MILLICPUS;
        Self { millicpus: steps * STEP_MILLICPUS, counted }
    }

    /// What pods hold, and the capacity that leaves this on offer. A pod that is bound and has not
    /// started is not in the estimate yet, and so comes out of it.
    fn amounts<'a>(&self, claims: impl IntoIterator<Item = (&'a Uid, &'a u64)>) -> (u64, u64) {
        let (mut held, mut wanted) = (0u64, self.millicpus);
        for (uid, &claim) in claims {
            held = held.saturating_add(claim);
            wanted = wanted.saturating_add(if self.counted.contains(uid) { claim } else { 0 });
        }
        (held, wanted.max(held))
    }
}

/// When to write what. Once in each period the capacity becomes the least that was wanted in it.
/// Only two things do not wait: a capacity below what is held, and the end of the offer.
struct WriteSchedule {
    period: Duration,
    began: Instant,
    least: u64,
}

impl WriteSchedule {
    fn new(period: Duration, now: Instant) -> Self {
        Self { period, began: now, least: u64::MAX }
    }

    fn decide(&mut self, now: Instant, published: u64, (held, wanted): (u64, u64)) -> Option<u64> {
        self.least = self.least.min(wanted);
        let capacity = if now.saturating_duration_since(self.began) >= self.period {
            let least = self.least;
            (self.began, self.least) = (now, wanted);
            least.max(held)
        } else if wanted == held {
            held
        } else {
            published.max(held)
        };
        (capacity != published).then_some(capacity)
    }
}

/// Absent counts as zero, so a node gains the resource only when there is something to say.
fn capacity_of(node: &Node) -> u64 {
    let amount = || quantity(&node.status.as_ref()?.capacity.as_ref()?.get(SLACK)?.0);
    amount().map_or(0, |amount| amount as u64)
}

/// Keeps `published` at the node's capacity, which a kubelet that registers anew sets to zero.
async fn watch_node(nodes: Api<Node>, name: String, published: watch::Sender<Option<u64>>) {
    let mut has_warned = false;
    follow(nodes, format!("metadata.name={name}"), |event| {
        let cause = match event {
            Ok(Event::Apply(node) | Event::InitApply(node)) => {
                has_warned = false;
                published.send_replace(Some(capacity_of(&node)));
                return;
            }
            Ok(Event::Init | Event::Delete(_)) => {
                published.send_replace(None);
                return;
            }
            Ok(Event::InitDone) if published.borrow().is_some() => return,
            Ok(Event::InitDone) => "there is no such node".to_owned(),
            Err(failure) => failure.to_string(),
        };
        if !std::mem::replace(&mut has_warned, true) {
            warn!("no slack is published on node {}: {cause}", Text(&name));
        }
    })
    .await;
}

async fn write(nodes: &Api<Node>, name: &str, capacity: u64) -> Result<(), Failure> {
    let patch = Patch::Merge(json!({"status": {"capacity": {SLACK: capacity.to_string()}}}));
    call(nodes.patch_status(name, &PatchParams::default(), &patch)).await.map(drop)
}

/// Ends, with the offer withdrawn, when the sender of `offers` is dropped.
pub(super) async fn publish(
    client: Client,
    name: String,
    mut offers: watch::Receiver<Offer>,
    mut claims: watch::Receiver<Claims>,
    period: Duration,
) {
    let nodes = Api::<Node>::all(client);
    let (setter, mut published) = watch::channel(None);
    tokio::spawn(watch_node(nodes.clone(), name.clone(), setter.clone()));
    let (mut schedule, mut failed_at) =
        (WriteSchedule::new(period, Instant::now()), None::<Instant>);
    let (mut is_ending, mut has_written) = (false, false);
    while !is_ending {
        is_ending = tokio::select! {
            changed = offers.changed() => changed.is_err(),
            Ok(()) = claims.changed() => false,
            Ok(()) = published.changed() => false,
            () = tokio::time::sleep(period.min(RETRY_AFTER)) => false,
        };
        let amounts = claims.borrow().as_ref().map(|claims| offers.borrow().amounts(claims));
        let (Some(amounts), current) = (amounts, *published.borrow()) else { continue };
        let capacity = if is_ending {
            // The watch may not have shown the last write yet.
            Some(amounts.0).filter(|&held| has_written || current.is_some_and(|it| it != held))
        } else {
            let may_write = failed_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER);
            current
                .filter(|_| may_write)
                .and_then(|it| schedule.decide(Instant::now(), it, amounts))
        };
        let Some(capacity) = capacity else { continue };
        has_written = true;
        match write(&nodes, &name, capacity).await {
            Ok(()) => {
                // The watch may have been quicker than the answer, with this value or a later one.
                if !published.has_changed().unwrap_or(true) {
                    setter.send_replace(Some(capacity));
                }
                if failed_at.take().is_some() {
                    info!("the slack is published again");
                }
            }
            Err(failure) => {
                if failed_at.replace(Instant::now()).is_none() {
                    warn!("the slack cannot be published: {failure}");
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The writes, by second, for one `(held, wanted)` a second and a period of 10 s.
    fn writes(
        mut published: u64,
        amounts: impl IntoIterator<Item = (u64, u64)>,
    ) -> Vec<(u64, u64)> {
        let began = Instant::now();
        let mut schedule = WriteSchedule::new(Duration::from_secs(10), began);
        let decide = |(second, amounts)| {
            published = schedule.decide(began + Duration::from_secs(second), published, amounts)?;
            Some((second, published))
        };
        (1..).zip(amounts).filter_map(decide).collect()
    }

    #[test]
    fn a_pod_that_has_not_started_comes_out_of_the_offer() {
        let claims: BTreeMap<Uid, u64> = [("running".into(), 1000), ("bound".into(), 500)].into();
        let amounts = |cpus| Offer::new(Cpus(cpus), ["running".into()].into()).amounts(&claims);
        assert_eq!(
            [amounts(2.057), amounts(0.3), amounts(0.0)],
            [(1500, 3000), (1500, 1500), (1500, 1500)]
        );
    }

    #[test]
    fn a_wavering_estimate_is_written_once_as_its_least() {
        let wavering = (0..40).map(|second| (0, 2000 + second % 3 * 100));
        assert_eq!(writes(0, wavering), [(10, 2000)]);
    }

    #[test]
    fn the_offer_ends_at_once_and_probes_do_not_make_it_flap() {
        let probed =
            (1..=60).map(|second| (1000, if second % 4 == 3 && second < 35 { 1000 } else { 3000 }));
        assert_eq!(writes(3000, probed), [(3, 1000), (50, 3000)]);
    }

    #[test]
    fn a_pod_that_ends_during_a_contention_leaves_no_room_behind() {
        assert_eq!(writes(3000, [(1500, 1500), (500, 500)]), [(1, 1500), (2, 500)]);
    }

    #[test]
    fn a_capacity_below_what_is_held_is_mended_at_once() {
        assert_eq!(writes(0, [(1000, 3000), (1500, 3000), (1500, 3000)]), [(1, 1000), (2, 1500)]);
    }
}
