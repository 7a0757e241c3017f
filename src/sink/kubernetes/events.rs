//! Posts Events on pods. Repeats of one reason for one pod are counted in one Event, as the
//! kubelet's are, and all writes share a budget, so no policy can flood the API server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::model::{Executor, Text};
use crate::source::kubernetes::{Failure, call};
use crate::source::workloads::Uid;

pub(super) const EVICTING: &str = "Evicting";
/// The budget: so many writes at once, and then one in each `REFILL`.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(5);
/// The least time between two writes of one Event.
const UPDATE_EVERY: Duration = Duration::from_secs(60);
/// After this long without a repeat, the next one is a new Event.
const FORGET_AFTER: Duration = Duration::from_secs(600);
const MOST_SERIES: usize = 2048;
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// A server that has just started refuses for a moment, and a namespace that is being deleted for good.
const MOST_REFUSALS: u32 = 2;
const LONGEST_MESSAGE: usize = 1024;

pub(super) struct PodEvent {
    pub(super) pod: Executor,
    pub(super) reason: &'static str,
    pub(super) is_warning: bool,
    pub(super) message: String,
}

type Key = (Option<Uid>, &'static str);

/// One Event.
struct Series {
    latest: PodEvent,
    name: String,
    count: u32,
    seen: [SystemTime; 2],
    last_added: Instant,
    /// When it was last written, and with what count.
    written: Option<(Instant, u32)>,
    refusals: u32,
}

impl Series {
    fn is_unwritten(&self) -> bool {
        self.written.is_none_or(|(_, count)| count < self.count)
    }

    fn to_json(&self, node: &str) -> Value {
        let PodEvent { pod, reason, is_warning, message } = &self.latest;
        let message = Text(message).to_string();
        let [first, last] =
            self.seen.map(|time| humantime::format_rfc3339_seconds(time).to_string());
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": self.name},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.id.framework_id(),
                "name": pod.id.executor_id(),
                "uid": pod.container_id,
            },
            "type": if *is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": {"component": "slackwater", "host": node},
            "count": self.count,
            "firstTimestamp": first,
            "lastTimestamp": last,
        })
    }
}

/// What has happened, and which of it may be written when.
struct EventQueue {
    series: BTreeMap<Key, Series>,
    /// When the budget will be whole again.
    refilled: Instant,
}

impl EventQueue {
    fn new(now: Instant) -> Self {
        Self { series: BTreeMap::new(), refilled: now }
    }

    fn add(&mut self, event: PodEvent, now: Instant) {
        self.series
            .retain(|_, it| it.is_unwritten() || now.duration_since(it.last_added) < FORGET_AFTER);
        let (key, time) = ((event.pod.container_id.clone(), event.reason), SystemTime::now());
        if let Some(series) = self.series.get_mut(&key) {
            (series.latest, series.seen[1], series.last_added) = (event, time, now);
            series.count = series.count.saturating_add(1);
            return;
        }
        if self.series.len() >= MOST_SERIES {
            let oldest = self.series.iter().min_by_key(|(_, series)| series.last_added);
            oldest.map(|(key, _)| key.clone()).and_then(|key| self.series.remove(&key));
        }
        // A name has at most 253 characters, and each of its parts ends in a letter or a digit.
        let pod: String = event.pod.id.executor_id().chars().take(200).collect();
        let name =
            format!("{}.{}", pod.trim_end_matches(['.', '-']), uuid::Uuid::new_v4().simple());
        let series = Series {
            latest: event,
            name,
            count: 1,
            seen: [time; 2],
            last_added: now,
            written: None,
            refusals: 0,
        };
        self.series.insert(key, series);
    }

    /// The Event to write now, which is charged to the budget. Evictions go first, then new Events.
    fn take_due(&mut self, now: Instant, least_gap: Duration) -> Option<&mut Series> {
        if self.refilled.saturating_duration_since(now) > REFILL * (BURST - 1) {
            return None;
        }
        let is_due = |series: &&mut Series| {
            series.is_unwritten()
                && series.written.is_none_or(|(at, _)| now.duration_since(at) >= least_gap)
        };
        let due = self.series.values_mut().filter(is_due);
        let series = due.min_by_key(|it| (it.latest.reason != EVICTING, it.written, it.seen[0]))?;
        self.refilled = self.refilled.max(now) + REFILL;
        Some(series)
    }
}

async fn write(client: &Client, node: &str, series: &Series) -> Result<(), Failure> {
    let kind = ApiResource::erase::<k8s_openapi::api::core::v1::Event>(&());
    let namespace = series.latest.pod.id.framework_id().unwrap_or_default();
    let events = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
    let event = series.to_json(node);
    if series.written.is_some() {
        match call(events.patch(&series.name, &PatchParams::default(), &Patch::Merge(&event))).await
        {
            // It has expired.
            Err(Failure { status: Some(404), .. }) => {}
            patched => return patched.map(drop),
        }
    }
    let event = serde_json::from_value(event).map_err(kube::Error::SerdeError)?;
    match call(events.create(&PostParams::default(), &event)).await {
        // An earlier try arrived after all.
        Err(Failure { status: Some(409), .. }) => Ok(()),
        created => created.map(drop),
    }
}

