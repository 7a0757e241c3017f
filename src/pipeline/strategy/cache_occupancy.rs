//! Kills those that hold the most cache.

use super::{KillOrder, worst};
use crate::model::Bytes;
use crate::pipeline::{
    Blueprint, Contention, SignalName, Strategy, Unit, Wiring, settings, strategy_fn,
};

settings! {
    /// On any contention, kills each revocable executor that occupies at least their mean share of the
    /// last-level cache, and more than `min_occupancy`. Occupancy comes from resctrl, Mesos or a trace. When no
    /// executor has a figure for it, the one that uses the most CPU is killed instead.
    pub struct CacheOccupancy() {
        /// The occupancy at or below which an executor is spared.
        min_occupancy: Bytes = Bytes(1_000_000),
        /// Whether to fall back on CPU use. Without that, this strategy kills nobody on most hosts.
        fallback: bool = true,
        /// The CPU use to fall back on.
        usage: SignalName = SignalName::from("cpu_usage"),
    }
}

impl Blueprint<dyn Strategy> for CacheOccupancy {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        let usage = wiring.executor_signal_in(Unit::Cpus, "usage", self.usage);
        let occupancy = |wiring: &mut Wiring<'_>| wiring.executor_signal("type", "cache_occupancy");
        let occupancy_signal =
            if self.fallback { wiring.optional(occupancy) } else { occupancy(wiring) };
        let fallback = self.fallback.then_some(usage);
        let min_occupancy = self.min_occupancy.0 as f64;
        let mut kill_order = KillOrder::default();
        strategy_fn(move |frame, found, plan| {
            let Some(cause) = worst(found, Contention::share) else { return };
            let occupancy = |target| frame.value(occupancy_signal, target);
            let known = || frame.targets().filter_map(occupancy);
            let count = known().count();
            if count > 0 {
                let mean = known().sum::<f64>() / count as f64;
                let heavy = |target| {
                    occupancy(target).filter(|&bytes| bytes >= mean && bytes > min_occupancy)
                };
                for target in kill_order.rank(frame, plan, |target| Some(-heavy(target)?)) {
                    let [held, mean] =
                        [occupancy(target).unwrap_or(0.0), mean].map(|bytes| Bytes(bytes as u64));
                    let why = format_args!("it holds {held} of cache, and the mean is {mean}");
                    plan.kill(target, Some(cause), why);
                }
            } else if let Some(usage) = fallback {
                let busy = |target| Some(-frame.value(usage, target).filter(|used| *used > 0.0)?);
                if let Some(target) = kill_order.rank(frame, plan, busy).next() {
                    let why =
                        format_args!("cache occupancy is not known, and it uses the most CPU");
                    plan.kill(target, Some(cause), why);
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Fixture, UNKNOWN};
    use super::*;
    use crate::model::ContentionKind;

    fn kills(strategy: CacheOccupancy, occupancy: [Option<u64>; 3]) -> Vec<String> {
        let mut fixture = Fixture::new(ContentionKind::Drop, strategy);
        for (job, bytes) in fixture.jobs.into_iter().zip(occupancy) {
            fixture.node.reading(job).cache_occupancy = bytes.map(Bytes);
        }
        fixture.node.uses(fixture.jobs[1], 2.0).uses(fixture.jobs[2], 1.0);
        fixture.kills(&[UNKNOWN])
    }

    #[test]
    fn those_at_or_above_the_mean_die_unless_they_are_small() {
        let occupancy = [2_000_000, 1_000_000, 3_000_000].map(Some);
        assert_eq!(kills(CacheOccupancy::new(), occupancy), ["young", "old"]);
        assert_eq!(kills(CacheOccupancy::new(), [Some(1_000_000), Some(10), None]), [""; 0]);
    }

    #[test]
    fn without_occupancy_the_busiest_dies_if_that_is_allowed() {
        assert_eq!(kills(CacheOccupancy::new(), [None; 3]), ["middle"]);
        assert_eq!(kills(CacheOccupancy::new().fallback(false), [None; 3]), [""; 0]);
    }
}
