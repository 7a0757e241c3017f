//! Memory is running out, on the node or under a limit that production shares with revocable work.

use std::time::Duration;

use super::alarm::{Alarm, Rule};
use crate::model::{Bytes, ContentionKind, MemoryLimit, Time};
use crate::pipeline::{
    Blueprint, Contention, Detector, Findings, Fraction, Frame, PerExecutor, Share, Signal,
    Subject, Wiring, settings,
};

settings! {
    /// Reports the node when little memory is available, and a production executor that stalls on
    /// memory while it is tight. A parent's limit that production shares with revocable work is judged
    /// as the node is. Page cache counts as available. Severity is the bytes to free.
    pub struct LowMemory() {
        /// The share of memory available below which the node is reported at once.
        min_available: Fraction = Fraction(0.05),
        /// With this much available the node is not reported, however large it is. Where that lowers
        /// `min_available`, what is freed beyond it shrinks in proportion.
        enough: Bytes = Bytes(8 << 30),
        /// The share of memory to free beyond `min_available`, and to free for a stall.
        headroom: Share = Share(0.02),
        /// The highest `memory_stall` that is tolerated.
        max_stall: Fraction = Fraction(0.1),
        /// How long a stall must last.
        sustain: Duration = Duration::from_secs(3),
        /// A stall counts only while less than this share of memory is available. With more, freeing
        /// memory would not cure it.
        tight_below: Fraction = Fraction(0.25),
    }
}

impl Blueprint<dyn Detector> for LowMemory {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        const UNDER_LIMIT: &str = "parent_memory_available";
        let available = wiring.node_signal("type", "memory_available");
        Box::new(Running {
            available,
            under_limit: match wiring.is_hidden(UNDER_LIMIT) {
                true => available,
                false => wiring.optional(|wiring| wiring.executor_signal("type", UNDER_LIMIT)),
            },
            stall: wiring.executor_signal("type", "memory_stall"),
            rule: Rule {
                on_above: self.max_stall.0,
                off_at: self.max_stall.0,
                sustain: self.sustain,
                leak: None,
                smoothing: Duration::ZERO,
                max_age: self.sustain,
            },
            alarms: PerExecutor::default(),
            hits: Vec::new(),
            is_short: false,
            usable: None,
            settings: self,
        })
    }
}

struct Running {
    settings: LowMemory,
    available: Signal,
    under_limit: Signal,
    stall: Signal,
    rule: Rule,
    alarms: PerExecutor<Alarm>,
    /// For each of the latest memory limits.
    hits: Vec<Hits>,
    /// These two are as the node was last read.
    is_short: bool,
    usable: Option<Bytes>,
}

struct Hits {
    cgroup: String,
    count: Option<u64>,
    grew_at: Option<Time>,
}

/// The node, or one of the sample's memory limits.
#[derive(Clone, Copy)]
struct Place {
    limit: Option<usize>,
    size: f64,
    /// As a share of `size`.
    available: f64,
}

impl Place {
    fn under((index, limit): (usize, &MemoryLimit)) -> Self {
        Self { limit: Some(index), size: limit.size.0 as f64, available: limit.available_share() }
    }

    fn report(self, contention: Contention, share_to_free: f64, out: &mut Findings) {
        let contention = Contention { memory_limit: self.limit, ..contention };
        out.report(contention.with_severity(share_to_free * self.size));
    }
}

impl Running {
    fn node(&self, frame: &Frame<'_>) -> Option<Place> {
        let available = frame.node(self.available)?;
        Some(Place { limit: None, size: self.usable?.0 as f64, available })
    }

    fn count_hits(&mut self, frame: &Frame<'_>) {
        let limits = &frame.sample.memory_limits;
        if !self.hits.iter().map(|it| &it.cgroup).eq(limits.iter().map(|it| &it.cgroup)) {
            let mut old = std::mem::take(&mut self.hits);
            self.hits.extend(limits.iter().map(|MemoryLimit { cgroup, .. }| {
                match old.iter().position(|it| it.cgroup == *cgroup) {
                    Some(index) => old.swap_remove(index),
                    None => Hits { cgroup: cgroup.clone(), count: None, grew_at: None },
                }
            }));
        }
        for (hits, limit) in self.hits.iter_mut().zip(limits) {
            let before = std::mem::replace(&mut hits.count, limit.hits);
            if before.is_some() && limit.hits > before {
                hits.grew_at = Some(frame.now());
            }
        }
    }

