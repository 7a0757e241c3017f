//! Kills those that hold the most cache.

use super::{KillOrder, worst};
use crate::model::Bytes;
use crate::pipeline::{
    Blueprint, Contention, SignalName, Strategy, Unit, Wiring, settings, strategy_fn,
};

settings! {
    /// On any contention, kills each revocable executor that occupies at least their mean share of the
    /// last-level cache, and more than `min_occupancy`. Only Mesos traces carry occupancy. When no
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
            let (sum, count) = frame
                .targets()
                .filter_map(occupancy)
                .fold((0.0, 0.0), |(sum, count), bytes| (sum + bytes, count + 1.0));
            if count > 0.0 {
                let mean = sum / count;
                let heavy = |target| {
                    occupancy(target).filter(|&bytes| bytes >= mean && bytes > min_occupancy)
                };
                for target in kill_order.rank(frame, plan, |target| Some(-heavy(target)?)) {
                    let held = Bytes(occupancy(target).unwrap_or(0.0) as u64);
                    plan.kill(
                        target,
                        Some(cause),
                        format_args!(
                            "it holds {held} of cache, and the mean is {}",
                            Bytes(mean as u64)
                        ),
                    );
                }
            } else if let Some(usage) = fallback {
                let busy = |target| Some(-frame.value(usage, target).filter(|used| *used > 0.0)?);
                if let Some(target) = kill_order.rank(frame, plan, busy).next() {
                    plan.kill(
                        target,
                        Some(cause),
                        format_args!("cache occupancy is not known, and it uses the most CPU"),
                    );
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Cast, UNKNOWN};
    use super::*;
    use crate::model::ContentionKind;

    fn kills(strategy: CacheOccupancy, occupancy: [Option<u64>; 3]) -> Vec<String> {
        let mut cast = Cast::new(ContentionKind::Drop, strategy);
        for (job, bytes) in cast.jobs.into_iter().zip(occupancy) {
            cast.node.reading(job).cache_occupancy = bytes.map(Bytes);
        }
        cast.node.uses(cast.jobs[1], 2.0).uses(cast.jobs[2], 1.0);
        cast.kills(&[UNKNOWN])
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
