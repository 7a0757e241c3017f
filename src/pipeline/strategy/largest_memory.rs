//! Kills for memory, which no throttle gives back.

use super::{Lineup, worst};
use crate::model::{Bytes, ContentionKind};
use crate::pipeline::{
    Blueprint, Contention, Fraction, Frame, Plan, Signal, Strategy, Wiring, settings,
};

settings! {
    /// On a memory contention, kills the revocable executors that use the most memory, until that adds
    /// up to the bytes to free. Other contentions are ignored.
    pub struct LargestMemory() {
        /// An executor that uses less than this share of the bytes to free is spared, since its death
        /// would not help.
        min_share: Fraction = Fraction(0.1),
    }
}

impl Blueprint<dyn Strategy> for LargestMemory {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        Box::new(Running {
            memory: wiring.executor_signal("type", "memory"),
            min_share: self.min_share.0,
            lineup: Lineup::default(),
        })
    }
}

struct Running {
    memory: Signal,
    min_share: f64,
    lineup: Lineup,
}

impl Strategy for Running {
    fn run(&mut self, frame: &Frame<'_>, found: &[Contention], plan: &mut Plan) {
        let shortages = found.iter().filter(|contention| contention.kind == ContentionKind::Memory);
        let Some(cause) = worst(shortages, |contention| contention.severity) else { return };
        let mut need = cause.severity.unwrap_or(0.0);
        let least = need * self.min_share;
        let memory = |target| frame.value(self.memory, target).filter(|bytes| *bytes > least);
        for target in self.lineup.rank(frame, plan, |target| Some(-memory(target)?)) {
            if need <= 0.0 {
                break;
            }
            let used = memory(target).unwrap_or(0.0);
            let why = format_args!(
                "{} to free, and it uses the most memory, {}",
                Bytes(need as u64),
                Bytes(used as u64)
            );
            plan.kill(target, Some(cause), why);
            need -= used;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Cast;
    use super::*;

    fn kills(kind: ContentionKind, bytes_to_free: f64) -> Vec<String> {
        let mut cast = Cast::new(kind, LargestMemory::new());
        for (job, bytes) in cast.jobs.into_iter().zip([300, 500, 20]) {
            cast.node.reading(job).memory = Some(Bytes(bytes));
        }
        cast.kills(&[bytes_to_free])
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
