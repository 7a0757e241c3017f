//! Kills for memory, which no throttle gives back.

use super::{KillOrder, worst};
use crate::model::{Bytes, ContentionKind, NoticeKind, Text};
use crate::pipeline::{
    Blueprint, Contention, Fraction, Frame, Plan, Signal, Strategy, Subject, Wiring, settings,
};

settings! {
    /// On a memory contention, kills the revocable executors whose death frees the most, until that adds
    /// up to the bytes to free. Where a parent's limit is short, only those under it count. Other
    /// contentions are ignored.
    pub struct LargestMemory() {
        /// The smallest executors are spared as long as together they hold less than this share of the
        /// bytes to free, since their death would not help.
        min_share: Fraction = Fraction(0.1),
    }
}

impl Blueprint<dyn Strategy> for LargestMemory {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        Box::new(Running {
            memory: wiring.executor_signal("type", "memory"),
            min_share: self.min_share.0,
            kill_order: KillOrder::default(),
            chosen: Vec::new(),
            said_unrelieved: false,
        })
    }
}

struct Running {
    memory: Signal,
    min_share: f64,
    kill_order: KillOrder,
    /// In this sample.
    chosen: Vec<Subject>,
    said_unrelieved: bool,
}

impl Running {
    /// Returns whether any kill helps.
    fn relieve(&mut self, frame: &Frame<'_>, cause: &Contention, plan: &mut Plan) -> bool {
        let limit = cause.memory_limit.and_then(|index| frame.sample.memory_limits.get(index));
        let frees = |target: Subject| {
            let is_there = limit.is_none_or(|limit| limit.executors.contains(&target.slot()));
            frame.value(self.memory, target).filter(|bytes| is_there && *bytes > 0.0)
        };
        let place = std::fmt::from_fn(|f| match limit {
            Some(limit) => write!(f, " under the limit of {}", Text(&limit.cgroup)),
            None => Ok(()),
        });
        let wanted = cause.severity.unwrap_or(0.0);
        let mut need = wanted - self.chosen.iter().filter_map(|&it| frees(it)).sum::<f64>();
        let frees = |target| frees(target).filter(|_| !self.chosen.contains(&target));
        // One that could not be killed comes last, and is no reason to kill those before it.
        let is_killable = |target: &Subject| plan.kill_precedence(*target) < 2;
        let mut left: f64 = frame.targets().filter(is_killable).filter_map(frees).sum();
        let held = Bytes(left as u64);
        let kill_order = self.kill_order.rank(frame, plan, |target| Some(-frees(target)?));
        let kill_order: Vec<_> =
            kill_order.filter_map(|target| Some((target, frees(target)?))).collect();
        for (target, freed) in kill_order {
            if need > 0.0 && left.max(freed) > wanted * self.min_share {
                let (to_free, most) = (Bytes(need as u64), Bytes(freed as u64));
                let why =
                    format_args!("{to_free} to free{place}, and it uses the most memory, {most}");
                plan.kill(target, Some(cause), why);
                self.chosen.push(target);
                need -= freed;
            }
            left -= freed;
        }
        let helps = need < wanted || wanted <= 0.0;
        if !helps && !self.said_unrelieved {
            let text = format_args!(
                "{} to free{place}, but killing all revocable work there is known to free only {held}",
                Bytes(wanted as u64)
            );
            plan.notice(NoticeKind::Unrelieved, cause.victim, text);
        }
        helps
    }
}

impl Strategy for Running {
    fn run(&mut self, frame: &Frame<'_>, found: &[Contention], plan: &mut Plan) {
        self.chosen.clear();
        let mut is_unrelieved = false;
        // The innermost comes first, since what is freed there is freed further out too.
        for place in (0..frame.sample.memory_limits.len()).rev().map(Some).chain([None]) {
            let is_there =
                |it: &&Contention| it.kind == ContentionKind::Memory && it.memory_limit == place;
            if let Some(cause) = worst(found.iter().filter(is_there), |it| it.severity) {
                is_unrelieved |= !self.relieve(frame, cause, plan);
            }
        }
        // Memory is read along with the node, so other samples do not show that a shortage is over.
        self.said_unrelieved =
            is_unrelieved || (self.said_unrelieved && frame.sample.node.is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Fixture;
    use super::*;

    fn kills(kind: ContentionKind, bytes_to_free: f64) -> Vec<String> {
        let mut fixture = Fixture::new(kind, LargestMemory::new());
        for (job, bytes) in fixture.jobs.into_iter().zip([300, 500, 20]) {
            fixture.node.reading(job).memory = Some(Bytes(bytes));
        }
        fixture.kills(&[bytes_to_free])
    }

    #[test]
    fn the_largest_die_until_enough_is_free_and_the_tiny_are_spared() {
        assert_eq!(kills(ContentionKind::Memory, 500.0), ["middle"]);
        assert_eq!(kills(ContentionKind::Memory, 1000.0), ["middle", "old"]);
    }

    #[test]
    fn other_harm_is_not_its_business() {
        assert_eq!(kills(ContentionKind::Target, 500.0), [""; 0]);
    }
}
