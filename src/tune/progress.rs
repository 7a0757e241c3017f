//! A share of the work, which can be handed out in smaller shares.

#[derive(Clone, Copy)]
pub(super) struct Progress<'a> {
    stage: &'static str,
    report: &'a (dyn Fn(&'static str, f64) + Sync),
    from: f64,
    to: f64,
}

impl<'a> Progress<'a> {
    pub(super) fn new(stage: &'static str, report: &'a (dyn Fn(&'static str, f64) + Sync)) -> Self {
        Self { stage, report, from: 0.0, to: 1.0 }
    }

    fn overall(self, share: f64) -> f64 {
        self.from + share.clamp(0.0, 1.0) * (self.to - self.from)
    }

    pub(super) fn part(self, from: f64, to: f64) -> Self {
        Self { from: self.overall(from), to: self.overall(to), ..self }
    }

    /// The part for some of `all` equal steps.
    pub(super) fn steps(self, steps: std::ops::Range<usize>, all: usize) -> Self {
        self.part(steps.start as f64 / all as f64, steps.end as f64 / all as f64)
    }

    pub(super) fn reach(self, share: f64) {
        (self.report)(self.stage, self.overall(share));
    }
}
