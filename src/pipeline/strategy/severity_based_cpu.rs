//! Kills by allocation until each victim's need is met.

use super::{KillOrder, kill_aggressors};
use crate::model::Cpus;
use crate::pipeline::{Blueprint, Positive, Strategy, Wiring, settings, strategy_fn};

settings! {
    /// Takes the contentions by falling severity, one for each victim, and for each kills the
    /// revocable executors with the largest CPU allocations until they add up to its severity in
    /// CPUs. What one victim leaves over counts towards the next. A named aggressor is simply killed.
    pub struct SeverityBasedCpu() {
        /// The CPUs to free for a contention whose severity is not given in CPUs.
        default_cpus: Positive = Positive(0.1),
    }
}

impl Blueprint<dyn Strategy> for SeverityBasedCpu {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        let allocation_signal = wiring.executor_signal("type", "cpu_allocation");
        let mut kill_order = KillOrder::default();
        let mut order: Vec<usize> = Vec::new();
        strategy_fn(move |frame, found, plan| {
            if found.is_empty() {
                return;
            }
            let is_named = kill_aggressors(found, plan);
            let cpus = |index: usize| found[index].cpus().unwrap_or(self.default_cpus.0);
            order.clear();
            order.extend(0..found.len());
            order.sort_unstable_by(|&a, &b| cpus(b).total_cmp(&cpus(a)).then(a.cmp(&b)));

            let allocation =
                |target| frame.value(allocation_signal, target).filter(|_| !is_named(target));
            let mut largest = kill_order.rank(frame, plan, |target| Some(-allocation(target)?));
            let mut carry = 0.0;
            for (position, &index) in order.iter().enumerate() {
                let cause = &found[index];
                let is_served =
                    order[..position].iter().any(|&earlier| found[earlier].victim == cause.victim);
                if is_served || cause.aggressor.is_some() {
                    continue;
                }
                let mut need = cpus(index) + carry;
                while need > 0.0 {
                    let Some(target) = largest.next() else { return };
                    let frees = Cpus(allocation(target).unwrap_or(0.0));
                    let why = format_args!(
                        "{} to free, and its allocation of {frees} is the largest",
                        Cpus(need)
                    );
                    plan.kill(target, Some(cause), why);
                    need -= frees.0;
                }
                carry = need;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Fixture, UNKNOWN};
    use super::*;
    use crate::model::ContentionKind;

    fn kills(severities: &[f64]) -> Vec<String> {
        Fixture::new(ContentionKind::Cpu, SeverityBasedCpu::new()).kills(severities)
    }

    #[test]
    fn one_victim_takes_the_largest_allocations_until_its_need_is_met() {
        assert_eq!(kills(&[UNKNOWN]), ["old"]);
        assert_eq!(kills(&[1.0]), ["old"]);
        assert_eq!(kills(&[1.3]), ["old", "middle"]);
        assert_eq!(kills(&[4.0]), ["old", "middle", "young"]);
    }

    #[test]
    fn what_one_victim_leaves_over_serves_the_next() {
        assert_eq!(kills(&[UNKNOWN, UNKNOWN]), ["old"]);
        assert_eq!(kills(&[0.5, 0.5]), ["old"]);
        assert_eq!(kills(&[1.0, 1.0]), ["old", "middle", "young"]);
    }
}
