//! What an enforcing sidecar changes in the cluster: evictions, Events and the node's capacity.

mod capacity;
mod events;
mod eviction;
mod lapse;
mod lease;
mod rollout;

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::capacity::Offer;
use self::events::PodEvent;
pub(crate) use self::eviction::PodEvictor;
pub(crate) use self::lapse::withdraw_offers;
pub(crate) use self::lease::OfferLease;
pub(crate) use self::rollout::RolloutEvent;
use crate::model::{Action, Class, Event, ExecutorId, Status};
use crate::pipeline::{Mode, Tick};
use crate::source::kubernetes::{Claims, Nodes};
use crate::source::workloads::{Complaint, Workloads};

const QUEUED_EVENTS: usize = 1024;
/// How long an exit waits for the last Events, and for the offer to be withdrawn.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Tells the cluster of ticks, through tasks of its own.
pub(crate) struct Publisher {
    offers: watch::Sender<Offer>,
    pod_events: mpsc::Sender<PodEvent>,
    tasks: JoinSet<()>,
}

impl Publisher {
    /// The offer rises at most once in `period`. Needs a tokio runtime.
    pub(crate) fn start(
        lease: &OfferLease,
        watched: (watch::Receiver<Claims>, Nodes),
        period: Duration,
    ) -> Self {
        let (offers, offered) = watch::channel(Offer::default());
        let (pod_events, to_post) = mpsc::channel(QUEUED_EVENTS);
        let mut tasks = JoinSet::new();
        tasks.spawn(capacity::publish(lease.clone(), offered, watched, period));
        tasks.spawn(events::post(lease.client.clone(), lease.node.clone(), to_post));
        Self { offers, pod_events, tasks }
    }

    /// Tells a pod's owner of something that is wrong. Never waits.
    pub(crate) fn complain(&self, Complaint { pod, reason, message }: Complaint) {
        let _ = self.pod_events.try_send(PodEvent { pod, reason, is_warning: true, message });
    }

    /// Never waits.
    pub(crate) fn publish(&self, tick: &Tick<'_>, workloads: &Workloads) {
        let post = |target: &ExecutorId, reason, is_warning, message| {
            let view = tick.executors().find(|view| view.executor().id == *target);
            if let Some(pod) = view.and_then(|view| workloads.of(view.executor())) {
                let pod = pod.executor.clone();
                // With the queue full an Event is lost, and the output still has the correction.
                let _ = self.pod_events.try_send(PodEvent { pod, reason, is_warning, message });
            }
        };
        // A config can turn a sidecar that enforces into one that only measures, and protects nobody.
        let is_enforcing = tick.mode(true) == Mode::Enforcing;
        for event in tick.events().iter().filter(|_| is_enforcing) {
            match event {
                Event::Correction(correction) if !correction.probe => {
                    let why = &correction.reason;
                    let amount = correction.action.amount().map(|amount| format!("{amount}: "));
                    let (reason, message) =
                        (correction.action.words().1, amount.unwrap_or_default() + why);
                    post(&correction.target, reason, correction.action == Action::Kill, message);
                }
                Event::Outcome(outcome) if outcome.status == Status::Failed => {
                    let is_kill = outcome.action == Action::Kill;
                    let reason = if is_kill { "EvictionFailed" } else { "LimitFailed" };
                    post(&outcome.target, reason, true, outcome.detail.clone());
                }
                Event::Estimate { cpus } => {
                    let executors = tick.executors().map(|view| view.executor());
                    let revocable = executors.filter(|executor| executor.class == Class::Revocable);
                    let counted = revocable.filter_map(|it| it.container_id.clone()).collect();
                    self.offers.send_replace(Offer::new(
                        *cpus,
                        tick.memory_estimate().unwrap_or_default(),
                        counted,
                    ));
                }
                _ => {}
            }
        }
        // A reload has taken the estimator away.
        if (tick.estimate().is_none() || !is_enforcing) && *self.offers.borrow() != Offer::default()
        {
            self.offers.send_replace(Offer::default());
        }
    }

    /// Withdraws the offer and posts the Events that are held back, as far as the server lets it.
    pub(crate) async fn finish(self) {
        let Self { offers, pod_events, mut tasks } = self;
        drop((offers, pod_events));
        let ended = async { while tasks.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, ended).await;
    }
}
