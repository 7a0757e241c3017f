//! The sidecar beside a Mesos agent.

pub(crate) const CASES: &[crate::case::Case] = &[];
