//! What a node is started with, and what it turns out to have.

use std::path::PathBuf;

use serde::Serialize;

use super::users::Users;
use crate::model::{Bytes, Cpus};
use crate::sink::Sink;
use crate::trace::ConfigText;

pub(crate) struct Options {
    /// The agent's. `sandboxes/`, `containers/` and `state/` in it are the node's.
    pub(crate) work_dir: PathBuf,
    pub(crate) config: ConfigText,
    /// What the agent advertises.
    pub(crate) cpus: Cpus,
    pub(crate) memory: Bytes,
    /// If so, work outside the containers counts as the node's. If not, the node is its containers.
    pub(crate) has_host_to_itself: bool,
    pub(crate) isolation: Isolation,
    pub(crate) users: Users,
    pub(crate) record: Option<PathBuf>,
    /// Gets every tick before it is enforced.
    pub(crate) sink: Box<dyn Sink + Send>,
}

/// What holds a container's processes together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Isolation {
    /// Cgroups where they can be made and have the cpu controller, else process groups
    #[default]
    Auto,
    /// Cgroups beneath the agent's own
    Cgroups,
    /// Process groups, restrained by signals. This needs no privilege
    ProcessGroups,
}

/// What a node really has on this host.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Capabilities {
    pub(crate) isolation: &'static str,
    pub(crate) signals: Vec<&'static str>,
    pub(crate) actions: Vec<&'static str>,
}
