//! The master's record of one agent.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::StreamId;
use crate::cluster::link::Sequence;
use crate::mesos::{FrameworkId, OfferId, Resources, Unavailability};
use crate::model::Time;

/// What the registry does not hold of an agent.
#[derive(Debug, Default)]
pub(super) struct Agent {
    pub(super) session: Option<(StreamId, Sequence)>,
    /// Connected, and not shutting down.
    pub(super) is_active: bool,
    pub(super) registered: Time,
    pub(super) reregistered: Option<Time>,
    pub(super) revocable: Resources,
    pub(super) unavailability: Option<Unavailability>,
    /// Inverse offers too.
    pub(super) offers: BTreeSet<OfferId>,
    /// Whether each framework that was asked will leave, if it has said, and when.
    pub(super) inverse_answers: BTreeMap<FrameworkId, (Option<bool>, Time)>,
}
