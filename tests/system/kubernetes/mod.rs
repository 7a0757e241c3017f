//! The sidecar against a real Kubernetes API server.

pub(crate) const CASES: &[crate::case::Case] = &[];
