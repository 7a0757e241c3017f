//! The flags of `run` that choose where executors come from and how they are evicted.

use crate::sidecar::platform::Platform;

#[derive(clap::Args)]
pub(super) struct PlatformArguments {}

impl PlatformArguments {
    pub(super) fn choose(self) -> anyhow::Result<Platform> {
        Ok(Platform::Cgroups)
    }
}