    fn report_if_short(&mut self, place: Place, victim: Subject, out: &mut Findings) {
        let signal = if place.limit.is_some() { self.under_limit } else { self.available };
        let LowMemory { min_available, enough, headroom, .. } = self.settings;
        let least = min_available.0.min(enough.0 as f64 / place.size);
        if place.available < least {
            let wanted = least + headroom.0 * (least / min_available.0);
            let kind = ContentionKind::Memory;
            let contention = Contention::new(kind, victim, signal, least, place.available);
            place.report(contention, wanted - place.available, out);
            self.is_short = true;
        }
    }

    /// Where memory has to be freed to end a stall, if it is tight anywhere.
    fn place_of_stall(&self, frame: &Frame<'_>, victim: Subject) -> Option<Place> {
        let limits = frame.sample.memory_limits.iter().enumerate().rev();
        let limits = limits.filter(|(_, limit)| limit.executors.contains(&victim.slot()));
        let is_tight = |place: &Place| place.available < self.settings.tight_below.0;
        let is_hit = |(index, _): &(usize, _)| {
            let grew_at = self.hits.get(*index).and_then(|hits| hits.grew_at);
            grew_at.is_some_and(|time| frame.now().since(time) <= self.settings.sustain)
        };
        let tight_node = self.node(frame).filter(is_tight);
        // While a limit holds the victim back, memory that is freed outside it is of no use.
        let mut reached = limits.clone().filter(is_hit).map(Place::under).peekable();
        match reached.peek().copied() {
            Some(innermost) => reached.find(is_tight).or(tight_node.map(|_| innermost)),
            None => tight_node.or_else(|| limits.map(Place::under).find(is_tight)),
        }
    }
}

impl Detector for Running {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        if let Some(node) = &frame.sample.node {
            (self.usable, self.is_short) = (node.usable_memory(), false);
            self.count_hits(frame);
            if let Some(place) = self.node(frame) {
                self.report_if_short(place, Subject::NODE, out);
            }
            for (index, limit) in frame.sample.memory_limits.iter().enumerate() {
                let mut held = limit.executors.iter().filter_map(|&slot| frame.roster.holder(slot));
                // The limit of all pods also holds some that are no executors.
                let victim = held.find(|&subject| !frame.is_revocable(subject));
                let victim = victim.or(frame.sample.allocatable.as_ref().map(|_| Subject::NODE));
                if let Some(victim) = victim {
                    self.report_if_short(Place::under((index, limit)), victim, out);
                }
            }
        } else if self.is_short {
            out.still_unresolved();
        }
        let stalls = frame.values(self.stall);
        for &victim in frame.updated_protected(self.stall) {
            let Some(stall) = stalls.get(victim) else { continue };
            let alarm = self.alarms.entry(victim, Alarm::default);
            if let Some(firing) = alarm.update(&self.rule, frame.moment, Some(stall))
                && let Some(place) = self.place_of_stall(frame, victim)
            {
                let kind = ContentionKind::Memory;
                let contention =
                    Contention::new(kind, victim, self.stall, firing.usual, firing.level);
                place.report(contention, self.settings.headroom.0, out);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::model::{Nanos, Stall};
    use crate::pipeline::testing::Node;

    fn node(available: u64) -> Node {
        let mut node = Node::new(|stages| stages.detector("short", LowMemory::new()));
        node.node().memory_total = Some(Bytes(1000));
        node.node().memory_available = Some(Bytes(available));
        node
    }

    #[test]
    fn a_node_short_of_memory_is_reported_with_the_bytes_to_free() {
        assert!(node(50).step().report().is_none());
        let to_free = node(30).step().report().unwrap().severity;
        assert_relative_eq!(to_free.unwrap(), 40.0, epsilon = 1e-9);
    }

    #[test]
    fn a_large_node_is_short_only_below_8_gib() {
        let to_free = |gib: u64| {
            let mut node = node(gib << 30);
            node.node().memory_total = Some(Bytes(2 << 40));
            Some(node.step().report()?.severity? / f64::from(1 << 30))
        };
        assert_eq!([to_free(90), to_free(8)], [None; 2]);
        assert_relative_eq!(to_free(7).unwrap(), 1.0 + 3.2, epsilon = 1e-9);
    }

    #[test]
    fn a_lasting_stall_counts_only_while_memory_is_tight() {
        let reports = |available| {
            let mut node = node(available);
            let web = node.production("web");
            let reported = |&second: &u32| {
                let some = Nanos::from_secs(0.5 * f64::from(second));
                node.reading(web).memory_pressure = Some(Stall { some, full: None });
                node.step().report().is_some()
            };
            (0..6).filter(reported).collect::<Vec<_>>()
        };
        assert_eq!(reports(200), [4, 5]);
        assert_eq!(reports(600), [0; 0]);
    }
}
