//! Who gets the CPUs, and who waits for them.

/// The wait for each unit of CPU time, where a rival of equal weight holds every CPU. Redis at a
/// quarter of a core waited 17% of the time.
const WAIT_BESIDE_AN_EQUAL: f64 = 0.68;
/// The same beside demoted work, which still takes a moment to give way: 1%.
const LEAST_WAIT: f64 = 0.04;
/// The weight of an idle cgroup, where a CPU's grant weighs 1.
pub(super) const DEMOTED_WEIGHT: f64 = 3.0 / 1024.0;

/// One task's claim on the CPUs during one step, and the answer to it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Claim {
    /// What it would use, within its quota.
    pub(super) wanted: f64,
    pub(super) weight: f64,
    /// The CPUs over which it spreads.
    pub(super) width: f64,
    pub(super) used: f64,
    /// The share of the time in which it waits for a CPU that another holds.
    pub(super) stall: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Processor {
    pub(super) cpus: f64,
    /// A waking thread finds every CPU taken with the chance of their occupancy to this power,
    /// after Sakasegawa's approximation of a queue with many servers.
    pooling: u32,
}

impl Processor {
    pub(super) fn new(cpus: f64) -> Self {
        Self { cpus, pooling: ((2.0 * (cpus + 1.0)).sqrt() - 1.0).round() as u32 }
    }

    pub(super) fn share(self, claims: &mut [Claim]) {
        self.divide(claims);
        let running = || claims.iter().filter(|claim| claim.used > 0.0);
        let used: f64 = running().map(|claim| claim.used).sum();
        let weight: f64 = running().map(|claim| claim.weight).sum();
        for claim in claims {
            claim.stall = if claim.used > 0.0 { self.stall(claim, used, weight) } else { 0.0 };
        }
    }

    /// In proportion to weight, with what one does not want going to the rest.
    fn divide(self, claims: &mut [Claim]) {
        let mut per_weight = f64::INFINITY;
        if claims.iter().map(|claim| claim.wanted).sum::<f64>() > self.cpus {
            per_weight = 0.0;
            // Each round contents one more claim, or is the last.
            for _ in 0..claims.len() {
                let (mut left, mut weight) = (self.cpus, 0.0);
                for claim in claims.iter() {
                    match claim.wanted <= per_weight * claim.weight {
                        true => left -= claim.wanted,
                        false => weight += claim.weight,
                    }
                }
                if weight == 0.0 || left / weight <= per_weight {
                    break;
                }
                per_weight = left / weight;
            }
        }
        claims
            .iter_mut()
            .for_each(|claim| claim.used = claim.wanted.min(per_weight * claim.weight));
    }

    fn stall(self, claim: &Claim, all_used: f64, all_weight: f64) -> f64 {
        let occupancy =
            ((all_used - claim.used) / (self.cpus - claim.used).max(1e-9)).clamp(0.0, 1.0);
        let crowded = (0..self.pooling).fold(1.0, |chance, _| chance * occupancy);
        let rivalry = 2.0 * (1.0 - claim.weight / all_weight);
        let waking = claim.used * crowded * (WAIT_BESIDE_AN_EQUAL * rivalry).max(LEAST_WAIT);
        // Threads beyond the node's CPUs queue behind each other, and not behind a rival.
        let starved = claim.wanted.min(self.cpus) - claim.used;
        (waking.max(starved) / claim.width).min(1.0 - claim.used / claim.width).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(cpus: f64, claims: &[(f64, f64)]) -> Vec<Claim> {
        let claim = |&(wanted, weight): &(f64, f64)| Claim {
            wanted,
            weight,
            width: wanted.ceil().min(cpus),
            ..Claim::default()
        };
        let mut claims: Vec<_> = claims.iter().map(claim).collect();
        Processor::new(cpus).share(&mut claims);
        claims
    }

    #[test]
    fn what_one_does_not_want_goes_to_the_rest_by_weight() {
        let claims = shared(8.0, &[(2.0, 4.0), (8.0, 1.0), (8.0, 2.0)]);
        assert_eq!(Vec::from_iter(claims.iter().map(|claim| claim.used)), [2.0, 2.0, 4.0]);
    }

    #[test]
    fn spare_cpus_hide_a_load_that_would_stall_a_single_one() {
        let stall = |cpus: f64| shared(cpus, &[(0.25 * cpus, 1.0), (0.35 * cpus, 1.0)])[0].stall;
        assert!(stall(1.0) > 0.07 && stall(16.0) < 0.02, "{} and {}", stall(1.0), stall(16.0));
    }

    /// Redis at a quarter of one core, beside two CPU workers: its pressure and their CPU use.
    #[test]
    fn it_is_within_three_points_of_what_redis_measured() {
        let measured = [
            ("alone", 0.0, 1.0, 0.0, 0.0),
            ("equal weight", 2.0, 1.0, 0.17, 0.76),
            ("quota of 0.3", 0.3, 1.0, 0.09, 0.30),
            ("quota of 0.01", 0.01, 1.0, 0.01, 0.01),
            ("lowest weight", 2.0, 2.0 / 1024.0, 0.01, 0.77),
            ("cpu.idle", 2.0, DEMOTED_WEIGHT, 0.01, 0.77),
        ];
        for (arm, wanted, weight, pressure, batch) in measured {
            let claims = shared(1.0, &[(0.25, 1.0), (wanted, weight)]);
            let errors = [claims[0].stall - pressure, claims[1].used - batch];
            println!("{arm}: pressure {:.3}, batch {:.3}", claims[0].stall, claims[1].used);
            assert!(errors.iter().all(|error| error.abs() <= 0.03), "{arm}: {errors:?}");
        }
    }
}
