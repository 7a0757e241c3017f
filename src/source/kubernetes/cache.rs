//! The last list of pods, for a sidecar that restarts while the API server is away.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::health::{Freshness, Freshnesses};
use crate::linux::stored;
use crate::source::workloads::{Listing, Listings};

const FILE: &str = "pods.json";
const FORMAT: &str = "slackwater_pods";
/// A label may have gone while no sidecar was looking. This covers the kubelet's longest back-off.
const MAX_AGE: Duration = Duration::from_secs(600);
const RENEW_EVERY: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Stored {
    node: String,
    written: SystemTime,
    /// When the API server stopped answering, if it had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stale_since: Option<SystemTime>,
    listing: Listing,
}

#[derive(Clone)]
pub(super) struct PodCache {
    path: PathBuf,
    node: String,
}

impl PodCache {
    pub(super) fn new(state_dir: &Path, node: &str) -> Self {
        Self { path: state_dir.join(FILE), node: node.into() }
    }

    /// The list, and when it was last known to be right.
    pub(super) fn load(&self) -> Option<(Listing, SystemTime)> {
        let stored = stored::read::<Stored>(&self.path, FORMAT);
        let stored = stored.inspect_err(|error| warn!("{error}")).ok()??;
        let is_recent = stored.written.elapsed().is_ok_and(|age| age <= MAX_AGE);
        let since = stored.stale_since.unwrap_or(stored.written);
        (is_recent && stored.node == self.node).then_some((stored.listing, since))
    }

    /// Writes each new list, and renews the last for as long as the sidecar runs.
    pub(super) async fn keep(self, mut listings: Listings, freshness: Freshnesses) {
        let mut has_failed = false;
        while !matches!(tokio::time::timeout(RENEW_EVERY, listings.changed()).await, Ok(Err(_))) {
            let Some(listing) = listings.borrow_and_update().as_deref().cloned() else { continue };
            let stale_since = match *freshness.borrow() {
                Freshness::StaleSince(since) => Some(since),
                Freshness::Unlisted | Freshness::Current => None,
            };
            if let Err(error) = self.store(listing, SystemTime::now(), stale_since) {
                // An older list might still have a pod as revocable.
                let _ = std::fs::remove_file(&self.path);
                if !std::mem::replace(&mut has_failed, true) {
                    warn!(
                        "{error}; after a restart nothing is watched until the API server answers"
                    );
                }
            }
        }
    }

    fn store(
        &self,
        listing: Listing,
        written: SystemTime,
        stale_since: Option<SystemTime>,
    ) -> Result<(), crate::linux::FileError> {
        stored::write(
            &self.path,
            FORMAT,
            &Stored { node: self.node.clone(), written, stale_since, listing },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Class;
    use crate::source::workloads::Workload;

    const SAMPLE: &str = include_str!("../../../fixtures/pods-v1.json");

    #[test]
    fn the_sample_of_version_1_opens_whole() {
        let state = tempfile::tempdir().unwrap();
        let cache = PodCache::new(state.path(), "node-1");
        std::fs::write(&cache.path, SAMPLE).unwrap();
        let Stored { listing, written, .. } = stored::read(&cache.path, FORMAT).unwrap().unwrap();
        cache.store(listing, written, None).unwrap();
        assert_eq!(std::fs::read_to_string(&cache.path).unwrap(), SAMPLE.trim_end());
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, SAMPLE.replace("pods\": 1", "pods\": 2")).unwrap();
        let error = stored::read::<Stored>(file.path(), FORMAT).err().unwrap().to_string();
        assert!(error.contains("it has format version 2"), "{error}");
    }

    #[test]
    fn a_list_is_recalled_only_soon_and_on_the_same_node() {
        let state = tempfile::tempdir().unwrap();
        let cache = PodCache::new(state.path(), "node-1");
        let listing = Listing::of([Workload::example("job", 1, Class::Revocable)]);
        assert_eq!(cache.load(), None);
        cache.store(listing.clone(), SystemTime::now(), Some(SystemTime::UNIX_EPOCH)).unwrap();
        assert_eq!(cache.load(), Some((listing.clone(), SystemTime::UNIX_EPOCH)));
        assert_eq!(PodCache::new(state.path(), "node-2").load(), None);
        cache.store(listing, SystemTime::now() - 2 * MAX_AGE, None).unwrap();
        assert_eq!(cache.load(), None);
    }
}
