//! The plots of the node as a whole.

use serde::Serialize;

use super::axis::{Pace, Span};
use super::lane::Plots;
use super::series::Series;

/// There are few of these series, so each can be long.
pub(super) const ROOM: usize = 4096;

/// The CPU use of one class. It is zero if nobody is of it, and absent if nobody of it is measured.
#[derive(Default)]
pub(super) struct Sum {
    has_members: bool,
    total: Option<f64>,
}

impl Sum {
    pub(super) fn add(&mut self, cpus: Option<f64>) {
        self.has_members = true;
        self.total = self.total.into_iter().chain(cpus).reduce(|sum, cpus| sum + cpus);
    }

    pub(super) fn value(&self) -> Option<f64> {
        if self.has_members { self.total } else { Some(0.0) }
    }
}

#[derive(Default, Serialize)]
pub(super) struct Node {
    /// The slack on offer to further revocable work.
    pub(super) offer: Series,
    pub(super) revocable: Series,
    pub(super) protected: Series,
    /// All use, also by what is no executor.
    pub(super) usage: Series,
    pub(super) cpus: Series,
    /// It has a value wherever anybody is in contention.
    pub(super) contended: Series,
    /// It has a value at every correction that is not a demotion or a release: 2 for a throttle,
    /// 3 for a freeze and 4 for a kill.
    pub(super) corrected: Series,
    #[serde(flatten)]
    pub(super) plots: Plots,
    #[serde(skip)]
    pub(super) pace: Pace,
    /// The time that its reading describes, if this sample has one.
    #[serde(skip)]
    pub(super) reading: Option<Span>,
}
