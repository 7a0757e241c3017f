//! The targets that pods set for their own figures.

use std::time::Duration;

use super::MissedTarget;
use crate::pipeline::{Blueprint, Builder, Contention, Detector, Findings, Frame, Number, Wiring};

/// The signal of a pod's own figure, as a multiple of its target.
pub(crate) const POD_FIGURE: &str = "pod_figure";
/// The detector that holds it to 1.
pub(crate) const POD_TARGET: &str = "pod_target";

impl Builder {
    /// Adds that signal and that detector. No pod need have a figure, so its health is not followed.
    pub(crate) fn pod_figures(&mut self) {
        self.figure_signal(POD_FIGURE, Duration::from_secs(1), Duration::MAX);
        self.detector(POD_TARGET, PodTarget(MissedTarget::new(POD_FIGURE).at_most(Number(1.0))));
    }
}

/// What it finds does not hold the node's offer back, or one pod with a target that it cannot meet
/// would end that for good.
struct PodTarget<Inner>(Inner);

impl Blueprint<dyn Detector> for PodTarget<MissedTarget> {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Detector> {
        Box::new(PodTarget(self.0.build(wiring)))
    }
}

impl Detector for PodTarget<Box<dyn Detector>> {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        let before = (out.unresolved, out.has_waning);
        self.0.run(frame, out);
        (out.unresolved, out.has_waning) = before;
    }

    fn level(&self, frame: &Frame<'_>, contention: &Contention) -> Option<f64> {
        self.0.level(frame, contention)
    }

    fn acquit(&mut self, contention: &Contention, out: &mut Findings) {
        self.0.acquit(contention, out);
    }
}
