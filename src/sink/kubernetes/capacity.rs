//! Publishes the slack as extended resources of the node.
//!
//! The scheduler takes what pods hold off the capacity, so the capacity is that plus the estimate.
//! It is never less than they hold, or a kubelet that restarts would turn them out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::sync::watch;
use tracing::{info, warn};

use super::OfferLease;
use crate::model::{Bytes, Cpus};
use crate::source::kubernetes::{Amounts, Claims, Failure, Nodes, SLACK, call, quantity};
use crate::source::workloads::Uid;

/// An estimate is rounded down to so many millicpus and mebibytes, since each write goes to every scheduler.
const STEPS: Amounts = [100, 64];
/// A rise of less than one part in so many of the offer is not worth a write.
const LEAST_RISE: u64 = 10;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// An estimate, with the pods that it has made room for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Offer {
    free: Amounts,
    counted: BTreeSet<Uid>,
}

impl Offer {
    pub(super) fn new(cpus: Cpus, memory: Bytes, counted: BTreeSet<Uid>) -> Self {
        let free = [(cpus.0 * 1000.0).round() as u64, memory.0 >> 20];
        Self { free: std::array::from_fn(|it| free[it] - free[it] % STEPS[it]), counted }
    }

    /// For each resource what pods hold, and the capacity that leaves this on offer. A pod that is bound
    /// and has not started is not in the estimate yet, and so comes out of it.
    fn amounts(&self, claims: &BTreeMap<Uid, Amounts>) -> [(u64, u64); 2] {
        std::array::from_fn(|it| {
            let (mut held, mut wanted) = (0u64, self.free[it]);
            for (uid, claim) in claims {
                held = held.saturating_add(claim[it]);
                wanted =
                    wanted.saturating_add(if self.counted.contains(uid) { claim[it] } else { 0 });
            }
            (held, wanted.max(held))
        })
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
            // An estimate that wavers then stays at its low point, and is not written in each period.
            let is_slight =
                least > published && least - published < least.saturating_sub(held) / LEAST_RISE;
            if is_slight { published } else { least }.max(held)
        } else if wanted == held {
            held
        } else {
            published.max(held)
        };
        (capacity != published).then_some(capacity)
    }
}

/// Absent counts as zero, so a node gains a resource only when there is something to say.
fn capacity_of(node: &Node) -> Amounts {
    let amount = |resource| quantity(&node.status.as_ref()?.capacity.as_ref()?.get(resource)?.0);
    SLACK.map(|resource| amount(resource).map_or(0, |amount| amount as u64))
}

async fn write(nodes: &Api<Node>, name: &str, [old, new]: [Amounts; 2]) -> Result<(), Failure> {
    let said = (0..SLACK.len()).filter(|&it| old[it] > 0 || new[it] > 0);
    let capacity = BTreeMap::from_iter(said.map(|it| (SLACK[it], new[it].to_string())));
    let patch = Patch::Merge(json!({"status": {"capacity": capacity}}));
    call(nodes.patch_status(name, &PatchParams::default(), &patch)).await.map(drop)
}

/// Ends when the sender of `offers` is dropped. The node is followed, since a kubelet that registers
/// anew sets its capacity to zero.
pub(super) async fn publish(
    lease: OfferLease,
    mut offers: watch::Receiver<Offer>,
    (mut claims, mut node): (watch::Receiver<Claims>, Nodes),
    period: Duration,
) {
    let (nodes, began) = (Api::<Node>::all(lease.client.clone()), Instant::now());
    let mut schedules = SLACK.map(|_| WriteSchedule::new(period, began));
    let (mut published, mut failed_at) = (None, None::<Instant>);
    let mut has_lease = false;
    node.mark_changed();
    loop {
        tokio::select! {
            changed = offers.changed() => if changed.is_err() { return },
            Ok(()) = claims.changed() => {}
            Ok(()) = node.changed() => published = node.borrow().as_deref().map(capacity_of),
            () = tokio::time::sleep(period.min(RETRY_AFTER)) => {}
        }
        let amounts = claims.borrow().as_ref().map(|claims| offers.borrow().amounts(claims));
        let may_write = failed_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER);
        let Some((amounts, current)) = amounts.zip(published).filter(|_| may_write) else {
            continue;
        };
        let now = Instant::now();
        let decide =
            |it: usize| schedules[it].decide(now, current[it], amounts[it]).unwrap_or(current[it]);
        let capacity = std::array::from_fn(decide);
        if capacity == current {
            continue;
        }
        let written = async {
            // An offer without a Lease would never lapse.
            if !has_lease && (0..SLACK.len()).any(|it| capacity[it] > current[it]) {
                lease.renew().await?;
                has_lease = true;
            }
            write(&nodes, &lease.node, [current, capacity]).await
        };
        match written.await {
            Ok(()) => {
                published = Some(capacity);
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
        let claims = [("running".into(), [1000, 100]), ("bound".into(), [500, 30])].into();
        let amounts = |cpus, mebibytes: u64| {
            Offer::new(Cpus(cpus), Bytes(mebibytes << 20), ["running".into()].into())
                .amounts(&claims)
        };
        assert_eq!(amounts(2.057, 130), [(1500, 3000), (130, 228)]);
        assert_eq!([amounts(0.3, 63), amounts(0.0, 0)], [[(1500, 1500), (130, 130)]; 2]);
    }

    #[test]
    fn a_wavering_estimate_is_written_once_as_its_least() {
        let wavering = (0..40).map(|second| (0, 2000 + second % 3 * 100));
        assert_eq!(writes(0, wavering), [(10, 2000)]);
    }

    #[test]
    fn a_slight_rise_is_not_written_and_any_fall_is() {
        let levels = [8000, 8700, 7900, 8500, 9000, 9000].map(|wanted| [(0, wanted); 10]);
        assert_eq!(writes(8000, levels.concat()), [(30, 7900), (60, 9000)]);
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
