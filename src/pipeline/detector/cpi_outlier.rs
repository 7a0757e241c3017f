//! The detector of CPI2, as a baseline.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{ContentionKind, Time};
use crate::pipeline::{
    Blueprint, Contention, Detector, NonNegative, PerExecutor, PositiveCount, SignalName, Unit,
    Window, Wiring, detector_fn, settings,
};

/// What a rebuild leaves of the weight of older samples.
const AGEING: f64 = 0.9;

settings! {
    /// CPI2's detector, for one node. A sample is an outlier when its cycles per instruction are more
    /// than `sigmas` standard deviations above the mean. An outlier is reported if it makes `outliers`
    /// of them `within` the window. CPI2 takes the mean and the deviation from a job's replicas across
    /// a fleet; this learns them from the executor's own history. The baseline that it reports is the
    /// threshold, as an IPC, and severity is the fraction of that lost.
    pub struct CpiOutlier(
        /// Instructions per cycle, one value a sample, as from a `periodic_mean`.
        input: SignalName,
    ) {
        /// The standard deviations that make an outlier.
        sigmas: NonNegative = NonNegative(2.0),
        /// The outliers that make a victim.
        outliers: PositiveCount = PositiveCount(3),
        /// How long an outlier counts.
        within: Duration = Duration::from_secs(300),
        /// The samples from which the first threshold is built. Nothing is reported before.
        min_samples: Window = Window(100),
        /// How often the threshold is rebuilt. Each time, older samples keep 0.9 of their weight.
        rebuild_every: Duration = Duration::from_secs(86_400),
    }
}

impl Blueprint<dyn Detector> for CpiOutlier {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        wiring.reject_zero("within", self.within);
        let input = wiring.executor_signal_in(Unit::PerCycle, "input", &self.input);
        let mut victims: PerExecutor<History> = PerExecutor::default();
        detector_fn(move |frame, out| {
            for &victim in frame.updated_protected(input) {
                // One instruction in a billion cycles is a fault of the counter, and would spoil the mean.
                let Some(ipc) = frame.value(input, victim).filter(|ipc| *ipc > 1e-9) else {
                    continue;
                };
                let history = victims.entry(victim, History::default);
                if let Some(threshold) = history.judge(&self, frame.now(), 1.0 / ipc) {
                    let contention =
                        Contention::new(ContentionKind::Drop, victim, input, 1.0 / threshold, ipc);
                    out.report(contention.with_severity(1.0 - ipc * threshold));
                }
                history.learn(&self, frame.now(), 1.0 / ipc);
            }
        })
    }
}

#[derive(Default)]
struct History {
    /// The weight of the samples so far, their mean CPI, and their squared deviations from it.
    weight: f64,
    mean: f64,
    squares: f64,
    /// The CPI above which a sample is an outlier, and when that was worked out.
    threshold: Option<(f64, Time)>,
    outliers: VecDeque<Time>,
}

impl History {
    /// Gives the threshold if `cpi` makes the executor a victim.
    fn judge(&mut self, settings: &CpiOutlier, now: Time, cpi: f64) -> Option<f64> {
        let (threshold, _) = self.threshold.filter(|(threshold, _)| cpi > *threshold)?;
        let needed = settings.outliers.0 as usize;
        self.outliers.retain(|&outlier| now.since(outlier) < settings.within);
        if self.outliers.len() == needed {
            self.outliers.pop_front();
        }
        self.outliers.push_back(now);
        (self.outliers.len() == needed).then_some(threshold)
    }

    /// Outliers are learnt too, as in CPI2.
    fn learn(&mut self, settings: &CpiOutlier, now: Time, cpi: f64) {
        let deviation = cpi - self.mean;
        self.weight += 1.0;
        self.mean += deviation / self.weight;
        self.squares += deviation * (cpi - self.mean);
        let is_due = match self.threshold {
            Some((_, built)) => now.since(built) >= settings.rebuild_every,
            None => self.weight >= f64::from(settings.min_samples.0),
        };
        if is_due {
            let sigma = libm::sqrt(self.squares / self.weight);
            self.threshold = Some((self.mean + settings.sigmas.0 * sigma, now));
            (self.weight, self.squares) = (AGEING * self.weight, AGEING * self.squares);
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;
    use crate::model::Slot;
    use crate::pipeline::testing::Node;

    /// Sampled once a minute, it has learnt a CPI of 1 ± 0.1, so the threshold is 1.2.
    fn trained(detector: CpiOutlier) -> (Node, Slot) {
        let mut node = Node::new(|stages| stages.detector("cpi", detector));
        let web = node.every(60.0).production("web");
        assert_eq!(node.reports_at(web, ipcs(&[0.9, 1.1].repeat(50))), [0; 0]);
        (node, web)
    }

    fn ipcs(cpis: &[f64]) -> Vec<f64> {
        cpis.iter().map(|cpi| 1.0 / cpi).collect()
    }

    #[test]
    fn three_outliers_in_five_minutes_make_a_victim() {
        let (mut node, web) = trained(CpiOutlier::new("x"));
        assert_eq!(node.reports_at(web, ipcs(&[1.19; 5])), [0; 0]);
        assert_eq!(node.reports_at(web, ipcs(&[1.21, 1.0, 1.0].repeat(4))), [0; 0]);
        let (mut node, web) = trained(CpiOutlier::new("x"));
        assert_eq!(node.reports_at(web, ipcs(&[1.21, 1.0, 1.21, 1.0, 1.21, 1.21, 1.0])), [4, 5]);
    }

    #[test]
    fn the_threshold_stands_until_it_is_rebuilt() {
        let (mut node, web) =
            trained(CpiOutlier::new("x").rebuild_every(Duration::from_secs(3600)));
        node.reports_at(web, [0.5; 58]);
        let evidence = node.set(web, 0.5).step().report().unwrap().evidence.clone();
        assert_abs_diff_eq!(evidence.baseline, 1.0 / 1.2, epsilon = 1e-9);
        assert_eq!(node.reports_at(web, [0.5; 10]), [0]);
    }

    #[test]
    fn nothing_is_reported_before_there_are_enough_samples() {
        let (mut node, web) = Node::with_detector(CpiOutlier::new("x"));
        assert_eq!(node.reports_at(web, [1.0; 90].into_iter().chain([0.1; 10])), [0; 0]);
    }
}
