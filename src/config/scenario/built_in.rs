//! The files of `scenarios/`, built in.

macro_rules! scenarios {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../../scenarios/", $name, ".toml")))),+]
    };
}

/// The name and text of each scenario that the scoreboard runs.
pub(super) const SCORED: &[(&str, &str)] = scenarios!(
    "load-spikes",
    "daily-cycle",
    "phase-changes",
    "decoy",
    "turning-bad",
    "two-antagonists",
    "several-victims",
    "comes-and-goes",
    "slow-drift",
    "no-pmu",
    "dropped-samples"
);

/// Those that it runs only when they are named.
pub(super) const OTHERS: &[(&str, &str)] = scenarios!("among-phases", "memory-leak", "fleet");
