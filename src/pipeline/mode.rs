//! How much of what a pipeline decides reaches the host.

use super::Tick;

#[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::Display)]
pub(crate) enum Mode {
    /// Nothing.
    #[default]
    #[display("observing")]
    Observing,
    /// Only the pauses of audits.
    #[display("measuring")]
    Measuring,
    #[display("enforcing")]
    Enforcing,
}

impl Tick<'_> {
    /// `is_applied` says whether the corrections that pass the guard are carried out.
    pub(crate) fn mode(&self, is_applied: bool) -> Mode {
        match (is_applied, self.pipeline.stages.guard.only_measure) {
            (false, _) => Mode::Observing,
            (true, true) => Mode::Measuring,
            (true, false) => Mode::Enforcing,
        }
    }
}
