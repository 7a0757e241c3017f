//! Kills by use until the overload is gone.

use super::{KillOrder, worst};
use crate::model::Cpus;
use crate::pipeline::{
    Blueprint, Contention, Positive, SignalName, Strategy, Unit, Wiring, settings, strategy_fn,
};

settings! {
    /// Kills until the CPU use of the dead adds up to the largest severity: first those that use more
    /// than their allocation, then the youngest. One whose use is zero or not known is spared, since
    /// its death would free nothing.
    pub struct CpuContention() {
        /// The CPU use to go by.
        usage: SignalName = SignalName::from("cpu_usage"),
        /// The age to go by.
        age: SignalName = SignalName::from("age"),
        /// The CPUs to free for a contention whose severity is not given in CPUs.
        default_cpus: Positive = Positive(1.0),
    }
}

impl Blueprint<dyn Strategy> for CpuContention {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Strategy> {
        let usage_signal = wiring.executor_signal_in(Unit::Cpus, "usage", self.usage);
        let age = wiring.executor_signal_in(Unit::Seconds, "age", self.age);
        let allocation = wiring.executor_signal("type", "cpu_allocation");
        let mut kill_order = KillOrder::default();
        strategy_fn(move |frame, found, plan| {
            let cpus = |contention: &Contention| contention.cpus().or(Some(self.default_cpus.0));
            let Some(cause) = worst(found, cpus) else { return };
            let usage = |target| frame.value(usage_signal, target).filter(|used| *used > 0.0);
            let exceeded = |target| {
                frame.value(allocation, target).filter(|&granted| usage(target) > Some(granted))
            };
            let key = |target| match exceeded(target) {
                Some(_) => Some(f64::NEG_INFINITY),
                None => usage(target).and(frame.value(age, target)),
            };
            let mut need = Cpus(cpus(cause).unwrap_or(0.0));
            for target in kill_order.rank(frame, plan, key) {
                if need.0 <= 0.0 {
                    break;
                }
                let used = Cpus(usage(target).unwrap_or(0.0));
                let fault = std::fmt::from_fn(|f| match exceeded(target).map(Cpus) {
                    Some(granted) => write!(f, "uses {used} with {granted} allocated"),
                    None => write!(f, "is the youngest, using {used}"),
                });
                plan.kill(target, Some(cause), format_args!("{need} to free, and it {fault}"));
                need.0 -= used.0;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Fixture, UNKNOWN};
    use super::*;
    use crate::model::ContentionKind;

    fn kills(usage: [f64; 3], severity: f64) -> Vec<String> {
        let mut fixture = Fixture::new(ContentionKind::Cpu, CpuContention::new());
        for (job, cpus) in fixture.jobs.into_iter().zip(usage) {
            fixture.node.uses(job, cpus);
        }
        fixture.kills(&[severity])
    }

    #[test]
    fn those_over_their_allocation_go_before_the_youngest() {
        assert_eq!(kills([1.5, 0.5, 0.5], 1.5), ["old"]);
        assert_eq!(kills([1.5, 0.5, 0.5], 1.6), ["old", "young"]);
    }

    #[test]
    fn a_missing_severity_is_one_cpu() {
        assert_eq!(kills([0.5, 0.5, 0.5], UNKNOWN), ["young", "middle"]);
    }

    #[test]
    fn an_idle_or_unreadable_newcomer_is_spared() {
        assert_eq!(kills([0.5, f64::NAN, 0.0], 4.0), ["old"]);
    }
}
