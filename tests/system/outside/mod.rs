//! The sidecar as Prometheus, InfluxDB and systemd see it.

pub(crate) const CASES: &[crate::case::Case] = &[];
