//! What a node last heard of the rollout, for a restart that meets a bad policy or no API server.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::linux::stored;

const FILE: &str = "fleet.json";
const FORMAT: &str = "slackwater_fleet";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Saved {
    /// The node's label for its mode.
    pub(super) label: Option<String>,
    /// The last good one.
    pub(super) policy: Option<String>,
    pub(super) is_fleet_paused: bool,
    /// The node's pause is the fleet's and not its operator's, and so ends with the fleet's.
    pub(super) owns_pause: bool,
}

impl Saved {
    pub(super) fn load(state_dir: &Path) -> Self {
        let loaded = stored::read_replaceable(&state_dir.join(FILE), FORMAT);
        let loaded = loaded.inspect_err(|error| warn!("{error}; the last good policy is lost"));
        loaded.ok().flatten().unwrap_or_default()
    }

    pub(super) fn store(&self, state_dir: &Path) {
        if let Err(error) = stored::write(&state_dir.join(FILE), FORMAT, self) {
            warn!("{error}; a restart will not know the last good policy");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../fixtures/fleet-v1.json");

    #[test]
    fn the_sample_of_version_1_opens_whole_and_a_damaged_file_as_nothing() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join(FILE);
        std::fs::write(&path, SAMPLE).unwrap();
        Saved::load(state.path()).store(state.path());
        assert_eq!(std::fs::read_to_string(&path).unwrap(), SAMPLE.trim_end());
        std::fs::write(&path, &SAMPLE[..40]).unwrap();
        assert_eq!(Saved::load(state.path()), Saved::default());
    }
}
