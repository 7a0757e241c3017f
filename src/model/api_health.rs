//! How well a node hears from its orchestrator.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
pub(crate) struct ApiHealth {
    pub(crate) is_up: bool,
    /// How long the list of pods has gone without news. `None` while there is no list.
    pub(crate) list_age: Option<Duration>,
}
