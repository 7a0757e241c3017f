//! What happens when a node's memory runs short.

/// The share of memory that the kernel and daemons hold.
const SYSTEM: f64 = 0.03;
/// With less than this share available, reclaim takes pages that are needed again.
const THRASHES_BELOW: f64 = 0.06;
/// The share of the time that tasks wait for memory when none is left.
const WORST_STALL: f64 = 0.6;

/// Bytes available, below zero if the kernel must kill.
pub(super) fn available(total: f64, in_use: f64) -> f64 {
    total * (1.0 - SYSTEM) - in_use
}

/// The share of the time that every task waits for memory.
pub(super) fn stall(total: f64, in_use: f64) -> f64 {
    WORST_STALL * (1.0 - available(total, in_use) / (total * THRASHES_BELOW)).clamp(0.0, 1.0)
}
