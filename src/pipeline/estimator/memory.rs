//! How much memory can be offered to further revocable work.
//!
//! Memory is taken back only by a kill, so the offer goes by the least room of the last hour.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{Bytes, Time};
use crate::pipeline::{Frame, PerExecutor};

const LOOKS_BACK: Duration = Duration::from_secs(3600);
/// The least room is kept for each span of this length.
const SPAN: Duration = Duration::from_secs(300);
/// This share is never offered, up to so many bytes. It is twice the level at which `low_memory` kills.
const MARGIN: f64 = 0.1;
const WIDEST_MARGIN: f64 = (16_u64 << 30) as f64;

#[derive(Default)]
pub(super) struct MemorySlack {
    /// What each revocable executor last held.
    used: PerExecutor<f64>,
    /// The room that all but revocable work left at the last two readings, in bytes.
    latest: [f64; 2],
    /// The start of each span, and the least room in it.
    lows: VecDeque<(Time, f64)>,
    pub(super) offer: Option<Bytes>,
}

impl MemorySlack {
    pub(super) fn run(&mut self, frame: &Frame<'_>, is_held: bool) {
        if frame.sample.allocatable.is_none() && self.offer.is_none() {
            return;
        }
        for (subject, reading) in frame.readings().filter(|(it, _)| frame.is_revocable(*it)) {
            if let Some(bytes) = reading.memory {
                *self.used.entry(subject, || 0.0) = bytes.0 as f64;
            }
        }
        if frame.sample.node.is_some() {
            self.offer = Some(Bytes(self.estimate(frame).unwrap_or(0.0) as u64));
        }
        if is_held {
            self.offer = Some(Bytes(0));
        }
    }

    fn estimate(&mut self, frame: &Frame<'_>) -> Option<f64> {
        let (node, allocatable) = (frame.sample.node?, frame.sample.allocatable.as_ref()?);
        let size = allocatable.memory?.0 as f64;
        let on_node = node.available_share()? * node.usable_memory()?.0 as f64;
        let free = on_node.min(size - allocatable.memory_used.unwrap_or_default().0 as f64);
        let (mut used, mut claimed) = (0.0, 0.0);
        for (job, _) in frame.classed().filter(|(_, is_revocable)| *is_revocable) {
            let own = self.used.get(job).copied().unwrap_or(0.0);
            let claim = frame.executor(job).and_then(|it| it.terms.memory).unwrap_or_default();
            (used, claimed) = (used + own, claimed + own.max(claim.0 as f64));
        }
        let room = free + used;
        let least = self.least_room(room, frame.now());
        Some(least.min(room) - (MARGIN * size).min(WIDEST_MARGIN) - claimed)
    }

    fn least_room(&mut self, room: f64, now: Time) -> f64 {
        // The memory of a job that starts or ends can look like production's, but not three times running.
        let lasting = room.max(self.latest[0]).max(self.latest[1]);
        self.latest = [room, self.latest[0]];
        match self.lows.back_mut().filter(|(began, _)| now.since(*began) < SPAN) {
            Some((_, low)) => *low = low.min(lasting),
            None => self.lows.push_back((now, lasting)),
        }
        self.lows.retain(|(began, _)| now.since(*began) < LOOKS_BACK + SPAN);
        self.lows.iter().map(|(_, low)| *low).fold(room, f64::min)
    }
}

#[cfg(test)]
mod tests {
    use crate::model::{Allocatable, Bytes, Command};
    use crate::pipeline::estimator::Slack;
    use crate::pipeline::testing::Node;

    /// Pods may have 1000 of its 2000 bytes.
    fn node() -> Node {
        let mut node = Node::new(|stages| stages.estimator(Slack::new()));
        (node.node().memory_total, node.node().memory_available) =
            (Some(Bytes(2000)), Some(Bytes(1000)));
        node.every(60.0);
        node
    }

    fn offer(node: &mut Node, used: u64) -> u64 {
        let (memory, memory_used) = (Some(Bytes(1000)), Some(Bytes(used)));
        node.sample.allocatable =
            Some(Allocatable { memory, memory_used, ..Allocatable::default() });
        node.step();
        node.pipeline.last_tick().memory_estimate().unwrap().0
    }

    #[test]
    fn it_is_what_pods_may_have_less_a_margin_and_no_more_than_the_node_has() {
        let mut node = node();
        assert_eq!(offer(&mut node, 300), 600);
        node.node().memory_available = Some(Bytes(250));
        assert_eq!(offer(&mut node, 300), 150);
        node.node().memory_available = None;
        assert_eq!(offer(&mut node, 300), 0);
    }

    #[test]
    fn a_job_counts_as_what_it_asked_for_or_what_it_uses_and_a_pause_ends_the_offer() {
        let mut node = node();
        let job = node.revocable("job");
        node.sample.arrivals[0].executor.terms.memory = Some(Bytes(200));
        let offers = [50, 400].map(|used| {
            node.reading(job).memory = Some(Bytes(used));
            offer(&mut node, 300 + used)
        });
        assert_eq!(offers, [400, 200]);
        node.sample.commands.push(Command::Pause);
        assert_eq!(offer(&mut node, 700), 0);
    }

    #[test]
    fn a_peak_that_lasts_is_remembered_for_an_hour_and_a_blip_is_not() {
        let mut node = node();
        assert_eq!([300, 800, 300].map(|used| offer(&mut node, used)), [600, 100, 600]);
        assert_eq!([800; 3].map(|used| offer(&mut node, used)), [100; 3]);
        let minutes = (0..100).take_while(|_| offer(&mut node, 300) == 100).count();
        assert!((59..=65).contains(&minutes), "{minutes}");
    }
}