/// Ends, after writing what the budget allows, when the sender of `incoming` is dropped.
pub(super) async fn post(client: Client, node: String, mut incoming: mpsc::Receiver<PodEvent>) {
    let mut queue = EventQueue::new(Instant::now());
    let (mut is_ending, mut is_failing, mut not_before) = (false, false, Instant::now());
    while !is_ending {
        match tokio::time::timeout(REFILL, incoming.recv()).await {
            Ok(Some(event)) => queue.add(event, Instant::now()),
            Ok(None) => is_ending = true,
            Err(_) => {}
        }
        while let Ok(event) = incoming.try_recv() {
            queue.add(event, Instant::now());
        }
        let least_gap = if is_ending { Duration::ZERO } else { UPDATE_EVERY };
        while (is_ending || Instant::now() >= not_before)
            && let Some(series) = queue.take_due(Instant::now(), least_gap)
        {
            let result = write(&client, &node, series).await;
            match (&result, std::mem::replace(&mut is_failing, result.is_err())) {
                (Err(failure), false) => warn!("an Event cannot be posted: {failure}"),
                (Ok(()), true) => info!("Events are posted again"),
                _ => {}
            }
            if let Err(Failure { status, retry_after, .. }) = result {
                let is_transient = matches!(status, None | Some(401 | 429 | 500..));
                series.refusals += u32::from(!is_transient);
                if is_transient || series.refusals <= MOST_REFUSALS {
                    not_before = Instant::now() + retry_after.clamp(RETRY_AFTER, FORGET_AFTER);
                    break;
                }
            }
            series.written = Some((Instant::now(), series.count));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Class, ExecutorId};

    fn event_on(pod: &str, reason: &'static str) -> PodEvent {
        let mut executor = Executor::new(ExecutorId::new(Some("team"), pod), Class::Revocable);
        executor.container_id = Some(pod.into());
        PodEvent { pod: executor, reason, is_warning: false, message: "é".repeat(600) }
    }

    /// The reason and the count of each Event that is written at `now`.
    fn written(queue: &mut EventQueue, now: Instant) -> Vec<(&'static str, u32)> {
        let write = || {
            let series = queue.take_due(now, UPDATE_EVERY)?;
            series.written = Some((now, series.count));
            Some((series.latest.reason, series.count))
        };
        std::iter::from_fn(write).collect()
    }

    #[test]
    fn a_cgroups_name_in_a_message_cannot_drive_a_terminal() {
        let (message, now) = ("cannot write job\x1b[2J\r".into(), Instant::now());
        let mut queue = EventQueue::new(now);
        queue.add(PodEvent { message, ..event_on("job", "LimitFailed") }, now);
        let event = queue.take_due(now, UPDATE_EVERY).unwrap().to_json("node");
        assert_eq!(event["message"], r"cannot write job\u{1b}[2J\r");
    }

    #[test]
    fn a_throttle_each_second_is_one_event_that_is_updated_each_minute() {
        let began = Instant::now();
        let mut queue = EventQueue::new(began);
        let counts: Vec<_> = (0..=180)
            .flat_map(|second| {
                let now = began + Duration::from_secs(second);
                queue.add(event_on("job", "Throttling"), now);
                written(&mut queue, now)
            })
            .collect();
        assert_eq!(counts, [1, 61, 121, 181].map(|count| ("Throttling", count)));
    }

    #[test]
    fn many_pods_share_one_budget_in_which_an_eviction_comes_first() {
        let began = Instant::now();
        let mut queue = EventQueue::new(began);
        (0..100).for_each(|pod| queue.add(event_on(&format!("job-{pod}"), "Freezing"), began));
        assert_eq!(written(&mut queue, began).len(), BURST as usize);
        queue.add(event_on("job-99", EVICTING), began);
        assert_eq!(written(&mut queue, began + REFILL / 2), []);
        assert_eq!(written(&mut queue, began + REFILL), [(EVICTING, 1)]);
        let later: usize = (2..100).map(|n| written(&mut queue, began + REFILL * n).len()).sum();
        assert_eq!(later, 100 - BURST as usize);
    }

    #[test]
    fn long_names_and_messages_are_cut_to_what_the_server_takes() {
        let mut queue = EventQueue::new(Instant::now());
        let pod = format!("{}-{}", "a".repeat(199), "b".repeat(53));
        queue.add(event_on(&pod, EVICTING), Instant::now());
        let event = queue.series.values().next().unwrap().to_json("node");
        let name = event["metadata"]["name"].as_str().unwrap();
        assert!(name.len() <= 253 && !name.contains("-."), "{name}");
        assert_eq!(event["message"].as_str().unwrap().len(), LONGEST_MESSAGE);
    }
}
